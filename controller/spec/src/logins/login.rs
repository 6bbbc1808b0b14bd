//! One cloud's settings as a login.

use super::{Entry, Environment};
use crate::report::{Mistake, Quoted};
use crate::{files, limits, yaml};
use std::collections::BTreeMap;
use steading_model::target::{CloudLogin, cloud_login::Named};

/// Each service's type in the catalog, and what clouds.yaml may call it.
const SERVICES: [(&str, &[&str]); 5] = [
    ("compute", &["compute"]),
    ("network", &["network"]),
    ("image", &["image"]),
    ("block-storage", &["block_storage", "volumev3", "volume", "block_store"]),
    ("load-balancer", &["load_balancer"]),
];

pub fn variable(key: &str) -> String {
    format!("OS_{}", key.to_uppercase())
}

pub fn of(entry: &Entry, environment: &Environment) -> Result<CloudLogin, Mistake> {
    let region = entry.get("region_name").unwrap_or_default();
    let no_url = || match entry.get("profile") {
        Some(profile) => {
            entry.lacks("auth_url").help(format!("add it, or describe {} in clouds-public.yaml", Quoted(profile)))
        }
        None => entry.lacks("auth_url"),
    };
    let insecure = entry.switch("insecure")? == Some(true) || entry.switch("verify")? == Some(false);
    let pem = |key| entry.pem(key, environment);
    let login = CloudLogin {
        auth_url: entry.url("auth_url")?.ok_or_else(no_url)?,
        region: region.into(),
        interface: interface(entry)?,
        ca_certificates: if insecure { String::new() } else { pem("cacert")? },
        insecure,
        client_identity: pem("cert")? + &pem("key")?,
        endpoints: endpoints(entry)?,
        ..Default::default()
    };
    with_credentials(entry, login)
}

fn with_credentials(entry: &Entry, login: CloudLogin) -> Result<CloudLogin, Mistake> {
    let user = entry.named(&["user_id"], &["username", "user_name"]);
    let domain = |of: &str| {
        let own = entry.named(&[&format!("{of}_domain_id")], &[&format!("{of}_domain_name")]);
        let usual = entry.get("default_domain").or(entry.get("default_domain_id")).unwrap_or("default");
        own.or(entry.named(&["domain_id"], &["domain_name"])).or(Some(Named { id: usual.into(), name: String::new() }))
    };
    let secret = |key| entry.get(key).map(String::from).ok_or_else(|| entry.lacks(key));
    let credential = entry.named(&["application_credential_id"], &["application_credential_name"]);
    let usual = if credential.is_some() { "v3applicationcredential" } else { "password" };
    match entry.get("auth_type").or(entry.get("auth_plugin")).unwrap_or(usual).to_ascii_lowercase().as_str() {
        "password" | "v3password" => {
            let project = entry.named(&["project_id", "tenant_id"], &["project_name", "tenant_name"]);
            Ok(CloudLogin {
                user: Some(user.ok_or_else(|| entry.lacks("username"))?),
                user_domain: domain("user"),
                password: secret("password")?,
                project: Some(project.ok_or_else(|| entry.lacks("project_name"))?),
                project_domain: domain("project"),
                ..login
            })
        }
        "v3applicationcredential" => {
            let credential = credential.ok_or_else(|| entry.lacks("application_credential_id"))?;
            // A credential's name is unique only to its user.
            let user = if credential.id.is_empty() { Some(user.ok_or_else(|| entry.lacks("username"))?) } else { None };
            Ok(CloudLogin {
                user_domain: user.as_ref().and(domain("user")),
                user,
                application_credential: Some(credential),
                application_credential_secret: secret("application_credential_secret")?,
                ..login
            })
        }
        other => Err(Mistake::new(format!(
            "{} logs in by {}, which a controller cannot repeat",
            entry.origin,
            Quoted(other)
        ))
        .help("use a password, or what `openstack application credential create steading` gives")),
    }
}

fn interface(entry: &Entry) -> Result<String, Mistake> {
    let given = entry.get("interface").or(entry.get("endpoint_type")).unwrap_or("public");
    match given.to_ascii_lowercase().trim_end_matches("url") {
        known @ ("public" | "internal" | "admin") => Ok(known.into()),
        _ => Err(entry.fault("interface", "is not `public`, `internal` or `admin`")),
    }
}

fn endpoints(entry: &Entry) -> Result<BTreeMap<String, String>, Mistake> {
    let mut endpoints = BTreeMap::new();
    for (service, aliases) in SERVICES {
        let mut keys = aliases.iter().flat_map(|it| [format!("{it}_endpoint_override"), format!("{it}_endpoint")]);
        if let Some(url) = keys.find_map(|key| entry.url(&key).transpose()) {
            endpoints.insert(service.into(), url?);
        }
    }
    Ok(endpoints)
}

impl Entry {
    fn spelling(&self, key: &str) -> String {
        if self.is_from_variables { variable(key) } else { format!("`{key}`") }
    }

    fn fault(&self, key: &str, what: &str) -> Mistake {
        Mistake::new(format!("{} in {} {what}", self.spelling(key), self.origin))
    }

    fn lacks(&self, key: &str) -> Mistake {
        let mistake = Mistake::new(format!("{} has no {}", self.origin, self.spelling(key)));
        match key {
            _ if self.is_from_variables => mistake,
            "password" | "application_credential_secret" => {
                mistake.help(format!("put it under `auth` there or in secure.yaml, or set {}", variable(key)))
            }
            _ => mistake.help("put it under `auth`"),
        }
    }

    fn named(&self, ids: &[&str], names: &[&str]) -> Option<Named> {
        let first = |keys: &[&str]| keys.iter().find_map(|key| self.get(key)).unwrap_or_default().trim().to_owned();
        Some(Named { id: first(ids), name: first(names) }).filter(|named| *named != Named::default())
    }

    fn switch(&self, key: &str) -> Result<Option<bool>, Mistake> {
        let parse = |text| yaml::boolean(text).or(["0", "1"].contains(&text).then_some(text == "1"));
        self.get(key).map(|text| parse(text).ok_or_else(|| self.fault(key, "is not `true` or `false`"))).transpose()
    }

    fn url(&self, key: &str) -> Result<Option<String>, Mistake> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let url = text.trim().replace("{region_name}", self.get("region_name").unwrap_or_default());
        let rest = url.strip_prefix("https://").or(url.strip_prefix("http://"));
        match rest.and_then(|rest| rest.split('/').next()).filter(|server| !server.is_empty()) {
            None => Err(self.fault(key, "is not an http or https URL")),
            Some(server) if server.contains('@') => Err(self.fault(key, "cannot hold a user or password")),
            Some(_) => Ok(Some(url)),
        }
    }

    /// The content of the file that `key` names, with a line break at its end. Empty if it names none.
    fn pem(&self, key: &str, environment: &Environment) -> Result<String, Mistake> {
        let Some(written) = self.get(key) else { return Ok(String::new()) };
        if written.contains("-----BEGIN") {
            return Err(self.fault(key, "must be the path of a file, and not its content"));
        }
        let path = files::resolve(&environment.folder, written)?;
        let text = files::read_text(&path, limits::CONTENT_BYTES)
            .map_err(|why| why.within(format!("{} in {}", self.spelling(key), self.origin)))?;
        match () {
            () if !text.contains("-----BEGIN") => Err(self.fault(key, "names a file that is not PEM")),
            () if text.contains("ENCRYPTED") => Err(self.fault(key, "names a key that needs a passphrase")),
            () => Ok(format!("{}\n", text.trim_end())),
        }
    }
}
