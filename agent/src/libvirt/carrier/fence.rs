//! What keeps a copy of a moving machine from starting: its saved definition names a kernel that does not exist.
//! That path is also the copy's standing, so that the two change together, and `virsh start` shows it in its error.

use crate::libvirt::notes::Metadata;
use crate::libvirt::relocation::DEFINITIONS_FOLDER;
use crate::libvirt::tree::Element;
use crate::libvirt::{Fault, definition, domains, volumes};
use steading_model::target::Object;
use virt::connect::Connect;
use virt::domain::Domain;

const FOLDER: &str = "/nonexistent/steading-move/";

/// What the machine was doing when its move began. It outlasts the fence, until that has been restored.
pub const BEFORE: Metadata = Metadata { name: "before", namespace: "urn:steading:before-move:1" };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fence {
    /// On the old host, while it is copied. It is whole.
    Held,
    /// On the old host. It is whole, and the other copy has not run.
    Migrating,
    /// The other copy may have run, or this one's deletion has begun.
    Outdated,
    /// On the new host, while it is copied.
    Incomplete,
    /// On the new host, until a migration has ended.
    Awaited,
    /// On the new host, where it is paused. Only the old host can tell whether it counts.
    Migrated,
    /// On the new host, once its files have been compared with the old ones.
    Verified,
}

const WORDS: [(Fence, &str); 7] = [
    (Fence::Held, "this-machine-is-being-moved"),
    (Fence::Migrating, "this-machine-is-being-migrated"),
    (Fence::Outdated, "this-copy-is-out-of-date"),
    (Fence::Incomplete, "this-copy-is-incomplete"),
    (Fence::Awaited, "this-copy-awaits-a-migration"),
    (Fence::Migrated, "this-copy-is-not-confirmed"),
    (Fence::Verified, "this-copy-is-about-to-take-over"),
];

impl Fence {
    /// With the machine's generation in the move that set it.
    pub fn of(saved: &Element) -> Option<(Self, u64)> {
        let path = saved.text_at("os/kernel");
        let (generation, word) = path.strip_prefix(FOLDER)?.split_once('/')?;
        Some((WORDS.iter().find(|(_, known)| *known == word)?.0, generation.parse().ok()?))
    }

    pub fn on(domain: &Domain) -> Result<Option<Self>, Fault> {
        Ok(Self::of(&definition::saved(domain)?).map(|(fence, _)| fence))
    }

    pub fn put_in(self, saved: &mut Element, object: &Object) {
        let word = WORDS.iter().find(|(fence, _)| *fence == self).map_or("", |(_, word)| word);
        saved.set_text("os/kernel", format!("{FOLDER}{}/{word}", object.generation));
    }

    pub fn set(self, domain: &Domain, object: &Object) -> Result<(), Fault> {
        edit(domain, |saved| self.put_in(saved, object))
    }
}

pub fn is_fenced(saved: &Element) -> bool {
    Fence::of(saved).is_some()
}

/// What follows relies on the change, also after a power cut.
pub fn edit(domain: &Domain, change: impl FnOnce(&mut Element)) -> Result<(), Fault> {
    let saved = definition::saved(domain)?;
    let mut edited = saved.clone();
    change(&mut edited);
    if edited != saved {
        definition::save(domain, &edited)?;
        volumes::flush(DEFINITIONS_FOLDER);
    }
    Ok(())
}

pub fn take_out(saved: &mut Element) {
    if Fence::of(saved).is_some() {
        saved.make("os").remove("kernel");
    }
}

/// Leaves no trace of the move.
pub fn clear(domain: &Domain) -> Result<(), Fault> {
    edit(domain, |saved| {
        take_out(saved);
        saved.make("metadata").remove_if(|child| child.declares(BEFORE.namespace));
    })
}

/// Before the machine is worked on, which says that the record takes this copy for the real one.
pub fn admit(libvirt: &Connect, machine: &Object) -> Result<(), Fault> {
    let Some((domain, _)) = domains::ours(libvirt, machine)? else { return Ok(()) };
    match Fence::on(&domain)? {
        None => Ok(()),
        Some(Fence::Held | Fence::Migrating | Fence::Verified) => clear(&domain),
        Some(Fence::Outdated) => Err(Fault::failed(format!(
            "this is the copy that a move left behind, and the machine has run elsewhere since. Only if that copy is \
             lost, delete the <kernel> line with `virsh edit {}` to go on from this one",
            machine.platform_name
        ))),
        Some(Fence::Incomplete | Fence::Awaited | Fence::Migrated) => {
            Err(Fault::failed("this is the unfinished copy from a move, and is not started"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_reads_back_and_is_never_mistaken_for_a_real_kernel() {
        let plain = Element::parse("<domain><os><type>hvm</type></os></domain>").unwrap();
        for (fence, _) in WORDS {
            let mut saved = plain.clone();
            fence.put_in(&mut saved, &Object { generation: 7, ..Default::default() });
            assert_eq!(Fence::of(&saved), Some((fence, 7)));
            take_out(&mut saved);
            assert_eq!(saved, plain);
        }
        let mut booted_directly = plain;
        booted_directly.set_text("os/kernel", "/boot/vmlinuz");
        take_out(&mut booted_directly);
        assert_eq!(booted_directly.text_at("os/kernel"), "/boot/vmlinuz");
    }
}
