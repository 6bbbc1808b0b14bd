//! The cluster that the tests share.

use steading_model::target::{Address, Nic};
use steading_talos_config::*;

pub const NOW: i64 = 1_790_000_000;
pub const ENDPOINT: &str = "https://192.0.2.10:6443";
pub const INSTALLER: &str = "factory.example.com/installer:v1.12.6";
pub const ROLES: [Role; 2] = [Role::ControlPlane, Role::Worker];
static TALOS: Version = Version::new(1, 12, 6);
static KUBERNETES: Version = Version::new(1, 32, 4);

pub fn cluster(contract: &str) -> Cluster<'static> {
    Cluster {
        secrets: Secrets::stand_in(),
        contract: contract.parse().unwrap(),
        talos: &TALOS,
        kubernetes: &KUBERNETES,
        name: "demo",
        endpoint: ENDPOINT,
        vip: None,
        installer: INSTALLER,
        sans: &[],
        kubespan: false,
    }
}

pub fn node(role: Role, nics: &[Nic]) -> Node<'_> {
    Node {
        role,
        hostname: "node-1",
        nics,
        install_disk: "/dev/vda",
        labels: &[],
        patches: &[],
        seeded: true,
        peer_nic: 0,
        cloud_controller: steading_talos_config::CloudController::None,
    }
}

pub fn static_nic() -> Nic {
    let address = Address { ip: "192.0.2.51".into(), prefix_length: 24, gateway: "192.0.2.1".into() };
    Nic { mac: "52:54:00:00:00:01".into(), addresses: vec![address], dns: vec!["192.0.2.53".into()], ..Nic::default() }
}

pub fn dhcp_nic() -> Nic {
    Nic { mac: "52:54:00:00:00:02".into(), dhcp: true, mtu: 9000, ..Nic::default() }
}

pub fn base(contract: &str, role: Role) -> Config {
    generate(&cluster(contract), role, "/dev/vda").unwrap()
}

/// Patches are named `0.yaml`, `1.yaml` and so on.
pub fn parse_all(patches: &[impl AsRef<str>]) -> Result<Vec<Patch>> {
    patches.iter().enumerate().map(|(index, text)| Patch::parse(&format!("{index}.yaml"), text.as_ref())).collect()
}

pub fn patched(base: &Config, patches: &[impl AsRef<str>]) -> Result<Config> {
    parse_all(patches)?.iter().try_fold(base.clone(), |config, patch| config.patched(patch))
}

pub fn rendered(cluster: &Cluster, node: &Node, patches: &[&str]) -> Result<Config, Refusal> {
    let patches = parse_all(patches)?;
    render(cluster, &Node { patches: &patches.iter().collect::<Vec<_>>(), ..*node })
}

pub fn differences(old: &Config, new: &Config) -> Vec<String> {
    old.diff(new).iter().map(Difference::to_string).collect()
}
