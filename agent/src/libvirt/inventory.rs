//! What is on the host.

use super::connections::found;
use super::domains::{self, Description};
use super::notes::Notes;
use super::{
    Context, Fault, adopted_disks, definition, describing, drift, firmware, host, network_xml, passthrough, slots,
    volumes, xml, xslt,
};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::{Inventory, Machine, Network, Power, Query, Storage, Volume};
use steading_model::target::{self, Object};
use virt::connect::Connect;
use virt::domain::Domain;
use virt::sys;

const USUAL_POOL: &str = "default";
const USUAL_FOLDER: &str = "/var/lib/libvirt/images";
/// The daemon serves five calls at a time on one connection.
const THREADS: usize = 4;
/// libvirt sets up VLANs on a Linux bridge from this version on.
pub const VLANS_SINCE: u32 = 11_000_000;

/// Also returns the IDs of the running machines whose addresses are still to be looked up.
pub fn observe(
    context: &Context,
    libvirt: &Connect,
    (query, objects): (Query, Vec<Object>),
) -> Result<(Inventory, BTreeSet<String>), Fault> {
    let (node, (handles, domains)): (_, (Vec<_>, Vec<_>)) =
        (libvirt.node_info()?, domains::all(libvirt)?.into_iter().unzip());
    let (networks, storages) = (networks(libvirt)?, storages(libvirt)?);
    let reserved: BTreeSet<_> =
        networks.iter().flat_map(|network| &network.reservations).map(|held| held.mac.as_str()).collect();
    let volumes =
        query.volumes.iter().filter_map(|asked| volume(libvirt, asked, &objects, &storages, &domains).transpose());
    let unreserved =
        |domain: &&Description| domain.active && domain.nics.iter().any(|nic| !reserved.contains(nic.mac.as_str()));
    let unaddressed = domains.iter().filter(unreserved).map(|domain| domain.id.clone()).collect();
    let by_id: BTreeMap<_, _> = objects.iter().filter(|it| !it.tombstone).map(|it| (it.id.as_str(), it)).collect();
    let machines = side_by_side(&Vec::from_iter(handles.iter().zip(&domains)), |&(domain, description)| {
        let object = by_id.get(description.id.as_str()).copied().filter(|_| description.marked);
        match machine(libvirt, &storages, domain, description, object, query.for_plan) {
            // It has gone meanwhile.
            Err(_) if matches!(found(domain.state()), Ok(None)) => None,
            other => Some(other),
        }
    });
    let inventory = Inventory {
        cpus: node.cpus,
        memory: node.memory << 10,
        emulation: context.acceleration.obstacle(libvirt)?.unwrap_or_default().into(),
        volumes: volumes.collect::<Result<_, _>>()?,
        machines: machines.into_iter().flatten().collect::<Result<_, _>>()?,
        lacks: if query.for_plan { lacks(libvirt)? } else { BTreeMap::new() },
        devices: if query.for_plan { passthrough::devices(&query.host_disks, &domains) } else { Vec::new() },
        free_space: query
            .directories
            .iter()
            .filter_map(|path| host::free_space(path).map(|free| (path.clone(), free)))
            .collect(),
        interfaces: host::interfaces()?,
        images: context.images.list().into_iter().map(|image| (image.digest, image.virtual_size)).collect(),
        descriptions: describing::describe(libvirt, &query, &storages)?,
        networks,
        storages,
        ..Default::default()
    };
    Ok((inventory, unaddressed))
}

/// Each call waits for the daemon, which meanwhile could serve another.
fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let share = items.len().div_ceil(THREADS).max(1);
    std::thread::scope(|scope| {
        let threads =
            Vec::from_iter(items.chunks(share).map(|it| scope.spawn(|| Vec::from_iter(it.iter().map(&work)))));
        threads.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

fn lacks(libvirt: &Connect) -> Result<BTreeMap<String, String>, Fault> {
    let capabilities = firmware::capabilities(libvirt)?;
    let offers = |path, name, value| {
        let choices = capabilities.all(path).into_iter().filter(|choice| choice.attribute("", "name") == name);
        choices.flat_map(|choice| choice.all("value")).any(|choice| choice.text_at("") == value)
    };
    let keys = [
        ("startup", false, "only Proxmox starts machines in an order"),
        ("mapping", false, "only Proxmox has resource mappings"),
        (
            "vlan",
            libvirt.lib_version()? >= VLANS_SINCE,
            "libvirt tags a bridge's ports only from version 11; give the VLAN a bridge of its own",
        ),
        (
            "tpm",
            offers("devices/tpm/enum", "backendModel", "emulator"),
            "it has no TPM emulator; install swtpm and swtpm-tools",
        ),
        ("libvirt.xslt", xslt::is_installed(), xslt::NOT_INSTALLED),
        ("secure_boot", offers("os/loader/enum", "secure", "yes"), "it has no firmware with Secure Boot; install ovmf"),
    ];
    Ok(keys.into_iter().filter(|(_, has, _)| !has).map(|(key, _, why)| (key.into(), why.into())).collect())
}

fn machine(
    libvirt: &Connect,
    storages: &[Storage],
    domain: &Domain,
    description: &Description,
    object: Option<&Object>,
    for_plan: bool,
) -> Result<Machine, Fault> {
    let power = match domain.state()?.0.to_raw() {
        sys::VIR_DOMAIN_SHUTOFF => Power::Stopped,
        sys::VIR_DOMAIN_PAUSED | sys::VIR_DOMAIN_PMSUSPENDED | sys::VIR_DOMAIN_CRASHED => Power::Paused,
        _ => Power::Running,
    };
    let mut machine = Machine {
        id: description.id.clone(),
        platform_name: description.name.clone(),
        marked: description.marked,
        power: power.into(),
        memory: description.memory,
        nics: description.nics.clone(),
        ..Default::default()
    };
    if let Some(object) = object
        && let Some(wanted) = object.machine()
    {
        let saved = definition::saved(domain)?;
        machine.snapshots = Notes::of(&saved).whole_snapshots().map(|snapshot| snapshot.name.clone()).collect();
        let live = description.active.then(|| definition::parse(domain, &description.xml)).transpose()?;
        machine.free_ports = live.as_ref().filter(|_| for_plan).map(|live| slots::free_ports(&saved, live) as u32);
        machine.differences = drift::differences(libvirt, storages, domain, saved, live, object, wanted)?;
        machine.compared_with = object.generation;
    }
    Ok(machine)
}

fn networks(libvirt: &Connect) -> Result<Vec<Network>, Fault> {
    let mut networks = Vec::new();
    for network in libvirt.list_all_networks(0)? {
        let Some((definition, active)) = found(network.xml_desc(0).and_then(|xml| Ok((xml, network.is_active()?))))?
        else {
            continue;
        };
        networks.push(xml::read(&definition, |root| network_xml::describe(root, active))?);
    }
    Ok(networks)
}

pub fn storages(libvirt: &Connect) -> Result<Vec<Storage>, Fault> {
    let mut storages = Vec::new();
    for pool in libvirt.list_all_storage_pools(0)? {
        let Some((definition, active)) = found(pool.xml_desc(0).and_then(|xml| Ok((xml, pool.is_active()?))))? else {
            continue;
        };
        storages.push(xml::read(&definition, |root| {
            let holds_files = matches!(root.attribute("type"), Some("dir" | "fs" | "netfs"));
            let path = if holds_files {
                xml::text(root, "target/path").trim_end_matches('/').to_owned()
            } else {
                String::new()
            };
            let free = host::free_space(&path).unwrap_or_else(|| xml::text(root, "available").parse().unwrap_or(0));
            Storage {
                id: xml::text(root, "uuid"),
                platform_name: xml::text(root, "name"),
                active,
                path,
                free,
                holds_disks: holds_files,
                ..Default::default()
            }
        })?);
    }
    let candidates = storages.iter_mut().filter(|pool| pool.active && !pool.path.is_empty());
    let candidates = candidates.filter(|pool| pool.platform_name == USUAL_POOL || pool.path == USUAL_FOLDER);
    if let Some(usual) = candidates.max_by_key(|pool| pool.platform_name == USUAL_POOL) {
        usual.usual = true;
    }
    Ok(storages)
}

fn adopted_volume(
    libvirt: &Connect,
    path: &str,
    storages: &[Storage],
    domains: &[Description],
) -> Result<Option<Volume>, Fault> {
    let writer = domains.iter().find(|domain| domain.writes_to(libvirt, path));
    let holder = writer.and_then(|writer| libvirt.lookup_domain_by_uuid_string(&writer.id).ok());
    // A disk that cannot be read is there all the same.
    let size = adopted_disks::size(libvirt, path, holder.as_ref()).unwrap_or(Some(0));
    Ok(size.map(|size| Volume {
        pool: storage_of(storages, path).map(|pool| pool.platform_name.clone()).unwrap_or_default(),
        name: path.into(),
        size,
        writer: writer.map(|domain| domain.name.clone()).unwrap_or_default(),
        location: path.into(),
    }))
}

/// The running pool whose folder the file is in.
pub fn storage_of<'a>(storages: &'a [Storage], path: &str) -> Option<&'a Storage> {
    let (folder, _) = path.rsplit_once('/')?;
    storages.iter().find(|pool| pool.active && pool.holds_disks && pool.path == folder)
}

/// An extra disk is where its machine has it, or else in its storage or one that it is leaving.
fn volume(
    libvirt: &Connect,
    asked: &target::Volume,
    objects: &[Object],
    storages: &[Storage],
    domains: &[Description],
) -> Result<Option<Volume>, Fault> {
    if asked.name.starts_with('/') {
        return adopted_volume(libvirt, &asked.name, storages, domains);
    }
    let disks = objects.iter().filter(|object| object.platform_name == asked.name).filter_map(Object::disk);
    let disks: Vec<_> = disks.collect();
    let ours = domains.iter().filter(|domain| domain.marked && !disks.is_empty());
    let in_use: Vec<_> =
        ours.flat_map(|domain| &domain.sources).filter(|it| it.writable).map(|it| &it.location).collect();
    let running = || storages.iter().filter(|pool| pool.active);
    let attached = running().filter(|pool| in_use.contains(&&format!("{}/{}", pool.path, asked.name)));
    let known = disks.iter().flat_map(|disk| disk.earlier_storages.iter().chain([disk.storage()]));
    let named = known.map(|storage| &storage.platform_name).chain([&asked.pool]);
    for pool in attached.chain(named.filter_map(|name| running().find(|pool| pool.platform_name == *name))) {
        let handle = libvirt.lookup_storage_pool_by_name(&pool.platform_name)?;
        let Some(volume) = volumes::find_afresh(&handle, &asked.name)? else { continue };
        let by_name = format!("{}/{}", pool.platform_name, asked.name);
        let writes = |domain: &&Description| {
            domain.sources.iter().any(|source| source.writable && [&volume.path, &by_name].contains(&&source.location))
        };
        return Ok(Some(Volume {
            pool: pool.platform_name.clone(),
            name: asked.name.clone(),
            size: volume.size,
            writer: domains.iter().find(writes).map(|domain| domain.name.clone()).unwrap_or_default(),
            location: volume.path,
        }));
    }
    Ok(None)
}
