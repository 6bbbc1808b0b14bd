# A control machine and some workers on a dual-stack NAT network, where they find each other by name.
version: 1
name: cluster

vars:
  workers: 2                # for one command: --var workers=4
  timezone: Etc/UTC

images:
  ubuntu:
    source: https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-amd64.img

pools:
  disks:
    path: /var/lib/libvirt/images/cluster

networks:
  lab:
    mode: nat
    ipv4: 10.77.0.0/24
    ipv6: fd5e:ad1a:9c00:1::/64
    domain: cluster.internal

defaults:
  image: ubuntu
  storage: disks
  user: ops
  cpus: 2
  memory: 2GiB
  disk: 20GiB
  cloud_init:
    timezone: ${timezone}

machines:
  control:
    ip: [10.77.0.10, "fd5e:ad1a:9c00:1::10"]   # the workers' addresses are handed out
  worker:
    count: ${workers}
    extra_disks:
      data: 50GiB           # outlives its machine; the guest sees /dev/disk/by-id/virtio-data
    cloud_init:             # merges with the one in `defaults`
      fs_setup:
        - {device: /dev/disk/by-id/virtio-data, filesystem: ext4, label: data}
      mounts:
        - [LABEL=data, /srv/data, ext4, "defaults,nofail"]
    each:
      worker-0:
        memory: 4GiB
