//! Following a run until it ends, or until there is no point in waiting.

use crate::client::{self, Client};
use crate::exit::Exit;
use crate::view::progress::Board;
use crate::view::{self, machines};
use serde_json::json;
use signal_hook::{consts::SIGINT, flag::register_conditional_shutdown};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use steading_model::state::{Run, RunState};
use steading_model::target::Outcome;
use steading_proto::link::LinkError;
use steading_proto::rpc::{Overview, RunId, RunUpdate, StatusRequest};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Code;

/// Without `--timeout`, a host that is not back by then is left to do its work later.
const HOST_PATIENCE: Duration = Duration::from_secs(5);
/// Agents may take longer than we did to notice that the leader has gone.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(20);
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// Whether Ctrl-C ends the process. A handler cannot be taken away again, so this stands in for the default.
static INTERRUPTS_END: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// While it lives, Ctrl-C does not end the process, so that it can say what becomes of the run.
pub struct Interrupts(Signal);

pub fn catch_interrupts() -> anyhow::Result<Interrupts> {
    let caught = signal(SignalKind::interrupt())?;
    INTERRUPTS_END.store(false, Ordering::SeqCst);
    register_conditional_shutdown(SIGINT, Exit::Interrupted.code(), INTERRUPTS_END.clone())?;
    Ok(Interrupts(caught))
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        INTERRUPTS_END.store(true, Ordering::SeqCst);
    }
}

/// How a command's part in a run has ended.
pub enum Ending {
    NothingToDo {
        stack: String,
        /// If the plan came with one.
        overview: Option<Box<Overview>>,
    },
    Detached {
        id: u64,
        stack: String,
    },
    /// The run goes on, and how far it has come is not known.
    OutOfSight(Exit),
    Seen(Exit, Run),
}

impl Ending {
    pub fn exit(&self) -> Exit {
        match self {
            Self::NothingToDo { .. } | Self::Detached { .. } => Exit::Done,
            Self::OutOfSight(exit) | Self::Seen(exit, _) => *exit,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let Self::Seen(_, run) = self { Some(run) } else { None }
    }

    /// Prints the command's result.
    pub async fn report(self, client: &mut Client, json: bool) -> anyhow::Result<Exit> {
        match &self {
            Self::NothingToDo { overview: Some(overview), .. } => report(overview, None, json)?,
            Self::NothingToDo { stack, .. } | Self::Seen(_, Run { stack, .. }) => {
                report(&status(client, stack).await?, self.run(), json)?
            }
            Self::Detached { id, stack } if json => view::json(&json!({"run": {"id": id, "stack": stack}}))?,
            Self::Detached { .. } | Self::OutOfSight(_) => {}
        }
        Ok(self.exit())
    }
}

pub async fn follow(
    client: &mut Client,
    id: u64,
    timeout: Option<Duration>,
    mut interrupts: Interrupts,
) -> anyhow::Result<Ending> {
    let mut follower = Follower {
        id,
        picture: RunUpdate::default(),
        board: Board::new(),
        lost_since: None,
        host_patience: HOST_PATIENCE,
        deadline: timeout.map(|timeout| Instant::now() + timeout),
    };
    let followed = tokio::select! {
        followed = follower.until_end(client) => Some(followed),
        _ = interrupts.0.recv() => None,
    };
    let Follower { picture, board, .. } = follower;
    let watched = board.finish();
    let way_back = format!("`steading run watch {id}` follows it");
    match followed {
        None => {
            eprintln!("\nRun {id} goes on. {way_back}.");
            return Ok(Ending::OutOfSight(Exit::Interrupted));
        }
        Some(Err(error)) if picture.run.is_none() => return Err(error),
        Some(Err(error)) => {
            view::error(&format!("lost sight of run {id}, which goes on: {error:#}\n{way_back}"));
            return Ok(Ending::OutOfSight(Exit::Unfinished));
        }
        Some(Ok(())) => {}
    }

    let run = picture.run.clone().unwrap_or_default();
    view::progress::failures(&picture);
    let (exit, verdict) = match run.state() {
        RunState::Succeeded => (Exit::Done, format!("Run {id} is done ({:.1} s).", duration(&run, watched))),
        RunState::Failed => {
            (Exit::RunFailed, format!("Run {id} failed. Mend the cause and try again; what was done stays done."))
        }
        RunState::Cancelled => (Exit::RunFailed, format!("Run {id} was cancelled. What was done stays done.")),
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
    Ok(Ending::Seen(exit, run))
}

/// In seconds. The record has only whole ones, so our own clock is better if we saw all of the run.
fn duration(run: &Run, watched: Duration) -> f64 {
    let recorded = (run.ended - run.started) as f64;
    if (watched.as_secs_f64() - recorded).abs() < 1.5 { watched.as_secs_f64() } else { recorded }
}

/// The stack as it now is.
async fn status(client: &mut Client, stack: &str) -> anyhow::Result<Overview> {
    let ask = async |client: &mut Client| match client.status(StatusRequest { stack: stack.into() }).await {
        Err(status) if status.code() == Code::NotFound => anyhow::Ok(Overview::default()),
        other => Ok(other?.into_inner()),
    };
    match ask(client).await {
        Err(error) if client::is_lost(&error) => ask(&mut client::connect().await?).await,
        other => other,
    }
}

fn report(overview: &Overview, run: Option<&Run>, json: bool) -> anyhow::Result<()> {
    if json {
        let (machines, kept_disks) = (machines::machines_json(overview), machines::kept_disks_json(overview));
        let (run, clusters) = (run.map(view::runs::run_json), view::clusters::clusters_json(overview));
        return view::json(&json!({"run": run, "machines": machines, "clusters": clusters, "kept_disks": kept_disks}));
    }
    view::print(&machines::stack_tables(overview))?;
    run.inspect(|run| view::notices(&view::clusters::advice(overview, run)));
    Ok(())
}

struct Follower {
    id: u64,
    /// Every update so far, merged.
    picture: RunUpdate,
    board: Board,
    deadline: Option<Instant>,
    /// When the updates stopped coming.
    lost_since: Option<Instant>,
    host_patience: Duration,
}

impl Follower {
    async fn until_end(&mut self, client: &mut Client) -> anyhow::Result<()> {
        loop {
            let mut trouble = match self.watch(client).await {
                Ok(()) => return Ok(()),
                Err(status) if status.code() == Code::NotFound => return Err(status.into()),
                Err(status) => anyhow::anyhow!("{}", status.message()),
            };
            if self.lost_since.is_none() {
                self.board.remark("lost the controller; reconnecting");
            }
            self.host_patience = FAILOVER_PATIENCE;
            let give_up = *self.lost_since.get_or_insert_with(Instant::now) + CONTROLLER_PATIENCE;
            *client = loop {
                if Instant::now() > give_up {
                    return Err(trouble);
                }
                sleep(RECONNECT_PAUSE).await;
                match client::connect().await {
                    Ok(client) => break client,
                    Err(error)
                        if matches!(error.downcast_ref(), Some(LinkError::Refused { .. } | LinkError::Expired)) =>
                    {
                        return Err(error);
                    }
                    Err(error) => trouble = error,
                }
            };
        }
    }

    async fn watch(&mut self, client: &mut Client) -> Result<(), tonic::Status> {
        let mut updates = client.watch_run(RunId { id: self.id }).await?.into_inner();
        let mut stalled_since = None;
        loop {
            let limit = self
                .deadline
                .filter(|_| !self.only_booting())
                .or(stalled_since.map(|since| since + self.host_patience));
            let update = tokio::select! {
                biased;
                update = updates.message() => update?.ok_or_else(|| tonic::Status::unavailable("the stream has ended"))?,
                () = sleep_until(limit.unwrap_or_else(Instant::now)), if limit.is_some() => return Ok(()),
            };
            let newly_offline = update.offline_hosts.iter().any(|host| !self.picture.offline_hosts.contains(host));
            self.lost_since = None;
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
