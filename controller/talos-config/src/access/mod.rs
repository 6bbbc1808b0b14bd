//! The files with which talosctl and kubectl reach a cluster.
//!
//! Merging makes our context the current one. An entry of the same name is refreshed if it is for the same
//! certificate authority, keeping whatever else the user has put in it. Otherwise ours gets a suffix, such as `lab-1`.

mod splice;

use crate::value::{Value, list, map};
use crate::write::write;
use crate::{Credentials, Error, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::fmt;

const CA_DATA: &str = "certificate-authority-data";

pub struct Merged {
    pub text: String,
    /// The name that our context has in it.
    pub context: String,
}

impl fmt::Debug for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Merged").field("context", &self.context).finish_non_exhaustive()
    }
}

/// The current context of a user's own file. The certificates and the key are DER.
#[derive(Clone)]
pub struct Talosconfig {
    pub ca: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    /// Names or addresses, like `nodes`.
    pub endpoints: Vec<String>,
    pub nodes: Vec<String>,
}

impl Talosconfig {
    pub fn parse(text: &str) -> Result<Self> {
        let root = Value::of(&steading_yaml::parse_content(text).map_err(|_| Error::new("it is not YAML"))?);
        let context = root.get("contexts").get(root.get("context").text());
        let der = |key: &str| {
            let pem = BASE64_STANDARD.decode(context.get(key).text()).ok().and_then(|pem| pem::parse(pem).ok());
            pem.map(pem::Pem::into_contents)
                .ok_or_else(|| Error::new(format!("it has no current context with a `{key}`")))
        };
        let host = |item: &Value| {
            let text = item.text().trim_start_matches("https://");
            text.strip_suffix(":50000").unwrap_or(text).trim_matches(['[', ']']).to_owned()
        };
        let [endpoints, nodes] = ["endpoints", "nodes"].map(|key| context.get(key).items().iter().map(host).collect());
        Ok(Self { ca: der("ca")?, certificate: der("crt")?, key: der("key")?, endpoints, nodes })
    }
}

fn encoded(credentials: &Credentials) -> [Value; 3] {
    credentials.to_pem().map(|pem| BASE64_STANDARD.encode(pem).into())
}

pub fn talosconfig(cluster: &str, endpoints: &[String], nodes: &[String], credentials: &Credentials) -> String {
    let [ca, crt, key] = encoded(credentials);
    let nodes = (!nodes.is_empty()).then(|| list(nodes));
    let context =
        map([("endpoints", list(endpoints)), ("nodes", nodes.into()), ("ca", ca), ("crt", crt), ("key", key)]);
    write(&map([("context", cluster.into()), ("contexts", map([(cluster, context)]))]))
}

pub fn kubeconfig(cluster: &str, server: &str, credentials: &Credentials) -> String {
    let [ca, certificate, key] = encoded(credentials);
    let mut config = map([]);
    let server = map([("server", server.into()), (CA_DATA, ca)]);
    let user = map([("client-certificate-data", certificate), ("client-key-data", key)]);
    add_to_kubeconfig(&mut config, cluster, &server, &user);
    write(&config)
}

pub fn merge_talosconfig(theirs: &str, ours: &str) -> Result<Merged> {
    let ours = Value::of(&steading_yaml::parse_content(ours)?);
    let name = ours.get("context").text();
    let context = ours.get("contexts").get(name);
    edit(theirs, &[("contexts", map([]))], |config| {
        let name = free_name(name, |name| {
            let earlier = config.get("contexts").get(name);
            !earlier.is_set() || earlier.get("ca") == context.get("ca")
        });
        config.set("context", &name);
        overlay(config.slot("contexts").slot(&name), context);
        name
    })
}

pub fn merge_kubeconfig(theirs: &str, ours: &str) -> Result<Merged> {
    let ours = Value::of(&steading_yaml::parse_content(ours)?);
    let ([cluster], [user]) = (ours.get("clusters").items(), ours.get("users").items()) else {
        return Err(Error::new("the kubeconfig to merge must have one cluster and one user"));
    };
    let (server, user) = (cluster.get("cluster"), user.get("user"));
    edit(theirs, &["clusters", "users", "contexts"].map(|key| (key, Value::List(Vec::new()))), |config| {
        let name = free_name(cluster.get("name").text(), |name| {
            let find =
                |section, name: &str| config.get(section).items().iter().find(|item| item.get("name").text() == name);
            let admin = admin_of(name);
            match (find("clusters", name), find("users", &admin), find("contexts", &admin)) {
                (None, None, None) => true,
                (Some(cluster), user, context) => {
                    cluster.get("cluster").get(CA_DATA) == server.get(CA_DATA)
                        && user.is_none_or(|user| user.at("user.client-key-data").is_set())
                        && context.is_none_or(|it| {
                            it.at("context.cluster").text() == name && it.at("context.user").text() == admin
                        })
                }
                _ => false,
            }
        });
        add_to_kubeconfig(config, &name, server, user)
    })
}

fn admin_of(cluster: &str) -> String {
    format!("admin@{cluster}")
}

/// Returns the name of the context.
fn add_to_kubeconfig(config: &mut Value, name: &str, server: &Value, user: &Value) -> String {
    let admin = admin_of(name);
    let context = map([("cluster", name.into()), ("user", (&admin).into())]);
    config.set("apiVersion", "v1");
    config.set("kind", "Config");
    for (key, name, body) in [("cluster", name, server), ("user", &admin, user), ("context", &admin, &context)] {
        let items = config.slot(&format!("{key}s")).as_list();
        match items.iter_mut().find(|item| item.get("name").text() == name) {
            Some(item) => overlay(item.slot(key), body),
            None => items.push(map([("name", name.into()), (key, body.clone())])),
        }
    }
    config.set("current-context", &admin);
    admin
}

fn free_name(wanted: &str, is_usable: impl Fn(&str) -> bool) -> String {
    let mut names = [wanted.to_owned()].into_iter().chain((1..).map(|number| format!("{wanted}-{number}")));
    names.find(|name| is_usable(name)).expect("a file has only so many names")
}

fn overlay(theirs: &mut Value, ours: &Value) {
    theirs.as_map().extend(ours.entries().map(|(key, value)| (key.into(), value.clone())));
}

/// A file whose `sections` have other types than those given is refused rather than overwritten.
fn edit(text: &str, sections: &[(&str, Value)], change: impl FnOnce(&mut Value) -> String) -> Result<Merged> {
    let root = steading_yaml::parse_content(text)?;
    let mut config = Value::of(&root);
    let fits =
        |value: &Value, like: &Value| !value.is_set() || std::mem::discriminant(value) == std::mem::discriminant(like);
    if !fits(&config, &map([])) || !sections.iter().all(|(key, like)| fits(config.get(key), like)) {
        return Err(Error::new("the file to merge into is of another format"));
    }
    let context = change(&mut config);
    Ok(Merged { text: splice::rewrite(text, &root, &config), context })
}
