//! The cluster CA and the certificates that nodes serve.

use std::io;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

use crate::Version;
use crate::cluster::Cluster;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(version: Version) -> io::Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Proxmox Virtual Environment");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = version.pick(vec![], vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        KeyPair::generate()
            .and_then(|key| CertifiedIssuer::self_signed(params, key))
            .map(Self)
            .map_err(io::Error::other)
    }

    /// Writes the node's certificates below its `/etc/pve`, and returns what it serves.
    pub fn equip(&self, cluster: &Cluster, node: &str) -> io::Result<Arc<ServerConfig>> {
        std::fs::write(cluster.file(node, "/etc/pve/pve-root-ca.pem"), self.0.pem())?;
        let issue = |file: &str, names: &[&str], by_ca: bool| {
            let key = KeyPair::generate().map_err(io::Error::other)?;
            let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
            let params = CertificateParams::new(names).map_err(io::Error::other)?;
            let signed = if by_ca { params.signed_by(&key, &self.0) } else { params.self_signed(&key) };
            let certificate = signed.map_err(io::Error::other)?;
            std::fs::write(cluster.file(node, &format!("/etc/pve/local/{file}.pem")), certificate.pem())?;
            std::fs::write(cluster.file(node, &format!("/etc/pve/local/{file}.key")), key.serialize_pem())?;
            io::Result::Ok((certificate, key))
        };
        let (address, fqdn) = (cluster.node_address(node), format!("{node}.example.test"));
        let mut served = issue("pve-ssl", &["127.0.0.1", "::1", "localhost", &address, node, &fqdn], true)?;
        if let Some(name) = &cluster.options.custom_certificate {
            served = issue("pveproxy-ssl", &[name], false)?;
        }
        let (chain, key) = (vec![served.0.der().clone()], PrivateKeyDer::Pkcs8(served.1.serialize_der().into()));
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is aws-lc")]
        let provider = rustls::crypto::ring::default_provider();
        ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map(Arc::new)
            .map_err(io::Error::other)
    }
}
