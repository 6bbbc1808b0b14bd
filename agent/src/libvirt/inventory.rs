//! What is on the host.

use super::connections::found;
use super::domains::{self, Description};
use super::{Context, Fault, host, network_xml, volumes, xml};
use std::collections::BTreeSet;
use steading_model::inventory::{Inventory, Machine, Network, Power, Query, Storage, Volume};
use steading_model::target;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::sys;

const USUAL_POOL: &str = "default";
const USUAL_FOLDER: &str = "/var/lib/libvirt/images";

/// Also returns the IDs of the running machines whose addresses are still to be looked up.
pub fn observe(context: &Context, libvirt: &Connect, query: Query) -> Result<(Inventory, BTreeSet<String>), Fault> {
    let (node, domains) = (libvirt.node_info()?, domains::all(libvirt)?);
    let (networks, storages) = (networks(libvirt)?, storages(libvirt)?);
    let reserved: BTreeSet<_> =
        networks.iter().flat_map(|network| &network.reservations).map(|held| held.mac.as_str()).collect();
    let in_running_pool =
        |volume: &&target::Volume| storages.iter().any(|pool| pool.platform_name == volume.pool && pool.active);
    let volumes =
        query.volumes.iter().filter(in_running_pool).filter_map(|asked| volume(libvirt, asked, &domains).transpose());
    let unreserved =
        |domain: &&Description| domain.active && domain.nics.iter().any(|nic| !reserved.contains(nic.mac.as_str()));
    let unaddressed =
        domains.iter().map(|(_, description)| description).filter(unreserved).map(|domain| domain.id.clone()).collect();
    let inventory = Inventory {
        cpus: node.cpus,
        memory: node.memory << 10,
        emulation: context.acceleration.obstacle(libvirt)?.unwrap_or_default().into(),
        volumes: volumes.collect::<Result<_, _>>()?,
        machines: domains
            .iter()
            .filter_map(|(domain, description)| machine(domain, description).transpose())
            .collect::<Result<_, _>>()?,
        free_space: query
            .directories
            .into_iter()
            .filter_map(|path| host::free_space(&path).map(|free| (path, free)))
            .collect(),
        interfaces: host::interfaces()?,
        images: context.images.list().into_iter().map(|image| (image.digest, image.virtual_size)).collect(),
        networks,
        storages,
        ..Default::default()
    };
    Ok((inventory, unaddressed))
}

fn machine(domain: &Domain, description: &Description) -> Result<Option<Machine>, Fault> {
    let Some((state, _)) = found(domain.state())? else { return Ok(None) };
    let power = match state.to_raw() {
        sys::VIR_DOMAIN_SHUTOFF => Power::Stopped,
        sys::VIR_DOMAIN_PAUSED | sys::VIR_DOMAIN_PMSUSPENDED | sys::VIR_DOMAIN_CRASHED => Power::Paused,
        _ => Power::Running,
    };
    let nics = description.nics.clone();
    let Description { id, name, marked, memory, .. } = description;
    Ok(Some(Machine {
        id: id.clone(),
        platform_name: name.clone(),
        marked: *marked,
        power: power.into(),
        memory: *memory,
        nics,
        ..Default::default()
    }))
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

fn volume(
    libvirt: &Connect,
    asked: &target::Volume,
    domains: &[(Domain, Description)],
) -> Result<Option<Volume>, Fault> {
    let Some(volume) = volumes::find_afresh(&libvirt.lookup_storage_pool_by_name(&asked.pool)?, &asked.name)? else {
        return Ok(None);
    };
    let by_name = format!("{}/{}", asked.pool, asked.name);
    let writes = |domain: &&Description| {
        domain.sources.iter().any(|source| source.writable && [&volume.path, &by_name].contains(&&source.location))
    };
    let writer = domains.iter().map(|(_, description)| description).find(writes).map(|domain| domain.name.clone());
    Ok(Some(Volume {
        pool: asked.pool.clone(),
        name: asked.name.clone(),
        size: volume.size,
        writer: writer.unwrap_or_default(),
        location: volume.path,
    }))
}
