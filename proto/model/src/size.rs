use std::fmt;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// A number of bytes, shown the way a spec would write it: rounded, or with `{:#}` exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 40, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (1 << 10, "KiB")];
        let suits = |(unit, _): &(u64, _)| self.0 >= *unit && (!f.alternate() || self.0.is_multiple_of(*unit));
        let (unit, name) = units.into_iter().find(suits).unwrap_or((1, "B"));
        let number = format!("{:.2}", self.0 as f64 / unit as f64);
        write!(f, "{}{name}", number.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_show_in_the_largest_unit() {
        let shown = [0, 100, 128 * MIB, 1536 * MIB, 10 * GIB].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0B", "100B", "128MiB", "1.5GiB", "10GiB"]);
        assert_eq!(format!("{:#}", Size(10 * GIB + MIB)), "10241MiB");
    }
}
