//! Tokens, and trading one for a certificate.

use crate::authority::Authority;
use crate::state::invited_role;
use crate::store::StoreError;
use crate::{Controller, membership, metrics, random};
use ring::digest::{SHA256, digest};
use steading_model::is_name;
use steading_model::state::{Invitation, State, command};
use steading_proto::daemon::now;
use steading_proto::identity::{Identity, Role};
use steading_proto::rpc::{Certificate, EnrolRequest, Token};
use tonic::Status;

const TOKEN_SECONDS: i64 = 3600;

fn hash(secret: &[u8]) -> String {
    hex::encode(digest(&SHA256, secret))
}

pub async fn invite(controller: &Controller, role: String) -> Result<Token, Status> {
    Role::named(&role).ok_or_else(|| Status::invalid_argument(format!("`{role}` is not a role")))?;
    let secret = random::<16>();
    let invitation = Some(Invitation { role: role.clone(), expires: now() + TOKEN_SECONDS });
    controller.store.write(command::Kind::Invite(command::Invite { hash: hash(&secret), invitation })).await?;
    let (state, controllers) = (controller.store.latest(), membership::addresses(controller));
    Ok(Token {
        controllers,
        ca_certificate: state.ca_certificate.clone(),
        secret: secret.into(),
        role,
        epoch: state.epoch,
    })
}

pub fn certify(controller: &Controller, state: &State, identity: &Identity) -> Result<Certificate, Status> {
    let certified = Authority::of(state, &controller.sealer).and_then(|authority| Ok(authority.certify(identity)?));
    let certified = certified.inspect(|it| metrics::note_certificate(controller, &it.der));
    certified.map_err(|error| Status::invalid_argument(format!("cannot issue a certificate: {error}")))
}

pub async fn enrol(controller: &Controller, request: EnrolRequest) -> Result<Certificate, Status> {
    let EnrolRequest { secret, name, site, public_key, node_id, address, proxmox } = request;
    let (state, invitation_hash) = (controller.store.read().await?, hash(&secret));
    // The commit checks this again. Here it keeps strangers from writing to the log.
    let role = invited_role(&state, &invitation_hash, now()).map_err(StoreError::from)?;
    let has_site = matches!(role, Role::Agent | Role::Controller);
    if let Some(bad) = [Some(&name), has_site.then_some(&site)].into_iter().flatten().find(|text| !is_name(text)) {
        return Err(Status::invalid_argument(format!(
            "`{bad}` is not a name: use lower-case letters, digits and hyphens"
        )));
    }
    let mut certificate =
        certify(controller, &state, &Identity { role, name: name.clone(), public_key: public_key.clone() })?;
    controller
        .store
        .write(command::Kind::Enrol(command::Enrol {
            invitation_hash,
            name,
            public_key,
            site,
            node_id,
            address,
            proxmox,
        }))
        .await?;
    if role == Role::Controller {
        certificate.sealing_key.clone_from(&controller.settings.borrow().sealing_key);
    }
    Ok(certificate)
}
