//! `ready: booted`. Most cloud images have no guest agent, so cloud-init is asked over SSH, with a key that no
//! agent ever sees.

use super::reports::{current, current_excerpt, record};
use crate::{Controller, ssh};
use anyhow::ensure;
use std::time::Duration;
use steading_driver::first_boot::{self, RESULT_FILE};
use steading_model::state::Stack;
use steading_model::target::{FirstBootResult, Object, Outcome, Progress};
use tokio::time::{sleep, timeout};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const NO_CLOUD_INIT: u32 = 3;

/// Takes the report of a machine that is ready in every other way, and keeps its remark.
pub async fn await_and_record(controller: &Controller, host: &str, mut report: Progress) -> anyhow::Result<()> {
    let seconds = controller.store.peek(|state| {
        let (stack, _) = current(state, host, &report)?;
        Some(state.run(stack.run).map_or(0, |run| run.ready_timeout_seconds))
    });
    let Some(seconds) = seconds else { return Ok(()) };

    let mut obstacle = None;
    let waiting = async {
        if let Some(told) = &report.first_boot_result {
            return Some(Some(told.clone()));
        }
        loop {
            let (stack, machine) = &current_excerpt(controller, host, &report)?;
            // The guest may restart its SSH server or reboot on the way, so no failure is final.
            match ask(controller, stack, machine, &mut obstacle).await {
                Ok(result) => return Some(result),
                Err(error) => obstacle = Some(format!("{error:#}")),
            }
            sleep(RETRY_PAUSE).await;
        }
    };
    let verdict = timeout(Duration::from_secs(seconds.saturating_sub(report.waited_seconds).into()), waiting).await;
    // First boot does not run again, so neither would its errors go away.
    let conclusive = matches!(&verdict, Ok(Some(Some(result))) if !result.errors.is_empty());
    let failure = match verdict {
        Ok(None) => return Ok(()),
        Ok(Some(Some(FirstBootResult { errors }))) => conclusive.then(|| {
            format!("it is running, but cloud-init reported {errors}; see /var/log/cloud-init-output.log in the guest")
        }),
        Ok(Some(None)) => Some("it is running, but has no cloud-init to wait for; give it `ready: ssh`".into()),
        Err(_) => Some(format!(
            "gave up after waiting {seconds} s for cloud-init to finish{}",
            obstacle.map(|why| format!(": {why}")).unwrap_or_default()
        )),
    };
    if let Some(failure) = failure {
        (report.outcome, report.message) = (Outcome::Failed.into(), failure);
    }
    record(controller, host, vec![report], conclusive).await
}

/// `None` if the guest has no cloud-init.
async fn ask(
    controller: &Controller,
    stack: &Stack,
    machine: &Object,
    obstacle: &mut Option<String>,
) -> anyhow::Result<Option<FirstBootResult>> {
    let mut session = ssh::Session::open(controller, stack, machine).await?;
    session.log_in(&ssh::user(stack, machine), &ssh::private_key(controller, stack)?).await?;
    // Only now: until cloud-init has installed our key, the server may have the image's own host key.
    session.record_host_key(controller, machine).await?;
    *obstacle = None;
    // cloud-init's own `status --wait` starts Python, which takes seconds from a guest that is still booting.
    let script = format!(
        "sh -c 'test -d /run/cloud-init || exit {NO_CLOUD_INIT}; \
         until test -s {RESULT_FILE}; do sleep 1; done; cat {RESULT_FILE}'"
    );
    let (status, output) = session.run(&script).await?;
    if status == NO_CLOUD_INIT {
        return Ok(None);
    }
    ensure!(status == 0, "the check in the guest ended with status {status}");
    Ok(Some(first_boot::parse(&output)?))
}
