//! Credentials that keep themselves current: they learn the controllers' addresses, and are renewed in time.

use crate::daemon::{chain, now};
use crate::files::{FileError, give_to_folder_owner};
use crate::identity::{CREDENTIALS, controller_set, generate_key};
use crate::link::{self, Dialled, LinkError, Pace};
use crate::rpc::enrolment_client::EnrolmentClient;
use crate::rpc::{Certificate, Credentials, Empty, EnrolRequest, Hello, Token};
use rcgen::{KeyPair, PublicKeyData};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use tonic::transport::Channel;

pub struct Keyring {
    path: PathBuf,
    credentials: Mutex<Credentials>,
}

impl Keyring {
    /// `None` if there is no such file.
    pub fn open(path: PathBuf) -> Result<Option<Self>, FileError> {
        Ok(CREDENTIALS.read(&path)?.map(|credentials| Self { path, credentials: Mutex::new(credentials) }))
    }

    pub fn credentials(&self) -> Credentials {
        self.credentials.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Writes only on a change. If it cannot, what was learnt still holds for this process.
    fn update(&self, change: impl FnOnce(&mut Credentials)) {
        let mut credentials = self.credentials.lock().unwrap_or_else(PoisonError::into_inner);
        let before = credentials.clone();
        change(&mut credentials);
        if *credentials != before
            && let Err(error) =
                CREDENTIALS.write(&self.path, &*credentials).and_then(|()| give_to_folder_owner(&self.path))
        {
            tracing::warn!("{}", chain(&error));
        }
    }

    /// Replaces the controllers' addresses.
    pub fn point_at(&self, controllers: Vec<String>) {
        self.update(|credentials| credentials.controllers = controllers);
    }

    /// The next greeting sorts out those that are no longer current.
    pub fn add_addresses(&self, addresses: Vec<String>) {
        self.update(|credentials| {
            let new: Vec<_> =
                addresses.into_iter().filter(|address| !credentials.controllers.contains(address)).collect();
            credentials.controllers.extend(new);
        });
    }

    pub async fn dial(&self, hello: &Hello) -> Result<Dialled, LinkError> {
        let dialled = link::dial_any(&self.credentials(), hello).await?;
        self.update(|credentials| credentials.learn(&dialled));
        Ok(dialled)
    }

    /// Connects as a gRPC client, and renews the certificate if that is due.
    pub async fn connect(&self, pace: Pace) -> Result<Channel, LinkError> {
        let Dialled { connection, greeting, .. } = self.dial(&Hello::default()).await?;
        // With nobody to turn to, there is nothing to gain from giving up early.
        let channel =
            connection.into_channel_at(if greeting.controllers.len() > 1 { pace } else { Pace::Patient }).await?;
        if self.credentials().is_due() {
            match EnrolmentClient::new(channel.clone()).renew(Empty {}).await {
                Ok(renewed) => self.update(|credentials| credentials.take(renewed.get_ref())),
                Err(status) => tracing::warn!("the certificate was not renewed: {}", status.message()),
            }
        }
        Ok(channel)
    }
}

impl Credentials {
    pub fn is_due(&self) -> bool {
        now() >= self.renew_at
    }

    pub fn take(&mut self, certificate: &Certificate) {
        (self.certificate, self.renew_at, self.expires) =
            (certificate.der.clone(), certificate.renew_at, certificate.expires);
    }

    /// The address that worked is kept, as it may be a port forward that the controllers know nothing of.
    fn learn(&mut self, Dialled { greeting, address, .. }: &Dialled) {
        self.epoch = self.epoch.max(greeting.epoch);
        if greeting.quorum {
            self.controllers.clone_from(&greeting.controllers);
            self.controllers.extend((!greeting.controllers.contains(address)).then(|| address.clone()));
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum EnrolError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("cannot make a key")]
    Key(#[from] rcgen::Error),
    #[error("{0}")]
    Refused(String),
    #[error("the token is from other controllers than those that issued the credentials here")]
    Stranger,
}

/// Trades a token for a certificate. The key is made here and never leaves; `earlier` credentials lend theirs, which
/// shows that their holder is back and not replaced. Also returns the sealing key, if a controller is joining.
pub async fn enrol(
    token: Token,
    earlier: Option<Credentials>,
    request: EnrolRequest,
) -> Result<(Credentials, Vec<u8>), EnrolError> {
    let Token { controllers, ca_certificate, secret, epoch, .. } = token;
    let key = match earlier {
        Some(earlier) if controller_set(&earlier.ca_certificate) != controller_set(&ca_certificate) => {
            return Err(EnrolError::Stranger);
        }
        Some(earlier) => KeyPair::try_from(earlier.key)?,
        None => generate_key()?,
    };
    let mut credentials = Credentials { controllers, ca_certificate, epoch, ..Default::default() };
    let dialled = link::dial_any(&credentials, &Hello::default()).await?;
    credentials.learn(&dialled);
    let request = EnrolRequest { secret, public_key: key.subject_public_key_info(), ..request };
    let answer = EnrolmentClient::new(dialled.connection.into_channel().await?).enrol(request).await;
    let certificate = answer.map_err(|status| EnrolError::Refused(status.message().into()))?.into_inner();
    credentials.take(&certificate);
    credentials.key = key.serialize_der();
    Ok((credentials, certificate.sealing_key))
}
