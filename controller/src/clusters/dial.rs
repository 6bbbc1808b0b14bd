//! TLS connections to a member's ports, through the tunnels, and keeping them.

use super::Cluster;
use super::member::Member;
use super::wait::{Fault, Result};
use crate::guests;
use rustls::client::WantsClientCert;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use steading_talos_config::Credentials;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

/// For a handshake, or a call that only looks.
pub const BRIEF: Duration = Duration::from_secs(10);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Certificates and the key are in DER.
#[derive(Default)]
pub struct Login {
    pub ca: Vec<u8>,
    pub other_cas: Vec<Vec<u8>>,
    /// What the servers are certified for, if that is not their addresses.
    pub server_name: Option<String>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl From<Credentials> for Login {
    fn from(Credentials { ca, certificate, key, .. }: Credentials) -> Self {
        Self { ca, certificate, key, ..Default::default() }
    }
}

/// For what is on the web, and not in a cluster.
pub fn web_client(deadline: Duration) -> reqwest::Result<reqwest::Client> {
    // An error means that the process has a provider already.
    let _ = provider().install_default();
    tokio::task::block_in_place(|| reqwest::Client::builder().timeout(deadline).build())
}

fn unusable(error: impl std::fmt::Display) -> Fault {
    Fault::Failed(format!("the cluster's keys cannot be used: {error}"))
}

pub fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions().map_err(unusable)
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is aws-lc")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn connector(builder: ConfigBuilder<ClientConfig, WantsClientCert>, login: Option<Login>) -> Result<TlsConnector> {
    let mut config = match login {
        Some(Login { certificate, key, .. }) => {
            let key = PrivateKeyDer::try_from(key).map_err(unusable)?;
            builder.with_client_auth_cert(vec![certificate.into()], key).map_err(unusable)?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into()];
    // Another machine may have the address by the next connection, and must show its own certificate.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
}

/// Trusts the cluster's CAs alone.
pub fn mutual(login: Login) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(login.ca.clone().into()).map_err(unusable)?;
    roots.add_parsable_certificates(login.other_cas.iter().map(|ca| ca.as_slice().into()));
    connector(builder()?.with_root_certificates(roots), Some(login))
}

pub fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// The server must be certified for the member's fixed address, or for `name` if it has none.
pub async fn dial(
    cluster: &Cluster<'_>,
    member: &Member,
    port: u16,
    name: &str,
    tls: &TlsConnector,
) -> io::Result<Box<dyn Stream>> {
    dial_as(cluster, member, port, &member.address().map_or_else(|| name.into(), |it| it.to_string()), tls).await
}

/// The server must be certified for this name or address.
pub async fn dial_as(
    cluster: &Cluster<'_>,
    member: &Member,
    port: u16,
    name: &str,
    tls: &TlsConnector,
) -> io::Result<Box<dyn Stream>> {
    let name = ServerName::try_from(name.to_owned());
    let tunnel = {
        let state = cluster.controller.store.latest();
        let stack = state.stack(&cluster.object.stack).ok_or(io::ErrorKind::NotFound)?;
        guests::connect(cluster.controller, stack, &member.object, port).await
    };
    let tunnel = tunnel.map_err(|status| io::Error::other(status.message().to_owned()))?;
    Ok(Box::new(timeout(BRIEF, tls.connect(name.map_err(io::Error::other)?, tunnel.into_stream())).await??))
}

/// By machine ID.
pub struct Kept<T>(Mutex<BTreeMap<String, T>>);

impl<T: Clone> Kept<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, member: &Member) -> Option<T> {
        self.all().get(member.id()).cloned()
    }

    pub fn keep(&self, member: &Member, value: T) -> T {
        self.all().insert(member.id().into(), value.clone());
        value
    }

    pub fn forget(&self, member: &Member) {
        self.all().remove(member.id());
    }
}
