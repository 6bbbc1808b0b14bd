# One Talos cluster over a LAN at home, a libvirt box behind NAT at a friend's, and an OpenStack region.
# The plan says which port to forward, and which DNS records the endpoint needs.
version: 1
name: wide

sites:
  home:                             # the agents that joined with `--site home`
    defaults: {network: lan}
  friend:
    defaults: {network: nat}
  cloud:
    openstack: {cloud: mycloud}     # an entry of clouds.yaml
    defaults: {network: public, openstack: {security_groups: talos}}

networks:                           # no two of these may overlap
  lan: {mode: bridge, bridge: vmbr0, ipv4: 192.0.2.0/24, gateway: 192.0.2.1, range: 192.0.2.50-192.0.2.99}
  nat: {mode: nat, ipv4: 10.21.0.0/24}
  public: {mode: existing, name: Ext-Net}

security_groups:
  talos:
    - {protocol: tcp, ports: [6443, 50000-50001], from: 0.0.0.0/0}   # each of these asks for a certificate or a token
    - {protocol: udp, ports: 51820, from: 0.0.0.0/0}                 # KubeSpan

machines:
  cp:
    memory: 4GiB
    each:
      cp-home: {site: home}
      cp-friend: {site: friend}
      cp-cloud: {site: cloud}
  worker: {site: home, count: 2}

clusters:
  wide:
    talos: {version: v1.12.6, kubespan: true}
    endpoint: {address: k8s.example.net}
    survive: site
    control_plane: cp
    workers: worker
