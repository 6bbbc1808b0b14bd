//! What labels a machine, and what steers its later changes: `description`, `tags`, `ignore` and `renamed_from`.

use super::machines::{Machines, Merged};
use super::{Reader, names, proxmox};
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use crate::{keys, limits, suggest};
use std::collections::{BTreeSet, HashMap};

impl Reader<'_> {
    /// Sorted, and each once.
    pub(super) fn set_of(&mut self, node: &Node, parse: fn(&str) -> Result<String, Mistake>) -> Option<Vec<String>> {
        let items = BTreeSet::from_iter(self.many(node, |reader, item| reader.scalar(item, parse))?);
        if items.len() > limits::LISTED {
            return self.refuse(node.span, Mistake::new(format!("this list has at most {} items", limits::LISTED)));
        }
        Some(items.into_iter().collect())
    }

    pub(super) fn old_name(&mut self, merged: &Merged) -> Option<String> {
        let old = merged.settings.renamed_from.value()?;
        let (layer, node) = merged.origin.written("renamed_from")?;
        if layer < merged.draft.inherited {
            let mistake = Mistake::new("`renamed_from` cannot be a default").help("put it on the group or the machine");
            return self.refuse(node.span, mistake);
        }
        Some(match merged.draft.index {
            Some(index) if !merged.has_own("renamed_from") => format!("{old}-{index}"),
            _ => old,
        })
    }

    pub(super) fn check_renames(&mut self, machines: &Machines) {
        let mut heirs = HashMap::new();
        // A group's line is reported once, for the first machine that it fails for.
        let mut refused = BTreeSet::new();
        for machine in &machines.list {
            let Some(old) = &machine.renamed_from else { continue };
            let heir = *heirs.entry(old).or_insert(&machine.name);
            let mistake = if machines.origins.contains_key(old) {
                Mistake::new(format!("`{old}` is still a machine of the spec, so nothing can be renamed from it"))
                    .help("to pass a name on, first apply the rename that frees it, then remove its `renamed_from`")
            } else if *heir != machine.name {
                Mistake::new(format!("`{heir}` is renamed from `{old}` already")).help(
                    "give each machine its own old name; one that `each` names needs none when its group is renamed",
                )
            } else {
                continue;
            };
            let span = machines.origins[&machine.name].locate("renamed_from");
            if refused.insert(span) {
                self.report.add(span, mistake);
            }
        }
    }
}

pub fn description(text: &str) -> Result<String, Mistake> {
    if text.len() > limits::DESCRIPTION_BYTES {
        return Err(Mistake::new(format!("a description has at most {} bytes", limits::DESCRIPTION_BYTES)));
    }
    // The last two are not allowed in XML.
    if text.contains(|c: char| (c.is_control() && !"\n\t".contains(c)) || matches!(c, '\u{fffe}' | '\u{ffff}')) {
        return Err(Mistake::new("a description cannot hold control characters"));
    }
    Ok(text.into())
}

/// By Proxmox's rule on every platform, so that a spec can move between them.
pub fn tag(text: &str) -> Result<String, Mistake> {
    let help = match text.contains([',', ';', ' ']) {
        true => "write several tags as a list: `[web, prod]`",
        false => "use letters, digits and `_`, and after the first also `+`, `.` and `-`",
    };
    names::checked(text, names::is_token(text, "_+.-"), "a tag", help).map(|tag| tag.to_ascii_lowercase())
}

pub fn ignored(text: &str) -> Result<String, Mistake> {
    let key = text.to_ascii_lowercase();
    if let Some(nic) = key.strip_prefix("extra_nics.") {
        names::name(nic)?;
    } else if let Some(option) = key.strip_prefix("proxmox.options.") {
        proxmox::option_name(option)?;
    } else if !keys::IGNORABLE.contains(&key.as_str()) {
        let choices = || keys::IGNORABLE.iter().copied();
        let help = suggest::nearest(text, choices())
            .map_or_else(|| format!("use {}", suggest::one_of(choices())), suggest::did_you_mean);
        return Err(Mistake::new(format!("{} is not a key that can be ignored", Quoted(text))).help(help));
    }
    Ok(key)
}
