//! Certificate authorities, and the client certificates that they issue.

use super::keys::{Key, Random, to_pem};
use crate::{Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, PublicKeyData, date_time_ymd,
};
use std::fmt;
use std::time::Duration;

const DAY: i64 = 24 * 3600;
const YEAR: i64 = 365 * DAY;
/// A node whose clock is behind, by a time zone for instance, would refuse a certificate that starts now.
const BACKDATING: i64 = DAY;
const CERTIFICATE: &str = "CERTIFICATE";

#[derive(Clone)]
pub struct Authority {
    certificate: Vec<u8>,
    key: Key,
}

/// A client's identity. The certificates are DER.
#[derive(Clone)]
pub struct Credentials {
    pub ca: Vec<u8>,
    pub certificate: Vec<u8>,
    /// PKCS#8.
    pub key: Vec<u8>,
    /// In Unix seconds.
    pub expires: i64,
    key_pem: String,
}

fn parameters(organization: Option<&str>, now: i64, lifetime: i64, random: &mut Random) -> CertificateParams {
    let time = |seconds: i64| date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds.try_into().unwrap_or(0));
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        parameters.distinguished_name.push(DnType::OrganizationName, organization);
    }
    parameters.serial_number = Some(random.bytes::<16>().to_vec().into());
    (parameters.not_before, parameters.not_after) = (time(now - BACKDATING), time(now + lifetime));
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    // The Talos API refuses a client whose certificate is also good for serving.
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    parameters
}

/// A new authority's certificate, in PEM.
pub fn self_signed(organization: Option<&str>, key: &Key, now: i64, random: &mut Random) -> String {
    sign_itself(parameters(organization, now, 10 * YEAR, random), key)
}

fn sign_itself(mut parameters: CertificateParams, key: &Key) -> String {
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
    parameters.extended_key_usages.insert(0, ExtendedKeyUsagePurpose::ServerAuth);
    to_pem(CERTIFICATE, parameters.self_signed(&key.signer()).expect("a new key can sign").der())
}

impl Authority {
    /// One as other distributions make it: RSA, and known by its common name.
    pub fn generate(name: &str, now: i64, seed: [u8; 32]) -> Self {
        let random = &mut Random::new(seed);
        let (key, mut parameters) = (Key::rsa(random), parameters(None, now, 10 * YEAR, random));
        parameters.distinguished_name.push(DnType::CommonName, name);
        Self::from_pem(&sign_itself(parameters, &key), key.pem()).expect("a new authority is well-formed")
    }

    pub fn from_pem(certificate: &str, key: &str) -> Result<Self> {
        let invalid = || Error::new("the certificate is not X.509 in PEM");
        let certificate = pem::parse(certificate).map_err(|_| invalid())?.into_contents();
        let (_, parsed) = x509_parser::parse_x509_certificate(&certificate).map_err(|_| invalid())?;
        let key = Key::from_pem(key)?;
        if *parsed.public_key().subject_public_key.data != *key.signer().der_bytes() {
            return Err(Error::new("the key does not belong to the certificate"));
        }
        Ok(Self { certificate, key })
    }

    pub fn certificate_der(&self) -> &[u8] {
        &self.certificate
    }

    pub fn certificate_pem(&self) -> String {
        to_pem(CERTIFICATE, &self.certificate)
    }

    pub fn key_pem(&self) -> &str {
        self.key.pem()
    }

    pub fn kubernetes_admin(&self, now: i64, seed: [u8; 32]) -> Result<Credentials> {
        self.issue("system:masters", Some("admin"), Key::p256, now, seed)
    }

    pub fn pkcs8_der(&self) -> &[u8] {
        self.key.pkcs8()
    }

    pub(super) fn issue(
        &self,
        role: &str,
        name: Option<&str>,
        new_key: fn(&mut Random) -> Key,
        now: i64,
        seed: [u8; 32],
    ) -> Result<Credentials> {
        let random = &mut Random::new(seed);
        let key = new_key(random);
        let mut parameters = parameters(Some(role), now, YEAR, random);
        if let Some(name) = name {
            parameters.distinguished_name.push(DnType::CommonName, name);
        }
        parameters.use_authority_key_identifier_extension = true;
        let certificate = Issuer::from_ca_cert_der(&self.certificate.as_slice().into(), self.key.signer())
            .and_then(|issuer| parameters.signed_by(&key.signer(), &issuer))
            .map_err(|error| Error::new(format!("cannot issue a certificate for {role}: {error}")))?;
        Ok(Credentials {
            ca: self.certificate.clone(),
            certificate: certificate.der().to_vec(),
            key: key.pkcs8().to_vec(),
            expires: now + YEAR,
            key_pem: key.pem().into(),
        })
    }
}

impl Credentials {
    /// The authority's certificate, the client's, and its key, labelled as Talos wants them.
    pub fn to_pem(&self) -> [String; 3] {
        [to_pem(CERTIFICATE, &self.ca), to_pem(CERTIFICATE, &self.certificate), self.key_pem.clone()]
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("expires", &self.expires).finish_non_exhaustive()
    }
}
