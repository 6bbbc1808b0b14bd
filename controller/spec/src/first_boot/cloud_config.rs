//! The cloud-config that every machine gets, and how the user's is added to it.

use crate::{value, yaml};
use steading_model::spec::Value;
use steading_model::spec::value::Kind;
use steading_model::target::Nic;

/// Runs at every boot, so that the lines follow a change of address.
const SET_HOSTS: &str = r#"sed -i '/ # steading$/d' /etc/hosts; printf '%s\n' "$@" >>/etc/hosts"#;

/// The machine's names and SSH keys, and when its network is set up.
pub fn base(hostname: &str, first_nic: Option<&Nic>, keys: Vec<String>) -> Value {
    let mut config = vec![("hostname", value::text(hostname))];
    let mut names = hostname.to_owned();
    if let Some(nic) = first_nic.filter(|nic| !nic.domain.is_empty()) {
        let fqdn = format!("{hostname}.{}", nic.domain);
        names = format!("{fqdn} {hostname}");
        config.extend([("fqdn", value::text(fqdn)), ("prefer_fqdn_over_hostname", value::literal(false))]);
    }
    // sudo wants the host name to resolve. cloud-init would map it to a loopback address, which a server that
    // looks up its own name would then advertise, so that is only for a machine whose address is not known yet.
    let addresses = first_nic.iter().flat_map(|nic| &nic.addresses);
    let hosts: Vec<_> = addresses.map(|address| format!("{} {names} # steading", address.ip)).collect();
    if hosts.is_empty() {
        config.push(("manage_etc_hosts", value::text("localhost")));
    } else {
        let command = ["sh", "-c", SET_HOSTS, "sh"].map(String::from).into_iter().chain(hosts).map(value::text);
        config.extend([("manage_etc_hosts", value::literal(false)), ("bootcmd", value::list([value::list(command)]))]);
    }
    // So that edited NICs are set up at the next boot. A new instance always is, whatever this lists.
    let every_boot = value::map([("when", value::list([value::text("boot")]))]);
    config.push(("updates", value::map([("network", every_boot)])));
    config.push(("ssh_authorized_keys", value::list(keys.into_iter().map(value::text))));
    value::map(config)
}

/// Maps merge, lists are appended, and the scalars of `added` win. Nothing takes a list or a map away.
pub fn merge(config: &Value, added: &Value) -> Value {
    value::merge(config, added, |old, new| {
        Some(match old.kind {
            Some(Kind::Map(_)) => merge(old, new),
            Some(Kind::List(_)) => {
                let all = value::items(old).iter().chain(value::items(new));
                value::list(all.filter(|item| !value::is_null(item)).cloned())
            }
            _ if value::is_null(new) => old.clone(),
            _ => new.clone(),
        })
    })
}

pub fn write(config: &Value) -> String {
    format!("#cloud-config\n{}", yaml::write(config))
}
