//! Numbers, sizes, times, booleans and words.

use crate::keys::{Words, spellings};
use crate::report::{Mistake, Quoted};
use crate::{limits, suggest, yaml};
use jiff::SignedDuration;
use std::ops::RangeInclusive;
use steading_model::{MIB, Size};

pub fn boolean(text: &str) -> Result<bool, Mistake> {
    yaml::boolean(text).ok_or_else(|| Mistake::new(format!("{} is not `true` or `false`", Quoted(text))))
}

pub fn word<T: Copy>(text: &str, words: Words<T>) -> Result<T, Mistake> {
    let spelling = text.replace('-', "_");
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(&spelling));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let mistake = Mistake::new(format!("{} is not {}", Quoted(text), suggest::one_of(spellings(words))));
        let near = suggest::nearest(text, spellings(words).into_iter());
        Mistake { help: near.map(suggest::did_you_mean), ..mistake }
    })
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A number too large to hold reads as the largest, which is beyond every limit.
pub fn whole_number(text: &str) -> Result<u32, Mistake> {
    if !is_digits(text) {
        return Err(Mistake::new(format!("{} is not a whole number of 0 or more", Quoted(text))));
    }
    Ok(text.parse().unwrap_or(u32::MAX))
}

pub fn within(text: &str, range: RangeInclusive<u32>, what: &str) -> Result<u32, Mistake> {
    let number = whole_number(text).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        Mistake::new(format!("{} is not {what} from {} to {}", Quoted(text), range.start(), range.end()))
    })
}

pub fn cpus(text: &str) -> Result<u32, Mistake> {
    within(text, 1..=limits::CPUS, "a number of CPUs")
}

pub fn seconds(text: &str) -> Result<u32, Mistake> {
    let duration = if text == "0" { Some(SignedDuration::ZERO) } else { text.to_ascii_lowercase().parse().ok() };
    let seconds = duration.filter(|duration| duration.subsec_nanos() == 0).map(|duration| duration.as_secs());
    seconds.and_then(|seconds| u32::try_from(seconds).ok()).ok_or_else(|| {
        Mistake::new(format!("{} is not a time in whole seconds", Quoted(text))).help("write it like `30s` or `2m`")
    })
}

pub fn memory(text: &str) -> Result<u64, Mistake> {
    let bytes = exact_size(text)?;
    if bytes < limits::LEAST_MEMORY {
        let mistake = Mistake::new(format!("{} of memory is too little to boot", Size(bytes)));
        return Err(mistake.help(format!("the least is {}; check the unit", Size(limits::LEAST_MEMORY))));
    }
    Ok(bytes.next_multiple_of(MIB))
}

pub fn size(text: &str) -> Result<u64, Mistake> {
    exact_size(text).map(|bytes| bytes.next_multiple_of(MIB))
}

/// Every unit is a power of 1024, as it is to hypervisors.
fn exact_size(text: &str) -> Result<u64, Mistake> {
    let not_a_size =
        || Mistake::new(format!("{} is not a size", Quoted(text))).help("write it like `512MiB` or `1.5GiB`");
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let amount: f64 = number.parse().map_err(|_| not_a_size())?;
    let power = match unit.trim_start().to_ascii_lowercase().as_str() {
        _ if amount == 0.0 => return Err(Mistake::new("a size must be more than zero")),
        "" => {
            let mistake = Mistake::new(format!("{} needs a unit", Quoted(text)));
            return Err(mistake.help(format!("write `{amount}MiB` or `{amount}GiB`")));
        }
        "b" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        "p" | "pb" | "pi" | "pib" => 5,
        _ => return Err(not_a_size()),
    };
    // Within the limit, a float holds every whole number of bytes exactly.
    let bytes = (amount * (1u64 << (10 * power)) as f64).ceil();
    if bytes > limits::SIZE as f64 {
        return Err(Mistake::new(format!("{} is more than the limit of {}", Quoted(text), Size(limits::SIZE))));
    }
    Ok(bytes as u64)
}
