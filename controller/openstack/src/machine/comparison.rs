//! How a server differs from its machine. The same list is shown as drift and carried out as edits.

use super::state::surplus;
use super::{Wish, port_of};
use crate::compare::{Mismatches, set};
use crate::mark::{self, Marked};
use crate::resources::{Port, Server, Volume};
use crate::survey::Survey;
use crate::{floating, volumes};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use steading_model::target::{AttachedDisk, Nic};
use steading_model::{GIB, Size};

pub const RESTARTS: &str = "steading:restarts";
/// Followed by a number. Together they list the metadata keys that came from the spec, so that no other is deleted.
const CLAIMS: &str = "steading:keys:";
const LONGEST_VALUE: usize = 255;
/// Microversions.
pub const DESCRIPTIONS: u32 = 19;
pub const TAGS: u32 = 26;

pub enum Fix<'a> {
    /// Whatever its state needs. It is seen to before any edit, as is a surplus server.
    Recover,
    Server(Value),
    Tags,
    SetMetadata(String, String),
    DeleteMetadata(String),
    Resize,
    AddPort(&'a Nic),
    EditPort(String, Value),
    Readdress(String, &'a Nic),
    Secure(Port),
    AttachPort(Port),
    ReplacePort(Port, &'a Nic),
    DeletePort(Port),
    Floating(floating::Fix),
    AttachVolume(volumes::Wish<'a>),
    GrowVolume(String, volumes::Wish<'a>),
    RetypeVolume(String, volumes::Wish<'a>),
    DetachVolume(Volume),
}

/// Leaves out what the machine ignores.
pub fn compare<'a>(survey: &Survey, wish: Wish<'a>, server: &Server) -> Mismatches<Fix<'a>> {
    let mut mismatches = Mismatches::new();
    if ["ERROR", "VERIFY_RESIZE"].contains(&server.status.as_str()) {
        mismatches.add("state", server.trouble(), "working", Fix::Recover);
    }
    if server.is_stillborn() {
        return mismatches;
    }
    let (Wish { object, machine, .. }, name) = (wish, &wish.object.platform_name);
    mismatches.check("servers", 1 + surplus(survey, &object.id, true).len(), 1, Fix::Recover);
    mismatches.check("name", &server.name, name, Fix::Server(json!({"name": name})));
    if survey.microversion >= DESCRIPTIONS && server.description != machine.description {
        let fix = Fix::Server(json!({"description": wish.description()}));
        mismatches.check("description", &server.description, wish.description(), fix);
    }
    if survey.microversion >= TAGS {
        mismatches.check("tags", set(&server.tags), set(&machine.tags), Fix::Tags);
    }
    wish.compare_metadata(server, &mut mismatches);
    if !wish.has_flavor(server) && !machine.ignores("cpus") && !machine.ignores("memory") {
        let found = format!("{}{}", server.flavor.original_name, server.flavor.id);
        mismatches.add("openstack.flavor", found, &wish.server.flavor, Fix::Resize).needs_restart = true;
    }
    wish.compare_nics(survey, Some(server), &mut mismatches);
    let first = machine.nics.first().and_then(|nic| port_of(&survey.ports, &object.id, nic));
    let floating = floating::compare(survey, &object.id, &wish.server.floating_ip, first.map_or("", |port| &port.id));
    mismatches.adopt(floating, Fix::Floating);
    wish.compare_volumes(survey, server, &mut mismatches);
    mismatches.0.retain(|it| !machine.ignores(&it.difference.key));
    mismatches
}

impl<'a> Wish<'a> {
    /// Nova takes one line of at most 255 characters.
    pub(super) fn description(&self) -> String {
        let line = Vec::from_iter(self.machine.description.split_whitespace()).join(" ");
        String::from_iter(line.chars().take(LONGEST_VALUE)).trim_end().into()
    }

    pub(super) fn has_flavor(&self, server: &Server) -> bool {
        let is = |found: &String, wanted: &String| !found.is_empty() && found == wanted;
        is(&server.flavor.original_name, &self.server.flavor) || is(&server.flavor.id, &self.server.flavor_id)
    }

    fn claims(&self) -> BTreeMap<String, String> {
        let keys: Vec<_> = Vec::from_iter(self.server.metadata.keys().map(String::as_str)).join(",").chars().collect();
        let claim = |(number, chunk): (usize, &[char])| (format!("{CLAIMS}{number}"), String::from_iter(chunk));
        keys.chunks(LONGEST_VALUE).enumerate().map(claim).collect()
    }

    /// With the mark and the notes.
    pub(super) fn metadata(&self) -> BTreeMap<String, String> {
        let mut all = self.server.metadata.clone();
        all.extend(self.claims());
        all.insert(
            mark::KEY.into(),
            mark::text(&self.object.id, if self.object.is_adopted() { mark::ADOPTED } else { "" }),
        );
        all.extend((self.machine.restarts > 0).then(|| (RESTARTS.into(), self.machine.restarts.to_string())));
        all
    }

    fn compare_metadata(&self, server: &Server, mismatches: &mut Mismatches<Fix<'a>>) {
        let (found, claims) = (&server.metadata, self.claims());
        let noted = (0..).map_while(|number| found.get_key_value(&format!("{CLAIMS}{number}")));
        let claimed: String = noted.clone().map(|(_, keys)| keys.as_str()).collect();
        for key in claimed.split(',').filter(|key| !self.server.metadata.contains_key(*key)) {
            if let Some(value) = found.get(key) {
                mismatches.add(format!("openstack.metadata.{key}"), value, "", Fix::DeleteMetadata(key.into()));
            }
        }
        for (key, value) in noted.filter(|(key, _)| !claims.contains_key(*key)) {
            mismatches.add(format!("openstack.metadata.{key}"), value, "", Fix::DeleteMetadata(key.clone()));
        }
        for (key, value) in claims.iter().chain(&self.server.metadata).filter(|(key, it)| found.get(*key) != Some(it)) {
            let fix = Fix::SetMetadata(key.clone(), value.clone());
            mismatches.add(format!("openstack.metadata.{key}"), found.get(key).map_or("", |it| it), value, fix);
        }
    }

    pub(super) fn boot_volume(&self) -> volumes::Wish<'a> {
        let (owner, name, kind) = (&self.object.id, &self.object.platform_name, &self.machine.storage().platform_name);
        volumes::Wish { owner, name, size: self.machine.disk_size, kind, is_adopted: self.object.is_adopted() }
    }

    pub(super) fn extra_volume(disk: &'a AttachedDisk) -> volumes::Wish<'a> {
        volumes::Wish {
            owner: &disk.id,
            name: &disk.platform_name,
            size: disk.size,
            kind: &disk.storage().platform_name,
            is_adopted: !disk.adopted.is_empty(),
        }
    }

    fn compare_volumes(&self, survey: &Survey, server: &Server, mismatches: &mut Mismatches<Fix<'a>>) {
        let disks = &self.machine.extra_disks;
        for volume in survey.volumes.iter().filter(|volume| volume.is_attached_to(&server.id)) {
            let Some(mark) = volume.mark().filter(|mark| mark.part == self.object.stack) else { continue };
            if mark.owner != self.object.id && disks.iter().all(|disk| disk.id != mark.owner) {
                let fix = Fix::DetachVolume(volume.clone());
                mismatches.add("extra_disks", &volume.name, "", fix).needs_restart = true;
            }
        }
        if let Some(volume) = survey.volume(&self.object.id) {
            compare_volume(volume, self.boot_volume(), ["disk", "storage"].map(String::from), mismatches);
        }
        for disk in disks {
            let (key, volume) = (format!("extra_disks.{}", disk.name), survey.volume(&disk.id));
            if let Some(volume) = volume {
                let keys = [format!("{key}.size"), format!("{key}.storage")];
                compare_volume(volume, Self::extra_volume(disk), keys, mismatches);
            }
            // A server that has been shelved off its host only reserves its volumes.
            let is_reserved = |volume: &Volume| {
                server.status == "SHELVED_OFFLOADED" && server.volumes.iter().any(|it| it.id == volume.id)
            };
            if !volume.is_some_and(|volume| volume.is_attached_to(&server.id) || is_reserved(volume)) {
                mismatches.add(key, "detached", "attached", Fix::AttachVolume(Self::extra_volume(disk)));
            }
        }
    }
}

pub fn compare_volume<'a>(
    volume: &Volume,
    wish: volumes::Wish<'a>,
    [size, kind]: [String; 2],
    mismatches: &mut Mismatches<Fix<'a>>,
) {
    if volume.is_stillborn() {
        return;
    }
    if volume.size < wish.gibibytes() {
        mismatches.add(size, Size(volume.size * GIB), Size(wish.size), Fix::GrowVolume(volume.id.clone(), wish));
    }
    if !wish.kind.is_empty() {
        mismatches.check(kind, &volume.volume_type, wish.kind, Fix::RetypeVolume(volume.id.clone(), wish));
    }
}
