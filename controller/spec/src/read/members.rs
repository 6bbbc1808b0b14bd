//! Which machines are members of a cluster, and what that asks of their settings.

use super::Reader;
use super::groups::Draft;
use super::machines::Merged;
use super::names::Declared;
use crate::report::{Mistake, Quoted};
use crate::yaml::{Kind, Node};
use std::collections::{BTreeMap, HashMap};
use steading_model::spec::{Addressing, Machine};
use steading_model::target::{Flavour, Role};

/// The spec's machines by the names that a cluster may call them, and the clusters that have.
pub struct Roster {
    /// By the name of a group or a machine: indexes into `machines`.
    names: BTreeMap<String, Vec<usize>>,
    /// The name of each, and whether it only stands for an empty group.
    machines: Vec<(String, bool)>,
    /// By machine.
    seats: HashMap<String, (String, Role)>,
    /// By cluster.
    pub flavours: HashMap<String, Flavour>,
    /// A mistake leaves it open which other machines are members.
    pub is_open: bool,
}

impl Roster {
    pub fn new(section: Option<&Node>, drafts: &[Draft]) -> Self {
        let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
        if let Some(Kind::Map(groups)) = section.map(|section| &section.kind) {
            names.extend(groups.keys().map(|group| (group.to_string(), Vec::new())));
        }
        for (index, draft) in drafts.iter().enumerate() {
            names.entry(draft.group.clone()).or_default().push(index);
        }
        for (index, draft) in drafts.iter().enumerate() {
            names.entry(draft.name.clone()).or_insert_with(|| vec![index]);
        }
        let machines = drafts.iter().map(|draft| (draft.name.clone(), draft.is_stand_in)).collect();
        Self { names, machines, seats: HashMap::new(), flavours: HashMap::new(), is_open: false }
    }

    fn names_of(&self, mut indexes: Vec<usize>) -> Vec<String> {
        indexes.sort_unstable();
        indexes.dedup();
        let machines = indexes.into_iter().map(|index| &self.machines[index]);
        machines.filter(|(_, is_stand_in)| !is_stand_in).map(|(name, _)| name.clone()).collect()
    }

    pub fn seat_of(&self, machine: &str) -> Option<(Role, Flavour)> {
        let (cluster, role) = self.seats.get(machine)?;
        Some((*role, *self.flavours.get(cluster)?))
    }
}

impl Reader<'_> {
    /// The machines that `node` names, in the order of `machines`.
    pub(super) fn enlist(
        &mut self,
        roster: &mut Roster,
        cluster: &str,
        role: Role,
        node: Option<&Node>,
    ) -> Option<Vec<String>> {
        let Some(node) = node else { return Some(Vec::new()) };
        let named = self.many(node, |reader, item| reader.seat(roster, cluster, role, item));
        roster.is_open |= named.is_none();
        Some(roster.names_of(named?.concat()))
    }

    /// Likewise, for something that any machine can be a part of.
    pub(super) fn machines_named(&mut self, roster: &Roster, node: &Node) -> Option<Vec<String>> {
        Some(roster.names_of(self.many(node, |reader, item| reader.look_up(roster, item))?.concat()))
    }

    fn look_up(&mut self, roster: &Roster, item: &Node) -> Option<Vec<usize>> {
        let name = self.scalar(item, |text| Ok(text.to_owned()))?;
        let Some(indexes) = roster.names.get(&name) else {
            let known = || roster.names.keys().map(String::as_str);
            let mistake = Mistake::new(format!("{} is not a group or a machine of the spec", Quoted(&name)));
            self.report.add_unknown(
                item.span,
                mistake.help(Declared::new(known()).choices("machines")),
                &name,
                known(),
            );
            return None;
        };
        Some(indexes.clone())
    }

    fn seat(&mut self, roster: &mut Roster, cluster: &str, role: Role, item: &Node) -> Option<Vec<usize>> {
        let indexes = self.look_up(roster, item)?;
        for (machine, _) in indexes.iter().map(|index| &roster.machines[*index]) {
            let seat = roster.seats.entry(machine.clone()).or_insert_with(|| (cluster.into(), role));
            if (seat.0.as_str(), seat.1) != (cluster, role) {
                let help = match roster.flavours.get(cluster).filter(|_| seat.0 == cluster) {
                    Some(Flavour::Talos) => {
                        "to run pods on control planes, patch `cluster.allowSchedulingOnControlPlanes`"
                    }
                    Some(Flavour::K0s) => "to run pods on control planes, set `controllers_work: true`",
                    Some(Flavour::Okd) => "a machine has one role",
                    None => "a machine belongs to one cluster",
                };
                let message = format!("`{machine}` is already a {} of cluster {}", seat.1, Quoted(&seat.0));
                return self.refuse(item.span, Mistake::new(message).help(help));
            }
        }
        Some(indexes)
    }

    /// What a machine inherits and cannot use is passed over. What it is given itself is a mistake.
    pub(super) fn check_membership(&mut self, merged: &Merged, machine: &Machine, roster: &Roster) {
        if let Some(node) = merged.own("talos_patches").filter(|_| !merged.runs_talos() && !roster.is_open) {
            let (why, help) = match merged.role {
                Some(_) => ("its cluster is not Talos", "remove it"),
                None => ("this machine is in no cluster", "name it in a cluster's `control_plane` or `workers`"),
            };
            self.report
                .add(node.span, Mistake::new(format!("`talos_patches` would have no effect, as {why}")).help(help));
        }
        let Some((role, flavour)) = merged.role.zip(merged.flavour) else { return };
        match flavour {
            Flavour::Talos => self.check_talos_member(merged, machine, role),
            Flavour::K0s => self.check_k0s_member(merged),
            Flavour::Okd => {}
        }
        if machine.nics.iter().all(|nic| nic.addressing() == Addressing::None) {
            let mistake = Mistake::new("a cluster's member needs an address, but every NIC has `ip: none`");
            self.report.add(merged.origin.locate("ip"), mistake);
        }
    }
}

impl Merged {
    /// What the machine or its group is given, and does not only inherit.
    pub(super) fn own(&self, key: &str) -> Option<&Node> {
        let written = self.origin.written(key).filter(|(layer, _)| *layer >= self.draft.inherited);
        written.map(|(_, node)| node).filter(|node| !node.is_null() && !matches!(node.kind, Kind::Invalid))
    }
}
