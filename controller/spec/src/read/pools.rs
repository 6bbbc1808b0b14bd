//! The `pools` section.

use super::Reader;
use crate::keys;
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use std::collections::{BTreeMap, HashMap};
use steading_model::spec::Pool;

impl Reader<'_> {
    pub(super) fn read_pools(&mut self, section: Option<&Node>) -> BTreeMap<String, Pool> {
        let mut owners = HashMap::new();
        let pools = self.named(section).into_iter().flatten().filter_map(|(name, entry)| {
            self.check_platform_name(name, entry.key_span);
            let fields = self.fields(&entry.value, &keys::POOL)?;
            let adopt = self.adopted_uuid(name, &fields);
            let path = self.require(&fields, "path", |text| {
                let path = normal_path(text)?;
                match *owners.entry(path.clone()).or_insert(name) {
                    owner if owner == name => Ok(path),
                    owner => Err(Mistake::new(format!("pool {} has this path already", Quoted(owner)))),
                }
            })?;
            Some((name.to_owned(), Pool { path, adopt: adopt? }))
        });
        pools.collect()
    }
}

/// The path is the host's, so it is handled as text, whatever system this runs on.
pub fn normal_path(text: &str) -> Result<String, Mistake> {
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let fault = match () {
        () if !text.starts_with('/') => "must be absolute, as it is on the host",
        () if text.contains(char::is_control) => "cannot hold control characters",
        () if parts.contains(&"..") => "cannot hold `..`",
        () if parts.is_empty() => "cannot be the root folder",
        () => return Ok(format!("/{}", parts.join("/"))),
    };
    Err(Mistake::new(format!("a pool's path {fault}")).help("write it like `/var/lib/libvirt/lab`"))
}
