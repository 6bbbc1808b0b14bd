//! Snapshots inside qcow2 files. QEMU works on the files that it has open. For the others libvirt runs `qemu-img`,
//! when asked about a stand-in: a domain that has just those files, never runs, and lasts for one call.

use super::connections::found;
use super::tree::{Element, element};
use super::{Fault, definition, machines, volumes};
use serde_json::{Value, json};
use steading_model::target::Object;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::domain_snapshot::DomainSnapshot;
use virt::sys;

pub const STAND_IN_NAMESPACE: &str = "urn:steading:stand-in:1";

/// Some of a machine's volumes.
pub struct Images<'a> {
    libvirt: &'a Connect,
    object: &'a Object,
    domain: &'a Domain,
    /// What QEMU says of each that it has open.
    open: Vec<Value>,
    closed: Vec<String>,
}

fn ask(domain: &Domain, command: &str, arguments: Value) -> Result<Value, Fault> {
    let reply = domain.qemu_monitor_command(&json!({"execute": command, "arguments": arguments}).to_string(), 0)?;
    let mut reply: Value = serde_json::from_str(&reply).map_err(|error| Fault::failed(error.to_string()))?;
    let refusal = reply["error"]["desc"].as_str().map(Fault::failed);
    refusal.map_or_else(|| Ok(reply["return"].take()), Err)
}

fn holds(image: &Value, tag: &str) -> bool {
    image["image"]["snapshots"].as_array().into_iter().flatten().any(|snapshot| snapshot["name"] == tag)
}

fn stand_in_name(object: &Object) -> String {
    format!("{}.snapshots", machines::stem(object))
}

/// Also one that a killed agent has left.
pub fn remove_stand_in(libvirt: &Connect, object: &Object) -> Result<(), Fault> {
    if let Some(domain) = found(libvirt.lookup_domain_by_name(&stand_in_name(object)))?
        && definition::saved(&domain)?.all("metadata").iter().flat_map(|it| it.elements()).any(is_stand_in_mark)
    {
        domain.undefine_flags(sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA)?;
    }
    Ok(())
}

fn is_stand_in_mark(element: &Element) -> bool {
    element.declares(STAND_IN_NAMESPACE)
}

impl<'a> Images<'a> {
    pub fn of(libvirt: &'a Connect, object: &'a Object, domain: &'a Domain, paths: &[String]) -> Result<Self, Fault> {
        let mut images = Self { libvirt, object, domain, open: Vec::new(), closed: Vec::new() };
        let live = definition::live(domain)?;
        let drives = if live.is_some() { ask(domain, "query-block", json!({}))? } else { Value::Null };
        for path in paths {
            // QEMU's own name for a file can be a description of its whole chain, so the drive's is used.
            let drive = live.iter().flat_map(definition::devices).find(|drive| definition::path(drive) == *path);
            let Some(alias) = drive.map(|drive| drive.attribute("alias", "name")) else {
                images.closed.push(path.clone());
                continue;
            };
            let is_it = |it: &&Value| it["qdev"].as_str().is_some_and(|id| id.split('/').any(|step| step == alias));
            let known = drives.as_array().into_iter().flatten().find(is_it);
            images
                .open
                .push(known.ok_or_else(|| Fault::failed(format!("QEMU does not list {path}")))?["inserted"].clone());
        }
        Ok(images)
    }

    pub fn take(&self, tag: &str) -> Result<(), Fault> {
        if !self.open.is_empty() {
            let action = |image: &Value| json!({"type": "blockdev-snapshot-internal-sync", "data": {"device": image["node-name"], "name": tag}});
            // One transaction, so that all show the same moment.
            ask(self.domain, "transaction", json!({"actions": Vec::from_iter(self.open.iter().map(action))}))?;
        }
        self.on_stand_in(&self.closed, |stand_in| {
            let snapshot = element("domainsnapshot").child(element("name").text(tag));
            Ok(stand_in
                .create_snapshot_xml(&snapshot.to_string(), sys::VIR_DOMAIN_SNAPSHOT_CREATE_NO_METADATA)
                .map(drop)?)
        })
    }

    /// As far as can be told before the machine is stopped for a rollback.
    pub fn check_held(&self, tag: &str) -> Result<(), Fault> {
        let lacking = self.open.iter().find(|image| !holds(image, tag));
        lacking.map_or(Ok(()), |image| Err(Fault::failed(format!("{} no longer holds the snapshot", image["file"]))))
    }

    pub fn revert(&self, tag: &str) -> Result<(), Fault> {
        if !self.open.is_empty() {
            return Err(Fault::failed("the machine was started during the rollback"));
        }
        self.on_stand_in(&self.closed, |stand_in| Ok(introduce(stand_in, tag)?.revert(0)?))
    }

    /// Succeeds where it is gone already. libvirt passes over a file that some other VM has open.
    pub fn delete(&self, tag: &str) -> Result<(), Fault> {
        for image in self.open.iter().filter(|image| holds(image, tag)) {
            ask(
                self.domain,
                "blockdev-snapshot-delete-internal-sync",
                json!({"device": image["node-name"], "name": tag}),
            )?;
        }
        let mut existing = self.closed.clone();
        existing.retain(|path| matches!(volumes::at(self.libvirt, path), Ok(Some(_))));
        self.on_stand_in(&existing, |stand_in| Ok(introduce(stand_in, tag)?.delete(0)?))
    }

    fn on_stand_in(&self, paths: &[String], work: impl FnOnce(&Domain) -> Result<(), Fault>) -> Result<(), Fault> {
        if paths.is_empty() {
            return Ok(());
        }
        let names = ('a'..='z').flat_map(|first| ('a'..='z').map(move |last| format!("vd{first}{last}")));
        let disk = |(path, name)| {
            element("disk")
                .with("type", "file")
                .child(element("driver").with("name", "qemu").with("type", "qcow2"))
                .child(element("source").with("file", path))
                .child(element("target").with("dev", name).with("bus", "virtio"))
        };
        let mark = element("steading:stand-in").with("xmlns:steading", STAND_IN_NAMESPACE).with("for", &self.object.id);
        let stand_in = element("domain")
            .with("type", "qemu")
            .child(element("name").text(stand_in_name(self.object)))
            .child(element("metadata").child(mark))
            .child(element("memory").with("unit", "MiB").text(1))
            .child(element("os").child(element("type").with("arch", "x86_64").text("hvm")))
            .child(element("devices").children(paths.iter().zip(names).map(disk)));
        let done = work(&self.libvirt.define_domain_xml(&stand_in.to_string())?);
        done.and(remove_stand_in(self.libvirt, self.object))
    }
}

/// Tells libvirt of a snapshot that the stand-in's files hold.
fn introduce(stand_in: &Domain, tag: &str) -> Result<DomainSnapshot, Fault> {
    let saved = definition::saved(stand_in)?;
    let disk =
        |disk: &Element| element("disk").with("name", disk.attribute("target", "dev")).with("snapshot", "internal");
    let snapshot = element("domainsnapshot")
        .child(element("name").text(tag))
        .child(element("state").text("shutoff"))
        .child(element("creationTime").text(1))
        .child(element("disks").children(saved.all("devices/disk").into_iter().map(disk)))
        .child(saved);
    Ok(stand_in.create_snapshot_xml(&snapshot.to_string(), sys::VIR_DOMAIN_SNAPSHOT_CREATE_REDEFINE)?)
}
