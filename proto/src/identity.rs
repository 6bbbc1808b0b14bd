//! Who is at the other end of a link, and the credentials and tokens that say so.

use crate::files::Format;
use crate::rpc::Token;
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
    Viewer,
    Agent,
    Controller,
}

impl Role {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Admin, Self::Viewer, Self::Agent, Self::Controller].into_iter().find(|role| role.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Viewer => "viewer",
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
        let role = Role::named(unit)?;
        let name = subject.iter_common_name().next()?.as_str().ok()?.into();
        Some(Self { role, name, public_key: certificate.public_key().raw.into() })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.role.as_str(), self.name)
    }
}

/// Names a set of controllers by their CA.
pub fn controller_set(ca_certificate: &[u8]) -> String {
    hex::encode(&digest(&SHA256, ca_certificate).as_ref()[..8])
}

impl Token {
    /// From a command line, where `-` stands for standard input.
    pub fn from_argument(argument: &str, roles: &[Role]) -> Result<Self, BadToken> {
        let piped = (argument == "-").then(|| std::io::read_to_string(std::io::stdin()).unwrap_or_default());
        let token: Self = piped.as_deref().unwrap_or(argument).parse()?;
        if roles.iter().any(|role| role.as_str() == token.role) {
            Ok(token)
        } else {
            Err(BadToken::OtherRole(token.role))
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(self.encode_length_delimited_to_vec()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BadToken {
    #[error("this is not a whole join token; `steading token create` makes one")]
    Garbled,
    #[error("this token is for the role {0}; `steading token create` makes one for another")]
    OtherRole(String),
}

impl FromStr for Token {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Self, BadToken> {
        // Terminals and mail programs wrap long lines.
        let text: String = text.split_whitespace().collect();
        let bytes = URL_SAFE_NO_PAD
            .decode(text.strip_prefix(TOKEN_PREFIX).ok_or(BadToken::Garbled)?)
            .map_err(|_| BadToken::Garbled)?;
        Self::decode_length_delimited(bytes.as_slice()).map_err(|_| BadToken::Garbled)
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
debug_redacted!(Token, Credentials, EnrolRequest, Certificate, Backup, SshLogin, Secret, ControllerSettings);

/// rcgen's own choice is P-384, with which a handshake costs many times as much.
pub fn generate_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
