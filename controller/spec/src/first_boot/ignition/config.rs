//! Reads an Ignition config from JSON or YAML, and tells it from what is often mistaken for one.

use crate::report::Mistake;
use crate::{value, yaml};
use serde_json::{Value as Json, json};
use steading_model::spec::Value;
use steading_model::spec::value::Kind;

pub const INSTALLERS: &str = "since openshift-install made it";
const TRANSLATE: &str = "translate it with `butane --strict FILE.bu >FILE.ign`, and name the result";
/// The keys of Butane's that have no underscore.
const BUTANE_WORDS: [&str; 3] = ["inline", "local", "trees"];

pub struct Config {
    pub json: Json,
    /// Set if it came as JSON.
    text: Option<String>,
}

impl Config {
    /// Ignition itself checks the rest, in the guest.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        if text.trim_start().starts_with("#cloud-config") {
            return Err(Mistake::new("this is cloud-config, not an Ignition config").help("give it as `cloud_init`"));
        }
        let config = match serde_json::from_str(text) {
            Ok(json) => Self { json, text: Some(text.into()) },
            Err(error) if text.trim_start().strip_prefix('{').is_some_and(|it| it.trim_start().starts_with('"')) => {
                return Err(Mistake::new(format!("this is not JSON: {error}")));
            }
            Err(_) => {
                Self { json: to_json(&value::from_node(&yaml::parse_content(text)?, &mut |_| None)?), text: None }
            }
        };
        if config.json.get("variant").is_some() {
            return Err(Mistake::new("this is a Butane file, not an Ignition config").help(TRANSLATE));
        }
        if !["2.", "3."].iter().any(|major| config.version().starts_with(major))
            || config.version().split('.').count() != 3
        {
            return Err(Mistake::new("this is no Ignition config, as it has no `ignition.version` such as 3.4.0")
                .help("a config has a key `ignition` of its own: `ignition: {ignition: {version: 3.4.0}, …}`"));
        }
        match butane_key(&config.json).filter(|_| config.version().starts_with("3.")) {
            Some(key) => Err(Mistake::new(format!("`{key}` is Butane's key, which Ignition would pass over"))
                .help(format!("use Ignition's own, such as `sshAuthorizedKeys` or `source`; or {TRANSLATE}"))),
            None => Ok(config),
        }
    }

    fn version(&self) -> &str {
        self.json["ignition"]["version"].as_str().unwrap_or_default()
    }

    fn texts<'c>(&'c self, list: &str, key: &'c str) -> impl Iterator<Item = &'c str> {
        let items = self.json.pointer(list).and_then(Json::as_array).into_iter().flatten();
        items.filter_map(move |item| item[key].as_str())
    }

    /// The bootstrap machine's config starts the cluster; a node's fetches the rest from its machine config server.
    pub fn is_installers(&self) -> bool {
        self.texts("/systemd/units", "name").any(|unit| unit == "bootkube.service")
            || self.texts("/ignition/config/merge", "source").any(|url| url.contains(":22623/config/"))
    }

    /// Why nothing may be added to it, if that is so.
    pub fn why_untouched(&self) -> Option<&'static str> {
        let reasons = [
            (self.is_installers(), INSTALLERS),
            (self.json["ignition"]["config"]["replace"]["source"].is_string(), "since another replaces it"),
            (self.version().starts_with("2."), "since it is of version 2"),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, why)| why)
    }

    pub fn sets_up_network(&self) -> bool {
        self.texts("/storage/files", "path").any(|path| {
            path.starts_with(super::network::NETWORK_MANAGER)
                || path.starts_with(super::network::NETWORKD) && path.ends_with(".network")
        })
    }

    pub fn into_text(self) -> String {
        self.text.unwrap_or_else(|| format!("{}\n", self.json))
    }
}

/// Ignition's keys are in camel case, and none of its maps has keys of the user's.
fn butane_key(json: &Json) -> Option<&str> {
    let is_snake_case = |key: &str| key.contains('_') && key.chars().all(|it| it.is_ascii_lowercase() || it == '_');
    match json {
        Json::Array(items) => items.iter().find_map(butane_key),
        Json::Object(map) => map.iter().find_map(|(key, item)| {
            (is_snake_case(key) || BUTANE_WORDS.contains(&key.as_str()))
                .then_some(key.as_str())
                .or_else(|| butane_key(item))
        }),
        _ => None,
    }
}

fn to_json(yaml: &Value) -> Json {
    match &yaml.kind {
        Some(Kind::List(list)) => list.items.iter().map(to_json).collect(),
        Some(Kind::Map(_)) => value::entries(yaml).map(|(key, item)| (key, to_json(item))).collect(),
        Some(Kind::Literal(_)) if value::is_null(yaml) => Json::Null,
        Some(Kind::Literal(text)) => {
            yaml::boolean(text).map(Json::from).or(integer(text).map(Json::from)).unwrap_or_else(|| json!(text))
        }
        _ => json!(value::as_str(yaml)),
    }
}

/// A leading zero means octal, as `mode: 0644` does to Butane.
fn integer(text: &str) -> Option<i64> {
    let mut prefixes = [("0x", 16), ("0o", 8), ("0", 8), ("", 10)].into_iter();
    prefixes.find_map(|(prefix, radix)| i64::from_str_radix(text.strip_prefix(prefix)?, radix).ok())
}
