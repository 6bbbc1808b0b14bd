//! `ready: booted`. Most cloud images have no guest agent, so cloud-init is asked over SSH, with a key that no
//! agent ever sees.

use crate::state::subject;
use crate::{Controller, rollout, ssh};
use anyhow::ensure;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::time::Duration;
use steading_model::state::Stack;
use steading_model::target::{Object, Outcome, Progress};
use tokio::time::{sleep, timeout};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const NO_CLOUD_INIT: u32 = 3;
/// cloud-init writes this file, which anyone may read, as its last act. Its own `status --wait` starts Python,
/// which takes seconds from a guest that is still booting.
const SCRIPT: &str = "sh -c 'test -d /run/cloud-init || exit 3; \
    until test -s /run/cloud-init/result.json; do sleep 1; done; cat /run/cloud-init/result.json'";

enum Verdict {
    Clean,
    Errors(Vec<String>),
    NoCloudInit,
}

pub async fn await_and_record(controller: &Controller, host: &str, mut report: Progress) -> anyhow::Result<()> {
    let state = controller.store.latest();
    let Some((stack, _)) = subject(&state, host, &report) else { return Ok(()) };
    let seconds = state.runs.get(&stack.run).map_or(0, |run| run.ready_timeout_seconds);
    drop(state);

    let mut obstacle = None;
    let waiting = async {
        loop {
            let state = controller.store.latest();
            let (stack, machine) =
                subject(&state, host, &report).filter(|(_, object)| object.generation == report.generation)?;
            // The guest may restart its SSH server or reboot on the way, so no failure is final.
            match ask(controller, stack, machine, &mut obstacle).await {
                Ok(verdict) => return Some(verdict),
                Err(error) => obstacle = Some(format!("{error:#}")),
            }
            sleep(RETRY_PAUSE).await;
        }
    };
    let verdict = timeout(Duration::from_secs(seconds.saturating_sub(report.waited_seconds).into()), waiting).await;
    // First boot does not run again, so neither would its errors go away.
    let conclusive = matches!(verdict, Ok(Some(Verdict::Errors(_))));
    let failure = match verdict {
        Ok(None) => return Ok(()),
        Ok(Some(Verdict::Clean)) => None,
        Ok(Some(Verdict::Errors(errors))) => Some(format!(
            "it is running, but cloud-init reported {}; see /var/log/cloud-init-output.log in the guest",
            summarise(&errors)
        )),
        Ok(Some(Verdict::NoCloudInit)) => {
            Some("it is running, but has no cloud-init to wait for; give it `ready: ssh`".into())
        }
        Err(_) => Some(format!(
            "gave up after waiting {seconds} s for cloud-init to finish{}",
            obstacle.map(|why| format!(": {why}")).unwrap_or_default()
        )),
    };
    report.set_outcome(if failure.is_some() { Outcome::Failed } else { Outcome::Reached });
    report.message = failure.unwrap_or_default();
    rollout::record(controller, host, vec![report], conclusive).await
}

async fn ask(
    controller: &Controller,
    stack: &Stack,
    machine: &Object,
    obstacle: &mut Option<String>,
) -> anyhow::Result<Verdict> {
    #[derive(Deserialize)]
    struct ResultFile {
        v1: Summary,
    }
    #[derive(Deserialize)]
    struct Summary {
        errors: Vec<String>,
    }

    let mut session = ssh::Session::open(controller, stack, machine).await?;
    session.log_in(&ssh::user(stack, machine), &ssh::private_key(controller, stack)?).await?;
    // Only now: until cloud-init has installed our key, the server may have the image's own host key.
    session.record_host_key(controller, machine).await?;
    *obstacle = None;
    let (status, output) = session.run(SCRIPT).await?;
    if status == NO_CLOUD_INIT {
        return Ok(Verdict::NoCloudInit);
    }
    ensure!(status == 0, "the check in the guest ended with status {status}");
    let errors = serde_json::from_slice::<ResultFile>(&output)?.v1.errors;
    Ok(if errors.is_empty() { Verdict::Clean } else { Verdict::Errors(errors) })
}

/// Names the modules alone. The rest of an error can quote first-boot data, and this text is stored unsealed.
fn summarise(errors: &[String]) -> String {
    let is_module = |name: &&str| {
        name.len() <= 40 && name.chars().all(|letter| letter.is_ascii_lowercase() || "-_".contains(letter))
    };
    let module =
        |error: &'_ String| Some(error.strip_prefix("('")?.split('\'').next().filter(is_module)?.replace('-', "_"));
    let modules: BTreeSet<_> = errors
        .iter()
        .filter_map(module)
        .map(|name| if name == "scripts_user" { "runcmd or a script".into() } else { name })
        .collect();
    if modules.is_empty() { "errors".into() } else { format!("errors in {}", Vec::from_iter(modules).join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_names_modules_and_quotes_nothing() {
        let errors =
            ["('scripts-user', RuntimeError('hunter2'))", "('write_files', OSError())", "hunter2"].map(String::from);
        assert_eq!(summarise(&errors), "errors in runcmd or a script, write_files");
        assert_eq!(summarise(&errors[2..]), "errors");
    }
}
