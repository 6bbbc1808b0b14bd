//! What is taken from a state, and what stays in it.

use crate::keys::Holders;
use crate::links::{Links, used_by};
use crate::state::{Condition, Resource};
use crate::survey::{Candidate, Survey};
use crate::{grouping, keys, leftovers, talos};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::Cloud;
use steading_spec::import::{Import, print};

/// It holds secrets, and so cannot be printed.
#[derive(Default)]
pub struct Outcome {
    pub import: Import,
    /// By name: those that the spec refers to.
    pub secrets: BTreeMap<String, String>,
    /// The addresses that Terraform is to forget.
    pub taken: Vec<String>,
    /// The other addresses, each with the reason.
    pub left: Vec<(String, String)>,
    pub remarks: Vec<String>,
}

/// An outcome in the making.
#[derive(Default)]
pub(crate) struct Ledger<'s> {
    pub outcome: Outcome,
    taken: BTreeSet<&'s str>,
    reasons: BTreeMap<&'s str, String>,
}

impl<'s> Ledger<'s> {
    pub fn take(&mut self, resource: &'s Resource) {
        self.taken.insert(&resource.address);
    }

    /// It is taken all the same if a machine rests on it.
    pub fn leave(&mut self, resource: &'s Resource, reason: &str) {
        self.reasons.insert(&resource.address, reason.into());
    }
}

impl<'s> Survey<'s> {
    /// `clouds` are by site.
    pub fn conclude(&self, mut clouds: BTreeMap<String, Cloud>) -> Outcome {
        let mut ledger = Ledger::default();
        let (stack, descriptions) = (self.stack.clone(), self.hopeful_descriptions());
        let sites: BTreeSet<_> =
            self.hopeful().filter_map(|it| Some(steading_model::cloud_of(&it.guest.host)?.1)).collect();
        clouds.retain(|site, _| sites.contains(site.as_str()));
        let mut hints = grouping::hints(self.hopeful());
        self.hopeful().for_each(|it| hints.entry(it.id.clone()).or_default().sensitive = it.guest.sensitive_keys());
        ledger.outcome.import = Import { stack, descriptions, clouds, hints, ..Default::default() };

        let sayable = print(&ledger.outcome.import).adopted;
        let (adopted, others): (Vec<_>, Vec<_>) =
            self.candidates.iter().partition(|it| it.obstacle.is_none() && sayable.contains_key(&it.id));
        adopted.iter().for_each(|it| ledger.take(it.guest.resource));
        for Candidate { guest, obstacle, .. } in &others {
            ledger.leave(guest.resource, obstacle.as_deref().unwrap_or("no spec can say it; a note says why"));
        }
        talos::take(self, &adopted, &mut ledger);
        let holders = Holders::of(self.state);
        keys::take(self, &holders, &adopted, &mut ledger);
        self.take_satellites(&holders, &adopted, &others, &mut ledger);

        let unseen: Vec<_> = adopted.iter().filter(|it| !it.is_live).map(|it| sayable[&it.id].as_str()).collect();
        if !unseen.is_empty() {
            ledger.outcome.remarks.push(format!(
                "only the state describes {}, as no host or cloud that answered has them; the plan refuses whatever differs, \
                 and importing again once they answer gives the exact spec",
                some_of(&unseen)
            ));
        }
        self.close(ledger)
    }

    fn take_satellites(
        &self,
        holders: &Holders<'s>,
        adopted: &[&Candidate<'s>],
        others: &[&Candidate<'s>],
        ledger: &mut Ledger<'s>,
    ) {
        let links = Links::of(self.state);
        let described = self.descriptions.iter().map(|(id, it)| (id.as_str(), it)).collect();
        let satellites = |candidates: &[&Candidate<'s>]| {
            let live = candidates.iter().filter_map(|it| self.descriptions.get(&it.id));
            let noted = candidates.iter().flat_map(|it| it.guest.rests_on.iter().cloned());
            links.follow(live.flat_map(|it| used_by(it.object(), &described)).chain(noted).collect())
        };
        satellites(adopted).values().for_each(|resource| ledger.take(resource));
        let keys = others.iter().flat_map(|it| holders.accepted_by(&it.guest));
        let theirs = satellites(others).into_values().chain(keys).map(|it| it.address.as_str()).collect();
        let shared: Vec<_> = ledger.taken.intersection(&theirs).copied().collect();
        if !shared.is_empty() {
            ledger.outcome.remarks.push(format!(
                "machines that stay in Terraform also use {}; have them refer to these by name or through a data source",
                some_of(&shared)
            ));
        }
    }

    fn close(&self, Ledger { mut outcome, taken, reasons }: Ledger<'s>) -> Outcome {
        for resource in &self.state.resources {
            let address = resource.address.clone();
            match (taken.contains(address.as_str()), resource.condition == Condition::Deposed) {
                (true, false) => outcome.taken.push(address),
                (true, true) if !self.state.current().any(|it| it.address == address) => outcome.taken.push(address),
                (true, true) => outcome.remarks.push(format!(
                    "{address} has a deposed predecessor, which `state rm` forgets with it; `terraform apply` destroys that first"
                )),
                (false, true) => outcome.left.push((address, "it is deposed, and Terraform is still to destroy it".into())),
                (false, false) => {
                    let reason = reasons.get(address.as_str()).map_or_else(|| leftovers::reason(resource), String::as_str);
                    outcome.left.push((address, reason.into()));
                }
            }
        }
        outcome.taken.dedup();
        outcome
    }
}

fn some_of(names: &[&str]) -> String {
    const SHOWN: usize = 8;
    match names.split_at_checked(SHOWN).filter(|(_, rest)| !rest.is_empty()) {
        Some((shown, rest)) => format!("{} and {} more", shown.join(", "), rest.len()),
        None => names.join(", "),
    }
}
