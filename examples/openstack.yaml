# Two web servers and a database in an OpenStack region. `openstack image list`, `openstack flavor list` and
# `openstack network list --external` show the names that your cloud has.
version: 1
name: shop

vars:
  admins: 198.51.100.0/24           # where you and the controllers come from

sites:
  cloud:
    openstack: {cloud: mycloud}     # an entry of clouds.yaml; `region` chooses another than its own

images:
  debian: {glance: Debian 13}

networks:
  lan: {mode: private, ipv4: 10.20.0.0/24, router: Ext-Net}

security_groups:
  admin:
    - {protocol: tcp, ports: 22, from: "${admins}"}
  web:
    - {protocol: tcp, ports: [80, 443], from: 0.0.0.0/0}
  db:
    - {protocol: tcp, ports: 5432, from: web}

defaults: {site: cloud, image: debian}

machines:
  web:
    count: 2
    spread: host                    # an anti-affinity server group
    openstack: {security_groups: [admin, web], floating_ip: true}
  db:
    memory: 4GiB                    # takes the smallest flavor that has this
    extra_disks: {data: 50GiB}      # a volume, which outlives the server
    openstack: {security_groups: db}
