# What every generated config starts from.
version: v1alpha1
debug: false
persist: true
machine:
  kubelet: {defaultRuntimeSeccompProfileEnabled: true, disableManifestsDirectory: true}
  network: {}
  install: {wipe: false}
  features:
    diskQuotaSupport: true
    kubePrism: {enabled: true, port: 7445}
    hostDNS: {enabled: true, forwardKubeDNSToHost: true}
cluster:
  network: {dnsDomain: cluster.local, podSubnets: [10.244.0.0/16], serviceSubnets: [10.96.0.0/12]}
  discovery:
    enabled: true
    registries: {kubernetes: {disabled: true}}
