# Machines that bring their own system: one installed from an ISO, and two from a vendor's disk image.
# Change the host, images, bridges and devices to yours before applying.
version: 1
name: home

images:
  firewall-iso: https://example.net/firewall.iso
  vendor: https://example.net/vendor.qcow2.xz

networks:
  inside: {mode: bridge, bridge: br0}
  outside: {mode: bridge, bridge: br1}

defaults:
  host: attic
  network: inside
  first_boot: none          # no cloud-init, so a machine is ready once it has started
  cpus: 2
  memory: 4GiB

machines:
  firewall:
    disk: 20GiB             # blank, as there is no image
    cdrom: firewall-iso     # install through `steading console firewall`
    boot_order: [disk, cdrom]   # the installer runs only while the disk is blank
    extra_nics:
      uplink: {network: outside, ip: none, mtu: 1492}
    restart: manual         # edits wait for `steading machine reboot firewall`
    protect: true
  files:
    image: vendor
    machine_type: q35
    firmware: uefi
    extra_disks:
      scratch: {size: 50GiB, bus: scsi, discard: true, keep: false}
      archive: {device: /dev/disk/by-id/ata-MODEL_SERIAL}   # the host's own disk, attached as it is
    ignore: [memory]        # Steading sets it once, and leaves it to you
  automation:
    image: vendor
    secure_boot: true       # implies UEFI
    tpm: true
    devices:
      radio: {usb: "10c4:ea60"}       # from `lsusb`
      video: {pci: "0000:00:02.0"}    # from `lspci -D`
