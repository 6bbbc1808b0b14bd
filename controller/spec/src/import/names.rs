//! Names for the spec, from whatever things are called on their platform.

use crate::limits;
use std::collections::BTreeSet;
use steading_model::is_name;

/// The valid name that is nearest to `text`.
pub fn tidy_name(text: &str) -> String {
    shortened(text, limits::PLATFORM_NAME)
}

fn shortened(text: &str, longest: usize) -> String {
    if is_name(text) && text.len() <= longest {
        return text.into();
    }
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    if name.is_empty() {
        name = "unnamed".into();
    }
    name.truncate(longest.max(1));
    name.trim_end_matches('-').into()
}

/// The keys of one section.
pub struct Names {
    taken: BTreeSet<String>,
    longest: usize,
}

impl Names {
    pub fn of_at_most(longest: usize) -> Self {
        Self { taken: BTreeSet::new(), longest }
    }

    pub fn behind(prefix: &str) -> Self {
        Self::of_at_most(limits::PLATFORM_NAME.saturating_sub(prefix.len()))
    }

    pub fn reserve(&mut self, name: &str) {
        self.taken.insert(name.into());
    }

    pub fn take(&mut self, wanted: &str) -> String {
        let mut name = shortened(wanted, self.longest);
        let mut number = 1;
        while !self.taken.insert(name.clone()) {
            number += 1;
            let suffix = format!("-{number}");
            name = shortened(wanted, self.longest.saturating_sub(suffix.len())) + &suffix;
        }
        name
    }

    /// Those that are valid as they are have the first claim.
    pub fn for_each<'t>(&mut self, wanted: impl Iterator<Item = &'t str>) -> Vec<String> {
        let claims: Vec<_> =
            wanted.map(|it| (it, is_name(it) && it.len() <= self.longest && self.taken.insert(it.into()))).collect();
        claims.into_iter().map(|(wanted, is_won)| if is_won { wanted.into() } else { self.take(wanted) }).collect()
    }
}
