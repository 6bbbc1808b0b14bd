//! Which pool each disk is in, and the extra disks themselves.

use crate::draft::Draft;
use crate::placement::home_of_unused;
use std::collections::BTreeSet;
use steading_model::spec::{self, Problem};
use steading_model::target::{AttachedDisk, Disk, DiskOptions, Machine, Object, Pool, Reference, object::Body};
use steading_model::{GIB, is_cloud};

/// For a host with no usual storage. AppArmor and SELinux both expect images below this folder.
pub(crate) fn fallback_path(stack: &str) -> String {
    format!("/var/lib/libvirt/images/{}", fallback_name(stack))
}

fn fallback_name(stack: &str) -> String {
    format!("steading-{stack}")
}

/// The pool that a machine's boot disk or an extra disk is in.
pub(crate) fn pool_of(object: &Object) -> Option<&Reference> {
    object.machine().map(Machine::storage).or(object.disk().map(Disk::storage))
}

pub(crate) fn storage_of(object: &Object) -> Option<&str> {
    pool_of(object).map(|pool| pool.platform_name.as_str())
}

pub(crate) fn earlier_storages(object: &Object) -> &[Reference] {
    let of_machine = object.machine().map(|machine| &machine.earlier_storages);
    of_machine.or(object.disk().map(|disk| &disk.earlier_storages)).map_or(&[], Vec::as_slice)
}

pub(crate) fn set_earlier_storages(object: &mut Object, storages: Vec<Reference>) {
    match &mut object.body {
        Some(Body::Machine(machine)) => machine.earlier_storages = storages,
        Some(Body::Disk(disk)) => disk.earlier_storages = storages,
        _ => {}
    }
}

/// The storages that a stored object has not been seen to leave.
pub(crate) fn lingering(draft: &Draft<'_>, prior: &Object) -> Vec<Reference> {
    let is_on = |storage: &Reference| draft.seen.volumes_of(prior).any(|found| found.pool == storage.platform_name);
    // A disk that moves along with its machine may have had its outcome first.
    let may_be_on = |storage: &&Reference| {
        draft.is_unfinished(prior) || prior.disk().is_some_and(|disk| is_on(storage) || !is_on(disk.storage()))
    };
    earlier_storages(prior).iter().filter(may_be_on).filter(|storage| may_hold_disks(draft, storage)).cloned().collect()
}

/// A pool that was deleted, or that has never run, holds none.
pub(crate) fn may_hold_disks(draft: &Draft<'_>, storage: &Reference) -> bool {
    storage.id.is_empty() || draft.stored_object(&storage.id).is_some_and(|pool| !draft.is_false_start(pool))
}

fn existing(name: &str) -> Reference {
    Reference { platform_name: name.into(), id: String::new() }
}

/// The storage that the spec names; else the one that the disk is on already; else the host's usual one.
pub(crate) fn resolve(
    draft: &mut Draft<'_>,
    machine: &str,
    named: Option<&str>,
    pinned: Option<&Object>,
    host: &str,
) -> Reference {
    match (named, pinned.and_then(|pinned| Some((&pinned.host, pool_of(pinned)?)))) {
        (Some(name), _) if draft.spec.pools.contains_key(name) => want_declared(draft, name, host),
        (Some(name), _) => existing(name),
        (None, Some((home, storage))) if home == host || !lacks(draft, host, storage) => follow(draft, storage, host),
        (None, _) => usual(draft, machine, host),
    }
}

fn lacks(draft: &Draft<'_>, host: &str, storage: &Reference) -> bool {
    if !storage.id.is_empty() {
        // Steading makes no pools on a Proxmox node.
        return draft.world.is_proxmox(host);
    }
    let seen = draft.world.inventory(host);
    seen.is_some_and(|seen| seen.storages.iter().all(|found| found.platform_name != storage.platform_name))
}

/// What stands for `storage` on `host`: a pool of the stack's is made there too.
pub(crate) fn follow(draft: &mut Draft<'_>, storage: &Reference, host: &str) -> Reference {
    let own = draft.stored_object(&storage.id).filter(|pool| pool.host != host && !draft.world.is_proxmox(host));
    let Some((object, pool)) = own.and_then(|object| Some((object, object.pool()?))) else { return storage.clone() };
    if draft.operation.is_none() && draft.spec.pools.contains_key(&object.name) {
        return want_declared(draft, &object.name, host);
    }
    want_pool(draft, &object.name, object.platform_name.clone(), pool.path.clone(), host)
}

fn usual(draft: &mut Draft<'_>, machine: &str, host: &str) -> Reference {
    // No name stands for a cloud's default volume type.
    if is_cloud(host) {
        return existing("");
    }
    let seen = draft.seen.clusters.view(host);
    let usual = seen.and_then(|seen| seen.storages.iter().find(|found| found.usual));
    let usual = usual.map(|usual| usual.platform_name.as_str());
    if !draft.world.is_proxmox(host) {
        let name = fallback_name(&draft.spec.name);
        return match usual.filter(|_| draft.prior("pool", &name, host).is_none()) {
            Some(usual) => existing(usual),
            None => want_pool(draft, &name, name.clone(), fallback_path(&draft.spec.name), host),
        };
    }
    let is_silent = draft.world.inventory(host).is_none();
    let used = || draft.stored_objects().filter(|object| is_silent && object.host == host).find_map(storage_of);
    let name = usual.or_else(used);
    if name.is_none() {
        let why = if is_silent { "does not answer, so its usual storage is not known" } else { "has no usual storage" };
        let problem = Problem::new("machines", machine, "storage", format!("host {host} {why}"));
        draft.refuse(problem.help("name one, as in `storage: local-lvm`"));
    }
    existing(name.unwrap_or_default())
}

fn want_declared(draft: &mut Draft<'_>, name: &str, host: &str) -> Reference {
    let spec = draft.spec;
    if draft.world.is_proxmox(host) {
        let message = format!("host {host} is a Proxmox node, where Steading makes no pools");
        let help = "drop the pool and name one of the node's storages, as in `storage: local-lvm`";
        draft.refuse(Problem::new("pools", name, "", message).help(help));
        return existing("");
    }
    want_pool(draft, name, format!("{}{name}", spec.prefix), spec.pools[name].path.clone(), host)
}

fn want_pool(draft: &mut Draft<'_>, name: &str, platform_name: String, path: String, host: &str) -> Reference {
    // A host keeps the definition of a pool that would not start, so another path takes another pool.
    let differs =
        |prior: &Object| prior.platform_name != platform_name || prior.pool().is_some_and(|pool| pool.path != path);
    let (id, platform_name) = match draft.prior("pool", name, host) {
        Some(prior) if differs(prior) && draft.is_false_start(prior) => {
            (draft.fresh_id("pool", name, host), platform_name)
        }
        // A pool cannot be renamed, so it keeps the prefix that it was made with.
        Some(prior) => (prior.id.clone(), prior.platform_name.clone()),
        None => (draft.fresh_id("pool", name, host), platform_name),
    };
    draft.want(id.clone(), name, platform_name.clone(), host, Body::Pool(Pool { path }));
    Reference { platform_name, id }
}

pub(crate) fn want_unused_pools(draft: &mut Draft<'_>) {
    let pools = draft.wanted.values().filter(|object| object.pool().is_some());
    let used: BTreeSet<_> = pools.map(|pool| pool.name.clone()).collect();
    for name in draft.spec.pools.keys().filter(|name| !used.contains(*name)) {
        if let Some(host) = home_of_unused(draft, "pool", name) {
            want_declared(draft, name, &host);
        }
    }
}

/// Only Proxmox has replication and backup jobs.
pub(crate) fn options_on(draft: &Draft<'_>, host: &str, options: Option<&DiskOptions>) -> Option<DiskOptions> {
    let mut options = options?.clone();
    if !draft.world.is_proxmox(host) {
        (options.replicate, options.backup) = (None, None);
    }
    Some(options)
}

/// A volume can bear no mark, so its name is the mark: nothing else is called that by chance.
pub(crate) fn volume_name(machine: &str, disk: &str, id: &str, host: &str) -> String {
    format!("{machine}.{disk}.{}{}", &id[..8], if is_cloud(host) { "" } else { ".qcow2" })
}

/// A disk is found by its machine's name and its own, which is how a kept one returns.
pub(crate) fn want_disk(draft: &mut Draft<'_>, machine: &str, disk: &spec::Disk, host: &str) -> AttachedDisk {
    let name = format!("{machine}/{}", disk.name);
    let prior = draft.forerunner("disk", &name, host);
    let pinned = prior.filter(|prior| draft.is_pinned(prior));
    let storage = resolve(draft, machine, disk.storage.as_deref(), pinned, host);
    let id = prior.map_or_else(|| draft.fresh_id("disk", &name, host), |prior| prior.id.clone());
    let fresh_name = || volume_name(&format!("{}{machine}", draft.spec.prefix), &disk.name, &id, host);
    let platform_name = prior.map_or_else(fresh_name, |prior| prior.platform_name.clone());
    let size = if is_cloud(host) { disk.size.next_multiple_of(GIB) } else { disk.size };
    let found = prior.filter(|prior| prior.is_adopted()).and_then(Object::disk);
    let size = found.map_or(size, |found| crate::adoption::pins::size(size, found.size));
    let body = Disk { storage: Some(storage.clone()), size, keep: disk.keep, ..Default::default() };
    draft.want(id.clone(), &name, platform_name.clone(), host, Body::Disk(body));
    let options = options_on(draft, host, disk.options.as_ref());
    let adopted = prior.map(|prior| prior.adopted.clone()).unwrap_or_default();
    AttachedDisk { name: disk.name.clone(), id, platform_name, storage: Some(storage), size, options, adopted }
}
