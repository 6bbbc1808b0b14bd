//! Bringing a member in, a step at each look. Only `found` starts a control plane without a token.

use super::K0s;
use super::guest::{self, BOOT_ID, HAS_IDENTITY, JOIN_PATIENCE, PKI, RUN, Seen, TICKET, TOKEN};
use super::token::{ID_OF_TOKEN, Token, is_id};
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result};
use crate::shell::quote;
use futures::future::join_all;

/// In minutes.
const TOKEN_LIFE: u32 = JOIN_PATIENCE + 5;
/// Of a join that broke off. With them, k0s would use the old token, or in older versions take itself for a member.
const LEFTOVERS: &str = "/var/lib/k0s/pki /var/lib/k0s/etcd /var/lib/k0s/kubelet-bootstrap.conf";

fn has_joined(member: &Member, seen: &Seen) -> bool {
    if member.is_control_plane() { seen.etcd.is_object() } else { seen.has_identity && seen.runs() }
}

/// k0s is at it, and to interrupt that could leave etcd with a member that never comes.
fn is_joining(seen: &Seen) -> bool {
    seen.stamp.is_some() && seen.ticket.as_ref().is_some_and(|ticket| seen.has_identity || !ticket.is_stale)
}

impl K0s<'_> {
    /// Gives it the cluster's authority, so that the leader can issue its own logins.
    pub(super) async fn found_on(&self, member: &Member) -> Result<()> {
        self.stage(member, &self.look(member).await?).await?;
        self.put(member, &format!("{PKI}/ca.key"), 0o640, self.authority.key_pem()).await?;
        self.put(member, &format!("{PKI}/ca.crt"), 0o644, &self.authority.certificate_pem()).await?;
        let script = |init| {
            [format!("! {HAS_IDENTITY} || exit 0"), guest::stop(init, member), self.launch(init, member, true)]
                .join("\n")
        };
        self.order(member, "start k0s", script).await.map(drop)
    }

    /// Returns whether it did anything.
    pub(super) async fn admit(&self, member: &Member, seen: &Seen) -> Result<bool> {
        let facts = self.cluster.facts();
        let is_held_back = facts.restore.is_some_and(|restore| !restore.wiped || restore.founder == member.id());
        if !member.is_to_run() || member.is_queued || is_held_back {
            return Ok(false);
        }
        match &seen.ticket {
            Some(ticket) if has_joined(member, seen) => self.spend(member, seen, &ticket.id).await?,
            // Once only, since one that keeps failing is restarted by its init system.
            _ if seen.has_identity && !seen.runs() && self.revived.get(member).is_none() => {
                self.revived.keep(member, ());
                let _ = self.order(member, "start k0s", |init| guest::start(init, member)).await;
            }
            _ if seen.has_identity || is_joining(seen) || !facts.bootstrapped => return Ok(false),
            _ => self.join(member, seen).await?,
        }
        Ok(true)
    }

    /// The other control planes that answer, in order.
    pub(super) async fn peers(&self, member: &Member) -> Vec<(Member, Seen)> {
        let others =
            self.cluster.those(|other| other.is_control_plane() && other.may_be_up() && other.id() != member.id());
        let looks: Vec<_> = others.iter().map(|other| self.look(other)).collect();
        let looks = join_all(looks).await;
        others.into_iter().zip(looks).filter_map(|(other, seen)| Some((other, seen.ok()?))).collect()
    }

    /// One that stays, if there is one.
    pub(super) fn sponsor(peers: &[(Member, Seen)]) -> Result<&(Member, Seen)> {
        let sponsor = peers.iter().filter(|(_, seen)| seen.is_sponsor()).min_by_key(|(other, _)| !other.is_to_run());
        sponsor.ok_or(Fault::NotYet("waits for a control plane that runs".into()))
    }

    /// What k0s refuses while its API server is starting may pass.
    pub(super) async fn ask_sponsor(&self, sponsor: &Member, what: &str, script: &str) -> Result<String> {
        self.ask(sponsor, what, script).await.map_err(|why| Fault::NotYet(format!("waits, as {} {why}", sponsor.name)))
    }

    async fn invalidate(&self, sponsor: &Member, id: &str) -> Result<()> {
        if is_id(id) {
            self.ask_sponsor(sponsor, "invalidate a token", &format!("k0s token invalidate {id}")).await?;
        }
        Ok(())
    }

    /// The file stays, as the service names it.
    async fn spend(&self, member: &Member, seen: &Seen, id: &str) -> Result<()> {
        self.invalidate(&Self::sponsor(&self.peers(member).await)?.0, id).await?;
        // The sponsor has the cluster, so this one has nothing to lose, and joins again.
        if seen.has_strayed() {
            return self.reset(member).await;
        }
        self.order(member, "drop its token", |_| format!("echo '# Spent.' >{TOKEN}; rm -f {TICKET}")).await.map(drop)
    }

    async fn join(&self, member: &Member, seen: &Seen) -> Result<()> {
        if self.staged.get(member).is_none() {
            self.stage(member, seen).await?;
            self.staged.keep(member, ());
        }
        let _alone = if member.is_control_plane() { Some(self.etcd_door.lock().await) } else { None };
        let peers = self.peers(member).await;
        let (sponsor, of_sponsor) = Self::sponsor(&peers)?;
        if let Some((other, _)) = peers.iter().find(|(_, seen)| member.is_control_plane() && is_joining(seen)) {
            return Err(Fault::NotYet(format!("waits for {} to join", other.name)));
        }
        // An earlier leader's script may have got further since the last look.
        self.order(member, "be looked at", |_| ":".into()).await?;
        if is_joining(&self.look(member).await?) {
            return Ok(());
        }
        let script = |init| {
            format!(
                "{}\nif {HAS_IDENTITY}; then {}; echo member; else rm -rf {LEFTOVERS}; fi",
                guest::stop(init, member),
                guest::start(init, member)
            )
        };
        if self.order(member, "stop k0s", script).await?.lines().any(|line| line == "member") {
            return Ok(());
        }
        if let Some(ticket) = &seen.ticket {
            self.invalidate(sponsor, &ticket.id).await?;
        }
        // etcd refuses an address that it lists, from a join that broke off or from before the data was lost.
        self.strike_off(member, sponsor, of_sponsor).await?;

        self.cluster.report(format!("{} is joining", member.name));
        let token = self.token_for(member, sponsor).await?;
        self.put(member, TOKEN, 0o600, &token.encoded()).await?;
        let ticket = format!(r#"echo "{} $(cat {BOOT_ID})" >{TICKET}"#, token.id);
        self.staged.forget(member);
        self.order(member, "start k0s", |init| format!("{ticket}\n{}", self.launch(init, member, false)))
            .await
            .map(drop)
    }

    /// A control plane joins through its sponsor, since the endpoint may lead to itself, or lack the port.
    async fn token_for(&self, member: &Member, sponsor: &Member) -> Result<Token> {
        let role = if member.is_control_plane() { "controller" } else { "worker" };
        // A token can be lost on its way, and then the sponsor's note is all that tells the next attempt of it.
        let script = format!(
            r#"mkdir -p -m 700 {RUN}; note={RUN}/token-for-{}; exec 8>>"$note"; flock 8
            [ ! -s "$note" ] || k0s token invalidate "$(cat "$note")" >/dev/null
            token=$(k0s token create --role {role} --expiry {TOKEN_LIFE}m)
            echo "$token" | {ID_OF_TOKEN} >"$note"; echo "$token""#,
            quote(member.id())
        );
        let token = Token::parse(&self.ask_sponsor(sponsor, "make a token", &script).await?);
        let token =
            token.ok_or_else(|| Fault::Failed(format!("cannot join: what {} gave is no token", sponsor.name)))?;
        Ok(match sponsor.address().filter(|_| member.is_control_plane()) {
            Some(address) => token.led_to(address, self.config.join_port()),
            None => token,
        })
    }
}
