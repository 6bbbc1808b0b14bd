//! The nocloud platform's data.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::config::{address_in, items};

/// The files of a volume labelled `cidata`. One that is missing is empty.
#[derive(Debug, Clone, Default)]
pub struct Seed {
    pub user_data: String,
    pub meta_data: String,
    pub network_config: String,
}

fn parse(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_default()
}

impl Seed {
    pub fn fixed(hostname: &str, address: IpAddr, user_data: &str) -> Self {
        let network = json!({"version": 2, "ethernets": {"eth0": {"addresses": [format!("{address}/24")]}}});
        let meta_data = json!({"local-hostname": hostname}).to_string();
        Self { user_data: user_data.into(), meta_data, network_config: network.to_string() }
    }

    pub(crate) fn config(&self) -> Option<&str> {
        Some(self.user_data.as_str()).filter(|text| !text.trim().is_empty() && !text.starts_with("#cloud-config"))
    }

    /// Talos ignores it unless there is a network config as well.
    pub(crate) fn hostname(&self) -> Option<String> {
        let meta = parse(&self.meta_data);
        let name = meta["hostname"].as_str().or(meta["local-hostname"].as_str())?;
        (!self.network_config.is_empty()).then(|| name.into())
    }

    pub(crate) fn address(&self, mac: &str) -> Option<IpAddr> {
        let file = parse(&self.network_config);
        let network = file.get("network").unwrap_or(&file);
        let is_own = |wanted: &Value| wanted.as_str().is_none_or(|wanted| wanted.eq_ignore_ascii_case(mac));
        if network["version"] == 1 {
            let links = items(&network["config"]).filter(|link| is_own(&link["mac_address"]));
            return links.flat_map(|link| items(&link["subnets"])).find_map(|subnet| address_in(&subnet["address"]));
        }
        let links = network["ethernets"].as_object()?.values().filter(|link| is_own(&link["match"]["macaddress"]));
        links.flat_map(|link| items(&link["addresses"])).find_map(address_in)
    }
}
