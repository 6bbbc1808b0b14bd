use crate::lab::*;
use steading_talos_config::*;

fn before_and_after(patch: &str) -> (Config, Config) {
    let old = base("1.12", Role::ControlPlane);
    let new = patched(&old, &[patch]).unwrap();
    (old, new)
}

#[test]
fn layout_and_unset_values_make_no_difference() {
    let one = Config::parse("machine: {type: worker, sysctls: {a: 1, b: c}}").unwrap();
    let other = Config::parse("# A worker.\nmachine:\n  sysctls: {b: c, a: '1'}\n  env: {}\n  type: worker\n").unwrap();
    assert_eq!(one, other);
    assert_ne!(one, Config::parse("machine: {type: worker, sysctls: {a: 1}}").unwrap());
}

#[test]
fn only_what_talos_reads_at_boot_needs_a_reboot() {
    for (patch, reboots) in [
        ("machine: {sysctls: {a: b}, features: {kubePrism: {port: 1}}}", false),
        ("cluster: {allowSchedulingOnControlPlanes: true}", false),
        ("{apiVersion: v1alpha1, kind: LinkConfig, name: eth0}", false),
        ("machine: {env: {a: b}}", true),
        ("machine: {files: [{path: /var/a}]}", true),
        ("machine: {features: {diskQuotaSupport: false}}", true),
    ] {
        let (old, new) = before_and_after(patch);
        assert_eq!(old.needs_reboot(&new), reboots, "{patch}");
        assert!(old.forbidden_changes(&new).is_empty());
    }
}

#[test]
fn a_running_cluster_keeps_its_identity() {
    let (old, new) =
        before_and_after("cluster: {token: a, id: b, clusterName: c, network: {podSubnets: [10.1.0.0/16]}}");
    let messages: Vec<_> = old.forbidden_changes(&new).into_iter().map(|error| error.message).collect();
    assert_eq!(
        messages,
        [
            "the secrets of a running cluster cannot be changed (`cluster.id`)",
            "the name of a running cluster cannot be changed (`cluster.clusterName`)",
            "the pod subnets of a running cluster cannot be changed (`cluster.network.podSubnets`)",
        ]
    );
    assert_eq!(old.forbidden_changes(&base("1.12", Role::Worker)).len(), 1);
}

#[test]
fn a_diff_hides_every_secret() {
    let (old, new) = before_and_after(
        "machine:
  token: hunter2
  env: {A: hunter2}
  files: [{path: /var/a, content: hunter2}]
  pods: [{spec: {args: [hunter2]}}]
  install: {extraKernelArgs: ['siderolink.api=grpc://a?jointoken=hunter2', rd.password=hunter2]}
  registries:
    config: {a: {auth: {password: hunter2, auth: hunter2}}}
    mirrors: {a: {endpoints: ['https://me:hunter2@example.com']}}
  network: {interfaces: [{wireguard: {privateKey: hunter2}, vip: {hcloud: {apiToken: hunter2}}}]}
  systemDiskEncryption: {state: {keys: [{static: {passphrase: hunter2}}]}}
  kubelet: {extraConfig: {a: [{name: API_KEY, value: hunter2}]}, credentialProviderConfig: {a: hunter2}}
cluster:
  apiServer: {extraArgs: {oidc-client-secret: hunter2}, env: {A: hunter2}}
  inlineManifests: [{name: a, contents: hunter2}]
  extraManifests: ['https://example.com/a.yaml?sig=hunter2']
  extraManifestHeaders: {X-Access: hunter2}
---
{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: a, environment: [A=hunter2], configFiles: [{content: hunter2}]}
---
{apiVersion: v1alpha1, kind: WireguardConfig, name: wg0, privateKey: hunter2, peers: [{presharedKey: hunter2}]}
---
{apiVersion: v1alpha1, kind: RegistryTLSConfig, name: a, clientIdentity: {key: hunter2}}",
    );
    for lines in [differences(&old, &new), differences(&new, &old)] {
        assert!(!lines.concat().contains("hunter2"), "{lines:#?}");
        assert!(lines.contains(&"~ machine.token: (hidden) -> (hidden)".into()));
    }
    let everything = differences(&Config::parse("debug: false").unwrap(), &old).concat();
    let bundle = Secrets::stand_in().to_yaml();
    for (_, secret) in bundle.lines().filter_map(|line| line.split_once(": ")) {
        assert!(!everything.contains(secret.trim_matches('"')));
    }
}

#[test]
fn a_diff_does_not_shift_a_list() {
    let with = |sans| Config::parse(&format!("machine: {{certSANs: {sans}}}")).unwrap();
    assert_eq!(differences(&with("[b, c]"), &with("[a, b, c]")), ["+ machine.certSANs[0]: a"]);
    assert_eq!(
        differences(&with("[a, b]"), &with("[b, a]")),
        ["~ machine.certSANs[0]: a -> b", "~ machine.certSANs[1]: b -> a"]
    );
}

#[test]
fn replacing_every_image_is_a_kubernetes_upgrade() {
    let (old, version) = (base("1.12", Role::ControlPlane), Version::new(1, 33, 0));
    assert_eq!(old.image(Component::Scheduler), Some("registry.k8s.io/kube-scheduler:v1.32.4"));
    let new = Component::UPGRADE_ORDER
        .into_iter()
        .fold(old, |config, part| config.with_image(part, &part.default_image(&version)));
    assert_eq!(
        new,
        generate(&Cluster { kubernetes: &version, ..cluster("1.12") }, Role::ControlPlane, "/dev/vda").unwrap()
    );
}

#[test]
fn what_decides_the_health_checks_is_read_from_the_config() {
    let facts =
        |config: &Config| (config.cni_is_none(), config.runs_kube_proxy(), config.rotates_kubelet_certificates());
    let (old, new) = before_and_after(
        "{cluster: {network: {cni: {name: none}}, proxy: {disabled: true}}, \
         machine: {kubelet: {extraArgs: {rotate-server-certificates: true}}}}",
    );
    assert_eq!((facts(&old), facts(&new)), ((false, true, false), (true, false, true)));
    assert!(
        before_and_after("machine: {kubelet: {extraConfig: {serverTLSBootstrap: true}}}")
            .1
            .rotates_kubelet_certificates()
    );
}
