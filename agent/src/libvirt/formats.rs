//! What earlier builds have left in domains' metadata must open whole in this one.

use super::adoption::Adoption;
use super::domains::{Life, description};
use super::notes::{Notes, TAGS};
use super::xml::{self, Element};
use serde::Serialize;
use serde_json::Value;

const MADE: &str = include_str!("../../../tests/formats/1/libvirt-domain.xml");
const ADOPTED: &str = include_str!("../../../tests/formats/libvirt-adopted.xml");

#[track_caller]
fn assert_whole(read: impl Serialize, domain: &Element, namespace: &str) {
    let stored = domain.find("metadata").unwrap().elements().find(|it| it.declares(namespace)).unwrap().text_at("");
    let (stored, read) = (serde_json::from_str::<Value>(&stored).unwrap(), serde_json::to_value(read).unwrap());
    assert!(stored.as_object().unwrap().iter().all(|(key, value)| read[key] == *value), "{read}\n{stored}");
}

#[test]
fn stored_marks_and_notes_open_whole() {
    for text in [MADE, ADOPTED] {
        let domain = Element::parse(text).unwrap();
        assert!(xml::read(text, description).unwrap().marked);
        assert_whole(Notes::find(&domain).unwrap(), &domain, "urn:steading:notes:1");
    }
    let (made, adopted) = (Element::parse(MADE).unwrap(), Element::parse(ADOPTED).unwrap());
    assert_eq!(xml::read(MADE, description).unwrap().life, Life::Started);
    assert!(TAGS.read(&made).is_some_and(|tags| tags.contains('a') && tags.contains('b')));
    assert_whole(Adoption::find(&adopted).unwrap(), &adopted, "urn:steading:adopted:1");
}
