# Three tiny machines on a NAT network. `deploy/quickstart` builds the guest image and applies this.
version: 1
name: quickstart

vars:
  image: tiny.qcow2         # another one: --var image=PATH

images:
  tiny:
    source: ${image}

networks:
  lab:
    mode: nat               # with no `ipv4`, Steading picks a free subnet

defaults:
  image: tiny
  memory: 128MiB
  disk: 1GiB
  user: root                # the tiny guest has no other account
  ready: ssh                # and no cloud-init to wait for

machines:
  web:
    count: 2                # web-0 and web-1
  db:
