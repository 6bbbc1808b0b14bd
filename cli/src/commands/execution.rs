//! From a plan to the end of its run: showing it, getting consent, starting it and following it.

use crate::arguments::RunOptions;
use crate::client::{self, Client};
use crate::exit::Exit;
use crate::follow::{self, Ending};
use crate::{images, view};
use anyhow::ensure;
use std::time::Duration;
use steading_model::state::Impact;
use steading_proto::link::Pace;
use steading_proto::rpc::plan_request::{Goal, Purpose};
use steading_proto::rpc::{ApplyRequest, Plan, PlanRequest};
use tonic::{Code, Status};

const READY_TIMEOUT: Duration = Duration::from_secs(600);
/// With `--yes` nobody has read the plan, so one that has gone stale is simply made again.
const ATTEMPTS: usize = 3;

pub fn purpose(options: &RunOptions) -> Purpose {
    if options.yes { Purpose::ToApplyAtOnce } else { Purpose::ToKeep }
}

/// For a goal that has no spec file in which to show its problems.
pub async fn plan_for(client: &mut Client, goal: Goal, force: bool) -> anyhow::Result<Plan> {
    ask(client, PlanRequest { goal: Some(goal), force, ..Default::default() }).await
}

async fn ask(client: &mut Client, request: PlanRequest) -> anyhow::Result<Plan> {
    let plan = client.plan(request).await?.into_inner();
    let problems = plan.problems.iter().map(|problem| format!("\n  {}\n    {}", problem.message, problem.help));
    let problems: String = problems.map(|problem| problem.trim_end().to_owned()).collect();
    ensure!(problems.is_empty(), "nothing was changed:{problems}");
    Ok(plan)
}

/// The names of what the plan destroys.
pub fn doomed(plan: &Plan) -> Vec<&str> {
    let doomed = plan.changes.iter().filter(|change| change.impact() == Impact::Destroy);
    doomed.map(|change| change.name.as_str()).collect()
}

/// For commands that have no way to consent to it.
pub fn refuse_loss(plan: &Plan) -> anyhow::Result<()> {
    let doomed = doomed(plan).join(", ");
    ensure!(doomed.is_empty(), "nothing was changed: this would also destroy the data of {doomed}");
    Ok(())
}

pub async fn plan_and_carry_out(
    client: &mut Client,
    plan: impl AsyncFn(&mut Client) -> anyhow::Result<Plan>,
    consent: impl Fn(&Plan) -> anyhow::Result<()>,
    options: &RunOptions,
    json: bool,
) -> anyhow::Result<Ending> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let plan = plan(client).await?;
        let result = carry_out(client, plan, &consent, options, json).await;
        let stale = result
            .as_ref()
            .is_err_and(|error| error.downcast_ref::<Status>().is_some_and(|status| status.code() == Code::Aborted));
        if !(stale && options.yes && attempts.next().is_some()) {
            return result;
        }
        eprintln!("Something changed meanwhile, so the plan is made again.");
    }
}

pub async fn carry_out(
    client: &mut Client,
    plan: Plan,
    consent: impl Fn(&Plan) -> anyhow::Result<()>,
    options: &RunOptions,
    json: bool,
) -> anyhow::Result<Ending> {
    if json {
        eprint!("{}", view::plan::text(&plan))
    } else {
        view::print(&view::plan::text(&plan))?
    }
    view::notices(&plan.notices);
    if plan.changes.is_empty() {
        return Ok(Ending::NothingToDo { stack: plan.stack, overview: plan.overview.map(Box::new) });
    }
    consent(&plan)?;
    // Images go first, since after the commit the run must not need this computer.
    images::send(&plan.uploads).await?;
    if !options.yes || !plan.uploads.is_empty() {
        // That may have taken longer than a connection lasts.
        *client = client::connect_for(plan.sealed_proposal.len()).await?;
    }

    let interrupts = follow::catch_interrupts()?;
    let id = begin(client, &plan, options.timeout).await?;
    if !options.detach {
        return follow::follow(client, id, options.timeout, interrupts).await;
    }
    eprintln!("Run {id} has begun. `steading run watch {id}` follows it.");
    Ok(Ending::Detached { id, stack: plan.stack })
}

/// Starts the run of a plan that has its consent, and returns the run's ID.
pub async fn begin(client: &mut Client, plan: &Plan, ready_timeout: Option<Duration>) -> anyhow::Result<u64> {
    let request = ApplyRequest {
        // The controller checks this against the sealed plan, so it holds even if the readable part was altered.
        allow_destroy: !doomed(plan).is_empty(),
        ready_timeout_seconds: ready_timeout.unwrap_or(READY_TIMEOUT).as_secs() as u32,
        sealed_proposal: plan.sealed_proposal.clone(),
    };
    Ok(client.apply(request).await?.into_inner().id)
}

/// A whole command whose plan the controller makes from its record alone.
pub async fn pursue(
    goal: Goal,
    force: bool,
    consent: impl Fn(&Plan) -> anyhow::Result<()>,
    options: &RunOptions,
    json: bool,
) -> anyhow::Result<Exit> {
    let mut client = client::connect_at(Pace::Patient).await?;
    let request = PlanRequest { goal: Some(goal), force, purpose: purpose(options).into(), ..Default::default() };
    let plan = async |client: &mut Client| ask(client, request.clone()).await;
    plan_and_carry_out(&mut client, plan, consent, options, json).await?.report(&mut client, json).await
}
