//! Certificates, from the authorities in a config.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose as Usage, Issuer, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::config::Config;

/// Version 0, and the algorithm "elliptic curve P-256".
const P256_IN_PKCS8: &[u8] =
    b"\x02\x01\x00\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";

pub struct Authority {
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

pub struct Leaf {
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

#[allow(deprecated, reason = "ring is the only provider that is built")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn block(pem: &str) -> Result<x509_parser::pem::Pem> {
    Ok(x509_parser::pem::parse_x509_pem(pem.as_bytes()).context("no PEM block")?.1)
}

fn tagged(tag: u8, content: &[u8]) -> Result<Vec<u8>> {
    let length = u8::try_from(content.len())?;
    let head = if length < 0x80 { vec![tag, length] } else { vec![tag, 0x81, length] };
    Ok([&head, content].concat())
}

pub fn describe(common_name: &str, organisation: &str, names: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    if !organisation.is_empty() {
        params.distinguished_name.push(DnType::OrganizationName, organisation);
    }
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}

impl Authority {
    /// Like Talos 1.9, this goes by the key's label, and does not know a plain `PRIVATE KEY`.
    pub fn at(config: &Config, path: &str) -> Result<Self> {
        let key = block(&config.pem(&format!("{path}.key"))?).with_context(|| format!("{path}.key"))?;
        let pkcs8 = match key.label.as_str() {
            "ED25519 PRIVATE KEY" => key.contents,
            "EC PRIVATE KEY" => tagged(0x30, &[P256_IN_PKCS8, &tagged(0x04, &key.contents)?].concat())?,
            label => bail!("{path}: unsupported key type {label}"),
        };
        let certificate = CertificateDer::from(block(&config.pem(&format!("{path}.crt"))?)?.contents);
        Ok(Self { issuer: Issuer::from_ca_cert_der(&certificate, KeyPair::try_from(pkcs8)?)?, certificate })
    }

    pub fn sign(&self, mut params: CertificateParams, key: &KeyPair) -> Result<rcgen::Certificate> {
        params.extended_key_usages = vec![Usage::ServerAuth, Usage::ClientAuth];
        Ok(params.signed_by(key, &self.issuer)?)
    }

    pub fn issue(&self, params: CertificateParams) -> Result<Leaf> {
        let key = KeyPair::generate_for(self.issuer.key().algorithm())?;
        Ok(Leaf { certificate: self.sign(params, &key)?, key })
    }

    pub fn kubernetes_admin(&self) -> Result<Leaf> {
        self.issue(describe("admin", "system:masters", Vec::new())?)
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        Ok(roots)
    }

    pub fn client(&self, leaf: &Leaf) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder.with_root_certificates(self.roots()?).with_client_auth_cert(leaf.chain(), leaf.private_key()?)?)
    }

    pub fn apid(&self, names: Vec<String>) -> Result<Arc<ServerConfig>> {
        let clients = WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), provider()).build()?;
        self.issue(describe("apid", "", names)?)?.server(clients)
    }
}

impl Leaf {
    fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![self.certificate.der().clone()]
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::try_from(self.key.serialize_der()).map_err(anyhow::Error::msg)
    }

    fn server(&self, clients: Arc<dyn rustls::server::danger::ClientCertVerifier>) -> Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config =
            builder.with_client_cert_verifier(clients).with_single_cert(self.chain(), self.private_key()?)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config.into())
    }
}

/// Under an authority that nobody knows, and with no question about the client.
pub fn maintenance(address: String) -> Result<Arc<ServerConfig>> {
    let generate = || KeyPair::generate_for(&rcgen::PKCS_ED25519);
    let (issuer, key) = (Issuer::new(describe("throwaway", "talos", Vec::new())?, generate()?), generate()?);
    let certificate = describe("maintenance-service.talos.dev", "", vec![address])?.signed_by(&key, &issuer)?;
    Leaf { certificate, key }.server(WebPkiClientVerifier::no_client_auth())
}

/// Of a client's certificate that has been verified.
pub fn roles(certificate: &CertificateDer<'_>) -> Result<Vec<String>> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate)?;
    let usage = parsed.extended_key_usage()?.context("certificate is missing the client auth usage")?.value;
    ensure!(usage.client_auth && !usage.server_auth && !usage.any, "certificate is not for client auth alone");
    Ok(parsed.subject().iter_organization().filter_map(|role| Some(role.as_str().ok()?.into())).collect())
}
