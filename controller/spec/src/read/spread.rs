//! Finds the groups that no hosts could spread.

use super::machines::Merged;
use super::networks::{HOW_TO_SPAN_HOSTS, Networks};
use crate::report::{Mistake, Report};
use std::collections::{HashMap, HashSet};
use steading_model::spec::Machine;
use steading_model::target::Spread;

/// What the machines of each group so far have taken.
#[derive(Default)]
pub struct Spreading {
    /// By group: its first machine's.
    spreads: HashMap<String, Spread>,
    /// By group, key and value.
    owners: HashMap<(String, &'static str, String), String>,
    /// One message for each group is enough.
    refused: HashSet<String>,
}

impl Spreading {
    pub fn check(&mut self, merged: &Merged, machine: &Machine, networks: &Networks, report: &mut Report) {
        if merged.settings.spread.is_invalid() || self.refused.contains(&machine.group) {
            return;
        }
        if let Err(mistake) = self.admit(machine, networks) {
            report.add(merged.origin.locate("spread"), mistake);
            self.refused.insert(machine.group.clone());
        }
    }

    fn admit(&mut self, machine: &Machine, networks: &Networks) -> Result<(), Mistake> {
        let Machine { name, group, .. } = machine;
        let spread = machine.spread();
        if *self.spreads.entry(group.clone()).or_insert(spread) != spread {
            let mistake = Mistake::new(format!("the machines of `{group}` differ in `spread`"));
            return Err(mistake.help("it is about the whole group: set it once, on the group"));
        }
        if spread == Spread::None {
            return Ok(());
        }
        let mut rival = |key, value: &String| {
            let owner = self.owners.entry((group.clone(), key, value.clone())).or_insert_with(|| name.clone());
            (owner != name).then(|| format!("`{owner}` and `{name}` cannot be spread"))
        };
        for (key, value) in [("host", machine.host.as_ref()), ("site", machine.site.as_ref())] {
            let Some(value) = value.filter(|_| key == "host" || spread == Spread::Site) else { continue };
            if let Some(refusal) = rival(key, value) {
                let mistake = Mistake::new(format!("{refusal}: both have `{key}: {value}`"));
                return Err(mistake.help(format!("leave `{key}` out, or give each machine its own, under `each`")));
            }
        }
        let is_nat = |name: &&String| networks.is_declared_nat(name);
        for network in machine.nics.iter().map(|nic| &nic.network).filter(is_nat) {
            if let Some(refusal) = rival("network", network) {
                let message = format!("{refusal}: their NAT network `{network}` lives on one host");
                return Err(Mistake::new(message).help(HOW_TO_SPAN_HOSTS));
            }
        }
        Ok(())
    }
}
