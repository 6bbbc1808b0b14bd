//! Which pool each disk is in, and the extra disks themselves.

use crate::draft::Draft;
use crate::placement::home_of_unused;
use std::collections::BTreeSet;
use steading_model::spec;
use steading_model::target::{AttachedDisk, Disk, Machine, Object, Pool, Reference, object::Body};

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

/// The storage that the spec names; else the one that the disk is on already; else the host's usual one.
pub(crate) fn resolve(draft: &mut Draft<'_>, named: Option<&str>, pinned: Option<&Reference>, host: &str) -> Reference {
    let spec = draft.spec;
    let fallback = fallback_name(&spec.name);
    let existing = |name: &str| Reference { platform_name: name.into(), id: String::new() };
    match (named, pinned) {
        (Some(name), _) if spec.pools.contains_key(name) => want_declared(draft, name, host),
        (Some(name), _) => existing(name),
        (None, Some(pinned)) => pinned.clone(),
        (None, None) => {
            let usual = draft.world.inventory(host).and_then(|seen| seen.storages.iter().find(|found| found.usual));
            match usual.filter(|_| draft.prior("pool", &fallback, host).is_none()) {
                Some(usual) => existing(&usual.platform_name),
                None => want_pool(draft, &fallback, fallback.clone(), fallback_path(&spec.name), host),
            }
        }
    }
}

fn want_declared(draft: &mut Draft<'_>, name: &str, host: &str) -> Reference {
    let spec = draft.spec;
    want_pool(draft, name, format!("{}{name}", spec.prefix), spec.pools[name].path.clone(), host)
}

fn want_pool(draft: &mut Draft<'_>, name: &str, platform_name: String, path: String, host: &str) -> Reference {
    // A host keeps the definition of a pool that would not start, so another path takes another pool.
    let differs =
        |prior: &Object| prior.platform_name != platform_name || prior.pool().is_some_and(|pool| pool.path != path);
    let id = match draft.prior("pool", name, host) {
        Some(prior) if differs(prior) && draft.is_false_start(prior) => draft.fresh_id("pool", name, host),
        _ => draft.id("pool", name, host),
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

/// A disk is found by its machine's name and its own, which is how a kept one returns.
pub(crate) fn want_disk(draft: &mut Draft<'_>, machine: &str, disk: &spec::Disk, host: &str) -> AttachedDisk {
    let name = format!("{machine}/{}", disk.name);
    let prior = draft.prior("disk", &name, host);
    let pinned = prior.filter(|prior| draft.is_pinned(prior));
    let storage = resolve(draft, disk.storage.as_deref(), pinned.and_then(Object::disk).map(Disk::storage), host);
    let id = draft.id("disk", &name, host);
    // A volume can bear no mark, so its name is the mark: nothing else is called that by chance.
    let fresh_name = || format!("{}{machine}.{}.{}.qcow2", draft.spec.prefix, disk.name, &id[..8]);
    let platform_name = prior.map_or_else(fresh_name, |prior| prior.platform_name.clone());
    let body = Disk { storage: Some(storage.clone()), size: disk.size, keep: disk.keep, ..Default::default() };
    draft.want(id.clone(), &name, platform_name.clone(), host, Body::Disk(body));
    AttachedDisk {
        name: disk.name.clone(),
        id,
        platform_name,
        storage: Some(storage),
        size: disk.size,
        options: disk.options.clone(),
    }
}
