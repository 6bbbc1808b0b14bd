//! How each new boot disk comes from its image to its storage, with the fewest copies.

use crate::draft::{Draft, listed, problem};
use crate::sightings::Presence;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::Size;
use steading_model::inventory::{Cluster, Template};
use steading_model::route::{Migration, Route};
use steading_model::spec::Problem;
use steading_model::target::{Firmware, Image, Machine, Object, image::Source};

/// The way to a disk that is no linked clone of a base.
struct Direct {
    words: String,
    copies: usize,
    /// The base that could stand in for it, if the storage can link.
    base: Option<Base>,
}

struct Base {
    /// Host, storage and content.
    key: [String; 3],
    exists: bool,
    /// An image that is no template has to be imported anyway, so a base costs nothing even for one machine.
    is_free: bool,
}

/// For the machines among `ids` that are yet to be built.
pub(crate) fn choose<'i>(draft: &mut Draft<'_>, ids: impl Iterator<Item = &'i String>) {
    let mut directs = Vec::new();
    for id in ids {
        let mut object = draft.wanted[id].clone();
        let prior = draft.stored_object(id);
        if prior.is_some_and(|prior| is_settled(draft, prior, &object)) {
            continue;
        }
        match prepare(draft, &mut object) {
            Ok(direct) => directs.extend(direct.map(|direct| (id, direct))),
            Err(problem) => draft.refuse(problem),
        }
        draft.insert(object);
    }

    let mut sharers: BTreeMap<_, usize> = BTreeMap::new();
    for base in directs.iter().filter_map(|(_, direct)| direct.base.as_ref()) {
        *sharers.entry(&base.key).or_default() += 1;
    }
    let mut made = BTreeSet::new();
    for (id, Direct { words, copies, base }) in &directs {
        let base = base.as_ref().filter(|base| *copies > 0 && (base.is_free || base.exists || sharers[&base.key] > 1));
        let route = match base {
            None => format!("{words} ({})", count(*copies)),
            Some(Base { key, exists, .. }) if *exists || !made.insert(key) => {
                format!("linked to the base on {} ({})", key[1], count(0))
            }
            Some(Base { key, .. }) => format!("linked to a new base on {}: {words} ({})", key[1], count(*copies)),
        };
        draft.routes.insert((*id).clone(), route);
        if let Some(proxmox) = draft.wanted.get_mut(*id).and_then(super::of_mut) {
            proxmox.from_base = base.is_some();
        }
    }
}

fn is_settled(draft: &Draft<'_>, prior: &Object, object: &Object) -> bool {
    let image = |object: &'_ Object| object.machine().and_then(|machine| machine.image.clone());
    let is_made = draft.facts(prior).created && draft.presence(prior) != Presence::Absent;
    draft.is_whole(prior) || if draft.is_under_way(prior) { image(prior) == image(object) } else { is_made }
}

/// Resolves the machine's template, and finds the direct route if its host answered.
fn prepare(draft: &Draft<'_>, object: &mut Object) -> Result<Option<Direct>, Problem> {
    let Some(machine) = object.machine() else { return Ok(None) };
    let name = machine.image.as_ref().and_then(template_name);
    if machine.proxmox.is_none() {
        let Some(name) = name else { return Ok(None) };
        let message = format!("the template {name} needs Proxmox, and host {} runs libvirt", object.host);
        return Err(
            problem(object, "image", message).help("give the image a `source`, or name a Proxmox node as `host`")
        );
    }
    let template = name.map(|name| resolve(draft, object, name)).transpose()?.flatten();
    if let Some(template) = template.filter(|it| it.size > machine.disk_size && !machine.disk_size_is_minimum) {
        let (disk, size) = (Size(machine.disk_size), Size(template.size));
        let message = format!("a disk of {disk} cannot hold the template, which is {size}");
        return Err(problem(object, "disk", message).help("make it at least as large, or leave `disk` out"));
    }
    let direct = direct(draft, &object.host, machine, template);
    let is_certain = template.is_some() || name.is_none();
    let pinned = template.filter(|_| draft.world.cluster(&object.host).is_some());
    if let Some(machine) = object.machine_mut() {
        if is_certain {
            adopt_firmware(machine, template);
        }
        let proxmox = machine.proxmox.get_or_insert_default();
        proxmox.template_vmid = pinned.map_or(0, |template| template.vmid);
        // A clone begins on its template's node.
        (proxmox.migrate, proxmox.from_base) = (true, false);
    }
    Ok(direct)
}

fn adopt_firmware(machine: &mut Machine, template: Option<&Template>) {
    let is_uefi = machine.firmware() == Firmware::Uefi;
    let proxmox = machine.proxmox.get_or_insert_default();
    if !is_uefi || proxmox.uefi_from_template {
        let firmware = template.map_or(Firmware::Bios, Template::firmware);
        proxmox.uefi_from_template = firmware == Firmware::Uefi;
        machine.set_firmware(firmware);
    }
}

pub(crate) fn template_name(image: &Image) -> Option<&str> {
    if let Some(Source::ProxmoxTemplate(name)) = &image.source { Some(name) } else { None }
}

/// `None` if only the silent host itself could tell.
fn resolve<'a>(draft: &Draft<'a>, object: &Object, name: &str) -> Result<Option<&'a Template>, Problem> {
    let host = &object.host;
    let Some(cluster) = draft.seen.clusters.view(host).and_then(|seen| seen.cluster.as_ref()) else { return Ok(None) };
    // A sibling must not prefer its own.
    let impartial = || Cluster { node: String::new(), ..cluster.clone() };
    if draft.world.cluster(host).is_none() && impartial().template(name).is_err_and(|found| !found.is_empty()) {
        return Ok(None);
    }
    cluster.template(name).map(Some).map_err(|found| {
        if found.is_empty() {
            let message = format!("the Proxmox cluster of host {host} has no template {name}");
            return problem(object, "image", message).help("`qm list` shows a node's VMs, and `qm template` makes one");
        }
        let found: Vec<_> = found.iter().map(|it| format!("{} on node {}", it.vmid, it.node)).collect();
        let message = format!("{} templates are named {name}: {}", found.len(), listed("candidates", &found));
        problem(object, "image", message).help("name one by its VMID")
    })
}

fn direct(draft: &Draft<'_>, host: &str, machine: &Machine, template: Option<&Template>) -> Option<Direct> {
    let seen = draft.world.inventory(host)?;
    let (cluster, image) = (seen.cluster.as_ref()?, machine.image.as_ref()?);
    let name = &machine.storage().platform_name;
    let storage = seen.storages.iter().find(|found| found.platform_name == *name)?;
    let base = |digest: &str, is_free| {
        let exists = !digest.is_empty() && cluster.bases.contains(&cluster.base_vmid(name, digest));
        let content = if digest.is_empty() { image.to_string() } else { digest.into() };
        storage.can_link().then(|| Base { key: [host.into(), name.clone(), content], exists, is_free })
    };
    if let Some(template) = template {
        let route = cluster.route(template, &seen.storages, storage);
        let words = words(&route, template, name);
        return Some(Direct { words, copies: route.copies(), base: base(&template.digest, false) });
    }
    let fetched = || draft.stored?.image_digests.get(image.url()?);
    let digest = Some(&image.digest).filter(|digest| !digest.is_empty()).or_else(fetched).map_or("", String::as_str);
    let has_source = matches!(image.source, Some(Source::Path(_) | Source::Url(_)));
    Some(Direct { words: format!("imported to {name}"), copies: 1, base: base(digest, true).filter(|_| has_source) })
}

fn words(route: &Route, template: &Template, storage: &str) -> String {
    let kind = if route.linked { "linked" } else { "full" };
    let mut words = format!("{kind} clone of template {} on {}", template.vmid, template.node);
    words.extend(route.clone_storage.iter().map(|storage| format!(" to {storage}")));
    words.extend((route.migration != Migration::None).then_some(", then migrated"));
    words.extend(route.moves_disk.then(|| format!(", then moved to {storage}")));
    words
}

fn count(copies: usize) -> String {
    match copies {
        0 => "no copy".into(),
        1 => "1 copy".into(),
        _ => format!("{copies} copies"),
    }
}
