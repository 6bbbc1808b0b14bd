//! `auth/kubeconfig`, which also tells the cluster's domain.

use super::{API_PORT, pem_blocks};
use crate::Mistake;
use crate::read::names;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use steading_yaml::Node;

/// The installer's name for its context. `oc login` adds others, and makes one of them current.
const CONTEXT: &str = "admin";

/// Certificates and the key are in DER.
#[derive(Default)]
pub struct Kubeconfig {
    /// The cluster's name and the base domain, as in `api.DOMAIN`.
    pub domain: String,
    pub authorities: Vec<Vec<u8>>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

fn lacks(what: &str) -> Mistake {
    Mistake::new(format!("it has no {what}")).help("give the file auth/kubeconfig that openshift-install wrote")
}

/// Each of a kubeconfig's lists has the plural of its entries' key.
fn entry<'n>(config: &'n Node, kind: &str, name: &str) -> Option<&'n Node> {
    let mut entries = config.get(&format!("{kind}s"))?.items().iter();
    entries.find(|entry| entry.get("name").and_then(Node::as_str) == Some(name))?.get(kind)
}

fn cluster_and_user<'n>(config: &'n Node, context: &str) -> Option<(&'n Node, &'n Node)> {
    let context = entry(config, "context", context)?;
    let named = |kind| entry(config, kind, context.get(kind)?.as_str()?);
    named("cluster").zip(named("user").filter(|user| user.get("client-certificate-data").is_some()))
}

/// At least one.
fn blocks(owner: &Node, key: &str, label: &str) -> Result<Vec<Vec<u8>>, Mistake> {
    let pem = owner.get(key).and_then(|data| BASE64_STANDARD.decode(data.as_str()?.trim()).ok());
    let blocks = pem.map(|pem| pem_blocks(&pem, label)).filter(|blocks| !blocks.is_empty());
    blocks.ok_or_else(|| lacks(&format!("`{key}` that can be read")))
}

fn domain_of(cluster: &Node) -> Option<String> {
    let server = cluster.get("server")?.as_str()?.trim_end_matches('/');
    let domain = server.strip_prefix("https://api.")?.strip_suffix(&format!(":{API_PORT}"))?;
    names::domain(domain).ok().map(|domain| domain.to_ascii_lowercase())
}

impl Kubeconfig {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let config = steading_yaml::parse_content(text)?;
        let mut contexts = config.get("current-context").and_then(Node::as_str).into_iter().chain([CONTEXT]);
        let found = contexts.find_map(|context| cluster_and_user(&config, context));
        let (cluster, user) = found.ok_or_else(|| lacks("context whose user has a client certificate"))?;
        Ok(Self {
            domain: domain_of(cluster).ok_or_else(|| lacks(&format!("server like https://api.DOMAIN:{API_PORT}")))?,
            authorities: blocks(cluster, "certificate-authority-data", "CERTIFICATE")?,
            certificate: blocks(user, "client-certificate-data", "CERTIFICATE")?.swap_remove(0),
            key: blocks(user, "client-key-data", "PRIVATE KEY")?.swap_remove(0),
        })
    }

    /// The name that nodes use. Unlike `api`, it cannot be given a certificate of the user's.
    pub fn internal_name(&self) -> String {
        format!("api-int.{}", self.domain)
    }

    /// The installer adds an authority to the file at the end, so they need only have one in common.
    pub fn is_of_same_installation(&self, other: &Self) -> bool {
        self.domain == other.domain && self.authorities.iter().any(|own| other.authorities.contains(own))
    }
}
