# One Debian 13 machine. With this file as FILE:
#
#   steading plan FILE      shows what would be done
#   steading apply FILE     does it
#   steading ssh box        logs in
#   steading destroy home   removes it all
version: 1
name: home                  # the stack's name; on the hypervisor, the machine is `home-box`

images:
  debian:
    # The host fetches it once. Add `checksum: sha512:…` to say which build it must be.
    source: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2

# With no `networks`, the stack gets a NAT network of its own, on a free subnet.

machines:
  box:
    image: debian
    cpus: 2
    memory: 2GiB
    disk: 20GiB             # thin: it takes only the space that is written
    # count: 3              # box-0, box-1 and box-2

    # `steading ssh` has its own key. To use plain ssh as well:
    # ssh_keys:
    #   - file: ~/.ssh/id_ed25519.pub

    # Any cloud-config, run at first boot:
    # cloud_init:
    #   packages: [htop]
