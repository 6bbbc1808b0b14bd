//! Following tasks. An answer of 200 only means that a worker has started.

use super::{Loose, Method, Node, Parameters, Result, escape, parameters};
use serde_json::Value;
use std::time::Duration;
use steading_driver::Step;
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// The node that runs the task, which for a clone is the template's.
fn node_of(upid: &str) -> &str {
    upid.split(':').nth(1).unwrap_or_default()
}

impl Node {
    /// Makes a call and follows its task to the end. Returns the task's type.
    pub async fn run(
        &self,
        method: Method,
        path: &str,
        parameters: &Parameters,
        step: Option<&Step<'_>>,
        doing: &str,
    ) -> Result<String> {
        step.inspect(|step| step.doing(doing));
        let upid = self.call(method, path, parameters).await?.text();
        if !upid.is_empty() {
            self.follow(&upid, step, doing).await??;
        }
        Ok(upid.split(':').nth(5).unwrap_or_default().into())
    }

    /// The inner result is the task's.
    pub async fn follow(&self, upid: &str, step: Option<&Step<'_>>, doing: &str) -> Result<Result<()>> {
        let path = format!("/nodes/{}/tasks/{}", node_of(upid), escape(upid));
        let (began, mut lines_read) = (Instant::now(), 0);
        let mut next_progress = began + PROGRESS_INTERVAL;
        let exit = loop {
            // Whatever its length, a task's end is noticed an eighth of that late at most.
            sleep((began.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
            let status = self.get(&format!("{path}/status")).await?;
            if status["status"] != "running" {
                break status["exitstatus"].text();
            }
            if let Some(step) = step.filter(|_| Instant::now() >= next_progress) {
                let lines = self.log(&path, lines_read).await?;
                lines_read += lines.len();
                if let Some((done, total)) = lines.iter().rev().find_map(|line| transferred(line)) {
                    step.transferring(doing, done, total);
                }
                next_progress = Instant::now() + PROGRESS_INTERVAL;
            }
        };
        if exit == "OK" {
            return Ok(Ok(()));
        }
        let log = self.log(&path, 0).await.unwrap_or_default();
        let after = |marker: &'static str| log.iter().filter_map(move |line| Some(line.split_once(marker)?.1.trim()));
        if exit.starts_with("WARNINGS") {
            let warnings = Some(after("WARN: ").collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty());
            step.inspect(|step| step.remark(format!("Proxmox warned: {}", warnings.unwrap_or(exit))));
            return Ok(Ok(()));
        }
        // These say only that it failed, and leave the reason to the log.
        let reason = match exit.as_str() {
            "migration aborted" | "migration problems" => after("ERROR: ").next().map(String::from),
            vague if vague.contains("QEMU exited with code") => {
                log.iter().rev().find(|line| !line.contains(vague)).cloned()
            }
            vague if vague.contains("copy failed") => after("qemu-img: ").next().map(String::from),
            _ => None,
        };
        Ok(Err(self.judge(&reason.map_or(exit.clone(), |reason| format!("{exit}: {reason}")))))
    }

    async fn log(&self, task_path: &str, start: usize) -> Result<Vec<String>> {
        // A limit of 0 would ignore the start.
        let range = parameters([("start", &start), ("limit", &100_000)]);
        let lines = self.call(Method::GET, &format!("{task_path}/log"), &range).await?;
        Ok(lines.items().iter().map(|line| line["t"].text()).collect())
    }

    pub async fn tasks(&self, node: &str, filter: Parameters) -> Result<Vec<Value>> {
        Ok(self.call(Method::GET, &format!("/nodes/{node}/tasks"), &filter).await?.items().to_vec())
    }

    /// Waits for whatever is being done to a VM, by an earlier life of this agent or by anyone else. Most tasks leave no
    /// sign in its config. Returns whether there was any.
    pub async fn await_tasks(&self, node: &str, vmid: u32, step: Option<&Step<'_>>) -> Result<bool> {
        let changes_it = |task: &Value| {
            let (kind, id) = (task["type"].text(), task["id"].text());
            // The ID of a reassignment is `FROM-DISK>TO-DISK`. That of a clone is its template's.
            let names_it = id.split('>').any(|end| end.split('-').next() == Some(&vmid.to_string()));
            names_it && (kind.starts_with("qm") || kind == "resize") && kind != "qmclone"
        };
        let mut busy = self.tasks(node, parameters([("source", &"active"), ("limit", &1000)])).await?;
        busy.retain(changes_it);
        for task in &busy {
            let doing = format!("waiting for the Proxmox task {}", task["type"].text());
            step.inspect(|step| step.doing(&doing));
            // What it has left is looked at afterwards, however it ends.
            let _ = self.follow(&task["upid"].text(), step, &doing).await?;
        }
        Ok(!busy.is_empty())
    }
}

/// From a line such as `drive-scsi0: transferred 1.5 GiB of 10.0 GiB (15.00%) in 3s`.
fn transferred(line: &str) -> Option<(u64, u64)> {
    let bytes = |number: &str, unit: &str| {
        let power = ["B", "KiB", "MiB", "GiB", "TiB"].iter().position(|known| *known == unit)?;
        Some((number.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64) as u64)
    };
    match line.split_once("transferred ")?.1.split(' ').collect::<Vec<_>>().as_slice() {
        [done, done_unit, "of", total, unit, ..] => bytes(done, done_unit).zip(bytes(total, unit)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_read_from_copies_mirrors_and_migrations() {
        assert_eq!(transferred("transferred 0.0 B of 128.0 MiB (0.00%)"), Some((0, 128 << 20)));
        assert_eq!(transferred("drive-scsi0: transferred 1.5 GiB of 2.0 GiB (75.00%) in 3s"), Some((3 << 29, 2 << 30)));
        assert_eq!(transferred("migration active, transferred 1.0 KiB of 1.0 GiB VM-state"), Some((1024, 1 << 30)));
        assert_eq!(transferred("TASK OK"), None);
    }
}
