//! The mTLS link. Whoever can dial does; the handshake then settles which end serves gRPC.
//!
//! With `h2` the dialler is the client. With [`REVERSE`] it sends an eight-byte ticket and then serves, which is
//! how an agent behind NAT is called without listening on anything.

use crate::identity::{CONTROLLER_NAME, Identity};
use crate::rpc::Credentials;
use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};
use tonic::service::Routes;
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint, Server};

const FORWARD: &[u8] = b"h2";
const REVERSE: &[u8] = b"steading-reverse/1";
/// The ticket of an agent's control connection.
pub const CONTROL_TICKET: u64 = 0;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// Under the 30 s after which some NATs forget a flow.
const KEEPALIVE: Duration = Duration::from_secs(20);
const KEEPALIVE_DEADLINE: Duration = Duration::from_secs(15);
/// Fills 200 Mbit/s at a round trip of 150 ms.
const WINDOW: u32 = 4 << 20;
const FRAME: u32 = 256 << 10;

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
    #[error("no controller's address is known")]
    NoAddress,
    #[error("the connection failed")]
    Transport(#[from] tonic::transport::Error),
}

/// An established TLS connection.
pub struct Connection {
    stream: TlsStream<TcpStream>,
    /// `None` for a client without a certificate.
    pub peer: Option<Identity>,
    closed: CancellationToken,
    /// Wakes a reader when `closed` is fired from outside.
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
    _signal_on_drop: DropGuard,
}

impl Connection {
    fn new(stream: TlsStream<TcpStream>) -> Self {
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let peer = certificate.and_then(|der| Identity::of_certificate(der));
        let closed = CancellationToken::new();
        Self {
            stream,
            peer,
            cut: Box::pin(closed.clone().cancelled_owned()),
            _signal_on_drop: closed.clone().drop_guard(),
            closed,
        }
    }

    /// Fires when gRPC has given the connection up. Firing it cuts the connection.
    pub fn closed(&self) -> CancellationToken {
        self.closed.clone()
    }

    pub fn close_after(&self, deadline: Duration) {
        let closed = self.closed();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(deadline, closed.cancelled()).await;
            closed.cancel();
        });
    }

    /// Makes calls over this connection. The channel never reconnects.
    pub async fn into_channel(self) -> Result<Channel, LinkError> {
        let mut once = Some(self);
        let connector = tower::service_fn(move |_| {
            std::future::ready(once.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let endpoint = Endpoint::from_static("http://steading")
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(2 * WINDOW)
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE_DEADLINE)
            .keep_alive_while_idle(true);
        Ok(endpoint.connect_with_connector(connector).await?)
    }

    /// Serves calls until the connection closes. Each request carries the peer as an `Option<Identity>` extension.
    pub async fn serve(self, routes: Routes) -> Result<(), LinkError> {
        let closed = self.closed();
        Server::builder()
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(2 * WINDOW)
            .max_frame_size(FRAME)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE_DEADLINE))
            .add_routes(routes)
            .serve_with_incoming(tokio_stream::once(io::Result::Ok(self)))
            .await?;
        closed.cancelled().await;
        Ok(())
    }
}

/// Connects as a gRPC client.
pub async fn connect(credentials: &Credentials) -> Result<Channel, LinkError> {
    dial(credentials, None).await?.into_channel().await
}

/// Connects in order to serve.
pub async fn connect_reverse(credentials: &Credentials, ticket: u64) -> Result<Connection, LinkError> {
    dial(credentials, Some(ticket)).await
}

async fn dial(credentials: &Credentials, ticket: Option<u64>) -> Result<Connection, LinkError> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(credentials)?);
    let mut config = if credentials.certificate.is_empty() {
        builder.with_no_client_auth()
    } else {
        let (chain, key) = own_certificate(credentials);
        builder.with_client_auth_cert(chain, key)?
    };
    config.alpn_protocols = vec![ticket.map_or(FORWARD, |_| REVERSE).into()];
    let connector = TlsConnector::from(Arc::new(config));

    let mut failure = LinkError::NoAddress;
    for address in &credentials.controllers {
        let attempt = within_deadline(async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let name = ServerName::try_from(CONTROLLER_NAME).map_err(io::Error::other)?;
            let mut stream = connector.connect(name, socket).await?;
            if let Some(ticket) = ticket {
                stream.write_u64(ticket).await?;
                stream.flush().await?;
            }
            Ok(Connection::new(stream.into()))
        });
        match attempt.await {
            Ok(connection) => return Ok(connection),
            Err(cause) => failure = LinkError::Unreachable { address: address.clone(), cause },
        }
    }
    Err(failure)
}

pub enum Accepted {
    /// The peer will call us.
    Client(Connection),
    /// The peer serves, and waits for our calls.
    Server { connection: Connection, ticket: u64 },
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
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![FORWARD.into(), REVERSE.into()];
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Accepted> {
        within_deadline(async {
            socket.set_nodelay(true)?;
            let mut stream = self.0.accept(socket).await?;
            if stream.get_ref().1.alpn_protocol() == Some(REVERSE) {
                let ticket = stream.read_u64().await?;
                Ok(Accepted::Server { connection: Connection::new(stream.into()), ticket })
            } else {
                Ok(Accepted::Client(Connection::new(stream.into())))
            }
        })
        .await
    }
}

async fn within_deadline<T>(handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(HANDSHAKE_DEADLINE, handshake).await.map_err(|_| io::ErrorKind::TimedOut)?
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is aws-lc")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(credentials: &Credentials) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(credentials.ca_certificate.as_slice().into())?;
    Ok(Arc::new(roots))
}

fn own_certificate(credentials: &Credentials) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    (vec![credentials.certificate.clone().into()], PrivatePkcs8KeyDer::from(credentials.key.clone()).into())
}

impl Connected for Connection {
    type ConnectInfo = Option<Identity>;

    fn connect_info(&self) -> Option<Identity> {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.closed.is_cancelled() || self.cut.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
