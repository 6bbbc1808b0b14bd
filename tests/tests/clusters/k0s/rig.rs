//! A host with the stand-ins for k0s, its releases and its guests.

use serde_json::Value;
use std::fs;
use steading_tests::{Host, Process, WebServer, wait_until};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/k0s");
pub const OLD: &str = "v1.34.1+k0s.0";
pub const NEW: &str = "v1.35.0+k0s.0";
/// The settings that give a machine a quick guest.
pub const QUICK: &str = "image: halt, memory: 32MiB, disk: 8MiB, user: root, ready: ssh";

pub struct Rig<'a> {
    pub host: &'a Host<'a>,
    pub releases: WebServer,
    _helpers: [Process<'a>; 2],
}

/// Of a version's program, as a URL has it.
pub fn file(version: &str) -> String {
    format!("k0s-{version}-amd64").replace('+', "%2B")
}

impl<'a> Rig<'a> {
    pub fn set_up(host: &'a Host<'a>) -> Self {
        let source = fs::read_to_string(format!("{FOLDER}/k0s")).unwrap();
        for version in [OLD, NEW] {
            // Hosts refuse a download that is all text, which would be an error page.
            host.write(&file(version), source.replace("@VERSION@", version).replace("@BINARY@", "\x01"));
        }
        host.run("sha256sum --binary k0s-v* | sed s/%2B/+/ >sha256sums.txt").ok();
        let _helpers = ["core", "guests"].map(|name| host.start(&format!("{FOLDER}/{name}")));
        Self { host, releases: WebServer::start(host), _helpers }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.host.path(name)).unwrap_or_default()
    }

    pub fn await_event(&self, event: &str) {
        wait_until(event, || self.read("journal").contains(event));
    }

    /// The events since the last call that have any of these words. None may be a violation.
    #[track_caller]
    pub fn events(&self, words: &[&str]) -> Vec<String> {
        let journal = self.read("journal");
        self.host.write("journal", "");
        assert!(!journal.contains("VIOLATION"), "{journal}");
        journal.lines().filter(|line| words.iter().any(|word| line.contains(word))).map(String::from).collect()
    }

    /// The leader is killed at the event, where the file `hold` stops the join. The next finishes it, and leaves no token.
    #[track_caller]
    pub fn apply_with_leader_killed(&self, spec: &str, hold: &str, event: &str) {
        self.host.write(hold, "");
        self.host.write("s.yaml", spec);
        let applying = self.host.start("steading apply s.yaml --yes");
        self.await_event(event);
        let processes = self.host.run("cat /proc/[0-9]*/cmdline 2>/dev/null || :").stdout;
        self.host.kill_local("controller");
        fs::remove_file(self.host.path(hold)).unwrap();
        drop(applying);
        self.host.apply(spec, "").exits(0);
        self.assert_no_token_is_left(&processes);
    }

    /// With the kubeconfig that Steading gives out.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        let kubectl = format!("$STEADING_TEST_TOOLS/kubectl --kubeconfig kubeconfig --cache-dir cache {arguments}");
        self.host.run(&format!("steading cluster kubeconfig >kubeconfig; {kubectl}")).ok()
    }

    #[track_caller]
    pub fn names(&self, kind: &str) -> String {
        self.kubectl(&format!("get {kind} --output 'jsonpath={{.items[*].metadata.name}}'"))
    }

    #[track_caller]
    pub fn ssh(&self, machine: &str, script: &str) -> String {
        self.host.run(&format!("steading ssh {machine} -- '{script}'")).ok()
    }

    /// Each member as `NAME VERSION KUBELET`.
    #[track_caller]
    pub fn healthy(&self) -> Vec<String> {
        let health = self.host.run("steading cluster health --json").json();
        let line = |node: &Value| ["name", "version", "kubelet"].map(|key| node[key].as_str().unwrap_or("")).join(" ");
        health["nodes"].as_array().unwrap().iter().map(|node| line(node).trim().to_owned()).collect()
    }

    /// That every token has been invalidated, and that none is in what Steading has printed, logged or left on a guest.
    #[track_caller]
    pub fn assert_no_token_is_left(&self, printed: &str) {
        assert_eq!(self.names("secrets --namespace kube-system"), "");
        let logs = self.read("home/local/controller.log") + &self.read("home/local/agent.log") + printed;
        let (secrets, gzip_in_base64) = (self.read("secrets"), "H4sI");
        assert!(!secrets.is_empty() && secrets.lines().chain([gzip_in_base64]).all(|secret| !logs.contains(secret)));
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.host.run("tail -n 20 journal process-*.err guests/*/var/log/{boot,k0s.log} || :").stdout
            );
        }
    }
}
