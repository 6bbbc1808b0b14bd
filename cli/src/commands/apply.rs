//! `plan`, `apply` and `destroy`: getting a plan, getting consent, and starting the run.

use super::prompt::{ask, confirm_by_name};
use crate::arguments::{RunOptions, SpecFile};
use crate::client::{self, Client};
use crate::exit::Exit;
use crate::{follow, images, specs, view};
use anyhow::ensure;
use serde_json::json;
use std::io::Read;
use std::path::Path;
use std::time::Duration;
use steading_model::state::Impact;
use steading_proto::files::Format;
use steading_proto::link::Pace;
use steading_proto::rpc::{ApplyRequest, Plan, PlanRequest, plan_request};
use tonic::{Code, Status};

const PLAN_FILE: Format = Format { kind: "plan", version: 1 };
const READY_TIMEOUT: Duration = Duration::from_secs(600);
/// With `--yes` nobody has read the plan, so one that has gone stale is simply made again.
const ATTEMPTS: usize = 3;

fn is_plan_file(path: &Path) -> bool {
    let mut start = Vec::new();
    // Reading from a pipe would take the start of a spec away.
    path.is_file()
        && std::fs::File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).is_ok()
        && PLAN_FILE.matches(&start)
}

pub async fn plan(file: &SpecFile, out: Option<&Path>, json: bool) -> anyhow::Result<()> {
    if let Some(out) = out {
        let in_the_way =
            out.symlink_metadata().is_ok_and(|about| !about.is_file() || (about.len() > 0 && !is_plan_file(out)));
        ensure!(!in_the_way, "{} exists and is not a saved plan, so it is left as it is", out.display());
    }
    let (loaded, mut client) = specs::prepare(file).await?;
    let plan = specs::plan(&mut client, &loaded).await?;
    out.map(|out| PLAN_FILE.write(out, &plan)).transpose()?;
    if json {
        view::json(&view::plan::json(&plan))?
    } else {
        view::print(&view::plan::text(&plan))?
    }
    view::notices(&plan.notices);
    out.inspect(|out| eprintln!("Saved. `steading apply {}` carries out exactly this.", out.display()));
    Ok(())
}

pub async fn apply(file: &SpecFile, allow_destroy: bool, options: &RunOptions, json: bool) -> anyhow::Result<Exit> {
    let consent = |plan: &Plan| {
        let doomed: Vec<_> = plan
            .changes
            .iter()
            .filter(|change| change.impact() == Impact::Destroy)
            .map(|change| change.name.as_str())
            .collect();
        ensure!(
            allow_destroy || doomed.is_empty(),
            "nothing was changed: this destroys the data of {}, which needs --allow-destroy",
            doomed.join(", ")
        );
        ensure!(
            options.yes || matches!(ask("Apply? [y/N]")?.to_lowercase().as_str(), "y" | "yes"),
            "nothing was changed"
        );
        Ok(())
    };
    if is_plan_file(&file.file) {
        ensure!(file.vars.is_empty(), "a saved plan has its vars in it already; give --var to `steading plan`");
        let plan: Plan = PLAN_FILE.read(&file.file)?.unwrap_or_default();
        return carry_out(client::connect_for(plan.sealed_proposal.len()).await?, plan, consent, options, json).await;
    }
    let (loaded, client) = specs::prepare(file).await?;
    plan_and_carry_out(client, async |client| specs::plan(client, &loaded).await, consent, options, json).await
}

pub async fn destroy(stack: String, include_kept: bool, options: &RunOptions, json: bool) -> anyhow::Result<Exit> {
    let plan = async |client: &mut Client| {
        let goal = plan_request::Goal::Destroy(plan_request::Destroy { stack: stack.clone(), include_kept });
        let plan = client.plan(PlanRequest { goal: Some(goal) }).await?.into_inner();
        let problems: Vec<_> =
            plan.problems.iter().map(|problem| format!("\n  {}\n    {}", problem.message, problem.help)).collect();
        ensure!(problems.is_empty(), "nothing was changed:{}", problems.concat().trim_end());
        Ok(plan)
    };
    let consent = |_: &Plan| confirm_by_name("This cannot be undone.", &stack, options.yes);
    plan_and_carry_out(client::connect_at(Pace::Patient).await?, plan, consent, options, json).await
}

async fn plan_and_carry_out(
    mut client: Client,
    plan: impl AsyncFn(&mut Client) -> anyhow::Result<Plan>,
    consent: impl Fn(&Plan) -> anyhow::Result<()>,
    options: &RunOptions,
    json: bool,
) -> anyhow::Result<Exit> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let plan = plan(&mut client).await?;
        let result = carry_out(client.clone(), plan, &consent, options, json).await;
        let stale = result
            .as_ref()
            .is_err_and(|error| error.downcast_ref::<Status>().is_some_and(|status| status.code() == Code::Aborted));
        if !(stale && options.yes && attempts.next().is_some()) {
            return result;
        }
        eprintln!("Something changed meanwhile, so the plan is made again.");
    }
}

async fn carry_out(
    mut client: Client,
    plan: Plan,
    consent: impl Fn(&Plan) -> anyhow::Result<()>,
    options: &RunOptions,
    json: bool,
) -> anyhow::Result<Exit> {
    if json {
        eprint!("{}", view::plan::text(&plan))
    } else {
        view::print(&view::plan::text(&plan))?
    }
    view::notices(&plan.notices);
    if plan.changes.is_empty() {
        return follow::report(&mut client, &plan.stack, None, json).await.map(|()| Exit::Done);
    }
    consent(&plan)?;
    // Images go first, since after the commit the run must not need this computer.
    images::send(&plan.uploads).await?;
    if !options.yes || !plan.uploads.is_empty() {
        // That may have taken longer than a connection lasts.
        client = client::connect_for(plan.sealed_proposal.len()).await?;
    }

    let interrupts = follow::catch_interrupts()?;
    let request = ApplyRequest {
        // The controller checks this against the sealed plan, so it holds even if the readable part was altered.
        allow_destroy: plan.changes.iter().any(|change| change.impact() == Impact::Destroy),
        ready_timeout_seconds: options.timeout.unwrap_or(READY_TIMEOUT).as_secs() as u32,
        sealed_proposal: plan.sealed_proposal,
    };
    let id = client.apply(request).await?.into_inner().id;
    if !options.detach {
        return follow::follow(client, id, options.timeout, interrupts, json).await;
    }
    eprintln!("Run {id} has begun. `steading run watch {id}` follows it.");
    if json {
        view::json(&json!({"run": {"id": id, "stack": plan.stack}}))?;
    }
    Ok(Exit::Done)
}
