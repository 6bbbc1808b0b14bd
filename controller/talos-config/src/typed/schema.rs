//! Reads `schema.txt`. That file is part of the program, so a mistake in it is a panic, which any test meets.

use super::{Field, Kind, Scalar, Traits, Type};
use indexmap::IndexMap;
use std::sync::LazyLock;

/// The main document comes first.
pub static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let documents = DEFINITIONS.iter().filter(|(_, definition)| definition.words.first() == Some(&"document"));
    let kind = |(&name, definition): (&&'static str, &Definition)| Kind {
        name,
        since: traits(&definition.words[1..]).since,
        of: resolve(name),
    };
    documents.map(kind).collect()
});

struct Definition {
    /// What follows the name on its line.
    words: Vec<&'static str>,
    fields: Vec<&'static str>,
}

static DEFINITIONS: LazyLock<IndexMap<&str, Definition>> = LazyLock::new(|| {
    let mut definitions = IndexMap::<_, Definition>::new();
    for line in include_str!("schema.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if line.starts_with(' ') {
            let (_, definition) = definitions.last_mut().expect("fields follow a name");
            definition.fields.extend(line.split(',').map(str::trim));
        } else {
            let mut words: Vec<_> = line.split(' ').collect();
            let name = words.remove(0);
            assert!(definitions.insert(name, Definition { words, fields: Vec::new() }).is_none(), "two of {name}");
        }
    }
    definitions
});

/// The words of the choice that has this name.
pub fn choice(name: &str) -> Option<&'static [&'static str]> {
    DEFINITIONS.get(name)?.words.strip_prefix(&["="])
}

fn resolve(name: &'static str) -> Type {
    let inner = |end: usize| Box::new(resolve(&name[1..name.len() - end]));
    match name.as_bytes()[0] {
        b'*' => Type::Pointer(inner(0)),
        b'[' => Type::List(inner(1)),
        b'{' => Type::Map(inner(1)),
        _ if name == "any" => Type::Any,
        _ => Scalar::named(name)
            .map(Type::Scalar)
            .or_else(|| choice(name).map(|words| Type::Choice(words.to_vec())))
            .unwrap_or_else(|| Type::Struct(fields(name))),
    }
}

fn fields(name: &str) -> Vec<Field> {
    let definition = DEFINITIONS.get(name).unwrap_or_else(|| panic!("no type {name}"));
    definition
        .fields
        .iter()
        .flat_map(|text| text.strip_prefix("..").map_or_else(|| vec![field(text)], fields))
        .collect()
}

fn field(text: &'static str) -> Field {
    let mut words: Vec<_> = text.split(' ').collect();
    let key = words.remove(0);
    let has_type = words.first().is_some_and(|word| !Traits::default().add(word));
    let of = resolve(if has_type { words.remove(0) } else { "text" });
    Field {
        key: key.trim_end_matches('!').into(),
        of,
        traits: Traits { always_written: key.ends_with('!'), ..traits(&words) },
    }
}

fn traits(words: &[&'static str]) -> Traits {
    let mut traits = Traits::default();
    for word in words {
        assert!(traits.add(word), "no trait {word}");
    }
    traits
}

impl Traits {
    /// Returns whether `word` is a trait.
    fn add(&mut self, word: &'static str) -> bool {
        match word.split_once('=').unwrap_or((word, "")) {
            ("replace", _) => self.replace = true,
            ("whole", _) => self.whole = true,
            ("by", keys) => self.by = Some(keys),
            ("aside", _) => self.aside = true,
            ("secret", _) => self.secret = true,
            ("since", version) => self.since = Some(version.parse().expect("a version")),
            ("needed", _) => self.needed = true,
            ("is", form) => self.form = Some(form),
            _ => return false,
        }
        true
    }
}
