//! The ownership mark: a line of the VM's notes that the web interface does not show.
//!
//! The notes are the one free text that a clone can be given at birth, and a rollback leaves them alone. So the mark also
//! holds what must be known of the VM whichever node or agent looks at it.

use super::drive::Drive;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const OPENING: &str = "<!-- steading:1 ";
const CLOSING: &str = " -->";

/// The keys in `disks` of those that are part of the machine. An extra disk is under its object's ID.
pub const BOOT: &str = "boot";
pub const SEED: &str = "seed";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    /// Of the machine; of the disk, for a keeper; the content's digest, for a base.
    pub id: String,
    /// A clone copies the notes, but has another VMID.
    pub vmid: u32,
    pub stack: String,
    /// It has been made whole, and may have run. Until then it holds no data but for kept disks.
    pub built: bool,
    /// Its making was killed, and it is to be deleted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scrap: bool,
    /// The VMID of the base that it was cloned from, or 0.
    pub base: u32,
    /// The machine's `restarts` when it was last seen off.
    pub restarts: u64,
    /// A hash of the NICs that its seed describes.
    pub seeded: String,
    /// The resource pool that Steading put it in.
    pub pool: String,
    /// Set while it is one of two copies of a machine that is moving between clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    /// Set if Steading did not make it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted: Option<AdoptedVm>,
    /// Where it was when the disks' names and slots were noted.
    pub node: String,
    pub disks: BTreeMap<String, Held>,
    /// The config's key for each thing of ours that goes when the spec drops it, by the spec's key.
    pub slots: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fence {
    Leaving {
        was_running: bool,
    },
    /// For this generation of the machine. Its disks are not whole yet.
    Arriving {
        generation: u64,
    },
    Landed {
        generation: u64,
    },
}

/// A volume's name changes when it is moved, and its serial number is lost when it is detached. One of them finds it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Held {
    pub serial: String,
    pub volume: String,
    pub slot: String,
    /// It is an object of its own, which can outlive the machine.
    pub extra: bool,
    /// Set if it came with an adopted VM. Its serial number is then its own, and may be empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted: Option<AdoptedDisk>,
    /// On an adopted VM: how it was attached before Steading last detached it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former: Option<Former>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdoptedVm {
    /// It has booted by UEFI without one, and is not given one unasked.
    pub lacks_efi_disk: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdoptedDisk {
    /// In the spec.
    pub name: String,
    /// When it was last seen attached.
    pub size: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Former {
    pub slot: String,
    pub options: String,
}

impl Held {
    pub fn name(&self) -> &str {
        self.adopted.as_ref().map_or(&self.serial, |adopted| &adopted.name)
    }
}

impl Mark {
    pub fn new(id: &str, vmid: u32, stack: &str) -> Self {
        Self { id: id.into(), vmid, stack: stack.into(), ..Self::default() }
    }

    /// Keeps track of a volume that has lost its role, and that a snapshot may still need.
    pub fn retire(&mut self, drive: &Drive) {
        let held = Held { volume: drive.volume().into(), ..Held::default() };
        self.disks.insert(format!("old {}", drive.volume()), held);
    }

    /// Splits notes into their text and the mark. The text may look like a mark, so the last one counts.
    pub fn split(notes: &str) -> (String, Option<Self>) {
        let parse = |line: &str| serde_json::from_str(line.trim().strip_prefix(OPENING)?.strip_suffix(CLOSING)?).ok();
        let mut lines: Vec<_> = notes.split('\n').collect();
        let found = lines.iter().enumerate().rev().find_map(|(index, line)| Some((index, parse(line)?)));
        if let Some((index, _)) = found {
            lines.remove(index);
        }
        (lines.join("\n").trim_end().into(), found.map(|(_, mark)| mark))
    }

    pub fn notes(&self, text: &str) -> String {
        let json = serde_json::to_string(self).unwrap_or_default().replace('>', "\\u003e");
        let gap = if text.trim_end().is_empty() { "" } else { "\n\n" };
        format!("{}{gap}{OPENING}{json}{CLOSING}", text.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_survives_any_text_around_it() {
        let (mark, forged) = (Mark::new("a-->b", 100, "lab"), Mark::new("other", 100, "lab").notes("Text"));
        assert_eq!(Mark::split(&mark.notes(&forged)), (forged, Some(mark.clone())));
        assert_eq!(Mark::split(&format!("{}\r\nadded", mark.notes(""))), ("added".into(), Some(mark)));
        let indented = "\n    code\r\n\r\nend";
        assert_eq!(Mark::split(&Mark::default().notes(indented)).0, indented);
        assert_eq!(Mark::split("Only text\n"), ("Only text".into(), None));
    }

    #[test]
    fn stored_marks_open_whole() {
        for notes in include_str!("../../../../tests/formats/proxmox-marks.txt").lines() {
            let (stored, mark) = (notes.strip_prefix(OPENING).unwrap(), Mark::split(notes).1.unwrap());
            let stored: serde_json::Value = serde_json::from_str(stored.strip_suffix(CLOSING).unwrap()).unwrap();
            let read = serde_json::to_value(mark).unwrap();
            assert!(stored.as_object().unwrap().iter().all(|(key, value)| read[key] == *value), "{read}\n{stored}");
        }
    }
}
