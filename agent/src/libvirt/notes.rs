//! What we keep with a domain, in its metadata. Unlike a journal or a controller, it is never behind the domain.

use super::Fault;
use super::tree::{Element, element};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use virt::domain::Domain;
use virt::sys;

/// One element of a domain's metadata.
pub struct Metadata {
    pub name: &'static str,
    pub namespace: &'static str,
}

pub const TAGS: Metadata = Metadata { name: "tags", namespace: "urn:steading:tags:1" };
pub const NOTES: Metadata = Metadata { name: "notes", namespace: "urn:steading:notes:1" };

impl Metadata {
    pub fn read(&self, definition: &Element) -> Option<String> {
        let found = definition.find("metadata")?.elements().find(|child| child.declares(self.namespace))?;
        Some(found.text_at(""))
    }

    /// `affect` says in which of the domain's definitions.
    pub fn write(&self, domain: &Domain, text: &str, affect: u32) -> Result<(), Fault> {
        let (kind, xml) = (sys::VIR_DOMAIN_METADATA_ELEMENT as i32, element(self.name).text(text).to_string());
        Ok(domain.set_metadata(kind, Some(&xml), Some(self.name), Some(self.namespace), affect)?)
    }

    pub fn erase(&self, domain: &Domain, affect: u32) -> Result<(), Fault> {
        Ok(domain.set_metadata(sys::VIR_DOMAIN_METADATA_ELEMENT as i32, None, None, Some(self.namespace), affect)?)
    }
}

pub fn both_definitions(domain: &Domain) -> Result<u32, Fault> {
    Ok(sys::VIR_DOMAIN_AFFECT_CONFIG | if domain.is_active()? { sys::VIR_DOMAIN_AFFECT_LIVE } else { 0 })
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// The machine's `restarts` when it was last seen off.
    pub restarts: u64,
    /// The hash of the network configuration in its seed.
    pub seed_network: String,
    /// The seed is to be written anew when the machine is next off.
    pub seed_is_stale: bool,
    /// The hash of the stylesheet that it was made with.
    pub xslt: String,
    /// The optional keys that we have set. Only those are set back when the spec drops them.
    pub claimed: BTreeSet<String>,
    /// The two ends, by path, of each change of storage that has not ended. No other spare copy is ever deleted.
    pub copies: BTreeSet<String>,
    /// The disks, by path, that QEMU is being told to leave for their copies.
    pub switching: BTreeSet<String>,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub name: String,
    pub taken: i64,
    /// By path.
    pub disks: Vec<String>,
    /// It is being taken or deleted, so only some of the disks may hold it.
    pub void: bool,
}

impl Notes {
    /// `None` until the machine's creation has ended.
    pub fn find(saved: &Element) -> Option<Self> {
        serde_json::from_str(&NOTES.read(saved)?).ok()
    }

    pub fn of(saved: &Element) -> Self {
        Self::find(saved).unwrap_or_default()
    }

    pub fn write(&self, domain: &Domain) -> Result<(), Fault> {
        let text = serde_json::to_string(self).map_err(|error| Fault::failed(error.to_string()))?;
        NOTES.write(domain, &text, both_definitions(domain)?)
    }

    pub fn whole_snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.snapshots.iter().filter(|snapshot| !snapshot.void)
    }
}
