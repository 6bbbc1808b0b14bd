//! etcd's members, which k0s knows by their peer addresses.

use super::K0s;
use super::guest::Seen;
use crate::clusters::distribution::EtcdMember;
use crate::clusters::member::Member;
use crate::clusters::wait::Result;
use crate::shell::quote;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

impl K0s<'_> {
    /// Each with its peer address. One that has yet to start has no name, and a guest may add a domain to its own.
    pub(super) fn listed(&self, seen: &Seen) -> Vec<(EtcdMember, String)> {
        let members = self.cluster.those(Member::is_control_plane);
        let entries = seen.etcd.as_object().into_iter().flatten().filter_map(|(name, url)| {
            let peer = reqwest::Url::parse(url.as_str()?).ok()?.host_str()?.trim_matches(['[', ']']).to_owned();
            let short = name.split('.').next().unwrap_or_default();
            let is_it = |member: &&Member| match member.address() {
                Some(address) => peer.parse() == Ok(address),
                None => member.is_called(short),
            };
            let member = EtcdMember {
                id: BuildHasherDefault::<DefaultHasher>::default().hash_one(&peer),
                hostname: members.iter().find(is_it).map_or(name, |member| &member.hostname).clone(),
                is_learner: name.is_empty(),
                removal: format!("k0s etcd leave --peer-address {peer}"),
            };
            Some((member, peer))
        });
        entries.collect()
    }

    /// Without the flag, it would be the survivor that left.
    pub(super) async fn remove_peer(&self, survivor: &Member, peer: &str) -> Result<()> {
        let script = format!("k0s etcd leave --peer-address {}", quote(peer));
        self.ask_sponsor(survivor, "take a member out of etcd", &script).await.map(drop)
    }

    /// If the survivor lists it.
    pub(super) async fn strike_off(&self, member: &Member, survivor: &Member, seen: &Seen) -> Result<()> {
        match self.listed(seen).into_iter().find(|(listed, _)| member.is_called(&listed.hostname)) {
            Some((_, peer)) => self.remove_peer(survivor, &peer).await,
            None => Ok(()),
        }
    }
}
