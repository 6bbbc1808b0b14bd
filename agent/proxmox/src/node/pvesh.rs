//! The API as `root@pam` itself, for what no token may do.

use super::{Node, Parameters, Result};
use std::process::Stdio;
use steading_driver::DriverError;
use tokio::process::Command;

pub(super) const PROGRAM: &str = "/usr/bin/pvesh";

impl Node {
    /// Only for calls that start no task: pvesh exits with 0 when a task fails. Returns its standard output.
    pub async fn as_root(&self, verb: &str, path: &str, parameters: &Parameters) -> Result<Vec<u8>> {
        let _turn = self.commands.acquire().await;
        let program = self.options.path(PROGRAM);
        tracing::debug!(verb, path, "pvesh");
        let output = Command::new(&program)
            .args([verb, path])
            .args(parameters.iter().flat_map(|(key, value)| [format!("--{key}"), value.clone()]))
            .args(["--output-format", "json"])
            .stdin(Stdio::null())
            .output()
            .await
            .map_err(|error| DriverError::Failed(format!("cannot run {}: {error}", program.display())))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        // A refused parameter is followed by the command's usage.
        let lines: Vec<_> = complaint.lines().filter(|line| !line.starts_with("pvesh ") && !line.is_empty()).collect();
        Err(self.judge(&if lines.is_empty() {
            format!("pvesh ended with {}", output.status)
        } else {
            lines.join("; ")
        }))
    }
}
