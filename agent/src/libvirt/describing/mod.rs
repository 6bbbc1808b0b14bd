//! Things on the host, as the objects that would match them. Nothing here changes anything.

mod machine;
mod remarks;
mod surroundings;

use super::domains::{self, Description as Seen};
use super::users::{Users, real};
use super::{Fault, inventory, media};
use steading_model::inventory::{Description, Query, Storage};
use steading_model::target::{Disk, Object, Reference, object::Body};
use virt::connect::Connect;
use virt::sys;

/// A domain, with all that either of its definitions uses.
struct Guest {
    id: String,
    name: String,
    files: Vec<String>,
    /// Those that it can write to, through symbolic links.
    written: Vec<String>,
    /// Networks and bridges.
    links: Vec<String>,
    is_described: bool,
}

struct Host<'a> {
    libvirt: &'a Connect,
    storages: &'a [Storage],
    guests: Vec<Guest>,
    users: Users,
}

pub fn describe(libvirt: &Connect, query: &Query, storages: &[Storage]) -> Result<Vec<Description>, Fault> {
    if query.describe.is_empty() && !query.describe_all {
        return Ok(Vec::new());
    }
    let is_asked = |identity: &String| query.describe.contains(identity);
    let (mut guests, mut chosen) = (Vec::new(), Vec::new());
    for (domain, live) in domains::all(libvirt)? {
        let saved = if live.active { domains::describe(&domain, sys::VIR_DOMAIN_XML_INACTIVE)? } else { None };
        let both: Vec<&Seen> = saved.iter().chain([&live]).collect();
        let sources: Vec<_> =
            both.iter().flat_map(|it| &it.sources).map(|it| (it.path(libvirt), it.writable)).collect();
        let written = sources.iter().filter(|(_, is_written)| *is_written).map(|(path, _)| real(path)).collect();
        let files = sources.into_iter().map(|(path, _)| path).collect();
        let links = both.iter().flat_map(|it| &it.nics).map(|nic| nic.device.clone()).collect();
        let is_described = query.describe_all || is_asked(&live.id) || is_asked(&live.name);
        chosen.extend(is_described.then_some(domain));
        guests.push(Guest { id: live.id, name: live.name, files, written, links, is_described });
    }
    // Every host is asked about every identity.
    let users = if chosen.is_empty() { Users::default() } else { Users::of_volumes(libvirt, |_| false)? };
    let host = Host { libvirt, storages, guests, users };
    let networks = surroundings::Networks::read(libvirt)?;
    let mut descriptions = Vec::new();
    for domain in &chosen {
        descriptions.extend(machine::describe(&host, &networks, domain)?);
    }
    descriptions.sort_by_cached_key(|it| it.object.as_ref().map(|it| steading_model::natural_order(&it.name)));
    let used = [surroundings::pools(&host, query, &descriptions)?, networks.describe(&host, query, &descriptions)];
    descriptions.extend(used.concat());
    Ok(descriptions)
}

fn object(id: &str, name: &str, body: Body) -> Object {
    Object {
        id: id.into(),
        adopted: id.into(),
        name: name.into(),
        platform_name: name.into(),
        body: Some(body),
        ..Default::default()
    }
}

impl Host<'_> {
    /// Empty for a file that is in no pool, and for a block device.
    fn storage_of(&self, path: &str) -> Reference {
        let pool = inventory::storage_of(self.storages, path);
        pool.map(|pool| Reference { platform_name: pool.platform_name.clone(), id: pool.id.clone() })
            .unwrap_or_default()
    }

    /// `owner` tells it from a disk of that path on another host.
    fn disk(&self, owner: &str, name: &str, path: &str, size: u64) -> Object {
        let digits: Vec<_> = media::hash(&format!("{owner} {path}")).chars().skip("sha256:".len()).collect();
        let id = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| String::from_iter(&digits[group])).join("-");
        let disk = Disk { storage: Some(self.storage_of(path)), size, keep: true, ..Default::default() };
        Object { adopted: path.into(), platform_name: path.into(), ..object(&id, name, Body::Disk(disk)) }
    }
}
