//! The scripts that look at a member and change it. All that a new leader needs to know is in files there.

use super::K0s;
use crate::clusters::dial::BRIEF;
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result};
use crate::shell::{Init, Service, Shell, ShellError, quote};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

pub const PROGRAM: &str = "/usr/local/bin/k0s";
pub const CONFIG: &str = "/etc/k0s/k0s.yaml";
/// Where k0sctl has it too.
pub const TOKEN: &str = "/etc/k0s/k0stoken";
/// The ID of a token that has yet to be invalidated, and the boot in which it came.
pub const TICKET: &str = "/etc/k0s/steading-ticket";
pub const PKI: &str = "/var/lib/k0s/pki";
/// What k0s was last started with. `k0s reset` takes it away.
const STAMP: &str = "/var/lib/k0s/steading";
/// Changes whenever Steading has started or reset k0s, as the boot ID does with a boot.
const LIFE: &str = "/run/steading-k0s/life";
pub const RUN: &str = "/run/steading-k0s";
/// Whether k0s would go on as a member, rather than join or found.
pub const HAS_IDENTITY: &str = "{ [ -e /var/lib/k0s/etcd/member/snap/db ] || [ -e /var/lib/k0s/kubelet.conf ]; }";
pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Up to 1.31.1 at least, `k0s reset` deletes the data of persistent volumes that are still mounted, as a DaemonSet's are.
const UNMOUNT_VOLUMES: &str = r#"volumes() { grep -o ' /var/lib/k0s/kubelet/[^ ]*' /proc/mounts; }
volumes | sort -r | while read -r path; do umount -l "$(printf %b "$path")" || :; done
! volumes >/dev/null || { echo "its pods' volumes stay mounted" >&2; exit 1; }"#;
/// In minutes: after this a join is begun again, well before its token expires.
pub const JOIN_PATIENCE: u32 = 10;
/// k0s gets 90 s to stop, and a first start unpacks its programs.
pub const ORDER: Duration = Duration::from_secs(300);
pub const LOOK: Duration = Duration::from_secs(3 * BRIEF.as_secs());

/// A member at one moment.
#[derive(Clone)]
pub struct Seen {
    /// The kernel's, and then the mark of k0s's last start.
    pub boot_id: String,
    pub machine: String,
    /// Which program, and which settings, Steading last started it with.
    pub stamp: Option<(String, String)>,
    pub has_identity: bool,
    pub authority: String,
    pub ticket: Option<Ticket>,
    /// Of `k0s status`. Null unless it runs.
    pub status: Value,
    /// Names and peer URLs. Null unless its etcd answers.
    pub etcd: Value,
}

#[derive(Clone)]
pub struct Ticket {
    pub id: String,
    /// A reboot or a long time has come between.
    pub is_stale: bool,
}

impl Seen {
    fn parse(text: &str) -> Self {
        let line = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')).map(str::trim);
        let word = |key| line(key).unwrap_or_default();
        let pair = |key| line(key)?.split_once(' ');
        let json = |key| serde_json::from_str::<Value>(word(key)).unwrap_or_default();
        Self {
            boot_id: format!("{}/{}", word("boot"), word("life")),
            machine: word("machine").into(),
            stamp: pair("stamp").map(|(program, settings)| (program.into(), settings.into())),
            has_identity: word("identity") == "yes",
            authority: word("authority").into(),
            ticket: pair("ticket")
                .map(|(id, boot)| Ticket { id: id.into(), is_stale: boot != word("boot") || !word("old").is_empty() }),
            status: json("status"),
            etcd: json("etcd")["members"].take(),
        }
    }

    pub fn runs(&self) -> bool {
        self.status["Pid"].as_u64().is_some_and(|pid| pid != 0)
    }

    /// It ends up on the user's terminal.
    pub fn version(&self) -> String {
        self.status["Version"].as_str().unwrap_or_default().chars().filter(char::is_ascii_graphic).take(40).collect()
    }

    /// It is a control plane that can let others in.
    pub fn is_sponsor(&self) -> bool {
        self.etcd.is_object() && self.ticket.is_none()
    }

    /// It was to join, but has an etcd of its own. Before 1.32, k0s starts one if it restarts with only the keys.
    pub fn has_strayed(&self) -> bool {
        self.ticket.is_some() && self.etcd.as_object().is_some_and(|members| members.len() == 1)
    }
}

fn survey(member: &Member) -> String {
    let etcd = match member.is_control_plane() {
        true => r#"[ -z "$status" ] || echo "etcd $(timeout 10 k0s etcd member-list 2>/dev/null | tr -d '\n')""#,
        false => "",
    };
    // The marks come first, so that none is newer than what is said of k0s.
    format!(
        r#"say() {{ echo "$1 $(cat "$2" 2>/dev/null | tr -d '\n')"; }}
        say boot {BOOT_ID}; say life {LIFE}; say stamp {STAMP}; say ticket {TICKET}; say authority {PKI}/ca.crt
        echo "machine $(uname -m)"; echo "old $(find {TICKET} -mmin +{JOIN_PATIENCE} 2>/dev/null)"
        if {HAS_IDENTITY}; then echo identity yes; fi
        status=$(timeout 10 k0s status --out json 2>/dev/null | tr -d '\n'); printf 'status %s\n' "$status"
        {etcd}"#
    )
}

fn service(member: &Member) -> &'static str {
    if member.is_control_plane() { "k0scontroller" } else { "k0sworker" }
}

/// Whatever state the service is in, and if there is none.
pub fn stop(init: Init, member: &Member) -> String {
    let [stop, is_running] = [Service::Stop, Service::IsRunning].map(|action| init.command(action, service(member)));
    format!("{stop} 2>/dev/null || ! {is_running} || {{ echo 'k0s does not stop' >&2; exit 1; }}")
}

pub fn start(init: Init, member: &Member) -> String {
    init.command(Service::Start, service(member))
}

/// Makes the staged program the installed one.
pub fn swap() -> String {
    format!("if [ -e {PROGRAM}.next ]; then mv -f {PROGRAM}.next {PROGRAM}; fi")
}

fn new_life() -> String {
    format!("cat /proc/sys/kernel/random/uuid >{LIFE}")
}

impl K0s<'_> {
    async fn shell(&self, member: &Member) -> Result<Arc<Shell>> {
        if let Some(kept) = self.shells.get(member) {
            return Ok(kept);
        }
        let state = self.cluster.controller.store.latest();
        let stack = state.stack(&member.object.stack).ok_or(Fault::NotYet("is no longer in the record".into()))?;
        let shell = Shell::open(self.cluster.controller, stack, &member.object).await.map_err(Fault::from);
        Ok(self
            .shells
            .keep(member, shell.map_err(|fault| fault.map(|why| format!("cannot be reached: {why}")))?.into()))
    }

    /// Its faults read on from the member's name. `what` follows "cannot".
    pub(super) async fn on<T, F>(
        &self,
        member: &Member,
        what: &str,
        limit: Duration,
        work: impl FnOnce(Arc<Shell>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, ShellError>>,
    {
        let ended = timeout(limit, work(self.shell(member).await?)).await;
        let ended = ended.unwrap_or_else(|_| Err(ShellError::Unreachable("it does not answer".into())));
        if matches!(ended, Err(ShellError::Unreachable(_))) {
            self.shells.forget(member);
        }
        ended.map_err(|error| Fault::from(error).map(|why| format!("cannot {what}: {why}")))
    }

    pub(super) async fn ask(&self, member: &Member, what: &str, script: &str) -> Result<String> {
        self.on(member, what, LOOK, |shell| async move { shell.run(script).await }).await
    }

    /// A script writes to files, so it goes on when its leader is gone, and the next waits for it. Services must not
    /// inherit the lock.
    pub(super) async fn order(
        &self,
        member: &Member,
        what: &str,
        script: impl FnOnce(Init) -> String,
    ) -> Result<String> {
        self.on(member, what, ORDER, |shell| async move {
            let script = format!(
                "mkdir -p -m 700 {RUN}; exec 9>{RUN}/lock; flock 9; trap 'cat {RUN}/out; cat {RUN}/err >&2' EXIT
                (\n{}\n) >{RUN}/out 2>{RUN}/err 9>&-",
                script(shell.init()?)
            );
            shell.run(&script).await
        })
        .await
    }

    pub(super) async fn put(&self, member: &Member, path: &str, mode: u32, text: &str) -> Result<()> {
        let write =
            |shell: Arc<Shell>| async move { shell.write(path, mode, text.as_bytes(), text.len() as u64).await };
        self.on(member, "take a file", LOOK, write).await
    }

    pub(super) async fn look(&self, member: &Member) -> Result<Seen> {
        // A machine that is going down or coming up fails in all manner of ways.
        let survey = |shell: Arc<Shell>| async move {
            shell.run(&survey(member)).await.map_err(|error| ShellError::Unreachable(error.to_string()))
        };
        let seen = Seen::parse(&self.on(member, "be looked at", LOOK, survey).await?);
        if !seen.authority.is_empty() && !self.is_our_authority(&seen.authority) {
            return Err(Fault::Failed(
                "has the k0s of another cluster; `k0s reset` there lets it join this one".into(),
            ));
        }
        Ok(seen)
    }

    pub(super) fn is_our_authority(&self, pem: &str) -> bool {
        pem.split_whitespace().collect::<String>()
            == self.authority.certificate_pem().split_whitespace().collect::<String>()
    }

    pub(super) fn flags(&self, member: &Member) -> Vec<String> {
        let mut flags = Vec::new();
        if member.is_control_plane() {
            flags.extend(["controller".into(), format!("--config={CONFIG}")]);
            flags.extend(
                ["--enable-worker", "--no-taints"].map(String::from).into_iter().filter(|_| self.is_node(member)),
            );
        } else {
            flags.push("worker".into());
        }
        if self.is_node(member) {
            let address = member.address().map(|address| format!(" --node-ip={address}")).unwrap_or_default();
            flags.push(format!("--kubelet-extra-args=--hostname-override={}{address}", member.hostname));
        }
        flags
    }

    /// For a member whose k0s is stopped. Given a token file, even a spent one, k0s never founds a cluster.
    pub(super) fn launch(&self, init: Init, member: &Member, founds: bool) -> String {
        let flags: Vec<_> = self.flags(member).iter().map(|flag| quote(flag)).collect();
        let token = if founds { String::new() } else { format!(" --token-file={TOKEN}") };
        let (program, settings) = self.stamp(member);
        [
            swap(),
            format!("mkdir -p /etc/k0s; [ -e {TOKEN} ] || (umask 077; echo '# Not needed.' >{TOKEN})"),
            format!("if [ -e {CONFIG}.next ]; then mv -f {CONFIG}.next {CONFIG}; fi"),
            // Kubernetes tells nodes apart by it, and Alpine has none.
            "[ -s /etc/machine-id ] || tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id".into(),
            format!("{PROGRAM} install {}{token} --force >/dev/null", flags.join(" ")),
            format!("{} >/dev/null", start(init, member)),
            format!("mkdir -p /var/lib/k0s; echo {} >{STAMP}; sync", quote(&format!("{program} {settings}"))),
            new_life(),
        ]
        .join("\n")
    }

    /// `k0s reset` also fails over leftovers that do not matter here.
    pub(super) async fn reset(&self, member: &Member) -> Result<()> {
        let script = |init| {
            let reset = format!("[ ! -x {PROGRAM} ] || k0s reset >&2 || ! {HAS_IDENTITY}");
            let forget = format!("rm -f {STAMP} {TOKEN} {TICKET}");
            [stop(init, member), UNMOUNT_VOLUMES.into(), reset, forget, new_life()].join("\n")
        };
        self.order(member, "reset k0s", script).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_joiner_that_is_alone_in_etcd_has_strayed() {
        let has_strayed = |ticket: &str, members: &str| {
            Seen::parse(&format!("boot b\nticket {ticket}\netcd {{\"members\": {members}}}")).has_strayed()
        };
        let (one, two) = (r#"{"a": "x"}"#, r#"{"a": "x", "b": "y"}"#);
        assert!(has_strayed("abc123 b", one));
        assert!(!has_strayed("", one) && !has_strayed("abc123 b", two) && !has_strayed("abc123 b", "null"));
    }

    #[test]
    #[ignore = "needs user namespaces"]
    fn a_reset_cannot_reach_the_data_in_a_pods_volume() {
        let run = |before: &str| {
            let script = format!(
                r#"mount -t tmpfs none /var/lib; cd /var/lib; pod='k0s/kubelet/pods/a b'
                mkdir -p volume "$pod"; echo kept >volume/data; mount --bind volume "$pod"; mount --bind volume "$pod"
                {before}
                {UNMOUNT_VOLUMES}
                rm -r k0s; cat volume/data"#
            );
            std::process::Command::new("unshare").args(["-rm", "sh", "-ec", &script]).output().unwrap()
        };
        assert_eq!(run("").stdout, b"kept\n");
        let stuck = run("umount() { false; }");
        assert!(!stuck.status.success() && stuck.stderr == b"its pods' volumes stay mounted\n", "{stuck:?}");
    }
}
