//! The mTLS link. Whoever can dial does, and says in a `Hello` which end is to serve gRPC: that is how an agent or a
//! controller behind NAT is called without listening on anything. The other end answers with a `Greeting`.

pub mod checkup;
mod connection;
pub mod versions;

pub use connection::{Connection, Pace};

use crate::identity::CONTROLLER_NAME;
use crate::rpc::{Build, Credentials, Greeting, Hello};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{AlertDescription, ClientConfig, RootCertStore, ServerConfig};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const PROTOCOL: &[u8] = b"steading/1";
/// The ticket of a control connection.
pub const CONTROL_TICKET: u64 = 0;

/// A controller holds its greeting back during an election.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// How long one address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(200);
/// Once a controller with no quorum has answered, how long the others have to do better.
const SECOND_OPINION: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the certificates cannot be used")]
    Credentials(#[from] rustls::Error),
    #[error("cannot reach the controller at {address}")]
    Unreachable {
        address: String,
        #[source]
        cause: io::Error,
    },
    #[error("the controller at {address} refuses: {}", greeting.refusal)]
    Refused { address: String, greeting: Box<Greeting> },
    #[error("our certificate has expired; enrol again with a token from `steading token create`")]
    Expired,
    #[error("no controller's address is known")]
    NoAddress,
    #[error("the connection failed")]
    Transport(#[from] tonic::transport::Error),
}

pub struct Dialled {
    pub connection: Connection,
    pub greeting: Greeting,
    pub address: String,
}

/// The first of the controllers that has a quorum behind it; failing that, one that answers at all.
pub async fn dial_any(credentials: &Credentials, hello: &Hello) -> Result<Dialled, LinkError> {
    let (mut addresses, mut attempts) = (credentials.controllers.iter(), FuturesUnordered::new());
    let (mut best, mut give_up) = (Err(LinkError::NoAddress), None);
    loop {
        attempts.extend(addresses.next().map(|address| dial(credentials, address, hello)));
        let more = addresses.len() > 0;
        let deadline =
            if more { Instant::now() + HEAD_START } else { give_up.unwrap_or(Instant::now() + HANDSHAKE_DEADLINE) };
        match timeout_at(deadline, attempts.next()).await {
            Ok(Some(Ok(dialled))) if dialled.greeting.quorum => return Ok(dialled),
            Ok(Some(Ok(dialled))) if best.is_err() => {
                (best, give_up) = (Ok(dialled), Some(Instant::now() + SECOND_OPINION))
            }
            // A refusal says more than a silence does.
            Ok(Some(Err(error))) if matches!(best, Err(LinkError::NoAddress | LinkError::Unreachable { .. })) => {
                best = Err(error)
            }
            Ok(None) => return best,
            Err(_) if !more && give_up.is_some() => return best,
            _ => {}
        }
    }
}

pub async fn dial(credentials: &Credentials, address: &str, hello: &Hello) -> Result<Dialled, LinkError> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(credentials)?);
    let mut config = if credentials.certificate.is_empty() {
        builder.with_no_client_auth()
    } else {
        let (chain, key) = own_certificate(credentials);
        builder.with_client_auth_cert(chain, key)?
    };
    config.alpn_protocols = vec![PROTOCOL.into()];
    let handshake = within_deadline(async {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let name = ServerName::try_from(CONTROLLER_NAME).map_err(io::Error::other)?;
        let mut connection = Connection::new(TlsConnector::from(Arc::new(config)).connect(name, socket).await?.into());
        // A relay speaks for its caller.
        let build = if hello.on_behalf_of.is_some() { hello.build.clone() } else { Some(Build::own().clone()) };
        connection.send(&Hello { epoch: credentials.epoch, build, ..hello.clone() }).await?;
        let greeting: Greeting = connection.receive().await?;
        connection.build = greeting.build.clone().unwrap_or_default();
        Ok((connection, greeting))
    });
    let (connection, mut greeting) = handshake.await.map_err(|cause| {
        let alert = cause.get_ref().and_then(|inner| inner.downcast_ref());
        // The alert can be lost when the other end closes on data that it has not read.
        let overdue =
            cause.kind() == io::ErrorKind::ConnectionReset && (1..crate::daemon::now()).contains(&credentials.expires);
        if overdue || alert == Some(&rustls::Error::AlertReceived(AlertDescription::CertificateExpired)) {
            return LinkError::Expired;
        }
        LinkError::Unreachable { address: address.into(), cause }
    })?;
    if greeting.epoch < credentials.epoch {
        greeting.refusal = "a recovery has replaced it".into();
    }
    let address = address.into();
    if greeting.refusal.is_empty() {
        Ok(Dialled { connection, greeting, address })
    } else {
        Err(LinkError::Refused { address, greeting: greeting.into() })
    }
}

#[derive(Clone)]
pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// A client's certificate must come from the CA. One with none gets in with no identity, in order to enrol.
    pub fn new(credentials: &Credentials) -> Result<Self, LinkError> {
        let verifier = WebPkiClientVerifier::builder_with_provider(roots(credentials)?, provider())
            .allow_unauthenticated()
            .build()
            .map_err(|error| rustls::Error::General(error.to_string()))?;
        let (chain, key) = own_certificate(credentials);
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)?;
        config.alpn_protocols = vec![PROTOCOL.into()];
        Ok(Self(Arc::new(config).into()))
    }

    /// The dialler then waits to be sent a `Greeting`.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Connection, Hello)> {
        within_deadline(async {
            socket.set_nodelay(true)?;
            let mut connection = Connection::new(self.0.accept(socket).await?.into());
            let hello: Hello = connection.receive().await?;
            connection.build = hello.build.clone().unwrap_or_default();
            Ok((connection, hello))
        })
        .await
    }
}

async fn within_deadline<T>(handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(HANDSHAKE_DEADLINE, handshake).await.map_err(|_| io::ErrorKind::TimedOut)?
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is aws-lc")]
fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // The default begins with P-384, which is too slow for a fleet that dials all at once after a failover.
    Arc::new(CryptoProvider { kx_groups: vec![kx_group::X25519, kx_group::SECP256R1], ..default_provider() })
}

fn roots(credentials: &Credentials) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(credentials.ca_certificate.as_slice().into())?;
    Ok(Arc::new(roots))
}

fn own_certificate(credentials: &Credentials) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    (vec![credentials.certificate.clone().into()], PrivatePkcs8KeyDer::from(credentials.key.clone()).into())
}
