//! The forms that text may be required to have.

use crate::secrets::is_private_key;
use crate::typed::{choice, prefix};
use crate::url::Url;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::net::IpAddr;
use steading_yaml::suggest::one_of;

/// The error says what is wanted.
pub fn check(form: &str, text: &str) -> Result<(), String> {
    if let Some(words) = choice(form) {
        let words = words.iter().copied().filter(|word| *word != "-");
        return if words.clone().any(|word| word == text) { Ok(()) } else { Err(one_of(words)) };
    }
    let url = |test: fn(&Url) -> bool| Url::parse(text).is_some_and(|url| test(&url));
    let (is_valid, wanted) = match form {
        "ip" => (text.parse::<IpAddr>().is_ok(), "an IP address"),
        "subnet" => (prefix(text).is_some(), "a subnet such as 192.0.2.0/24"),
        "address" => (is_address(text), "an IP address, with or without a prefix length"),
        "filter" => (is_address(text.strip_prefix('!').unwrap_or(text)), "a subnet or an address, perhaps after `!`"),
        "specific" => (
            !text.split('/').next().is_some_and(|ip| ip == "0.0.0.0" || ip == "::"),
            "other than all zeros; a default route has no `destination`",
        ),
        "host-port" => (has_port(text), "a host and a port"),
        "hostname" => (
            text.len() <= 253 && text.split('.').next().is_some_and(|label| (1..=63).contains(&label.len())),
            "a host name whose first part has at most 63 characters",
        ),
        "domain" => (is_domain(text), "a DNS name"),
        "endpoint" => (
            url(|url| {
                !url.host().is_empty() && (url.port().is_empty() || url.port().parse().is_ok_and(|port: u16| port > 0))
            }),
            "a URL with a host",
        ),
        "discovery-url" => (text.contains(':') && url(|url| !url.has_path()), "a URL without a path"),
        "web-url" => (url(|url| url.has_scheme(&["http", "https"])), "an http:// or https:// URL"),
        "log-url" => (
            url(|url| url.has_scheme(&["tcp", "udp"]) && !(url.host().is_empty() && url.port().is_empty())),
            "a tcp:// or udp:// URL",
        ),
        "kernel-log-url" => (
            url(|url| url.has_scheme(&["tcp", "udp"]) && !url.has_path() && !url.port().is_empty()),
            "a tcp:// or udp:// URL with a port and no path",
        ),
        "siderolink-url" => (
            url(|url| url.has_scheme(&["https", "grpc"]) && !url.has_path()),
            "an https:// or grpc:// URL with no path",
        ),
        "wireguard-key" => {
            (BASE64_STANDARD.decode(text.trim_end()).is_ok_and(|key| key.len() == 32), "32 bytes in base64")
        }
        "certificate" => (has_certificate(text), "a certificate in PEM"),
        "private-key" => (is_private_key(text), "a private key in PEM"),
        "forward" => (!text.starts_with('-'), "positive"),
        "volume-name" => (is_made_of(text, "-"), "made of letters, digits and `-`"),
        "partition-name" => (is_made_of(text, "-") && text.len() <= 34, "at most 34 letters, digits and `-`"),
        "label" => (is_label(text), "at most 63 letters, digits and `-_.`, with a letter or digit at each end"),
        "label-key" => (is_label_key(text), "named like `example.com/name` or `name`"),
        "taint" => (is_taint(text), "`NoSchedule`, `PreferNoSchedule` or `NoExecute`, perhaps after a value and `:`"),
        _ => unreachable!("the schema names no form {form}"),
    };
    if is_valid { Ok(()) } else { Err(wanted.into()) }
}

fn is_address(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || prefix(text).is_some()
}

fn has_port(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, _)| !host.contains(':') || host.starts_with('[') && host.ends_with(']'))
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_domain(text: &str) -> bool {
    let is_part = |part: &str| (1..=63).contains(&part.len()) && !part.starts_with('-') && is_made_of(part, "-_");
    text.strip_suffix('.').unwrap_or(text).split('.').all(is_part)
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_made_of(text, "-_.") && text.trim_matches(['-', '_', '.']) == text
}

fn is_label_key(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty() && is_made_of(part, "-") && part.trim_matches('-') == part && part.to_lowercase() == part
    };
    let (domain, name) = text.split_once('/').unwrap_or(("none", text));
    domain.len() <= 253 && domain.split('.').all(is_part) && !name.is_empty() && is_label(name)
}

fn is_taint(text: &str) -> bool {
    let (value, effect) = text.split_once(':').unwrap_or(("", text));
    is_label(value) && ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect)
}

fn has_certificate(text: &str) -> bool {
    let blocks = pem::parse_many(text).unwrap_or_default();
    blocks.iter().any(|block| x509_parser::parse_x509_certificate(block.contents()).is_ok())
}
