//! The certificate authority of one set of controllers.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, date_time_ymd,
};
use steading_proto::identity::{CONTROLLER_NAME, Role};
use steading_proto::rpc::Credentials;

const CA_YEARS: i32 = 30;
/// Long, because nothing renews certificates.
const CERTIFICATE_YEARS: i32 = 10;

pub struct Authority {
    certificate: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
}

/// Valid from long ago, since a board with no clock battery starts in the past.
fn parameters(names: Vec<String>, common_name: &str, years: i32) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    let this_year = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).year();
    parameters.not_after = date_time_ymd(i32::from(this_year) + years, 12, 31);
    Ok(parameters)
}

impl Authority {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let mut parameters = parameters(Vec::new(), "Steading CA", CA_YEARS)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        let certificate = parameters.self_signed(&key)?.der().to_vec();
        Ok(Self { certificate, issuer: Issuer::new(parameters, key) })
    }

    pub fn load(certificate: &[u8], key: &[u8]) -> Result<Self, rcgen::Error> {
        let issuer = Issuer::from_ca_cert_der(&certificate.into(), KeyPair::try_from(key)?)?;
        Ok(Self { certificate: certificate.into(), issuer })
    }

    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    pub fn key(&self) -> &[u8] {
        self.issuer.key().serialized_der()
    }

    /// Only a controller's certificate is good for serving, so no agent can pose as one.
    pub fn certify(&self, role: Role, name: &str, key: &impl PublicKeyData) -> Result<Vec<u8>, rcgen::Error> {
        let serves = role == Role::Controller;
        let mut parameters =
            parameters(Vec::from_iter(serves.then(|| CONTROLLER_NAME.into())), name, CERTIFICATE_YEARS)?;
        parameters.distinguished_name.push(DnType::OrganizationalUnitName, role.as_str());
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        parameters.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        Ok(parameters.signed_by(key, &self.issuer)?.der().to_vec())
    }

    /// For an identity on this machine.
    pub fn credentials(&self, role: Role, name: &str) -> Result<Credentials, rcgen::Error> {
        let key = KeyPair::generate()?;
        Ok(Credentials {
            controllers: Vec::new(),
            ca_certificate: self.certificate.clone(),
            certificate: self.certify(role, name, &key)?,
            key: key.serialize_der(),
        })
    }
}
