//! Every Proxmox machine's VMID, which is unique in its cluster.

use crate::draft::{Draft, problem};
use crate::machines::Drafted;
use crate::proxmox;
use crate::sightings::Presence;
use crate::world::all_objects;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::target::Object;

/// The lowest that Proxmox accepts.
const LOWEST: u32 = 100;
const KEY: &str = "proxmox.vmid";

/// One cluster's VMIDs.
#[derive(Default)]
struct Space {
    holders: BTreeMap<u32, String>,
    /// Those that only a volume bears.
    strays: BTreeSet<u32>,
    /// Those of machines that this plan deletes, or that may be in another cluster. They may be asked for by number,
    /// but are not handed out.
    leaving: BTreeSet<u32>,
    /// The lowest that may be free. Unset if no node answered.
    next: Option<u32>,
}

/// A machine's claims to a VMID, the strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Owned,
    Given,
    Chosen,
    None,
}

pub(crate) fn assign(draft: &mut Draft<'_>, machines: &Drafted<'_>) {
    let mut claims = Vec::new();
    for (machine, id) in machines {
        let Some(earlier) = draft.wanted.get(id).and_then(proxmox::of).map(|proxmox| proxmox.vmid) else { continue };
        let given = machine.proxmox.as_ref().and_then(|proxmox| proxmox.vmid);
        let prior = draft.stored_object(id).filter(|prior| stays_in_cluster(draft, prior));
        let exists = |prior: &Object| draft.is_under_way(prior) || draft.presence(prior) != Presence::Absent;
        let claim = match given {
            _ if earlier != 0 && prior.is_some_and(exists) => Claim::Owned,
            Some(_) => Claim::Given,
            None if earlier != 0 => Claim::Chosen,
            None => Claim::None,
        };
        claims.push((claim, id, earlier, given, prior.is_some()));
    }
    claims.sort_by_key(|(claim, ..)| *claim);

    let mut spaces = BTreeMap::new();
    for (claim, id, earlier, given, was_here) in claims {
        let object = draft.wanted[id].clone();
        let cluster = draft.seen.clusters.id(&object.host).ok_or_else(|| object.host.clone());
        let space = spaces.entry(cluster).or_insert_with(|| Space::of(draft, &object.host));
        let vmid = match (claim, given) {
            (Claim::Owned, Some(given)) if given != earlier => {
                let message = format!("the VMID of {} cannot change from {earlier} to {given}", object.name);
                Err((message, "put it back, or take the machine out of the spec and then add it anew"))
            }
            (Claim::Owned, _) => Ok(earlier),
            (_, Some(given)) => space.take(given, was_here && given == earlier),
            (Claim::Chosen, _) if space.take(earlier, was_here).is_ok() => Ok(earlier),
            _ => space.allocate().ok_or_else(|| {
                let message = format!("no node of host {}'s cluster answers, so no free VMID is known", object.host);
                (message, "give it one, as in `proxmox: {vmid: 310}`, or wait for the host")
            }),
        };
        match vmid {
            Ok(vmid) => {
                space.holders.insert(vmid, format!("this stack's machine {}", object.name));
                set(draft, &object, vmid);
            }
            Err((message, help)) => draft.refuse(problem(&object, KEY, message).help(help)),
        }
    }
}

fn stays_in_cluster(draft: &Draft<'_>, prior: &Object) -> bool {
    let wanted = draft.wanted.get(prior.identity());
    wanted.is_some_and(|wanted| draft.seen.clusters.are_together(&prior.host, &wanted.host))
}

fn set(draft: &mut Draft<'_>, machine: &Object, vmid: u32) {
    if let Some(proxmox) = draft.wanted.get_mut(&machine.id).and_then(proxmox::of_mut) {
        proxmox.vmid = vmid;
    }
    for attached in machine.machine().into_iter().flat_map(|machine| &machine.extra_disks) {
        if let Some(disk) = draft.wanted.get_mut(&attached.id).and_then(Object::disk_mut) {
            disk.vmid = vmid;
        }
    }
}

impl Space {
    /// Everything but the machines that the spec wants.
    fn of(draft: &Draft<'_>, host: &str) -> Self {
        let (mut space, world, clusters) = (Self::default(), draft.world, &draft.seen.clusters);
        for (_, seen) in clusters.witnesses(host) {
            let is_ours = |id: &String| draft.stored_object(id).is_some();
            for found in seen.machines.iter().filter(|found| !draft.seen.id_of(host, found).is_some_and(is_ours)) {
                let name = if found.platform_name.is_empty() { "with no name" } else { &found.platform_name };
                space.holders.insert(found.vmid, format!("the guest {name} on node {}", found.node));
            }
            let Some(cluster) = &seen.cluster else { continue };
            space.strays.extend(&cluster.stray_vmids);
            space.next = space.next.max(Some(cluster.lowest_vmid.max(LOWEST)));
        }
        // A host whose cluster is not known may be of any in its site.
        let may_share = |other: &str| {
            let is_unknown = clusters.id(other).is_none() || clusters.id(host).is_none();
            clusters.are_together(host, other) || (is_unknown && world.site(other) == world.site(host))
        };
        for object in all_objects(world.state).filter(|object| !stays_in_cluster(draft, object)) {
            let Some(proxmox) = proxmox::of(object).filter(|_| may_share(&object.host)) else { continue };
            // What a move leaves behind is deleted only at its end.
            let moves_away = draft.wanted.contains_key(&object.id) || !object.remnant_of.is_empty();
            let stays = object.stack != draft.spec.name || moves_away || draft.untouched.contains(object.id.as_str());
            if stays && clusters.are_together(host, &object.host) {
                space.holders.insert(proxmox.vmid, format!("machine {} of stack {}", object.name, object.stack));
            } else {
                space.leaving.insert(proxmox.vmid);
            }
        }
        space
    }

    /// A volume that bears a VMID which `was_ours` may be that machine's, as its host can tell.
    fn take(&self, vmid: u32, was_ours: bool) -> Result<u32, (String, &'static str)> {
        let is_stray = self.strays.contains(&vmid) && !was_ours && !self.leaving.contains(&vmid);
        match self.holders.get(&vmid) {
            Some(holder) => Err((format!("VMID {vmid} is taken by {holder}"), "choose another, or leave it out")),
            None if is_stray => Err((
                format!("VMID {vmid} is taken by a volume that belongs to no VM, and would be deleted with this one"),
                "choose another, or leave it out; `pvesm list STORAGE` shows the volume",
            )),
            None => Ok(vmid),
        }
    }

    fn allocate(&mut self) -> Option<u32> {
        let is_free = |vmid: &u32| {
            !self.holders.contains_key(vmid) && !self.strays.contains(vmid) && !self.leaving.contains(vmid)
        };
        self.next = (self.next?..u32::MAX).find(is_free);
        self.next
    }
}
