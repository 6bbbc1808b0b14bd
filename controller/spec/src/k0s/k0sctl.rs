//! The file with which k0sctl takes over a cluster.

use super::{Config, RELEASES};
use crate::value::{list, literal, map, text};
use crate::yaml;
use steading_model::spec::Value;
use steading_model::target::{K0s, Role, image::Source};

pub struct Host {
    pub hostname: String,
    pub role: Role,
    /// Empty if it has no fixed one.
    pub address: String,
    /// For OpenSSH, which unlike k0sctl's own client can take the way through Steading.
    pub ssh_options: Vec<(&'static str, String)>,
}

pub fn k0sctl(name: &str, k0s: &K0s, config: &Config, hosts: &[Host]) -> String {
    let document = map([
        ("apiVersion", text("k0sctl.k0sproject.io/v1beta1")),
        ("kind", text("Cluster")),
        ("metadata", map([("name", text(name))])),
        (
            "spec",
            map([
                ("hosts", list(hosts.iter().map(|it| host(it, k0s)))),
                ("k0s", map([("version", text(&k0s.version)), ("config", config.value())])),
            ]),
        ),
    ]);
    // k0sctl puts the environment's variables into the file.
    yaml::write(&document).replace('$', "$$")
}

fn host(host: &Host, k0s: &K0s) -> Value {
    let role = match host.role {
        Role::Worker => "worker",
        Role::ControlPlane if k0s.controllers_work => "controller+worker",
        Role::ControlPlane => "controller",
    };
    // k0sctl puts this address into certificates and kubeconfigs. The options decide where SSH goes.
    let address = if host.address.is_empty() { &host.hostname } else { &host.address };
    let options = map(host.ssh_options.iter().map(|(option, value)| (*option, text(value))));
    let mut keys = vec![
        ("role", text(role)),
        ("hostname", text(&host.hostname)),
        ("openSSH", map([("address", text(address)), ("options", options)])),
    ];
    keys.extend((!host.address.is_empty()).then(|| ("privateAddress", text(address))));
    keys.extend((role == "controller+worker").then(|| ("noTaints", literal(true))));
    // In a URL, `%v` is the version and `%p` the architecture.
    let as_is = |url: &str| url.replace('%', "%%");
    match k0s.binary.as_ref().and_then(|binary| binary.source.as_ref()) {
        Some(Source::Path(path)) => keys.extend([("uploadBinary", literal(true)), ("k0sBinaryPath", text(path))]),
        Some(Source::Url(url)) => keys.push(("k0sDownloadURL", text(as_is(url)))),
        _ if k0s.releases != RELEASES => keys.push(("k0sDownloadURL", text(as_is(&k0s.releases) + "/%v/k0s-%v-%p"))),
        _ => {}
    }
    map(keys)
}
