//! One machine that runs HAProxy.

use super::config::{self, sha256};
use super::survey::{self, Survey};
use crate::Controller;
use crate::balancers::picture::Picture;
use crate::balancers::sight::Report;
use crate::clusters::wait::{Fault, Result, require};
use crate::shell::{Service, Shell};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use steading_model::target::{Machine, Object};
use tokio::time::{Instant, sleep, timeout};

const COMMAND_DEADLINE: Duration = Duration::from_secs(300);
const INSTALL_DEADLINE: Duration = Duration::from_secs(900);
const RELOAD_DEADLINE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(250);

struct Program {
    name: &'static str,
    file: &'static str,
    /// Takes a file.
    check: &'static str,
}

const HAPROXY: Program = Program { name: "haproxy", file: "/etc/haproxy/haproxy.cfg", check: "haproxy -c -f" };
const KEEPALIVED: Program =
    Program { name: "keepalived", file: "/etc/keepalived/keepalived.conf", check: "keepalived -t -f" };

/// Installs the packages in `$wanted`.
const INSTALL: &str = r#"has() { command -v "$1" >/dev/null; }
if has apt-get; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update || :
    apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold install --no-install-recommends $wanted
elif has apk; then apk add --quiet --update-cache $wanted
elif has dnf; then dnf --quiet --assumeyes install $wanted
elif has zypper; then zypper --quiet --non-interactive install $wanted
elif has pacman; then pacman --noconfirm --needed -Sy $wanted
else echo "it has none of apt, apk, dnf, zypper and pacman" >&2; exit 1
fi >/dev/null"#;

/// Copies `$file`, unless it is as Steading wrote it or is about to.
const KEEP_ASIDE: &str = r#"same() { [ -f "$2" ] && [ "$(cat "$1")" = "$(cat "$2")" ]; }
if [ -e "$file" ] && ! same "$file" "$file.steading" && ! same "$file" "$file.new"; then
    aside=$file.before-steading number=0
    while [ -e "$aside" ]; do number=$((number + 1)) aside=$file.before-steading.$number; done
    cp -p "$file" "$aside"
fi"#;

/// SELinux allows HAProxy only the ports of web servers otherwise.
const PREPARE: &str = r#"mkdir -p /var/lib/haproxy
if getsebool haproxy_connect_any 2>/dev/null | grep -q off; then setsebool -P haproxy_connect_any 1; fi"#;

pub struct Runner {
    shell: Shell,
    machine: Machine,
}

impl Runner {
    pub async fn open(controller: &Controller, machine: &Object) -> Result<Self> {
        let stack = controller.store.latest().stacks.get(&machine.stack).cloned().unwrap_or_default();
        let shell = Shell::open(controller, &stack, machine).await?;
        Ok(Self { shell, machine: machine.machine().cloned().unwrap_or_default() })
    }

    /// `what` follows "cannot".
    async fn run(&self, what: &str, script: &str, limit: Duration) -> Result<String> {
        let late = |_| Fault::NotYet(format!("no answer in {} s", limit.as_secs()));
        let ended = timeout(limit, self.shell.run(script)).await.map_err(late).and_then(|ended| Ok(ended?));
        ended.map_err(|fault| fault.map(|why| format!("cannot {what}: {why}")))
    }

    async fn survey(&self, picture: &Picture) -> Result<Survey> {
        self.run("look at it", &survey::script(picture, &self.machine), COMMAND_DEADLINE).await.map(Survey)
    }

    pub async fn look(&self, picture: &Picture) -> Result<Report> {
        let survey = self.survey(picture).await?;
        require(survey.version().is_some(), "HAProxy is not running")?;
        require(picture.vip().is_none() || survey.says("runs keepalived"), "keepalived is not running")?;
        Ok(survey.report(picture))
    }

    pub async fn apply(&self, picture: &Picture) -> Result<Report> {
        let mut survey = self.survey(picture).await?;
        self.install(picture, &survey).await?;
        // A member keeps its address while its host is silent.
        let (known, mut picture) = (survey.report(picture).servers, picture.clone());
        for port in &mut picture.ports {
            for server in port.servers.iter_mut().filter(|server| server.address.is_none()) {
                server.address = known.get(&(port.port, server.id.clone())).map(|(address, _)| *address);
            }
        }
        let config = config::haproxy(&picture, &self.machine);
        if survey.version() != Some(&config.version) || survey.get(HAPROXY.file) != Some(&sha256(&config.text)) {
            self.load(&HAPROXY, &config.text, PREPARE).await?;
            survey = self.await_version(&picture, &config.version).await?;
        }
        match config::keepalived(&picture, survey.interface().unwrap_or_default()) {
            Some(_) if survey.interface().is_none() => {
                return Err(Fault::Failed("no interface has the MAC of the NIC that is to hold the VIP".into()));
            }
            Some(text) if !survey.says("runs keepalived") || survey.get(KEEPALIVED.file) != Some(&sha256(&text)) => {
                self.load(&KEEPALIVED, &text, "").await?;
            }
            None if survey.says(KEEPALIVED.file) => self.take_off(&KEEPALIVED).await?,
            _ => {}
        }
        Ok(survey.report(&picture))
    }

    async fn install(&self, picture: &Picture, survey: &Survey) -> Result<()> {
        let lacking = [
            (HAPROXY.name, !survey.says("has haproxy")),
            (KEEPALIVED.name, picture.vip().is_some() && !survey.says("has keepalived")),
            ("socat", survey.says("lacks socat")),
        ];
        let wanted: Vec<_> = lacking.into_iter().filter_map(|(name, is_lacking)| is_lacking.then_some(name)).collect();
        if !wanted.is_empty() {
            let script = format!("wanted='{}'\n{INSTALL}", wanted.join(" "));
            self.run(&format!("install {}", wanted.join(" and ")), &script, INSTALL_DEADLINE).await?;
        }
        Ok(())
    }

    /// The old file stays, and the program goes on with it, unless the new one passes its check.
    async fn load(&self, Program { name, file, check }: &Program, text: &str, prepare: &str) -> Result<()> {
        let init = self.shell.init()?;
        let [enable, is_running, reload, restart] =
            [Service::Enable, Service::IsRunning, Service::Reload, Service::Restart].map(|it| init.command(it, name));
        self.shell.write(&format!("{file}.new"), 0o644, text.as_bytes(), text.len() as u64).await?;
        let script = format!(
            r#"file={file}
            {prepare}
            {check} "$file.new" >&2 || {{ rm -f "$file.new"; exit 1; }}
            {KEEP_ASIDE}
            [ -e "$file.steading" ] || {enable}
            mv -f "$file.new" "$file"; cp "$file" "$file.steading"; sync
            if {is_running}; then {reload}; else {enable}; {restart}; fi >&2"#
        );
        self.run(&format!("have {name} load its config"), &script, COMMAND_DEADLINE).await.map(drop)
    }

    /// A reload only sends a signal, and one that fails leaves the old process serving.
    async fn await_version(&self, picture: &Picture, version: &str) -> Result<Survey> {
        let began = Instant::now();
        loop {
            let is_last_look = began.elapsed() > RELOAD_DEADLINE;
            let survey = self.survey(picture).await?;
            if survey.version() == Some(version) {
                return Ok(survey);
            }
            if is_last_look {
                let why = "HAProxy does not take up its new config; something else may have one of its ports";
                return Err(Fault::Failed(why.into()));
            }
            sleep(PAUSE).await;
        }
    }

    /// Stops the program for good and puts back the file that it had, if it is Steading that has set it up.
    async fn take_off(&self, Program { name, file, .. }: &Program) -> Result<()> {
        let init = self.shell.init()?;
        let [stop, disable] = [Service::Stop, Service::Disable].map(|action| init.command(action, name));
        let script = format!(
            r#"file={file}; [ -e "$file.steading" ] || exit 0
            {disable}; {stop} >&2
            {KEEP_ASIDE}
            if [ -e "$file.before-steading" ]; then mv -f "$file.before-steading" "$file"; else rm -f "$file"; fi
            rm -f "$file.steading"; sync"#
        );
        self.run(&format!("stop {name}"), &script, COMMAND_DEADLINE).await.map(drop)
    }

    pub async fn retire(&self) -> Result<()> {
        self.take_off(&KEEPALIVED).await?;
        self.take_off(&HAPROXY).await
    }

    /// As it stops, keepalived tells the others, and one takes the VIP at once. It starts again at boot.
    pub async fn hand_over(&self) -> Result<()> {
        let stop = self.shell.init()?.command(Service::Stop, KEEPALIVED.name);
        let script = format!("if pidof keepalived >/dev/null; then {stop} >&2; fi");
        self.run("stop keepalived", &script, COMMAND_DEADLINE).await.map(drop)
    }

    /// The kernel is asked, since the processes from before a reload have connections too.
    pub async fn connections(&self, to: &[SocketAddr]) -> Result<u32> {
        let patterns: String = to.iter().map(|peer| format!(" -e ' {} 01 '", as_in_proc(peer))).collect();
        let script = format!("cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep -cF{patterns} || :");
        Ok(self.run("count connections", &script, COMMAND_DEADLINE).await?.trim().parse().unwrap_or(0))
    }
}

/// As a little-endian machine has it in `/proc/net/tcp`.
fn as_in_proc(peer: &SocketAddr) -> String {
    let mut bytes = match peer.ip() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    format!("{}:{:04X}", hex::encode_upper(bytes), peer.port())
}
