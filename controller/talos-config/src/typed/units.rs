//! Sizes, durations and port ranges, in Go's notations.

use crate::value::Value;

const SECOND: i64 = 1_000_000_000;

/// `GB` and `G` are powers of 1000, `GiB` and `Gi` of 1024.
pub fn bytes(text: &str) -> Option<u64> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ',').unwrap_or(text.len()));
    let unit = unit.trim().to_lowercase();
    let factor = match unit.strip_suffix('b').unwrap_or(&unit).as_bytes() {
        [] => 1.0,
        [letter, rest @ ..] if matches!(rest, [] | [b'i']) => {
            let power = b"kmgtpe".iter().zip(1..).find(|(known, _)| *known == letter)?.1;
            f64::powi(if rest.is_empty() { 1000.0 } else { 1024.0 }, power)
        }
        _ => return None,
    };
    let size = number.replace(',', "").parse::<f64>().ok()? * factor;
    (size < u64::MAX as f64).then_some(size as u64)
}

/// With a unit if two or three digits say it exactly, and else as a number.
pub fn write_bytes(size: u64) -> Value {
    let power = size.max(1).ilog(1000);
    let scaled = size as f64 / 1000_f64.powi(power as i32);
    let decimals = usize::from(scaled < 10.0 && power > 0);
    let text = format!("{scaled:.decimals$} {}B", ["", "k", "M", "G", "T", "P", "E"][power as usize]);
    if size.is_multiple_of(1000) && bytes(&text) == Some(size) { text.into() } else { Value::Int(size.into()) }
}

/// In nanoseconds.
pub fn duration(text: &str) -> Option<i64> {
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = None;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_digit(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_digit).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let number = number.parse::<f64>().ok()?;
        let part = (number as i64).checked_mul(unit)?.checked_add((number.fract() * unit as f64).round() as i64)?;
        (total, rest) = (Some(part.checked_add(total.unwrap_or(0))?), tail);
    }
    total.map(|total| if text.starts_with('-') { -total } else { total })
}

pub fn write_duration(nanoseconds: i64) -> String {
    let (sign, length) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.abs());
    let in_units = |length: i64, unit: i64| length as f64 / unit as f64;
    let (minutes, seconds) = (length / (60 * SECOND), in_units(length % (60 * SECOND), SECOND));
    match length {
        1..1000 => format!("{sign}{length}ns"),
        1000..1_000_000 => format!("{sign}{}µs", in_units(length, 1000)),
        1_000_000..SECOND => format!("{sign}{}ms", in_units(length, 1_000_000)),
        _ if minutes == 0 => format!("{sign}{seconds}s"),
        _ if minutes < 60 => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

pub fn port_range(text: &str) -> Option<(u16, u16)> {
    let (first, last) = text.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
}
