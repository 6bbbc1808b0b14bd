//! What can be checked of `bootstrap.ign`, and of the pointers `master.ign` and `worker.ign`.

use super::{CONFIG_PORT, pem_blocks};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use std::fmt;

/// The installer's own certificates. Those that the user has it trust are elsewhere, and may well be old.
const CERTIFICATES: &str = "/opt/openshift/tls/";

pub struct Ignition(Value);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiry {
    /// Seconds since 1970.
    pub time: i64,
    pub certificate: String,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// When each of the certificates in a `data:` URL expires.
fn expiries(source: &Value) -> Vec<i64> {
    let decode = |url: &str| {
        let (kind, data) = url.strip_prefix("data:")?.split_once(',')?;
        let data: Vec<_> = percent_decode_str(data).collect();
        if kind.ends_with(";base64") { BASE64_STANDARD.decode(data).ok() } else { Some(data) }
    };
    let end = |der: &Vec<u8>| Some(x509_parser::parse_x509_certificate(der).ok()?.1.validity().not_after.timestamp());
    pem_blocks(&source.as_str().and_then(decode).unwrap_or_default(), "CERTIFICATE").iter().filter_map(end).collect()
}

impl Ignition {
    /// What is not JSON tells nothing.
    pub fn parse(text: &str) -> Self {
        Self(serde_json::from_str(text).unwrap_or_default())
    }

    /// When a machine can no longer be made from it: the bootstrap machine needs all its certificates, and a node any
    /// one authority for the config server.
    pub fn expiry(&self) -> Option<Expiry> {
        let files = items(&self.0["storage"]["files"]).iter().filter_map(|file| {
            let name = file["path"].as_str()?.strip_prefix(CERTIFICATES).filter(|name| name.ends_with(".crt"))?;
            Some(Expiry { time: expiries(&file["contents"]["source"]).into_iter().min()?, certificate: name.into() })
        });
        let authorities = items(&self.0["ignition"]["security"]["tls"]["certificateAuthorities"]).iter();
        let last = authorities.flat_map(|authority| expiries(&authority["source"])).max();
        files.chain(last.map(|time| Expiry { time, certificate: "the config server's authority".into() })).min()
    }

    /// Of a pointer: the host of the config server, and the pool whose config is fetched.
    pub fn points_to(&self) -> Option<(&str, &str)> {
        let mut sources = items(&self.0["ignition"]["config"]["merge"]).iter().filter_map(|it| it["source"].as_str());
        sources.find_map(|url| url.strip_prefix("https://")?.split_once(&format!(":{CONFIG_PORT}/config/")))
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_second(self.time).unwrap_or_default();
        write!(f, "{} ({})", time.strftime("%Y-%m-%d %H:%M UTC"), self.certificate)
    }
}
