# Machines on your own LAN, through a bridge that the host already has.
# Change the bridge and the addresses to yours before applying.
version: 1
name: lan

images:
  debian: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2

networks:
  lan:
    mode: bridge
    bridge: br0
    ipv4: 192.168.1.0/24
    gateway: 192.168.1.1
    dns: 192.168.1.1
    range: 192.168.1.210-192.168.1.229   # Steading hands these out; keep them out of the router's DHCP pool

defaults:
  image: debian
  memory: 1GiB
  disk: 10GiB

machines:
  dns:
    each:                   # names the machines, and gives each its own address
      dns-a: {ip: 192.168.1.201}
      dns-b: {ip: 192.168.1.202}
  app:
    count: 2                # from the range
    memory: 2GiB
