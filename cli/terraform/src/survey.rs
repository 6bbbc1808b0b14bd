//! The machines of a state, and the best description of each that is to be had.

use crate::guest::{Guest, Platform};
use crate::openstack::{self, Region};
use crate::state::{Condition, State};
use crate::{libvirt, proxmox};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::Description;
use steading_model::target::Object;
use steading_model::{cloud_of, is_cloud};

pub struct Survey<'s> {
    pub(crate) state: &'s State,
    pub(crate) stack: String,
    /// By site.
    pub regions: BTreeMap<String, Region>,
    pub(crate) candidates: Vec<Candidate<'s>>,
    /// By ID.
    pub(crate) descriptions: BTreeMap<String, Description>,
}

pub(crate) struct Candidate<'s> {
    pub guest: Guest<'s>,
    /// Of its description.
    pub id: String,
    pub is_live: bool,
    /// Why it is left out.
    pub obstacle: Option<String>,
}

impl<'s> Survey<'s> {
    /// `site` is the name for the state's OpenStack region, if it has just one.
    pub fn of(state: &'s State, stack: &str, site: Option<&str>) -> Self {
        let regions = openstack::regions(state, site);
        let (servers, in_clouds) = openstack::read(state, stack, &regions);
        let (domains, on_hosts) = libvirt::read(state);
        let guests: Vec<_> = domains.into_iter().chain(proxmox::read(state)).chain(servers).collect();
        let descriptions = on_hosts.into_iter().chain(in_clouds).chain(guests.iter().flat_map(Guest::describe));
        let descriptions = descriptions.map(|it| (it.object().id.clone(), it)).collect();
        let lenders = proxmox::lenders(&guests);
        let candidates = guests.into_iter().map(|guest| {
            let obstacle = match guest.resource.condition {
                Condition::Tainted => Some("it is tainted; if it is sound, run `terraform untaint` and import again"),
                Condition::Flat => Some("it is still as Terraform 0.11 stored it; run `terraform apply -refresh-only`"),
                _ if lenders.contains(&guest.identity) => Some("another VM uses its disk"),
                _ => guest.identity.is_empty().then_some("the state does not have its ID"),
            };
            Candidate { id: guest.id(), is_live: false, obstacle: obstacle.map(Into::into), guest }
        });
        Self { state, stack: stack.into(), regions, candidates: candidates.collect(), descriptions }
    }

    /// Keeps to these machines, each by name, identity, or the address of it or of its module. Fails with one that is
    /// not there.
    pub fn select<'w>(&mut self, wanted: &'w [String]) -> Result<(), &'w str> {
        let names = |wanted: &str, Candidate { guest, .. }: &Candidate<'_>| {
            let below = guest.resource.address.strip_prefix(wanted);
            guest.name == wanted
                || guest.identity.eq_ignore_ascii_case(wanted)
                || below.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        if let Some(missing) = wanted.iter().find(|wanted| !self.candidates.iter().any(|it| names(wanted, it))) {
            return Err(missing);
        }
        for candidate in self.candidates.iter_mut().filter(|_| !wanted.is_empty()) {
            if !wanted.iter().any(|wanted| names(wanted, candidate)) {
                candidate.obstacle = Some("it was not asked for".into());
            }
        }
        Ok(())
    }

    /// What to have hosts and clouds describe.
    pub fn identities(&self) -> Vec<String> {
        self.hopeful().map(|it| it.guest.identity.clone()).collect()
    }

    pub fn is_on_hosts(&self) -> bool {
        self.hopeful().any(|it| it.guest.platform != Platform::OpenStack)
    }

    pub(crate) fn hopeful(&self) -> impl Iterator<Item = &Candidate<'s>> {
        self.candidates.iter().filter(|it| it.obstacle.is_none())
    }

    /// Puts live descriptions in place of the state's. `sites` are those that have answered.
    pub fn confirm(&mut self, live: Vec<Description>, sites: &[&str]) {
        let has_answered = |host: &str| cloud_of(host).is_some_and(|(_, site)| sites.contains(&site));
        let mut by_identity: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for described in live.iter().filter(|it| it.object().machine().is_some()) {
            by_identity.entry(described.object().adopted.as_str()).or_default().push(described);
        }
        for candidate in self.candidates.iter_mut().filter(|it| it.obstacle.is_none()) {
            let guest = &candidate.guest;
            let namesakes = || by_identity.get(guest.identity.as_str()).into_iter().flatten();
            let is_in_place = |vm: &Object| vm.host == guest.host;
            let is_running = |vm: &Object| vm.machine().is_some_and(|machine| !machine.stopped);
            let same = namesakes().filter(|it| is_same(guest, it.object()));
            match same.max_by_key(|it| (is_in_place(it.object()), is_running(it.object()))) {
                Some(&found) => {
                    self.descriptions.remove(&candidate.id);
                    (candidate.id, candidate.is_live) = (found.object().id.clone(), true);
                    candidate.obstacle = Some(found.obstacle.clone()).filter(|obstacle| !obstacle.is_empty());
                    self.descriptions.insert(candidate.id.clone(), found.clone());
                }
                None if has_answered(&guest.host) => {
                    candidate.obstacle = Some("the project has no such server; is --cloud the right one?".into());
                }
                None if namesakes().any(|it| is_in_place(it.object())) => {
                    candidate.obstacle =
                        Some(format!("{} is now the ID of another VM on {}", guest.identity, guest.host));
                }
                None => {}
            }
        }
        self.descriptions.retain(|_, it| it.object().machine().is_some() || !has_answered(&it.object().host));

        // Another state may have it, and a stack's `destroy` deletes what the stack has adopted.
        let held: BTreeSet<_> = self.state.current().filter(|it| !it.is_data).map(|it| it.text("id")).collect();
        for mut described in live.into_iter().filter(|it| it.object().machine().is_none()) {
            if described.object().disk().is_none() && !held.contains(described.object().adopted.as_str()) {
                described.obstacle = "it is not a resource of this state".into();
            }
            self.descriptions.insert(described.object().id.clone(), described);
        }
    }

    /// Without the machines that are left out. What they use is shared.
    pub(crate) fn hopeful_descriptions(&self) -> Vec<Description> {
        let hopeful: BTreeSet<_> = self.hopeful().map(|it| &it.id).collect();
        let is_left = |it: &&Description| it.object().machine().is_some() && !hopeful.contains(&it.object().id);
        let (left, kept): (Vec<_>, Vec<_>) = self.descriptions.values().partition(is_left);
        let references = left.iter().filter_map(|it| it.object().machine()).flat_map(|machine| machine.references());
        let used: BTreeSet<_> = references.map(|reference| &reference.id).collect();
        kept.into_iter()
            .map(|it| Description { shared: it.shared || used.contains(&it.object().id), ..it.clone() })
            .collect()
    }
}

/// `vm` has the guest's identity. A VMID says little, since every cluster counts from 100 and reuses them.
fn is_same(guest: &Guest<'_>, vm: &Object) -> bool {
    let Some(machine) = vm.machine() else { return false };
    match guest.platform {
        Platform::Libvirt => !is_cloud(&vm.host),
        Platform::OpenStack => vm.host == guest.host,
        Platform::Proxmox => {
            let macs: Vec<_> = guest.machine.nics.iter().map(|nic| &nic.mac).filter(|mac| !mac.is_empty()).collect();
            let has_mac = machine.nics.iter().any(|nic| macs.iter().any(|mac| mac.eq_ignore_ascii_case(&nic.mac)));
            has_mac || vm.platform_name == guest.name && (vm.host == guest.host || macs.is_empty())
        }
    }
}
