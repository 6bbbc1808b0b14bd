//! The instances of one block, by `count` or `for_each` on it or on a module around it, are a group.

use crate::survey::Candidate;
use std::collections::{BTreeMap, BTreeSet};
use steading_spec::import::{Hint, stem};

/// What a block is called when its module's name says it all.
const BLAND: [&str; 10] = ["this", "main", "default", "self", "vm", "machine", "instance", "server", "domain", "guest"];

/// By machine ID.
pub fn hints<'c, 's: 'c>(candidates: impl Iterator<Item = &'c Candidate<'s>>) -> BTreeMap<String, Hint> {
    let mut blocks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    candidates.for_each(|it| blocks.entry(it.guest.resource.block.as_str()).or_default().push(it));
    let (mut hints, mut used) = (BTreeMap::new(), BTreeSet::new());
    for (block, members) in blocks.iter().filter(|(_, members)| members.len() > 1) {
        // Every other word of `module.a.module.b.KIND.NAME`, innermost first.
        let words: Vec<_> = block.rsplit('.').step_by(2).collect();
        let telling = words.iter().find(|word| !BLAND.contains(word)).unwrap_or(&words[0]);
        // Only under that name can numbered machines be written with a `count`.
        let shared =
            Some(stem(&members[0].guest.name)).filter(|first| members.iter().all(|it| stem(&it.guest.name) == *first));
        let mut names = shared.into_iter().chain([*telling]).map(String::from).chain([block.replace("module.", "")]);
        let group = names.find(|name| used.insert(name.clone()));
        hints.extend(members.iter().map(|it| (it.id.clone(), Hint { group: group.clone(), ..Default::default() })));
    }
    hints
}
