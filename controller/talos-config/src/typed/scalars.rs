//! The scalar types: what each accepts, and the one form in which Talos writes it back.

use super::units;
use crate::url::Url;
use crate::value::Value;
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Text,
    /// Text without its leading empty lines.
    Manifest,
    /// An expression in the Common Expression Language.
    Cel,
    Bool,
    Int {
        min: i128,
        max: i128,
    },
    Mode,
    Duration,
    Url,
    Base64,
    Hex,
    Ip,
    Prefix,
    Socket,
    Ports,
    /// A routing table.
    Table,
    /// A size that is written back in decimal units.
    Bytes,
    /// A size that keeps its text.
    Size,
    /// A size or a percentage.
    Share,
    /// A size, perhaps after an operator such as `>=`.
    Comparison,
}

impl Scalar {
    pub fn named(name: &str) -> Option<Self> {
        let unsigned = |max: u64| Self::Int { min: 0, max: max.into() };
        Some(match name {
            "text" => Self::Text,
            "manifest" => Self::Manifest,
            "cel" => Self::Cel,
            "bool" => Self::Bool,
            "int" => Self::Int { min: i64::MIN.into(), max: i64::MAX.into() },
            "u8" => unsigned(u8::MAX.into()),
            "u16" => unsigned(u16::MAX.into()),
            "u32" => unsigned(u32::MAX.into()),
            "u64" => unsigned(u64::MAX),
            "mode" => Self::Mode,
            "duration" => Self::Duration,
            "url" => Self::Url,
            "base64" => Self::Base64,
            "hex" => Self::Hex,
            "ip" => Self::Ip,
            "prefix" => Self::Prefix,
            "socket" => Self::Socket,
            "ports" => Self::Ports,
            "table" => Self::Table,
            "bytes" => Self::Bytes,
            "size" => Self::Size,
            "share" => Self::Share,
            "comparison" => Self::Comparison,
            _ => return None,
        })
    }

    pub fn description(self) -> String {
        let description = match self {
            Self::Text | Self::Manifest | Self::Cel => "text",
            Self::Bool => "`true` or `false`, without quotes",
            Self::Int { min: 0, max } => return format!("a whole number from 0 to {max}, without quotes"),
            Self::Int { .. } => "a whole number, without quotes",
            Self::Mode => "a number such as 0o644, without quotes",
            Self::Duration => "a duration such as 90s or 1h30m",
            Self::Url => "a URL such as https://example.com:6443",
            Self::Base64 => "base64",
            Self::Hex => "pairs of hex digits, such as 52:54:00:12:34:56",
            Self::Ip => "an IP address",
            Self::Prefix => "an IP address with a prefix length, such as 192.0.2.1/24",
            Self::Socket => "an IP address with a port, such as 192.0.2.1:51820",
            Self::Ports => "a port without quotes, or a range such as 8000-8080",
            Self::Table => "`main`, `local`, `default` or a number from 1 to 252",
            Self::Bytes | Self::Size => "a size such as 10GB",
            Self::Share => "a size such as 10GB, or a percentage",
            Self::Comparison => "a size such as 10GB or `>= 10GB`",
        };
        description.into()
    }

    pub fn zero(self) -> Value {
        match self {
            Self::Bool => Value::Bool(false),
            Self::Int { .. } | Self::Ports => Value::Int(0),
            Self::Mode => Value::Octal(0),
            Self::Duration => "0s".into(),
            Self::Table => "unspec".into(),
            Self::Bytes => "0 B".into(),
            _ => "".into(),
        }
    }

    pub fn is_zero(self, value: &Value) -> bool {
        !value.is_filled() || matches!(self, Self::Duration | Self::Table | Self::Bytes) && *value == self.zero()
    }

    pub fn read(self, source: &Arc<str>, is_quoted: bool) -> Option<Value> {
        let text = &**source;
        let literal = || if is_quoted { None } else { Value::literal(text) };
        let kept = |is_valid: bool| is_valid.then(|| Value::Text(source.clone()));
        match self {
            Self::Text | Self::Cel => kept(true),
            Self::Manifest => Some(text.trim_start_matches(['\t', '\n', '\x0b', '\x0c', '\r']).into()),
            Self::Bool => match text {
                "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
                "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false.into()),
                _ => literal().filter(|value| matches!(value, Value::Bool(_))),
            },
            Self::Int { min, max } => whole(literal()?).filter(|int| (min..=max).contains(int)).map(Value::Int),
            Self::Mode => whole(literal()?)?.try_into().ok().map(Value::Octal),
            Self::Duration => {
                units::duration(text).filter(|_| literal().is_none()).map(units::write_duration).map(Into::into)
            }
            Self::Url => Url::parse(text).map(|url| url.to_string().into()),
            Self::Base64 => BASE64_STANDARD
                .decode(text.replace(['\r', '\n'], ""))
                .ok()
                .map(|bytes| BASE64_STANDARD.encode(bytes).into()),
            Self::Hex => {
                let bytes = hex::decode(text.replace(':', "")).ok()?;
                Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":").into())
            }
            Self::Ip | Self::Prefix | Self::Socket | Self::Size | Self::Share if text.is_empty() => kept(true),
            Self::Ip => text.parse().ok().map(|ip: IpAddr| ip.to_string().into()),
            Self::Prefix => prefix(text).map(|prefix| prefix.to_string().into()),
            Self::Socket => text.parse().ok().map(|socket: SocketAddr| socket.to_string().into()),
            Self::Ports => match literal().and_then(whole) {
                Some(port) => u16::try_from(port).ok().map(|_| Value::Int(port)),
                None => match units::port_range(text)? {
                    (first, last) if first == last => Some(Value::Int(first.into())),
                    (first, last) => Some(format!("{first}-{last}").into()),
                },
            },
            Self::Table => {
                let is_number =
                    text.parse().is_ok_and(|table: u8| (1..=252).contains(&table) && table.to_string() == text);
                let name = text.to_lowercase();
                (is_number || ["unspec", "default", "main", "local"].contains(&name.as_str())).then(|| name.into())
            }
            Self::Bytes => units::bytes(text).map(units::write_bytes),
            Self::Share if text.contains('%') => {
                kept(text.strip_suffix('%')?.parse().is_ok_and(|percent: f64| (0.0..=100.0).contains(&percent)))
            }
            Self::Size | Self::Share => kept(units::bytes(text).is_some()),
            Self::Comparison => {
                let text = text.trim();
                let size = [">=", "<=", "==", ">", "<"].iter().find_map(|operator| text.strip_prefix(operator));
                units::bytes(size.unwrap_or(text).trim()).map(|_| text.into())
            }
        }
    }
}

/// Talos drops a fraction.
fn whole(number: Value) -> Option<i128> {
    match number {
        Value::Int(int) => Some(int),
        Value::Float(float) if float.is_finite() => Some(float as i128),
        _ => None,
    }
}

/// Unlike `IpNet`'s own parser, this refuses leading zeros, as Talos does.
pub fn prefix(text: &str) -> Option<IpNet> {
    text.split_once('/')?.0.parse::<IpAddr>().ok().and(text.parse().ok())
}
