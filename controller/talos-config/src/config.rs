//! A machine config: the main document, and others that are told apart by kind and name.

use crate::typed::Kind;
use crate::typed::decode::{self, API_VERSION};
use crate::value::{self, Value};
use crate::write::write;
use crate::{Error, Result};
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    ControlPlane,
    Worker,
}

#[derive(Clone)]
pub struct Config {
    /// The main one comes first.
    pub(crate) documents: Vec<Document>,
    /// The main document as talosctl would have it in a file at this point, if that is not its usual form. A JSON
    /// patch works on this, so it finds an empty list that the one before it added.
    pub(crate) verbatim: Option<Value>,
}

#[derive(Clone)]
pub(crate) struct Document {
    pub kind: &'static Kind,
    /// Without `apiVersion` and `kind`.
    pub body: Value,
}

/// Documents of these kinds cannot share a name.
const RIVALS: [&[&str]; 3] = [
    &["LinkConfig", "BondConfig", "BridgeConfig", "DummyLinkConfig", "VLANConfig", "WireguardConfig"],
    &["Layer2VIPConfig", "HCloudVIPConfig"],
    &["UserVolumeConfig", "ExistingVolumeConfig"],
];

impl Document {
    /// What identifies a document, such as `LinkConfig[eth0]`. The main one has no title.
    pub fn title_of(kind: &Kind, name: &str) -> String {
        match name {
            _ if kind.is_main() => String::new(),
            "" => kind.name.into(),
            _ => format!("{}[{name}]", kind.name),
        }
    }

    pub fn title(&self) -> String {
        Self::title_of(self.kind, self.name())
    }

    pub fn name(&self) -> &str {
        self.body.get("name").text()
    }

    pub fn is(&self, kind: &Kind, name: &str) -> bool {
        std::ptr::eq(self.kind, kind) && self.name() == name
    }

    pub fn encoded(&self) -> Value {
        self.kind.of.encode(&self.body)
    }

    /// Fails if this cannot stand beside one of `others`.
    pub fn check_beside<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        for other in others.into_iter().filter(|other| other.name() == self.name()) {
            if self.is(other.kind, other.name()) {
                let title =
                    if self.kind.is_main() { "the main document".into() } else { format!("`{}`", self.title()) };
                return Err(Error::new(format!("{title} is given twice")).help("join them, or use two patches"));
            }
            if RIVALS.iter().any(|kinds| kinds.contains(&self.kind.name) && kinds.contains(&other.kind.name)) {
                let message = format!("`{}` and `{}` cannot share a name", other.title(), self.title());
                return Err(Error::new(message).help("keep one of them"));
            }
        }
        Ok(())
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let mut documents = Vec::new();
        for root in steading_yaml::parse_documents(text)? {
            let document = decode::document(&root).map_err(|fault| fault.locate(text))?;
            document.check_beside(&documents)?;
            documents.push(document);
        }
        documents.sort_by_key(|document| !document.kind.is_main());
        if !documents.first().is_some_and(|document| document.kind.is_main()) {
            return Err(Error::new("the config has no document with `machine` and `cluster`"));
        }
        Ok(Self { documents, verbatim: None })
    }

    pub fn to_yaml(&self) -> String {
        let mut text = write(&self.written_main());
        for document in &self.documents[1..] {
            let header = value::map([("apiVersion", API_VERSION.into()), ("kind", document.kind.name.into())]);
            let body = Some(document.encoded()).filter(Value::is_filled);
            text.extend(["---\n", &write(&header), &body.as_ref().map(write).unwrap_or_default()]);
        }
        text
    }

    /// The text at a path of the main document, such as `cluster.network.dnsDomain`, unless it is empty.
    pub fn text(&self, path: &str) -> Option<&str> {
        Some(self.main().at(path).text()).filter(|text| !text.is_empty())
    }

    pub fn role(&self) -> Role {
        if matches!(self.text("machine.type"), Some("controlplane" | "init")) {
            Role::ControlPlane
        } else {
            Role::Worker
        }
    }

    pub fn hostname(&self) -> Option<&str> {
        let mut in_documents = self.all("HostnameConfig").map(|body| body.get("hostname").text());
        in_documents.find(|name| !name.is_empty()).or_else(|| self.text("machine.network.hostname"))
    }

    pub fn endpoint(&self) -> Option<&str> {
        self.text("cluster.controlPlane.endpoint")
    }

    pub fn cni_is_none(&self) -> bool {
        self.text("cluster.network.cni.name") == Some("none")
    }

    pub fn has_kubespan(&self) -> bool {
        self.main().at("machine.network.kubespan.enabled").is_true()
    }

    /// Those of its pods and its services.
    pub fn inner_subnets(&self) -> Vec<ipnet::IpNet> {
        let subnets = ["podSubnets", "serviceSubnets"].map(|key| self.main().at("cluster.network").get(key).items());
        subnets.into_iter().flatten().filter_map(|subnet| subnet.text().parse().ok()).collect()
    }

    pub fn runs_kube_proxy(&self) -> bool {
        !self.main().at("cluster.proxy.disabled").is_true()
    }

    /// Whether the kubelet asks the cluster for its serving certificate, which someone must then approve.
    pub fn rotates_kubelet_certificates(&self) -> bool {
        match self.text("machine.kubelet.extraArgs.rotate-server-certificates") {
            Some(flag) => matches!(flag, "1" | "t" | "T" | "true" | "True" | "TRUE"),
            None => self.main().at("machine.kubelet.extraConfig.serverTLSBootstrap").is_true(),
        }
    }

    pub(crate) fn main(&self) -> &Value {
        &self.documents[0].body
    }

    pub(crate) fn main_mut(&mut self) -> &mut Value {
        self.verbatim = None;
        &mut self.documents[0].body
    }

    pub(crate) fn written_main(&self) -> Value {
        self.verbatim.clone().unwrap_or_else(|| self.documents[0].encoded())
    }

    /// The bodies of the documents of one kind.
    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        let kind = Kind::named(kind).map(|kind| kind.name);
        self.documents.iter().filter(move |document| Some(document.kind.name) == kind).map(|document| &document.body)
    }

    pub(crate) fn find(&self, kind: &Kind, name: &str) -> Option<usize> {
        self.documents.iter().position(|document| document.is(kind, name))
    }
}

/// Comments, layout, the order of documents and values that mean "unset" make no difference.
impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        let is_in_other = |document: &Document| {
            let found = other.find(document.kind, document.name());
            found.is_some_and(|index| other.documents[index].encoded() == document.encoded())
        };
        self.documents.len() == other.documents.len() && self.documents.iter().all(is_in_other)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("role", &self.role()).field("hostname", &self.hostname()).finish_non_exhaustive()
    }
}
