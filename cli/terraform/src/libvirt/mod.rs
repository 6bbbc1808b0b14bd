//! dmacvicar/libvirt. Up to 0.8 it had blocks of its own; from 0.9 its attributes follow libvirt's XML, and 0.9.1 nested
//! them further. No two of these give one path different meanings, so each setting is looked for at all of its paths.

mod domains;
mod surroundings;

use crate::guest::Guest;
use crate::links::{Link, keys};
use crate::state::{Resource, State};
use steading_model::inventory::Description;
use surroundings::Surroundings;

pub const MACHINES: [&str; 1] = ["libvirt_domain"];
const VOLUMES: [&str; 4] = ["libvirt_volume", "libvirt_cloudinit_disk", "libvirt_ignition", "libvirt_combustion"];

/// The machines, and the networks and pools.
pub fn read(state: &State) -> (Vec<Guest<'_>>, Vec<Description>) {
    let around = Surroundings::of(state);
    (state.managed(&MACHINES).map(|domain| domains::read(domain, &around)).collect(), around.describe())
}

/// Up to 0.8, first-boot media have the ID `PATH;UUID`.
fn path_of(id: &str) -> &str {
    id.rsplit_once(';').map_or(id, |(path, _)| path)
}

/// What a volume is known by: its path, and `POOL/NAME`.
fn volume_keys(volume: &Resource) -> Vec<String> {
    let paths = ["path", "key", "id"].into_iter().map(|key| path_of(volume.text(key))).filter(|path| !path.is_empty());
    paths.map(Into::into).chain([format!("{}/{}", volume.text("pool"), volume.text("name"))]).collect()
}

pub fn link(resource: &Resource) -> Option<Link> {
    let values = resource.values();
    let known_by = |word, names| [keys("", values, &["id"]), keys(word, values, names)].concat();
    Some(match resource.kind.as_str() {
        "libvirt_network" => Link { keys: known_by("network ", &["name", "bridge", "bridge.name"]), needs: Vec::new() },
        "libvirt_pool" => Link { keys: known_by("pool ", &["name"]), needs: Vec::new() },
        kind if VOLUMES.contains(&kind) => {
            // From 0.9, first-boot media are made in a local file, and a volume is filled from that.
            let mut needs = keys("", values, &["base_volume_id", "backing_store.path", "create.content.url"]);
            needs.extend(keys("pool ", values, &["pool"]));
            needs.extend(keys(
                &format!("{}/", values.any_text(&["base_volume_pool", "pool"])),
                values,
                &["base_volume_name"],
            ));
            Link { keys: volume_keys(resource), needs }
        }
        _ => return None,
    })
}

/// `unit` is libvirt's: `KB` is 1000 bytes, and `K` and `KiB` are 1024.
fn bytes(amount: Option<u64>, unit: &str) -> u64 {
    let unit = unit.to_ascii_lowercase();
    let power = unit.chars().next().and_then(|first| "kmgt".find(first)).map_or(0, |index| index as u32 + 1);
    let base: u64 = if unit.len() == 2 { 1000 } else { 1024 };
    amount.and_then(|amount| amount.checked_mul(base.pow(power))).filter(|bytes| *bytes < u64::MAX / 2).unwrap_or(0)
}
