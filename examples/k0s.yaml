# k0s on one libvirt host, in 10.5 GiB of memory: three controllers behind a load balancer, and two workers.
version: 1
name: k0s

vars:
  controllers: 3
  workers: 2

images:
  debian: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2

networks:
  lab:
    ipv4: 10.40.0.0/24

defaults: {image: debian, cpus: 2, memory: 2GiB, disk: 20GiB}

machines:
  lb: {cpus: 1, memory: 512MiB, disk: 4GiB}
  controller:
    count: ${controllers}
  worker:
    count: ${workers}

load_balancers:
  api:
    runs_on: lb
    ports:
      6443: controller              # Kubernetes
      8132: controller              # Konnectivity, for `kubectl logs` and `exec`
      9443: controller              # joins by k0sctl

clusters:
  k0s:
    k0s:
      version: v1.34.1+k0s.0        # raise it to upgrade, one minor version at a time
    endpoint: {load_balancer: api}
    control_plane: controller
    workers: worker
