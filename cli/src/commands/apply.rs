//! `plan`, `apply` and `destroy`.

use super::execution::{carry_out, doomed, plan_and_carry_out, purpose, pursue};
use super::prompt::{confirm, confirm_by_name};
use crate::arguments::{RunOptions, SpecFile};
use crate::client::{self, Client};
use crate::exit::Exit;
use crate::{specs, view};
use anyhow::ensure;
use std::io::Read;
use std::path::Path;
use steading_proto::files::Format;
use steading_proto::rpc::plan_request::{self, Purpose};
use steading_proto::rpc::{Plan, PlanRequest};

const PLAN_FILE: Format = Format { kind: "plan", version: 1 };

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
    let (loaded, client) = specs::prepare(file).await?;
    let purpose = if out.is_some() { Purpose::ToKeep } else { Purpose::ToRead };
    let plan = specs::plan(&client, &loaded, PlanRequest { purpose: purpose.into(), ..Default::default() }).await?;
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
        let doomed = doomed(plan).join(", ");
        ensure!(
            allow_destroy || doomed.is_empty(),
            "nothing was changed: this deletes {doomed} for good, which needs --allow-destroy"
        );
        confirm("Apply?", options.yes)
    };
    if is_plan_file(&file.file) {
        ensure!(file.vars.is_empty(), "a saved plan has its vars in it already; give --var to `steading plan`");
        let plan: Plan = PLAN_FILE.read(&file.file)?.unwrap_or_default();
        let mut client = client::connect_for(plan.sealed_proposal.len()).await?;
        return carry_out(&mut client, plan, consent, options, json).await?.report(&mut client, json).await;
    }
    let (loaded, mut client) = specs::prepare(file).await?;
    let request = PlanRequest { purpose: purpose(options).into(), with_overview: true, ..Default::default() };
    let plan = async |client: &mut Client| specs::plan(client, &loaded, request.clone()).await;
    plan_and_carry_out(&mut client, plan, consent, options, json).await?.report(&mut client, json).await
}

pub async fn destroy(stack: String, include_kept: bool, options: &RunOptions, json: bool) -> anyhow::Result<Exit> {
    let goal = plan_request::Goal::Destroy(plan_request::Destroy { stack: stack.clone(), include_kept });
    let consent = |_: &Plan| confirm_by_name("This cannot be undone.", &stack, options.yes);
    pursue(goal, false, consent, options, json).await
}
