//! How a thing shows which object it belongs to. OpenStack chooses its own IDs, so each is created with a mark.
//! An adopted object has the cloud's ID.

use crate::api::Resource;
use serde_json::{Value, json};

const PREFIX: &str = "steading:1 ";
/// What all our keys in metadata begin with.
pub const NAMESPACE: &str = "steading:";
/// The part in the mark of an adopted server, network, security group or floating address.
pub const ADOPTED: &str = "adopted";
/// The key of the mark in the metadata of a server or a volume.
pub const KEY: &str = "steading:mark";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark<'a> {
    /// The object's ID.
    pub owner: &'a str,
    /// Tells apart the things of one kind that an object has, such as the ports of its NICs.
    pub part: &'a str,
}

impl Mark<'_> {
    /// The mark of an adopted object holds the ID of the very thing, so a copy on another marks nothing.
    pub fn is_valid_on(&self, id: &str) -> bool {
        self.part != ADOPTED || self.owner == id
    }
}

pub fn text(owner: &str, part: &str) -> String {
    format!("{PREFIX}{owner} {part}").trim_end().into()
}

pub fn parse(text: &str) -> Option<Mark<'_>> {
    let rest = text.strip_prefix(PREFIX)?;
    let (owner, part) = rest.split_once(' ').unwrap_or((rest, ""));
    Some(Mark { owner, part }).filter(|_| !owner.is_empty())
}

/// The user's words and the mark that follows them, in a description or in the name of a server group.
pub fn split(text: &str) -> (&str, &str) {
    let (words, mark) = text.split_at(text.rfind(PREFIX).unwrap_or(text.len()));
    (words.strip_suffix(' ').filter(|_| !mark.is_empty()).unwrap_or(words), mark)
}

/// The description with this mark in place of any other.
pub fn after(description: &str, owner: &str, part: &str) -> String {
    match split(description).0 {
        "" => text(owner, part),
        words => format!("{words} {}", text(owner, part)),
    }
}

/// A thing whose mark is in its description.
pub trait Described: Marked + Resource {
    fn description(&self) -> &str;

    /// The fields of an update that changes nothing else.
    fn with_description(&self, description: &str) -> Value {
        json!({"description": description})
    }
}

pub trait Marked {
    /// It holds no data, so an adopted one is known by its ID, with a mark or without.
    const GOES_BY_ID: bool = false;

    /// The cloud's.
    fn id(&self) -> &str;
    fn name(&self) -> &str;
    fn created(&self) -> &str;
    fn mark(&self) -> Option<Mark<'_>>;

    fn belongs_to(&self, owner: &str) -> bool {
        (Self::GOES_BY_ID && self.id() == owner) || self.mark().is_some_and(|mark| mark.owner == owner)
    }

    fn part(&self) -> &str {
        self.mark().map_or("", |mark| mark.part)
    }

    /// As the inventory has it.
    fn known_as(&self) -> &str {
        self.mark().map_or(self.id(), |mark| mark.owner)
    }
}

/// Oldest first, so that every leader takes the same one of two for the real one.
pub fn owned<'a, T: Marked>(all: &'a [T], owner: &str) -> Vec<&'a T> {
    let mut owned: Vec<_> = all.iter().filter(|it| it.belongs_to(owner)).collect();
    owned.sort_by_key(|it| (it.created(), it.id()));
    owned
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::{Image, Network, Port, Server, ServerGroup, Volume};

    fn read<T: Marked + serde::de::DeserializeOwned>(thing: &Value) -> Value {
        let thing: T = serde_json::from_value(thing.clone()).unwrap();
        thing.mark().map(|mark| json!([mark.owner, mark.part])).into()
    }

    #[test]
    fn stored_marks_open_whole() {
        let stored = include_str!("../../../tests/formats/openstack-marks.json");
        for case in serde_json::from_str::<Vec<Value>>(stored).unwrap() {
            let read = match case["kind"].as_str().unwrap() {
                "server" => read::<Server>,
                "volume" => read::<Volume>,
                "image" => read::<Image>,
                "network" => read::<Network>,
                "port" => read::<Port>,
                "server group" => read::<ServerGroup>,
                other => panic!("{other}"),
            };
            assert_eq!(read(&case["thing"]), case["mark"], "{case}");
        }
    }

    #[test]
    fn a_description_is_given_back_exactly() {
        for words in ["", "front door", " two  spaces ", "line\nbreak\n", "é"] {
            let marked = after(&after(words, "earlier", ""), "web", "nic:");
            assert_eq!(split(words), (words, ""));
            assert_eq!(split(&marked), (words, "steading:1 web nic:"));
        }
    }
}
