# Two machines on a Proxmox cluster whose nodes run steading-agent.
# Change the nodes, storage, bridge and addresses to yours before applying.
version: 1
name: pve
prefix: ""                  # so the VMs are `dns-a` and `dns-b`, not `pve-dns-a`

images:
  debian:
    source: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
    # Or, in place of `source`, a template of your own on any node, by name or VMID:
    # proxmox_template: debian-13

networks:
  lan:
    mode: bridge            # Proxmox has no NAT networks
    bridge: vmbr0
    # vlan: 20
    ipv4: 192.168.1.0/24
    gateway: 192.168.1.1
    dns: 192.168.1.1

machines:
  dns:
    description: Name server
    tags: [dns, core]
    image: debian
    cpus: 2
    cpu_type: x86-64-v2-AES # every node has it, so the machines can migrate
    memory: 1GiB
    storage: local-lvm      # change it later, and the disks move while the machines run
    disk: {size: 10GiB, discard: true, ssd: true}
    startup: {order: 1}     # before the machines that need names
    proxmox:
      options: {ostype: l26}    # for what has no key of its own
    each:
      dns-a: {host: pve1, ip: 192.168.1.201, proxmox: {vmid: 201}}
      dns-b: {host: pve2, ip: 192.168.1.202}    # its VMID is chosen
