//! The certificate authority of one set of controllers.

use crate::seal::{Label, Sealer};
use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SubjectPublicKeyInfo, date_time_ymd,
};
use std::time::Duration;
use steading_model::state::State;
use steading_proto::daemon::now;
use steading_proto::identity::{CONTROLLER_NAME, Identity, Role, generate_key};
use steading_proto::rpc::{Certificate, Credentials};

const CA_SECONDS: u64 = 30 * 365 * 24 * 3600;

pub struct Authority {
    certificate: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
    /// Of the certificates that it issues, in seconds.
    lifetime: u64,
}

/// Valid from long ago, since a board with no clock battery starts in the past.
fn parameters(names: Vec<String>, common_name: &str, expires: i64) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.not_after = date_time_ymd(1970, 1, 1) + Duration::from_secs(expires.unsigned_abs());
    Ok(parameters)
}

impl Authority {
    pub fn generate(lifetime: u64) -> Result<Self, rcgen::Error> {
        let mut parameters = parameters(Vec::new(), "Steading CA", now().saturating_add_unsigned(CA_SECONDS))?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = generate_key()?;
        let certificate = parameters.self_signed(&key)?.der().to_vec();
        Ok(Self { certificate, issuer: Issuer::new(parameters, key), lifetime })
    }

    pub fn of(state: &State, sealer: &Sealer) -> anyhow::Result<Self> {
        let key = KeyPair::try_from(sealer.open(Label::CaKey, &state.sealed_ca_key)?)?;
        let issuer = Issuer::from_ca_cert_der(&state.ca_certificate.as_slice().into(), key)?;
        Ok(Self { certificate: state.ca_certificate.clone(), issuer, lifetime: state.certificate_seconds })
    }

    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    pub fn key(&self) -> &[u8] {
        self.issuer.key().serialized_der()
    }

    /// Only a controller's certificate is good for serving, so no agent can pose as one.
    pub fn certify(&self, identity: &Identity) -> Result<Certificate, rcgen::Error> {
        let (serves, expires) = (identity.role == Role::Controller, now().saturating_add_unsigned(self.lifetime));
        let mut parameters =
            parameters(Vec::from_iter(serves.then(|| CONTROLLER_NAME.into())), &identity.name, expires)?;
        parameters.distinguished_name.push(DnType::OrganizationalUnitName, identity.role.as_str());
        parameters.serial_number = Some(crate::random::<16>().to_vec().into());
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        parameters.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        let der =
            parameters.signed_by(&SubjectPublicKeyInfo::from_der(&identity.public_key)?, &self.issuer)?.der().to_vec();
        Ok(Certificate {
            der,
            renew_at: expires.saturating_sub_unsigned(self.lifetime / 2),
            expires,
            sealing_key: Vec::new(),
        })
    }

    /// For a new identity on this machine.
    pub fn credentials(&self, role: Role, name: &str) -> Result<(Identity, Credentials), rcgen::Error> {
        let key = generate_key()?;
        let identity = Identity { role, name: name.into(), public_key: key.subject_public_key_info() };
        let mut credentials =
            Credentials { ca_certificate: self.certificate.clone(), key: key.serialize_der(), ..Default::default() };
        credentials.take(&self.certify(&identity)?);
        Ok((identity, credentials))
    }

    /// For credentials that a controller keeps. Holding the CA's key, it can do this however long it was off.
    pub fn renew(&self, credentials: &mut Credentials) -> anyhow::Result<()> {
        let identity = Identity::of_certificate(&credentials.certificate).context("a certificate cannot be read")?;
        credentials.take(&self.certify(&identity)?);
        Ok(())
    }
}
