# Two Fedora CoreOS machines on libvirt, from a QEMU image that is already in one of the host's pools.
version: 1
name: coreos

images:
  coreos:
    volume: {pool: default, name: fedora-coreos-qemu.qcow2}

machines:
  web:
    count: 2
    image: coreos
    memory: 2GiB
    # Or `{file: web.ign}`. Steading adds the host name, and its key for the user `core`.
    ignition:
      ignition: {version: 3.4.0}
      storage:
        files:
          - path: /etc/motd.d/hello.motd
            mode: 0644
            contents: {source: "data:,Hello%0A"}
