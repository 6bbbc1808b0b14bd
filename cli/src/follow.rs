//! Following a run until it ends, or until there is no point in waiting.

use crate::client::{self, Client};
use crate::exit::Exit;
use crate::view::progress::Board;
use crate::view::{self, machines};
use serde_json::json;
use std::time::Duration;
use steading_model::state::{Run, RunState};
use steading_model::target::Outcome;
use steading_proto::rpc::{Overview, RunId, RunUpdate, StatusRequest};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Code;

/// Without `--timeout`, a host that is not back by then is left to do its work later.
const HOST_PATIENCE: Duration = Duration::from_secs(5);
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(30);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// From here on Ctrl-C no longer ends the process, so that it can say what becomes of the run.
pub fn catch_interrupts() -> anyhow::Result<Signal> {
    Ok(signal(SignalKind::interrupt())?)
}

pub async fn follow(
    mut client: Client,
    id: u64,
    timeout: Option<Duration>,
    mut interrupts: Signal,
    json: bool,
) -> anyhow::Result<Exit> {
    let mut follower = Follower {
        id,
        picture: RunUpdate::default(),
        board: Board::new(),
        deadline: timeout.map(|timeout| Instant::now() + timeout),
    };
    let followed = tokio::select! {
        followed = follower.until_end(&mut client) => Some(followed),
        _ = interrupts.recv() => None,
    };
    let Follower { picture, board, .. } = follower;
    let elapsed = board.finish();
    let way_back = format!("`steading run watch {id}` follows it");
    match followed {
        None => {
            eprintln!("\nRun {id} goes on. {way_back}.");
            return Ok(Exit::Interrupted);
        }
        Some(Err(error)) if picture.run.is_none() => return Err(error),
        Some(Err(error)) => {
            view::error(&format!("lost sight of run {id}, which goes on: {error:#}\n{way_back}"));
            return Ok(Exit::Unfinished);
        }
        Some(Ok(())) => {}
    }

    let run = picture.run.clone().unwrap_or_default();
    view::progress::failures(&picture);
    let (exit, verdict) = match run.state() {
        RunState::Succeeded => (Exit::Done, format!("Run {id} is done ({:.1} s).", elapsed.as_secs_f64())),
        RunState::Failed => {
            (Exit::RunFailed, format!("Run {id} failed. Mend the cause and apply again; what was done stays done."))
        }
        RunState::Superseded => (
            Exit::Unfinished,
            format!("A later run of stack {} has taken over from run {id}. `steading run list` shows it.", run.stack),
        ),
        RunState::Running if picture.only_waiting => {
            let failed = run.steps.values().any(|step| step.outcome() == Outcome::Failed);
            let hosts = picture.offline_hosts.join(", ");
            (
                if failed { Exit::RunFailed } else { Exit::Unfinished },
                format!("Run {id} waits for host {hosts}, and goes on when it is back. {way_back}."),
            )
        }
        RunState::Running => (Exit::Unfinished, format!("Run {id} has outlasted --timeout, and goes on. {way_back}.")),
    };
    eprintln!("{verdict}");
    report(&mut client, &run.stack, Some(&run), json).await?;
    Ok(exit)
}

/// The result of `apply` and `destroy`: the stack as it now is.
pub async fn report(client: &mut Client, stack: &str, run: Option<&Run>, json: bool) -> anyhow::Result<()> {
    let overview = match client.status(StatusRequest { stack: stack.into() }).await {
        Err(status) if status.code() == Code::NotFound => Overview::default(),
        other => other?.into_inner(),
    };
    if json {
        let (machines, kept_disks) = (machines::machines_json(&overview), machines::kept_disks_json(&overview));
        return view::json(
            &json!({"run": run.map(view::runs::run_json), "machines": machines, "kept_disks": kept_disks}),
        );
    }
    view::print(&machines::stack_tables(&overview))
}

struct Follower {
    id: u64,
    /// Every update so far, merged.
    picture: RunUpdate,
    board: Board,
    deadline: Option<Instant>,
}

impl Follower {
    async fn until_end(&mut self, client: &mut Client) -> anyhow::Result<()> {
        loop {
            match self.watch(client).await {
                Err(status) if status.code() == Code::NotFound => return Err(status.into()),
                Err(_) => self.board.remark("the controller has gone; reconnecting"),
                Ok(()) => return Ok(()),
            }
            let give_up = Instant::now() + CONTROLLER_PATIENCE;
            *client = loop {
                sleep(RECONNECT_PAUSE).await;
                match client::connect().await {
                    Err(_) if Instant::now() < give_up => {}
                    connected => break connected?,
                }
            };
        }
    }

    async fn watch(&mut self, client: &mut Client) -> Result<(), tonic::Status> {
        let mut updates = client.watch_run(RunId { id: self.id }).await?.into_inner();
        let mut stalled_since = None;
        loop {
            let limit =
                self.deadline.filter(|_| !self.only_booting()).or(stalled_since.map(|since| since + HOST_PATIENCE));
            let update = tokio::select! {
                biased;
                update = updates.message() => update?.ok_or_else(|| tonic::Status::unavailable("the stream has ended"))?,
                () = sleep_until(limit.unwrap_or_else(Instant::now)), if limit.is_some() => return Ok(()),
            };
            let newly_offline = update.offline_hosts.iter().any(|host| !self.picture.offline_hosts.contains(host));
            self.merge(update);
            if self.picture.run.as_ref().is_some_and(|run| run.state() != RunState::Running) {
                return Ok(());
            }
            if newly_offline {
                // If that is the local agent, this starts it again.
                let _ = client::connect().await;
            }
            stalled_since = stalled_since.or_else(|| Some(Instant::now())).filter(|_| self.picture.only_waiting);
        }
    }

    /// Machines that are booting have a deadline of their own, and are reported with their console when it passes.
    fn only_booting(&self) -> bool {
        let steps =
            self.picture.run.iter().flat_map(|run| &run.steps).filter(|(_, step)| step.outcome() == Outcome::Pending);
        self.picture.offline_hosts.is_empty()
            && steps.into_iter().all(|(id, _)| self.picture.progress.get(id).is_some_and(|live| live.created))
    }

    fn merge(&mut self, update: RunUpdate) {
        let mut run = update.run.unwrap_or_default();
        let mut steps = self.picture.run.take().unwrap_or_default().steps;
        steps.append(&mut run.steps);
        self.picture.run = Some(Run { steps, ..run });
        self.picture.progress.extend(update.progress);
        self.picture.consoles.extend(update.consoles);
        (self.picture.offline_hosts, self.picture.only_waiting) = (update.offline_hosts, update.only_waiting);
        self.board.show(&self.picture);
    }
}
