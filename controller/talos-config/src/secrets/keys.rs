//! Private keys. Talos picks a parser by the PEM label, and in 1.9 knows no plain `PRIVATE KEY`; rustls and
//! rcgen want PKCS#8. So a key is held in both forms.

use crate::{Error, Result};
use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use p256::ecdsa::signature::Signer as _;
use p256::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};

use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey};

const ED25519: &str = "ED25519 PRIVATE KEY";
const SEC1: &str = "EC PRIVATE KEY";
const PKCS1: &str = "RSA PRIVATE KEY";
const PKCS8: &str = "PRIVATE KEY";

/// What precedes the seed in version 1 of PKCS#8 (RFC 8410). ring writes version 2, which OpenSSL 3.0 cannot read.
const ED25519_HEADER: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// Stretches the caller's seed.
pub struct Random(ChaCha20Rng);

impl Random {
    pub fn new(seed: [u8; 32]) -> Self {
        Self(ChaCha20Rng::from_seed(seed))
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.fill_bytes(&mut bytes);
        bytes
    }

    /// In the form of a Kubernetes bootstrap token.
    pub fn token(&mut self) -> String {
        let mut characters = std::iter::from_fn(|| char::from_digit((self.0.next_u64() % 36) as u32, 36));
        let id: String = characters.by_ref().take(6).collect();
        format!("{id}.{}", characters.take(16).collect::<String>())
    }
}

pub fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

#[derive(Clone)]
pub struct Key {
    pem: String,
    pkcs8: Vec<u8>,
}

impl Key {
    pub fn ed25519(random: &mut Random) -> Self {
        let pkcs8 = [&ED25519_HEADER[..], &random.bytes::<32>()].concat();
        Self { pem: to_pem(ED25519, &pkcs8), pkcs8 }
    }

    pub fn p256(random: &mut Random) -> Self {
        let key =
            std::iter::repeat_with(|| random.bytes::<32>()).find_map(|bytes| p256::SecretKey::from_slice(&bytes).ok());
        let der = key.and_then(|key| key.to_sec1_der().ok()).expect("a key can be encoded");
        Self::from_pem(&to_pem(SEC1, &der)).expect("a new key is well-formed")
    }

    pub fn rsa(random: &mut Random) -> Self {
        let key = rsa::PrivateKey::new(&mut random.0, 2048).expect("the size is valid");
        let der = key.to_pkcs1_der().expect("a key can be encoded");
        Self::from_pem(&to_pem(PKCS1, der.as_bytes())).expect("a new key is well-formed")
    }

    pub fn from_pem(text: &str) -> Result<Self> {
        let pkcs8 = pem::parse(text).ok().and_then(|block| {
            let document = match block.tag() {
                ED25519 | PKCS8 => return Some(block.into_contents()),
                SEC1 => p256::SecretKey::from_sec1_der(block.contents()).ok()?.to_pkcs8_der(),
                PKCS1 => rsa::PrivateKey::from_pkcs1_der(block.contents()).ok()?.to_pkcs8_der(),
                _ => return None,
            };
            Some(document.ok()?.as_bytes().to_vec())
        });
        let pkcs8 = pkcs8.filter(|pkcs8| KeyPair::try_from(pkcs8.as_slice()).is_ok());
        Ok(Self {
            pem: text.into(),
            pkcs8: pkcs8.ok_or_else(|| Error::new("the key is not an Ed25519, P-256 or RSA key in PEM"))?,
        })
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub fn pkcs8(&self) -> &[u8] {
        &self.pkcs8
    }

    pub fn signer(&self) -> Signer {
        Signer {
            pair: KeyPair::try_from(self.pkcs8.as_slice()).expect("it was checked when the key was made"),
            p256: p256::SecretKey::from_pkcs8_der(&self.pkcs8).ok(),
        }
    }
}

pub struct Signer {
    pair: KeyPair,
    /// ring would draw its ECDSA nonces from the system. These follow from the message (RFC 6979).
    p256: Option<p256::SecretKey>,
}

impl PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        self.pair.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.pair.algorithm()
    }
}

impl SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let Some(key) = &self.p256 else { return self.pair.sign(message) };
        let signature: p256::ecdsa::Signature = p256::ecdsa::SigningKey::from(key).sign(message);
        Ok(signature.to_der().as_bytes().to_vec())
    }
}
