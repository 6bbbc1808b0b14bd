//! Gathers machines into groups, and writes each setting as few times as it can be.

use super::machine::{Keys, nested};
use super::names::{Names, tidy_name};
use super::text::{Map, Yaml};
use indexmap::IndexMap;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::target::Role;

/// These say which machine it is, or what is only its own.
const OWN: [&str; 6] = ["adopt", "vm_name", "hostname", "ip", "mac", "device"];

/// A cluster, by its index, and a role in it.
type Seat = (usize, Role);

pub struct Entry<'a> {
    pub name: String,
    /// The group that it is known to be of.
    pub group: Option<&'a str>,
    pub seat: Option<Seat>,
    /// The ID of a server group that may be adopted with it.
    pub spread: Option<&'a str>,
    pub keys: Keys,
}

#[derive(Default)]
pub struct Arranged {
    pub defaults: Map,
    pub machines: Map,
    /// The groups in each seat.
    pub seated: BTreeMap<Seat, Vec<String>>,
    /// By ID: the group that each server group is adopted for.
    pub server_groups: BTreeMap<String, String>,
}

/// What numbered machines have in common: `web` of `web-1`.
pub fn stem(name: &str) -> &str {
    Some(name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('-'))
        .filter(|it| !it.is_empty())
        .unwrap_or(name)
}

pub fn arrange(mut entries: Vec<Entry<'_>>, prefix: &str) -> Arranged {
    // A server group is of one group, and a group has one seat.
    let seats: BTreeSet<_> = entries.iter().filter_map(|entry| Some((entry.spread?, entry.seat))).collect();
    for entry in &mut entries {
        entry.spread = entry.spread.filter(|id| seats.range((*id, None)..).nth(1).is_none_or(|(next, _)| next != id));
    }
    let label = |entry: &Entry<'_>| entry.group.map_or_else(|| stem(&entry.name).into(), tidy_name);
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for entry in entries {
        groups.entry((entry.spread.ok_or_else(|| label(&entry)), entry.seat)).or_default().push(entry);
    }
    let mut arranged = Arranged::default();
    if groups.len() > 1 {
        arranged.defaults = nested(hoist(groups.values_mut().flatten().map(|entry| &mut entry.keys).collect()));
    }

    let mut names = Names::behind(prefix);
    groups.values().filter(|members| members.len() == 1).for_each(|members| names.reserve(&members[0].name));
    for ((spread, seat), mut members) in groups {
        let (name, mut keys) = match &mut members[..] {
            [only] => (only.name.clone(), nested(std::mem::take(&mut only.keys))),
            several => {
                let name = names.take(&label(&several[0]));
                let keys = group(&name, several);
                (name, keys)
            }
        };
        if let Ok(id) = spread {
            keys.shift_insert(usize::from(keys.contains_key("count")), "spread".into(), "host".into());
            arranged.server_groups.insert(id.into(), name.clone());
        }
        seat.into_iter().for_each(|seat| arranged.seated.entry(seat).or_default().push(name.clone()));
        arranged.machines.insert(name, keys.into());
    }
    arranged
}

fn group(name: &str, members: &mut [Entry<'_>]) -> Map {
    let is_counted = members.iter().enumerate().all(|(index, member)| member.name == format!("{name}-{index}"));
    let mut keys = Map::from_iter(is_counted.then(|| ("count".into(), Yaml::Literal(members.len().to_string()))));
    keys.extend(nested(hoist(members.iter_mut().map(|member| &mut member.keys).collect())));
    let each = members.iter().map(|member| (member.name.clone(), nested(member.keys.clone()).into()));
    keys.insert("each".into(), Yaml::Map(each.collect()));
    keys
}

/// Takes out the settings that all of them have, and most of them alike. The others override that value.
fn hoist(mut all: Vec<&mut Keys>) -> Keys {
    let is_shareable = |key: &&Vec<String>| key.last().is_some_and(|last| !OWN.contains(&last.as_str()));
    let shared = all[0].keys().filter(is_shareable).filter_map(|key| {
        let values = all.iter().map(|keys| keys.get(key)).collect::<Option<Vec<_>>>()?;
        // Patches add up, so none can be overridden.
        let needed = if key[0] == "talos_patches" { values.len() } else { values.len() / 2 + 1 };
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        let is_usual = |value: &&Yaml| {
            let count = counts.entry(value.flow()).or_default();
            *count += 1;
            *count >= needed
        };
        Some((key.clone(), values.into_iter().find(is_usual)?.clone()))
    });
    let shared: Keys = shared.collect();
    all.iter_mut().for_each(|keys| keys.retain(|key, value| shared.get(key) != Some(value)));
    shared
}
