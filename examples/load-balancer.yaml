# Three web servers behind a pair of HAProxy machines. With this file as FILE:
#
#   steading apply FILE                   makes it all
#   curl http://10.83.135.5               from the host; the members take turns to answer
#   steading apply FILE --var servers=5   the balancer follows
version: 1
name: shop

vars:
  servers: 3

images:
  debian: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2

networks:
  lan: {mode: nat, ipv4: 10.83.135.0/24}

defaults: {image: debian, memory: 512MiB}

machines:
  web:
    count: ${servers}
    cloud_init:
      packages: [nginx]
      runcmd: [hostname >/var/www/html/index.html]
  lb:
    count: 2                # Steading installs HAProxy and keepalived on them

load_balancers:
  front:
    runs_on: lb
    vip: 10.83.135.5        # one machine needs none
    ports:
      80: web
      # 8443: {members: web, port: 443, check: tls}
