//! The account on each machine, and the private key that opens it.

use crate::guest::Guest;
use crate::outcome::Ledger;
use crate::state::{Resource, State};
use crate::survey::{Candidate, Survey};
use ring::digest::{SHA256, digest};
use steading_spec::import::{is_user, map, tidy_name};

const GENERATED: &str = "tls_private_key";
const KEY_PAIR: &str = "openstack_compute_keypair_v2";

pub fn take<'s>(survey: &Survey<'s>, adopted: &[&Candidate<'s>], ledger: &mut Ledger<'s>) {
    let mut unnamed = 0;
    for Candidate { guest, id, .. } in adopted {
        let accepted = accepted_by(guest, survey.state);
        let clusters = &ledger.outcome.import.clusters;
        if clusters.iter().any(|cluster| cluster.control_plane.contains(id) || cluster.workers.contains(id)) {
            continue;
        }
        let own = Some(guest.resource.text("ssh_private_key"));
        let mut keys =
            accepted.iter().map(|it| private_key(it)).chain(own).filter(|key| key.contains(" PRIVATE KEY-----"));
        let key = keys.next();
        // A key that is not stored must stay where it is.
        let is_spare = |it: &&&'s Resource| private_key(it).is_empty() || Some(private_key(it)) == key;
        for holder in &accepted {
            ledger.leave(holder, "a machine logs in with one key, and has another");
        }
        accepted.iter().filter(is_spare).for_each(|holder| ledger.take(holder));

        let hint = ledger.outcome.import.hints.entry(id.clone()).or_default();
        hint.keys.extend(is_user(&guest.user).then(|| ("user".into(), guest.user.as_str().into())));
        unnamed += usize::from(key.is_some() && !is_user(&guest.user));
        if let Some(key) = key {
            let name = secret_name(&survey.stack, key);
            hint.keys.insert("ssh_private_key".into(), map([("secret", name.as_str().into())]).into());
            ledger.outcome.secrets.insert(name, key.into());
        }
    }
    if unnamed > 0 {
        let remark = "the state does not say which account accepts each SSH key; add `user`, such as `debian`, where it is missing";
        ledger.outcome.remarks.push(remark.into());
    }
}

/// The keys and key pairs that it accepts.
pub fn accepted_by<'s>(guest: &Guest<'_>, state: &'s State) -> Vec<&'s Resource> {
    state.managed(&[GENERATED, KEY_PAIR]).filter(|holder| accepts(guest, holder, state)).collect()
}

/// The OpenSSH form came with hashicorp/tls 3.2.
fn private_key(holder: &Resource) -> &str {
    holder.values().any_text(&["private_key_openssh", "private_key_pem", "private_key"])
}

fn accepts(guest: &Guest<'_>, holder: &Resource, state: &State) -> bool {
    let public = holder.values().any_text(&["public_key_openssh", "public_key"]);
    let Some(body) = public.split_whitespace().nth(1) else { return false };
    if holder.kind == KEY_PAIR {
        return ["region", "name"].map(|key| holder.text(key))
            == ["region", "key_pair"].map(|key| guest.resource.text(key));
    }
    if !guest.authorised_keys.is_empty() || !guest.user_data.is_empty() {
        return guest.authorised_keys.iter().any(|line| line.split_whitespace().any(|word| word == body));
    }
    // The state has only a hash of its first-boot data, or the name of a file.
    let needs_it = |resource: &Resource| resource.dependencies.contains(&holder.block);
    let is_single = holder.address == holder.block;
    is_single && needs_it(guest.resource) && !state.current().any(|it| it.kind.starts_with("tls_") && needs_it(it))
}

/// It differs from key to key, so that another state's key for the same stack does not collide with it.
fn secret_name(stack: &str, key: &str) -> String {
    let digits = hex::encode(&digest(&SHA256, key.trim().as_bytes()).as_ref()[..3]);
    tidy_name(&format!("{stack:.48}-ssh-{digits}"))
}
