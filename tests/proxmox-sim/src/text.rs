//! The small notations of Proxmox: lists, property strings, sizes and identifiers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use regex::Regex;

use crate::cluster::held;

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';', ' ', '\0']).filter(|item| !item.is_empty())
}

/// Splits `a,b=c`, with a bare value going to `default_key`.
pub fn properties(text: &str, default_key: &str) -> BTreeMap<String, String> {
    let parts = text.split(',').filter(|part| !part.trim().is_empty());
    parts.map(|part| part.split_once('=').unwrap_or((default_key, part))).map(|(k, v)| (k.into(), v.into())).collect()
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];

pub fn parse_size(text: &str) -> Option<u64> {
    let unit = UNITS.iter().find_map(|&(unit, shift)| Some((text.strip_suffix(unit)?, shift)));
    let (number, shift) = unit.unwrap_or((text, 0));
    Some((number.parse::<f64>().ok()? * (1_u64 << shift) as f64) as u64)
}

/// In the largest unit that is exact.
pub fn format_size(bytes: u64) -> String {
    let unit = UNITS.iter().find(|(_, shift)| bytes > 0 && bytes.is_multiple_of(1 << shift));
    unit.map_or(bytes.to_string(), |(unit, shift)| format!("{}{unit}", bytes >> shift))
}

/// `scsi3` as `("scsi", 3)`.
pub fn indexed(key: &str) -> Option<(&str, u32)> {
    let family = key.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((family, key[family.len()..].parse().ok()?))
}

/// `scsi` for `scsi3`, and any other key as it is.
pub fn family(key: &str) -> &str {
    indexed(key).map_or(key, |(family, _)| family)
}

pub fn percent_decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Whether a Perl pattern matches the whole text.
pub fn matches(pattern: &str, text: &str) -> bool {
    compiled(pattern).is_match(text)
}

/// The groups of a whole match, from 1 on, with an empty string for each that took no part.
pub fn groups<'t, const N: usize>(pattern: &str, text: &'t str) -> Option<[&'t str; N]> {
    let found = compiled(pattern).captures(text)?;
    Some(std::array::from_fn(|index| found.get(index + 1).map_or("", |group| group.as_str())))
}

fn compiled(pattern: &str) -> Arc<Regex> {
    static CACHE: Mutex<BTreeMap<String, Arc<Regex>>> = Mutex::new(BTreeMap::new());
    let compile = || {
        let translated = pattern.replace("(?^:", "(?:").replace("{,", "{0,").replace(r"\d", "[0-9]");
        Arc::new(Regex::new(&format!("^(?:{translated})$")).expect("a pattern that Rust understands"))
    };
    held(&CACHE).entry(pattern.to_owned()).or_insert_with(compile).clone()
}

pub fn sha1(text: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()))
}

pub fn random_uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

pub fn random_mac() -> String {
    format!("BC:24:11:{:02X}:{:02X}:{:02X}", fastrand::u8(..), fastrand::u8(..), fastrand::u8(..))
}
