//! Which of another stack's objects could be in a plan's way, so that the rest need not be looked at.

use super::claims;
use crate::storage::storage_of;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use steading_model::Shared;
use steading_model::state::{Stack, State};
use steading_model::target::Object;

/// What an object is found by.
#[derive(Hash)]
pub(super) enum Cue<'a> {
    Id(&'a str),
    /// That of one of its claims.
    Value(&'a str),
    /// Its host.
    On(&'a str),
    /// The same, for a pool, a network or a group.
    SharedOn(&'a str),
    /// What a cluster claims depends on the hosts' sites, which change without its stack.
    Hostless,
}

impl Cue<'_> {
    /// A collision only has one more object looked at.
    fn hashed(self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self)
    }
}

struct Index {
    ids: Vec<String>,
    /// Sorted: each cue, and a position in `ids`.
    cues: Vec<(u64, usize)>,
}

impl From<&Stack> for Index {
    fn from(stack: &Stack) -> Self {
        let (target, no_sites, mut cues) = (stack.target(), State::default(), Vec::new());
        for (position, object) in target.objects.values().enumerate() {
            let claims = claims(object, target, &no_sites);
            let values = claims.iter().map(|(claim, _)| Cue::Value(&claim.value));
            let own = values.chain([Cue::Id(&object.id), Cue::On(&object.host)]);
            let own = own.chain(storage_of(object).is_none().then_some(Cue::SharedOn(&object.host)));
            cues.extend(own.chain(object.is_hostless().then_some(Cue::Hostless)).map(|cue| (cue.hashed(), position)));
        }
        cues.sort_unstable();
        cues.shrink_to_fit();
        Self { ids: target.objects.keys().cloned().collect(), cues }
    }
}

pub(super) struct Cues(BTreeSet<u64>);

impl<'a> FromIterator<Cue<'a>> for Cues {
    fn from_iter<I: IntoIterator<Item = Cue<'a>>>(cues: I) -> Self {
        Self(cues.into_iter().map(Cue::hashed).collect())
    }
}

impl Cues {
    /// The objects that have any of them, in the order of their IDs.
    pub fn find_in<'s>(&self, stack: &'s Shared<Stack>) -> impl Iterator<Item = &'s Object> + use<'s> {
        let Index { ids, cues } = stack.derived();
        let with = |wanted: &u64| {
            let (wanted, first) = (*wanted, cues.partition_point(|(cue, _)| cue < wanted));
            cues[first..].iter().take_while(move |(cue, _)| *cue == wanted).map(|(_, position)| *position)
        };
        let positions: BTreeSet<_> = self.0.iter().flat_map(with).collect();
        positions.into_iter().map(|position| &stack.target().objects[&ids[position]])
    }
}
