# OKD or OpenShift on one libvirt host, in 81 GiB of memory, and 65 once the bootstrap machine has gone.
# First write install/install-config.yaml, for the cluster `okd` in `example.net` on `platform: {none: {}}`, and run
#   openshift-install create ignition-configs --dir install
version: 1
name: okd

images:
  debian: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
  coreos:                           # the `qemu` image that `openshift-install coreos print-stream-json` names
    volume: {pool: default, name: coreos-qemu.qcow2}

networks:
  okd:
    ipv4: 10.30.0.0/24              # install-config.yaml's `machineNetwork`
    domain: okd.example.net         # its name and its `baseDomain`; api, api-int and *.apps are added

defaults: {image: coreos, cpus: 4, memory: 16GiB, disk: 100GiB}

machines:
  lb: {image: debian, cpus: 1, memory: 1GiB, disk: 4GiB}
  bootstrap:                        # deleted once its work is done, and never made again
    ignition: {file: install/bootstrap.ign}
  master:
    count: 3
    ignition: {file: install/master.ign}
  worker:
    count: 2
    memory: 8GiB
    ignition: {file: install/worker.ign}

load_balancers:
  api:
    runs_on: lb
    ports:
      6443: [bootstrap, master]
      22623: [bootstrap, master]
      80: worker
      443: worker

clusters:
  okd:
    okd:
      kubeconfig: {file: install/auth/kubeconfig}
      bootstrap: bootstrap
    endpoint: {load_balancer: api}
    control_plane: master
    workers: worker
