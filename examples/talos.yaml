# A Kubernetes cluster on Talos: three control planes and two workers on one libvirt host, in 10 GiB of memory.
# After `steading apply`, `steading cluster kubeconfig` gives kubectl its way in.
version: 1
name: k8s

networks:
  nodes:
    ipv4: 10.20.0.0/24
    range: 10.20.0.20-10.20.0.250
    # On Proxmox, or to use several hosts, join your LAN instead. Give its addresses here and as `vip`, and add:
    # mode: bridge
    # bridge: vmbr0
    # gateway: 10.20.0.1

machines:                           # with no `image`, they boot the Image Factory's
  cp: {count: 3, memory: 2GiB}
  worker:
    count: 2
    talos_patches:
      - machine:
          nodeLabels: {pool: general}

clusters:
  k8s:
    talos:                          # edit a version to upgrade in place, one minor version at a time
      version: v1.12.6
      kubernetes: v1.34.3
      # extensions: [siderolabs/iscsi-tools]
      patches:                      # as for talosctl; `- file: patch.yaml` reads one
        - machine:
            kubelet:
              extraArgs: {rotate-server-certificates: true}
    endpoint:
      vip: 10.20.0.10               # a free address outside `range`, which one control plane holds at a time
    control_plane: cp
    workers: worker
