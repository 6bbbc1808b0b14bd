//! The account on each machine, and the private key that opens it.

use crate::guest::Guest;
use crate::outcome::Ledger;
use crate::state::{Resource, State};
use crate::survey::{Candidate, Survey};
use ring::digest::{SHA256, digest};
use std::collections::{BTreeMap, BTreeSet};
use steading_spec::import::{is_user, map, tidy_name};

const GENERATED: &str = "tls_private_key";
const KEY_PAIR: &str = "openstack_compute_keypair_v2";

pub fn take<'s>(survey: &Survey<'s>, holders: &Holders<'s>, adopted: &[&Candidate<'s>], ledger: &mut Ledger<'s>) {
    let mut unnamed = 0;
    for Candidate { guest, id, .. } in adopted {
        let accepted = holders.accepted_by(guest);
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

/// The keys and key pairs, by what would show that a machine accepts them.
pub struct Holders<'s>(BTreeMap<Sign<'s>, Vec<&'s Resource>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Sign<'s> {
    KeyPair { region: &'s str, name: &'s str },
    PublicKey(&'s str),
    Dependency(&'s str),
}

impl<'s> Holders<'s> {
    pub fn of(state: &'s State) -> Self {
        let certificates = state.current().filter(|it| it.kind.starts_with("tls_"));
        let certified: BTreeSet<_> = certificates.flat_map(|it| &it.dependencies).collect();
        let mut holders: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for holder in state.managed(&[GENERATED, KEY_PAIR]) {
            let public = holder.values().any_text(&["public_key_openssh", "public_key"]);
            let Some(body) = public.split_whitespace().nth(1) else { continue };
            let mut add = |sign| holders.entry(sign).or_default().push(holder);
            if holder.kind == KEY_PAIR {
                add(Sign::KeyPair { region: holder.text("region"), name: holder.text("name") });
                continue;
            }
            add(Sign::PublicKey(body));
            if holder.address == holder.block && !certified.contains(&holder.block) {
                add(Sign::Dependency(&holder.block));
            }
        }
        Self(holders)
    }

    pub fn accepted_by(&self, guest: &Guest<'_>) -> Vec<&'s Resource> {
        let (vm, words) = (guest.resource, guest.authorised_keys.iter().flat_map(|line| line.split_whitespace()));
        let mut signs = vec![Sign::KeyPair { region: vm.text("region"), name: vm.text("key_pair") }];
        if guest.authorised_keys.is_empty() && guest.user_data.is_empty() {
            // The state has only a hash of its first-boot data, or the name of a file.
            signs.extend(vm.dependencies.iter().map(|block| Sign::Dependency(block)));
        }
        signs.extend(words.map(Sign::PublicKey));
        let known: &BTreeMap<Sign<'_>, Vec<&'s Resource>> = &self.0;
        signs.iter().filter_map(|sign| known.get(sign)).flatten().copied().collect()
    }
}

/// The OpenSSH form came with hashicorp/tls 3.2.
fn private_key(holder: &Resource) -> &str {
    holder.values().any_text(&["private_key_openssh", "private_key_pem", "private_key"])
}

/// It differs from key to key, so that another state's key for the same stack does not collide with it.
fn secret_name(stack: &str, key: &str) -> String {
    let digits = hex::encode(&digest(&SHA256, key.trim().as_bytes()).as_ref()[..3]);
    tidy_name(&format!("{stack:.48}-ssh-{digits}"))
}
