//! Which machines are members of a cluster, and what that asks of their settings.

use super::Reader;
use super::groups::Draft;
use super::machines::{Machines, Merged};
use super::names::Declared;
use super::settings::Setting;
use crate::defaults;
use crate::keys::FirstBoot;
use crate::report::{Mistake, Quoted, Span};
use crate::yaml::{Kind, Node};
use std::collections::{BTreeMap, HashMap};
use steading_model::Size;
use steading_model::spec::{Addressing, Content, Machine};
use steading_model::target::{Ready, Role};

/// The spec's machines by the names that a cluster may call them, and the clusters that have.
pub struct Roster {
    /// By the name of a group or a machine: indexes into `machines`.
    names: BTreeMap<String, Vec<usize>>,
    /// The name of each, and whether it only stands for an empty group.
    machines: Vec<(String, bool)>,
    /// By machine.
    seats: HashMap<String, (String, Role)>,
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
        Self { names, machines, seats: HashMap::new(), is_open: false }
    }

    pub fn role(&self, machine: &str) -> Option<Role> {
        self.seats.get(machine).map(|(_, role)| *role)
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
        let mut indexes = named?.concat();
        indexes.sort_unstable();
        indexes.dedup();
        let machines = indexes.into_iter().map(|index| &roster.machines[index]);
        Some(machines.filter(|(_, is_stand_in)| !is_stand_in).map(|(name, _)| name.clone()).collect())
    }

    fn seat(&mut self, roster: &mut Roster, cluster: &str, role: Role, item: &Node) -> Option<Vec<usize>> {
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
        for (machine, _) in indexes.iter().map(|index| &roster.machines[*index]) {
            let seat = roster.seats.entry(machine.clone()).or_insert_with(|| (cluster.into(), role));
            if (seat.0.as_str(), seat.1) != (cluster, role) {
                let help = match seat.0 == cluster {
                    true => "to run pods on control planes, patch `cluster.allowSchedulingOnControlPlanes`",
                    false => "a machine belongs to one cluster",
                };
                let message = format!("`{machine}` is already a {} of cluster {}", seat.1, Quoted(&seat.0));
                return self.refuse(item.span, Mistake::new(message).help(help));
            }
        }
        Some(indexes.clone())
    }

    /// What a machine inherits and cannot use is passed over. What it is given itself is a mistake.
    pub(super) fn check_membership(&mut self, merged: &Merged, machine: &Machine, roster: &Roster) {
        let own = |key| {
            let written = merged.origin.written(key).filter(|(layer, _)| *layer >= merged.draft.inherited);
            written.map(|(_, node)| node).filter(|node| !node.is_null() && !matches!(node.kind, Kind::Invalid))
        };
        let Some(role) = merged.role else {
            if let Some(node) = own("talos_patches").filter(|_| !roster.is_open) {
                let mistake = Mistake::new("`talos_patches` would have no effect, as this machine is in no cluster");
                self.report.add(node.span, mistake.help("name it in a cluster's `control_plane` or `workers`"));
            }
            return;
        };
        let settings = &merged.settings;
        let (no_login, no_cloud_init) = ("Talos has no login", "Talos has no cloud-init");
        let unusable = [
            ("cloud_init", true, no_cloud_init, "remove it; `talos_patches` changes a member's config"),
            ("ssh_keys", true, no_login, "remove it"),
            ("user", true, no_login, "remove it"),
            ("first_boot", settings.first_boot.value() == Some(FirstBoot::CloudInit), no_cloud_init, "remove it"),
            ("ready", settings.ready.value() != Some(Ready::Started), "its cluster waits for it", "remove it"),
        ];
        for (key, _, why, help) in unusable.into_iter().filter(|(_, applies, ..)| *applies) {
            if let Some(node) = own(key) {
                self.report
                    .add(node.span, Mistake::new(format!("`{key}` is not for a cluster's member: {why}")).help(help));
            }
        }
        let mut refuse = |key, mistake| self.report.add(merged.origin.locate(key), mistake);
        let sizes = [
            ("memory", machine.memory, defaults::least_memory(role)),
            ("disk", machine.disk_size, defaults::LEAST_DISK),
        ];
        for (key, size, least) in sizes {
            if let Some(size) = size.filter(|size| *size < least) {
                let whom = if key == "disk" { "Talos".into() } else { format!("a Talos {role}") };
                let mistake = Mistake::new(format!("{} of {key} is too little for {whom}", Size(size)));
                refuse(key, mistake.help(format!("give it at least {}", Size(least))));
            }
        }
        if machine.nics.iter().all(|nic| nic.addressing() == Addressing::None) {
            refuse("ip", Mistake::new("a cluster's member needs an address, but every NIC has `ip: none`"));
        }
        if machine.secure_boot && settings.image.is_absent() && settings.cdrom.is_absent() {
            let mistake = Mistake::new("the Image Factory's usual image is not signed for Secure Boot");
            refuse("secure_boot", mistake.help("name a `secureboot` image as `image`, and its installer in a patch"));
        }
    }

    /// An image in `defaults` that boots other machines with cloud-init is not Talos.
    pub(super) fn check_members_images(&mut self, machines: &Machines, inherited: &[(String, Span)]) {
        let others = machines.list.iter().filter(|machine| machine.role.is_none() && machine.cloud_init.is_some());
        let users: HashMap<_, _> = others.rev().filter_map(|it| Some((it.image.as_ref()?, &it.name))).collect();
        for (image, span) in inherited {
            let Some(user) = users.get(image) else { continue };
            let message = format!("this member of a cluster inherits the image `{image}`, which `{user}` boots too");
            let help = "add `image: null` for the Image Factory's, or name a Talos image here";
            self.report.add(*span, Mistake::new(message).help(help));
        }
    }

    /// Each layer adds to those below it, and null drops them. Also returns where each patch was written.
    pub(super) fn talos_patches(&mut self, merged: &Merged) -> (Vec<Content>, Vec<Span>) {
        let mut patches = Vec::new();
        for layer in merged.draft.layers.iter().filter(|_| merged.role.is_some() && !merged.draft.is_stand_in) {
            match &layer.talos_patches {
                Setting::Given(own) => patches.extend(own),
                Setting::Unset => patches.clear(),
                Setting::Inherit | Setting::Invalid => {}
            }
        }
        let patches = patches.into_iter().enumerate();
        patches.map(|(index, patch)| (self.publish(patch, format!("talos_patches.{index}")), patch.span)).unzip()
    }
}
