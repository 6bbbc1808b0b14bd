//! A machine config, as far as a node acts on it.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokio::process::Command;

/// With `debug` and all of `cluster`, the keys of the main document that change without a reboot.
const LIVE_IN_MACHINE: &str = "ca acceptedCAs time certSANs install network sysfs sysctls logging controlPlane kubelet \
                               kernel registries pods seccompProfiles nodeLabels nodeAnnotations nodeTaints";
const LIVE_FEATURES: &str = "kubePrism hostDNS imageCache kubernetesTalosAPIAccess nodeAddressSortAlgorithm";

pub struct Config {
    pub text: String,
    main: Value,
    others: Vec<Value>,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// With or without a prefix length.
pub fn address_in(value: &Value) -> Option<IpAddr> {
    value.as_str()?.split('/').next()?.parse().ok()
}

pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    let all: Vec<Value> = serde_saphyr::from_str_multiple(yaml)?;
    Ok(all.into_iter().filter(Value::is_object).collect())
}

impl Config {
    /// Has talosctl validate it, as that runs the code that a node does.
    pub async fn load(tools: &Path, text: &str) -> Result<Self> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        let mut validate = Command::new(tools.join("talosctl"));
        let output = validate.args(["validate", "--mode=cloud", "--config"]).arg(file.path()).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        let (mut main, others): (Vec<_>, _) = documents(text)?.into_iter().partition(|it| it.get("kind").is_none());
        let main = main.pop().context("the applied machine configuration doesn't contain v1alpha1 config")?;
        Ok(Self { text: text.into(), main, others })
    }

    /// By a path with dots. Null if it is not set.
    pub fn at(&self, path: &str) -> &Value {
        path.split('.').fold(&self.main, |value, key| &value[key])
    }

    pub fn text(&self, path: &str) -> &str {
        text(self.at(path))
    }

    pub fn pem(&self, path: &str) -> Result<String> {
        String::from_utf8(BASE64_STANDARD.decode(self.text(path))?).with_context(|| format!("{path} is no PEM"))
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.others.iter().filter(move |document| document["kind"] == kind)
    }

    pub fn is_control_plane(&self) -> bool {
        self.text("machine.type") != "worker"
    }

    pub fn hostname(&self) -> Option<&str> {
        let document = self.of_kind("HostnameConfig").find_map(|document| document["hostname"].as_str());
        document.or(self.at("machine.network.hostname").as_str())
    }

    /// Without those that select another NIC.
    fn interfaces(&self, mac: &str) -> impl Iterator<Item = &Value> {
        let selects = move |link: &&Value| link["deviceSelector"]["hardwareAddr"].as_str().is_none_or(|it| it == mac);
        items(self.at("machine.network.interfaces")).filter(selects)
    }

    pub fn address(&self, mac: &str) -> Option<IpAddr> {
        let old = self.interfaces(mac).flat_map(|link| items(&link["addresses"]));
        let new = self.of_kind("LinkConfig").flat_map(|link| items(&link["addresses"])).map(|it| &it["address"]);
        old.chain(new).find_map(address_in)
    }

    pub fn vip(&self, mac: &str) -> Option<IpAddr> {
        let old = self.interfaces(mac).map(|link| &link["vip"]["ip"]);
        old.chain(self.of_kind("Layer2VIPConfig").map(|document| &document["name"])).find_map(address_in)
    }

    pub fn endpoint_host(&self) -> Option<String> {
        let url = reqwest::Url::parse(self.text("cluster.controlPlane.endpoint")).ok()?;
        Some(url.host_str()?.trim_matches(['[', ']']).into())
    }

    pub fn names(&self, path: &str) -> impl Iterator<Item = String> {
        items(self.at(path)).map(|name| text(name).to_owned())
    }

    pub fn cni(&self) -> &str {
        self.at("cluster.network.cni.name").as_str().unwrap_or("flannel")
    }

    pub fn rotates_serving_certificate(&self) -> bool {
        let flag = self.at("machine.kubelet.extraArgs.rotate-server-certificates");
        flag == "true" || flag == true || self.at("machine.kubelet.extraConfig.serverTLSBootstrap") == true
    }

    /// Whether both have the same values at these paths.
    pub fn agrees(&self, other: &Self, paths: [&str; 2]) -> bool {
        paths.iter().all(|path| self.at(path) == other.at(path))
    }

    pub fn needs_reboot_for(&self, new: &Self) -> bool {
        fn remove(from: &mut Value, keys: &str) {
            if let Some(map) = from.as_object_mut() {
                map.retain(|key, _| !keys.split_whitespace().any(|live| live == key));
            }
        }
        let fixed = |config: &Self| {
            let mut main = config.main.clone();
            remove(&mut main, "debug cluster");
            remove(&mut main["machine"], LIVE_IN_MACHINE);
            remove(&mut main["machine"]["features"], LIVE_FEATURES);
            main
        };
        fixed(self) != fixed(new)
    }
}
