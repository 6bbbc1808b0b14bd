//! Reaching a node's API, and telling what is there: our node, one in maintenance mode, or someone else's.

use super::Talos;
use crate::clusters::dial::{self, BRIEF, Stream, tls_error};
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, SignatureScheme};
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use steading_talos_api::PORT;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

/// A gRPC server in Go throws out a client that pings oftener.
const KEEPALIVE: Duration = Duration::from_secs(300);
const WINDOW: u32 = 4 << 20;

pub enum Trouble {
    /// It has a certificate of its own making and asks for none. The channel is not verified.
    Open(Channel),
    /// The cluster's CA has not signed its certificate, and it asks for one.
    Stranger,
    Silent(String),
    Refused(Status),
}

impl Trouble {
    pub fn has_code(&self, code: Code) -> bool {
        matches!(self, Self::Refused(status) if status.code() == code)
    }

    /// For a call that the node will refuse again. `what` follows "refused".
    pub fn firmly(self, member: &Member, what: &str) -> Fault {
        match self {
            Self::Refused(status) => Fault::Failed(format!("{} refused {what}: {}", member.name, status.message())),
            other => Fault::from(other).map(|why| format!("{} {why}", member.name)),
        }
    }
}

/// The text reads on from the node's name.
impl From<Trouble> for Fault {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Open(_) => Self::NotYet("is in maintenance mode".into()),
            Trouble::Stranger => Self::Failed(
                "answers with another cluster's certificate: another machine has its address, or it was set up with \
                 other secrets"
                    .into(),
            ),
            Trouble::Silent(why) => Self::NotYet(format!("does not answer: {why}")),
            Trouble::Refused(status) => Self::NotYet(format!("answers: {}", status.message())),
        }
    }
}

impl From<Status> for Trouble {
    fn from(status: Status) -> Self {
        let is_cut = [Code::Unavailable, Code::Cancelled, Code::DeadlineExceeded].contains(&status.code());
        match status.source() {
            Some(_) => Self::Silent(anyhow::Error::from(status).root_cause().to_string()),
            None if is_cut => Self::Silent(status.message().into()),
            None => Self::Refused(status),
        }
    }
}

fn silent(error: impl ToString) -> Trouble {
    Trouble::Silent(error.to_string())
}

/// Every Talos CA has the same name, so another cluster's shows as a bad signature.
fn is_foreign(error: &io::Error) -> bool {
    use CertificateError::{BadSignature, UnknownIssuer};
    matches!(tls_error(error), Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)))
}

pub async fn channel(stream: Box<dyn Stream>) -> Result<Channel, Trouble> {
    let mut once = Some(stream);
    let connector = tower::service_fn(move |_| {
        std::future::ready(once.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let endpoint = Endpoint::from_static("http://talos")
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(2 * WINDOW)
        .http2_keep_alive_interval(KEEPALIVE);
    endpoint.connect_with_connector(connector).await.map_err(silent)
}

impl Talos<'_> {
    async fn connect(&self, member: &Member) -> Result<Channel, Trouble> {
        if let Some(kept) = self.connections.get(member) {
            return Ok(kept);
        }
        let verified = || dial::dial(self.cluster, member, PORT, &member.hostname, &self.tls);
        let stream = match verified().await {
            Err(error) if is_foreign(&error) => match self.knock(member).await {
                // It may have been given our config between the two handshakes.
                Trouble::Stranger => {
                    verified().await.map_err(|it| if is_foreign(&it) { Trouble::Stranger } else { silent(it) })?
                }
                other => return Err(other),
            },
            other => other.map_err(silent)?,
        };
        Ok(self.connections.keep(member, channel(stream).await?))
    }

    /// Under TLS 1.3, a server that wants a client certificate says so only after the handshake.
    async fn knock(&self, member: &Member) -> Trouble {
        let knocked = async {
            let verifier = Arc::new(AnyCertificate(dial::provider().signature_verification_algorithms));
            let builder =
                dial::builder().map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(verifier);
            let tls = dial::connector(builder, None).map_err(io::Error::other)?;
            let mut stream = BufReader::new(dial::dial(self.cluster, member, PORT, &member.hostname, &tls).await?);
            timeout(BRIEF, stream.fill_buf()).await??;
            io::Result::Ok(stream)
        };
        match knocked.await {
            Ok(stream) => channel(Box::new(stream)).await.map_or_else(|trouble| trouble, Trouble::Open),
            Err(error) if matches!(tls_error(&error), Some(rustls::Error::AlertReceived(_))) => Trouble::Stranger,
            Err(error) => silent(error),
        }
    }

    /// Over verified TLS, and to the node itself: nothing is routed through another.
    pub(super) async fn call<T, F>(
        &self,
        member: &Member,
        limit: Duration,
        call: impl FnOnce(Channel) -> F,
    ) -> Result<T, Trouble>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let answer = within(limit, call(self.connect(member).await?)).await;
        if matches!(answer, Err(Trouble::Silent(_))) {
            self.connections.forget(member);
        }
        answer
    }
}

pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Trouble> {
    Ok(timeout(limit, call).await.map_err(|_| silent(format!("a call took over {} s", limit.as_secs())))??)
}

/// In maintenance mode a node has a certificate from a CA that it has just made up.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
