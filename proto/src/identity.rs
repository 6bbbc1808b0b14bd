//! Who is at the other end of a link, and the credentials and tokens that say so.

use crate::files::Format;
use crate::rpc::{Credentials, Token};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use ring::digest::{SHA256, digest};
use std::fmt;
use std::str::FromStr;
use x509_parser::prelude::{FromDer, X509Certificate};

pub const CREDENTIALS: Format = Format { kind: "credentials", version: 1 };

/// The name in every controller's certificate and in no other. Addresses change, so none is certified.
pub const CONTROLLER_NAME: &str = "controller.steading.internal";

const TOKEN_PREFIX: &str = "steading1_";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Admin,
    Agent,
    Controller,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Agent => "agent",
            Self::Controller => "controller",
        }
    }
}

/// A certificate's subject: the role is its organisational unit and the name its common name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    pub name: String,
    /// A SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
}

impl Identity {
    pub fn of_certificate(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        let unit = subject.iter_organizational_unit().next()?.as_str().ok()?;
        let role = [Role::Admin, Role::Agent, Role::Controller].into_iter().find(|role| role.as_str() == unit)?;
        let name = subject.iter_common_name().next()?.as_str().ok()?.into();
        Some(Self { role, name, public_key: certificate.public_key().raw.into() })
    }
}

/// Names a set of controllers by their CA.
pub fn controller_set(ca_certificate: &[u8]) -> String {
    hex::encode(&digest(&SHA256, ca_certificate).as_ref()[..8])
}

impl Token {
    /// Enough to reach the controllers and check who they are, with no identity yet.
    pub fn anonymous_credentials(&self) -> Credentials {
        let (controllers, ca_certificate) = (self.controllers.clone(), self.ca_certificate.clone());
        Credentials { controllers, ca_certificate, ..Default::default() }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(self.encode_length_delimited_to_vec()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("this is not a whole join token; `steading token create agent` makes one")]
pub struct BadToken;

impl FromStr for Token {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Self, BadToken> {
        // Terminals and mail programs wrap long lines.
        let text: String = text.split_whitespace().collect();
        let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(TOKEN_PREFIX).ok_or(BadToken)?).map_err(|_| BadToken)?;
        Self::decode_length_delimited(bytes.as_slice()).map_err(|_| BadToken)
    }
}

macro_rules! debug_redacted {
    ($($type:ident),*) => {
        $(impl fmt::Debug for crate::rpc::$type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(concat!(stringify!($type), "(<redacted>)"))
            }
        })*
    };
}
debug_redacted!(Token, Credentials, EnrolHostRequest, SshLogin, Secret, ControllerSettings);
