//! The usual slips in the expressions that select disks and links. Only a whole CEL compiler would find every mistake.

const UNITS: [&str; 12] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB", "kB", "MB", "GB", "TB", "PB", "EB"];
const DISK_FIELDS: &str = "size io_size sector_size readonly model serial modalias wwid bus_path sub_system transport \
                           rotational cdrom dev_path pretty_size secondary_disks uuid symlinks";

/// A complaint that goes on from the expression's path.
pub fn slip(expression: &str) -> Option<&'static str> {
    let Some(tokens) = tokens(expression) else { return Some("has a quote or a bracket that is not closed") };
    let is_signed = |token: &str| token.bytes().all(|byte| byte.is_ascii_digit());
    let is_unsigned = |token: &str| token == "disk.size" || UNITS.contains(&token);
    let mixes_signs = tokens.windows(3).any(|three| {
        ["*", "<", "<=", ">", ">=", "==", "!="].contains(&three[1])
            && (is_signed(three[0]) && is_unsigned(three[2]) || is_unsigned(three[0]) && is_signed(three[2]))
    });
    let has_suffix = |token: &&str| {
        token.starts_with(|c: char| c.is_ascii_digit()) && UNITS.iter().any(|unit| token.ends_with(unit))
    };
    let mut disk_fields = tokens.iter().filter_map(|token| token.strip_prefix("disk.")?.split('.').next());
    if mixes_signs || tokens.iter().any(has_suffix) {
        Some("must write sizes unsigned, like `10u * GiB`")
    } else if disk_fields.any(|field| !DISK_FIELDS.split(' ').any(|known| known == field)) {
        Some(
            "names a field that disks lack; they have `size`, `serial`, `dev_path`, `transport` and `model`, among others",
        )
    } else if tokens.iter().any(|token| ["=", "and", "or", "not"].contains(token)) {
        Some("must use the operators `==`, `&&`, `||` and `!`")
    } else {
        None
    }
}

/// Names keep their dots, and text its quotes.
fn tokens(expression: &str) -> Option<Vec<&str>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    let (mut tokens, mut awaited, mut rest) = (Vec::new(), Vec::new(), expression.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '/' if rest.starts_with("//") => rest.find('\n').unwrap_or(rest.len()),
            '"' | '\'' => 2 + rest[1..].replace("\\\\", "__").replace(&format!("\\{first}"), "__").find(first)?,
            '<' | '>' | '=' | '!' if rest[1..].starts_with('=') => 2,
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        match first {
            '(' => awaited.push(')'),
            '[' => awaited.push(']'),
            ')' | ']' if awaited.pop() != Some(first) => return None,
            _ => {}
        }
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    awaited.is_empty().then_some(tokens)
}
