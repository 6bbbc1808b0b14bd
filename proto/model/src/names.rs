/// Whether `text` can name a stack, machine, host or the like: one DNS label in lower case.
/// Such names are safe in file names and certificates.
pub fn is_name(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// A sort key that puts `web-2` before `web-10`.
pub fn natural_order(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    (stem.into(), name.len(), name.into())
}

/// The name that a computer or an account goes by in Steading.
pub fn name_from(text: &str) -> String {
    let label = text.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let name = label.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-").trim_matches('-').to_owned();
    if is_name(&name) { name } else { "local".into() }
}
