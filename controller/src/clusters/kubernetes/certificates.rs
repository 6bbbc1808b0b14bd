//! Approving the serving certificates of our own kubelets, and of nobody else's.

use super::{JSON, Kubernetes, Reply, has_condition, items, not_yet, text};
use crate::clusters::member::Member;
use crate::clusters::wait::{Result, require};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use hyper::Method;
use serde_json::{Value, json};
use std::net::IpAddr;
use std::time::Duration;
use tokio::time::timeout;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};

pub(super) const PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNER: &str = "kubernetes.io/kubelet-serving";
pub(super) const USER_PREFIX: &str = "system:node:";
const GROUP: &str = "system:nodes";
const KEY_USAGES: [&str; 2] = ["digital signature", "key encipherment"];
/// After this the requests are listed again, since a connection can die unnoticed.
const LONGEST_WATCH: Duration = Duration::from_secs(300);

pub struct Requests {
    /// The nodes that have one that is approved.
    pub approved: Vec<String>,
    version: String,
}

/// All that is in a request for a node's certificate.
#[derive(Default)]
pub(super) struct Asked {
    pub user: String,
    pub names: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

impl Asked {
    /// None if it has anything else in it, or another group than the nodes'.
    pub fn read(spec: &Value) -> Option<Self> {
        let pem = BASE64_STANDARD.decode(text(&spec["request"])).ok()?;
        let (rest, pem) = x509_parser::pem::parse_x509_pem(&pem).ok()?;
        let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
        let info = &request.certification_request_info;
        let extensions: Vec<_> = request.requested_extensions().into_iter().flatten().collect();
        let names = match (info.attributes().len(), &extensions[..]) {
            (0, []) => &[][..],
            (1, [ParsedExtension::SubjectAlternativeName(names)]) => &names.general_names,
            _ => return None,
        };
        let user = info.subject.iter_common_name().next()?.as_str().ok()?.into();
        let mut asked = Self { user, ..Default::default() };
        for name in names {
            match name {
                GeneralName::DNSName(name) => asked.names.push(name.to_string()),
                GeneralName::IPAddress(bytes) => {
                    let ipv4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
                    asked.addresses.push(ipv4.or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok()?);
                }
                _ => return None,
            }
        }
        let is_plain = rest.trim_ascii().is_empty()
            && info.subject.iter_attributes().count() == 2
            && info.subject.iter_organization().next()?.as_str() == Ok(GROUP);
        is_plain.then_some(asked)
    }
}

/// Whether it is for this purpose and no other.
pub(super) fn has_usages(spec: &Value, purpose: &str) -> bool {
    let mut usages = items(&spec["usages"]).iter().map(text);
    usages.clone().any(|usage| usage == purpose) && usages.all(|usage| usage == purpose || KEY_USAGES.contains(&usage))
}

/// The addresses that a request asks for, if all else in it is the member's own.
fn addresses_asked(spec: &Value, member: &Member) -> Option<Vec<IpAddr>> {
    let user = text(&spec["username"]);
    let asked = member.is_called(user.strip_prefix(USER_PREFIX)?).then(|| Asked::read(spec))??;
    let is_in_order = spec["signerName"] == SIGNER
        && items(&spec["groups"]).contains(&GROUP.into())
        && has_usages(spec, "server auth")
        && asked.user == user
        && asked.names.iter().all(|name| member.is_called(name))
        && asked.names.len() + asked.addresses.len() > 0;
    is_in_order.then_some(asked.addresses)
}

impl Kubernetes<'_> {
    async fn is_own(&self, spec: &Value, members: &[Member]) -> bool {
        let Some((member, mut asked)) = members.iter().find_map(|it| Some((it, addresses_asked(spec, it)?))) else {
            return false;
        };
        asked.retain(|address| !member.fixed_addresses().contains(address));
        if asked.is_empty() {
            return true;
        }
        // Pods know the API server by this Service's address.
        let Ok(Ok(service)) = self.get("/api/v1/namespaces/default/services/kubernetes").await.map(Reply::ok) else {
            return false;
        };
        let is_the_apis =
            |address: &IpAddr| items(&service["spec"]["clusterIPs"]).contains(&address.to_string().into());
        let seen = self.cluster.seen_addresses(member).await;
        asked.iter().all(|address| seen.contains(address) && !is_the_apis(address))
    }

    /// It fails if the request has changed since it was read.
    pub(super) async fn approve(&self, request: &Value, message: &str) -> Result<()> {
        let mut approval = request.clone();
        let condition = json!({"type": "Approved", "status": "True", "reason": "Steading", "message": message});
        approval["status"] = json!({"conditions": [condition]});
        let path = format!("{PATH}/{}/approval", super::manifests::escaped(text(&request["metadata"]["name"])));
        self.send(Method::PUT, &path, Some((JSON, &approval))).await?.if_found().map(drop)
    }

    /// Others are left pending, for whoever else may approve them.
    pub async fn approve_certificates(&self) -> Result<Requests> {
        let list = self.get(&format!("{PATH}?fieldSelector=spec.signerName%3D{SIGNER}")).await?.ok()?;
        let (members, mut approved) = (self.cluster.those(Member::may_be_up), Vec::new());
        for request in items(&list["items"]) {
            let is_pending = items(&request["status"]["conditions"]).is_empty();
            if is_pending && self.is_own(&request["spec"], &members).await {
                self.approve(request, "The names and addresses are those of a machine of the cluster.").await?;
            } else if !has_condition(request, "Approved") {
                continue;
            }
            approved.extend(text(&request["spec"]["username"]).strip_prefix(USER_PREFIX).map(String::from));
        }
        Ok(Requests { approved, version: text(&list["metadata"]["resourceVersion"]).into() })
    }

    /// Returns once the requests may have changed since they were seen.
    pub async fn await_certificate_request(&self, seen: &Requests) -> Result<()> {
        let path = format!("{PATH}?fieldSelector=spec.signerName%3D{SIGNER}&watch=1&resourceVersion={}", seen.version);
        let server = self.server().await?;
        let watch = async {
            let mut events = self.open(&server, Method::GET, &path, None).await?;
            require(events.status().is_success(), events.status().to_string())?;
            events.frame().await.transpose().map(drop).map_err(not_yet)
        };
        timeout(LONGEST_WATCH, watch).await.unwrap_or(Ok(()))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};

    pub fn request(common_name: &str, group: &str, names: &[&str], edit: impl Fn(&mut CertificateParams)) -> Value {
        let mut params = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.distinguished_name.push(DnType::CommonName, common_name);
        edit(&mut params);
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        json!({
            "signerName": SIGNER,
            "username": "system:node:one",
            "groups": [GROUP, "system:authenticated"],
            "usages": ["digital signature", "server auth"],
            "request": BASE64_STANDARD.encode(pem),
        })
    }

    fn asked(spec: &Value) -> Option<Vec<IpAddr>> {
        addresses_asked(spec, &Member { hostname: "one".into(), ..Default::default() })
    }

    #[test]
    fn a_request_is_in_order_only_if_all_of_it_is_the_members_own() {
        let own = "system:node:one";
        let good = request(own, GROUP, &["one", "192.0.2.7"], |_| {});
        assert_eq!(asked(&good), Some(vec![[192, 0, 2, 7].into()]));
        let uri =
            |params: &mut CertificateParams| params.subject_alt_names.push(SanType::URI("x:y".try_into().unwrap()));
        for bad in [
            request("system:node:two", GROUP, &["one"], |_| {}),
            request(own, "system:masters", &["one"], |_| {}),
            request(own, GROUP, &["one", "kubernetes"], |_| {}),
            request(own, GROUP, &["one.example.net"], |_| {}),
            request(own, GROUP, &[], |_| {}),
            request(own, GROUP, &["one"], uri),
        ] {
            assert_eq!(asked(&bad), None);
        }
        for (key, value) in [
            ("username", json!("system:node:two")),
            ("groups", json!(["system:bootstrappers"])),
            ("usages", json!(["server auth", "client auth"])),
            ("signerName", json!("kubernetes.io/kube-apiserver-client-kubelet")),
            ("request", json!("AAAA")),
        ] {
            let mut bad = good.clone();
            bad[key] = value;
            assert_eq!(asked(&bad), None, "{key}");
        }
    }
}
