//! Seals secrets before they are proposed, so that no log, snapshot or plan file holds one in the clear.

use crate::random;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use ring::hmac;

/// The first byte of everything sealed: XChaCha20-Poly1305, nonce first.
const FORMAT: u8 = 1;
const NONCE_SIZE: usize = 24;

/// What a sealed value is. It is authenticated with the value, so one cannot stand in for another.
#[derive(Debug, Clone, Copy)]
pub enum Label<'a> {
    CaKey,
    Secret {
        name: &'a str,
    },
    StackKey {
        stack_id: &'a str,
    },
    FirstBoot {
        machine_id: &'a str,
    },
    Cluster {
        id: &'a str,
    },
    CloudLogin {
        stack_id: &'a str,
        site: &'a str,
    },
    /// A plan from before a recovery does not open after it.
    Proposal {
        epoch: u64,
    },
}

impl Label<'_> {
    fn text(self) -> String {
        match self {
            Self::CaKey => "CA key".into(),
            Self::Secret { name } => format!("secret {name}"),
            Self::StackKey { stack_id } => format!("SSH key of stack {stack_id}"),
            Self::FirstBoot { machine_id } => format!("first-boot data of machine {machine_id}"),
            Self::Cluster { id } => format!("data of cluster {id}"),
            Self::CloudLogin { stack_id, site } => format!("login to site {site} of stack {stack_id}"),
            Self::Proposal { epoch } => format!("plan for epoch {epoch}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the {0} is damaged, or was sealed by other controllers")]
pub struct Unsealable(String);

pub struct Sealer {
    cipher: XChaCha20Poly1305,
    fingerprint_key: [u8; 32],
}

impl Sealer {
    pub fn new(key: &[u8]) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, key);
        let derive = |purpose: &str| -> [u8; 32] {
            let tag = hmac::sign(&key, purpose.as_bytes());
            std::array::from_fn(|index| tag.as_ref()[index])
        };
        Self { cipher: XChaCha20Poly1305::new(&derive("seal").into()), fingerprint_key: derive("fingerprint") }
    }

    pub fn fingerprint_key(&self) -> &[u8] {
        &self.fingerprint_key
    }

    pub fn seal(&self, label: Label<'_>, secret: &[u8]) -> Vec<u8> {
        let nonce = random::<NONCE_SIZE>();
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg: secret, aad: label.text().as_bytes() });
        [&[FORMAT][..], &nonce, &sealed.expect("only a message of 256 GiB is too long to seal")].concat()
    }

    pub fn open(&self, label: Label<'_>, sealed: &[u8]) -> Result<Vec<u8>, Unsealable> {
        let open = || {
            let (nonce, body) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk::<NONCE_SIZE>()?;
            self.cipher.decrypt(&XNonce::from(*nonce), Payload { msg: body, aad: label.text().as_bytes() }).ok()
        };
        open().ok_or_else(|| Unsealable(label.text()))
    }

    pub fn open_text(&self, label: Label<'_>, sealed: &[u8]) -> Result<String, Unsealable> {
        String::from_utf8(self.open(label, sealed)?).map_err(|_| Unsealable(label.text()))
    }

    pub fn open_message<M: prost::Message + Default>(&self, label: Label<'_>, sealed: &[u8]) -> Result<M, Unsealable> {
        M::decode(self.open(label, sealed)?.as_slice()).map_err(|_| Unsealable(label.text()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_unaltered_under_its_own_key_and_label() {
        let (sealer, label) = (Sealer::new(b"one key"), Label::Secret { name: "a" });
        let mut sealed = sealer.seal(label, b"hunter2");
        assert_eq!(sealer.open(label, &sealed).unwrap(), b"hunter2");
        assert!(!sealed.windows(7).any(|window| window == b"hunter2"));
        assert!(sealer.open(Label::Secret { name: "b" }, &sealed).is_err());
        assert!(Sealer::new(b"another key").open(label, &sealed).is_err());
        sealed[30] ^= 1;
        assert!(sealer.open(label, &sealed).is_err());
    }
}
