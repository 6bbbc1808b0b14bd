use crate::{Host, wait_until};
use std::fs;

/// How much of its log a daemon shows when its test fails.
const LOG_TAIL: usize = 60;
const AGENT: &str = "steading-agent";

/// A controller or an agent, which can be stopped and started again. Its state is in the host's folder of that name.
///
/// Unlike a [`crate::Process`], it is a child of the host's init: `nsenter` would stop along with a paused child.
pub struct Daemon<'a> {
    pub host: &'a Host<'a>,
    kind: &'static str,
    program: &'static str,
}

impl<'a> Daemon<'a> {
    pub fn controller(host: &'a Host<'a>) -> Self {
        Self { host, kind: "controller", program: "steading controller" }
    }

    pub fn agent(host: &'a Host<'a>) -> Self {
        Self::named_agent(host, "agent")
    }

    /// For a host that runs several.
    pub fn named_agent(host: &'a Host<'a>, name: &'static str) -> Self {
        Self { host, kind: name, program: AGENT }
    }

    fn read(&self, extension: &str) -> String {
        fs::read_to_string(self.host.path(&format!("{}.{extension}", self.kind))).unwrap_or_default()
    }

    /// As its host knows it.
    pub fn pid(&self) -> String {
        self.read("pid").trim().into()
    }

    /// For a controller, this waits until it serves.
    #[track_caller]
    pub fn start(&self) {
        self.start_with("");
    }

    /// `variables` are assignments, as in a shell.
    #[track_caller]
    pub fn start_with(&self, variables: &str) {
        let Self { kind, program, .. } = self;
        let earlier = self.log().len();
        let supervise = format!(
            "{variables} {program} run --state-dir {kind} & echo $! >{kind}.pid; wait $!; echo $? >{kind}.exit"
        );
        self.host
            .run(&format!("rm -f {kind}.pid {kind}.exit; setsid -f bash -c '{supervise}' </dev/null &>>{kind}.log"))
            .ok();
        wait_until(&format!("the {kind} on {} has started", self.host.name), || {
            assert_eq!(self.exit_code(), None, "the {kind} on {} has ended at once", self.host.name);
            self.read("pid").ends_with('\n') && (*program == AGENT || self.log()[earlier..].contains("serving"))
        });
    }

    /// `None` while it runs, and after a power cut.
    pub fn exit_code(&self) -> Option<i32> {
        self.read("exit").strip_suffix('\n')?.parse().ok()
    }

    #[track_caller]
    pub fn signal(&self, signal: &str) {
        self.host.run(&format!("kill -{signal} {}", self.read("pid"))).ok();
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> i32 {
        wait_until(&format!("the {} on {} has ended", self.kind, self.host.name), || self.exit_code().is_some());
        self.exit_code().unwrap()
    }

    #[track_caller]
    pub fn kill(&self) {
        self.signal("KILL");
        self.wait_for_exit();
    }

    /// For one that may end by itself at any moment. Returns its exit code.
    #[track_caller]
    pub fn kill_if_running(&self) -> i32 {
        if self.exit_code().is_none() {
            self.host.run(&format!("kill -KILL {}", self.read("pid")));
        }
        self.wait_for_exit()
    }

    #[track_caller]
    pub fn stop(&self) {
        self.signal("TERM");
        assert_eq!(self.wait_for_exit(), 0, "the {} on {} did not stop cleanly", self.kind, self.host.name);
    }

    /// Of every start so far.
    pub fn log(&self) -> String {
        self.read("log")
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() && !log.is_empty() {
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_TAIL)..].join("\n");
            eprintln!("The {} on {}:\n{tail}\n", self.kind, self.host.name);
        }
    }
}
