use crate::{Host, Outcome, wait_until};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

/// A command that runs on a host while the test goes on. It ends with the host at the latest.
pub struct Process<'a> {
    host: &'a Host<'a>,
    child: Child,
    /// With the extensions `pid`, `out` and `err`.
    files: PathBuf,
}

impl<'a> Process<'a> {
    pub(crate) fn start(host: &'a Host<'a>, script: &str) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let files = host.path(&format!("process-{}", STARTED.fetch_add(1, Ordering::Relaxed)));
        let output = |extension| File::create(files.with_extension(extension)).unwrap();
        let mut command = host.command(&format!("echo $$ >{}.pid; exec {script}", files.display()));
        let child = command.stdin(Stdio::null()).stdout(output("out")).stderr(output("err")).spawn().unwrap();
        Self { host, child, files }
    }

    fn read(&self, extension: &str) -> String {
        fs::read_to_string(self.files.with_extension(extension)).unwrap_or_default()
    }

    /// Until a line on either output has all of the words, or the command has ended.
    #[track_caller]
    pub fn wait_for_line(&mut self, words: &[&str]) {
        wait_until(&format!("a line has {words:?}"), || {
            let output = self.read("out") + &self.read("err");
            output.lines().any(|line| words.iter().all(|word| line.contains(word)))
                || self.child.try_wait().unwrap().is_some()
        });
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Does nothing if it has ended.
    pub fn signal(&mut self, signal: &str) {
        wait_until("it has started", || self.read("pid").ends_with('\n'));
        if self.child.try_wait().unwrap().is_none() {
            self.host.run(&format!("kill -{signal} {}", self.read("pid")));
        }
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        Outcome { code: self.child.wait().unwrap().code(), stdout: self.read("out"), stderr: self.read("err") }
    }
}
