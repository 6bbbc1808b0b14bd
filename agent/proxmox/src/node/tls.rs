//! Which certificate the node's API must show. The files are read at each handshake, as certificates are renewed.

use super::Options;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Debug)]
struct Verifier {
    ca: PathBuf,
    /// An ACME or custom certificate names the node's public name and not loopback, so it is pinned.
    custom: Option<PathBuf>,
    provider: Arc<CryptoProvider>,
}

pub fn config(options: &Options) -> Result<ClientConfig, Error> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is aws-lc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier {
        ca: options.ca.clone().unwrap_or_else(|| options.path("/etc/pve/pve-root-ca.pem")),
        custom: options.ca.is_none().then(|| options.path("/etc/pve/local/pveproxy-ssl.pem")),
        provider: provider.clone(),
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.custom.iter().flat_map(CertificateDer::from_pem_file).any(|pinned| pinned == *shown) {
            return Ok(ServerCertVerified::assertion());
        }
        let unusable = |error: &dyn std::fmt::Display| Error::General(format!("{}: {error}", self.ca.display()));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_file_iter(&self.ca).map_err(|error| unusable(&error))?.flatten(),
        );
        let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), self.provider.clone()).build();
        verifier.map_err(|error| unusable(&error))?.verify_server_cert(shown, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
