//! The parts of a resource's address, such as `module.site["a"].libvirt_domain.node[0]`.

use serde_json::Value;

pub fn is_identifier(word: &str) -> bool {
    word.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && word.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
}

/// The modules' names, without their keys. `None` if it is not a module's address.
pub fn modules(address: &str) -> Option<Vec<String>> {
    let (mut bare, mut letters) = (String::new(), address.chars());
    let (mut in_key, mut in_quotes) = (false, false);
    while let Some(letter) = letters.next() {
        match letter {
            '\\' if in_quotes => drop(letters.next()),
            '"' if in_key => in_quotes = !in_quotes,
            '[' | ']' if !in_quotes => in_key = letter == '[',
            _ if in_key => {}
            _ => bare.push(letter),
        }
    }
    let words: Vec<_> = bare.split_terminator('.').collect();
    let names = words.chunks(2).map(|pair| match pair {
        ["module", name] if is_identifier(name) => Some((*name).to_owned()),
        _ => None,
    });
    names.collect::<Option<_>>().filter(|_| !in_key && !address.contains(char::is_control))
}

/// With its brackets, and quoted as HCL would have it.
pub fn key(key: &Value) -> Option<String> {
    let escaped = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        _ if letter.is_control() => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.into(),
    };
    match key {
        Value::Null => Some(String::new()),
        Value::Number(index) => Some(format!("[{}]", index.as_u64()?)),
        Value::String(text) => {
            let text: String = text.chars().map(escaped).collect();
            Some(format!("[\"{}\"]", text.replace("${", "$${").replace("%{", "%%{")))
        }
        _ => None,
    }
}
