//! What every comparison gives: each difference together with the edit that removes it, so the two cannot disagree.

use std::collections::BTreeSet;
use std::net::IpAddr;
use steading_model::inventory::Difference;

pub struct Mismatch<Fix> {
    pub difference: Difference,
    pub fix: Fix,
}

pub struct Mismatches<Fix>(pub Vec<Mismatch<Fix>>);

impl<Fix> Mismatches<Fix> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn add(
        &mut self,
        key: impl ToString,
        found: impl ToString,
        wanted: impl ToString,
        fix: Fix,
    ) -> &mut Difference {
        let (key, found, wanted) = (key.to_string(), found.to_string(), wanted.to_string());
        let difference = Difference { key, found, wanted, ..Default::default() };
        &mut self.0.push_mut(Mismatch { difference, fix }).difference
    }

    /// Adds one unless the two read the same.
    pub fn check(&mut self, key: impl ToString, found: impl ToString, wanted: impl ToString, fix: Fix) {
        if found.to_string() != wanted.to_string() {
            self.add(key, found, wanted, fix);
        }
    }

    /// Takes in those of a part.
    pub fn adopt<Part>(&mut self, part: Mismatches<Part>, wrap: impl Fn(Part) -> Fix) {
        self.0.extend(part.0.into_iter().map(|it| Mismatch { difference: it.difference, fix: wrap(it.fix) }));
    }

    pub fn differences(self) -> Vec<Difference> {
        self.0.into_iter().map(|it| it.difference).collect()
    }

    pub fn fixes(self) -> impl Iterator<Item = Fix> {
        self.0.into_iter().map(|it| it.fix)
    }
}

/// In one order, and each once.
pub fn set(items: impl IntoIterator<Item: ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string()).collect::<BTreeSet<_>>()).join(", ")
}

/// An address or a subnet in one spelling.
pub fn canonical(text: &str) -> String {
    match (text.parse::<IpAddr>(), text.parse::<ipnet::IpNet>()) {
        (Ok(address), _) => address.to_string(),
        (_, Ok(subnet)) if subnet.prefix_len() == subnet.max_prefix_len() => subnet.addr().to_string(),
        (_, Ok(subnet)) => subnet.trunc().to_string(),
        _ => text.into(),
    }
}
