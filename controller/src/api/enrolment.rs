//! Tokens, and trading one for an agent's certificate.

use crate::authority::Authority;
use crate::seal::Label;
use crate::state::{Rejected, is_invited};
use crate::store::StoreError;
use crate::{Controller, now, random};
use rcgen::SubjectPublicKeyInfo;
use ring::digest::{SHA256, digest};
use steading_model::is_name;
use steading_model::state::{Host, Invitation, command};
use steading_proto::identity::Role;
use steading_proto::rpc::{Certificate, EnrolHostRequest, Token};
use tonic::Status;

const TOKEN_SECONDS: i64 = 3600;

fn hash(secret: &[u8]) -> String {
    hex::encode(digest(&SHA256, secret))
}

pub async fn invite_host(controller: &Controller) -> Result<Token, Status> {
    let secret = random::<16>();
    let invitation = Invitation { role: Role::Agent.as_str().into(), expires: now() + TOKEN_SECONDS };
    controller
        .store
        .write(command::Kind::Invite(command::Invite { hash: hash(&secret), invitation: Some(invitation) }))
        .await?;
    let ca_certificate = controller.store.latest().ca_certificate.clone();
    Ok(Token { controllers: vec![controller.address.clone()], ca_certificate, secret: secret.into() })
}

pub async fn enrol_host(controller: &Controller, request: EnrolHostRequest) -> Result<Certificate, Status> {
    let EnrolHostRequest { secret, name, site, public_key } = request;
    let (state, invitation_hash) = (controller.store.read().await?, hash(&secret));
    // The commit checks this again. Here it keeps strangers from writing to the log.
    if !is_invited(&state, &invitation_hash, now()) {
        return Err(StoreError::from(Rejected::BadToken).into());
    }
    if let Some(bad) = [&name, &site].into_iter().find(|text| !is_name(text)) {
        return Err(Status::invalid_argument(format!(
            "`{bad}` cannot name a host or site: use lower-case letters, digits and hyphens"
        )));
    }
    if controller.links.is_online(&name) {
        return Err(Status::already_exists(format!("a host named {name} is connected already; choose another --name")));
    }
    let key = SubjectPublicKeyInfo::from_der(&public_key)
        .map_err(|error| Status::invalid_argument(format!("bad public key: {error}")))?;
    let ca_key = controller.sealer.open(Label::CaKey, &state.sealed_ca_key)?;
    let certified = Authority::load(&state.ca_certificate, &ca_key)
        .and_then(|authority| authority.certify(Role::Agent, &name, &key));
    let der = certified.map_err(|error| Status::internal(format!("cannot issue a certificate: {error}")))?;
    let enrolment = command::EnrolHost { invitation_hash, name, host: Some(Host { site, public_key }) };
    controller.store.write(command::Kind::EnrolHost(enrolment)).await?;
    Ok(Certificate { der })
}
