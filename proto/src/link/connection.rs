use super::LinkError;
use crate::identity::Identity;
use crate::rpc::Build;
use hyper_util::rt::TokioIo;
use prost::Message;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};
use tonic::service::Routes;
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint, Server};

const KEEPALIVE: Duration = Duration::from_secs(5);
/// With the deadline, this is how long an agent takes to leave a leader that has gone silent.
const SERVER_KEEPALIVE: Duration = Duration::from_secs(2);
const KEEPALIVE_DEADLINE: Duration = Duration::from_secs(10);
/// Fills 200 Mbit/s at a round trip of 150 ms.
const WINDOW: u32 = 4 << 20;
const FRAME: u32 = 256 << 10;

/// How soon a caller gives up on a peer that has gone silent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// About as long as an election takes.
    Brisk,
    /// For bulk data, behind which a ping may wait on a slow link.
    Patient,
}

/// An established TLS connection.
pub struct Connection {
    stream: TlsStream<TcpStream>,
    /// `None` for a client without a certificate.
    pub peer: Option<Identity>,
    /// Of the other end.
    pub build: Build,
    closed: CancellationToken,
    /// Wakes a reader when `closed` is fired from outside.
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
    _signal_on_drop: DropGuard,
}

impl Connection {
    pub(super) fn new(stream: TlsStream<TcpStream>) -> Self {
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let peer = certificate.and_then(|der| Identity::of_certificate(der));
        let closed = CancellationToken::new();
        Self {
            stream,
            peer,
            build: Build::default(),
            cut: Box::pin(closed.clone().cancelled_owned()),
            _signal_on_drop: closed.clone().drop_guard(),
            closed,
        }
    }

    /// Empty for a client that showed none.
    pub fn peer_certificate(&self) -> Vec<u8> {
        self.stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec()).unwrap_or_default()
    }

    /// For the two messages that come before gRPC.
    pub async fn send(&mut self, message: &impl Message) -> io::Result<()> {
        let bytes = message.encode_to_vec();
        let length = u16::try_from(bytes.len()).map_err(io::Error::other)?;
        self.write_all(&[&length.to_be_bytes()[..], &bytes].concat()).await?;
        self.flush().await
    }

    pub(super) async fn receive<M: Message + Default>(&mut self) -> io::Result<M> {
        let mut bytes = vec![0; self.read_u16().await?.into()];
        self.read_exact(&mut bytes).await?;
        Ok(M::decode(bytes.as_slice())?)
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
        self.into_channel_at(Pace::Patient).await
    }

    pub async fn into_channel_at(self, pace: Pace) -> Result<Channel, LinkError> {
        let (interval, deadline) = match pace {
            Pace::Brisk => (Duration::from_secs(1), Duration::from_secs(3)),
            Pace::Patient => (KEEPALIVE, KEEPALIVE_DEADLINE),
        };
        let mut once = Some(self);
        let connector = tower::service_fn(move |_| {
            std::future::ready(once.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let endpoint = Endpoint::from_static("http://steading")
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(2 * WINDOW)
            .max_frame_size(FRAME)
            .http2_keep_alive_interval(interval)
            .keep_alive_timeout(deadline)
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
            .http2_keepalive_interval(Some(SERVER_KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE_DEADLINE))
            .add_routes(routes)
            .serve_with_incoming(tokio_stream::once(io::Result::Ok(self)))
            .await?;
        closed.cancelled().await;
        Ok(())
    }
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
