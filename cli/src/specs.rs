//! Loading a spec, and getting its plan.

use crate::arguments::SpecFile;
use crate::client::{self, Client};
use crate::images;
use steading_proto::rpc::{Plan, PlanRequest, plan_request::Goal};
use steading_spec::Loaded;

pub fn load(file: &SpecFile) -> anyhow::Result<Loaded> {
    Ok(steading_spec::load(&file.file, &file.vars)?)
}

/// A spec whose image files are known by their content, and a controller to show it to.
pub async fn prepare(file: &SpecFile) -> anyhow::Result<(Loaded, Client)> {
    let mut loaded = load(file)?;
    images::identify(&mut loaded, true)?;
    Ok((loaded, client::connect().await?))
}

pub async fn plan(client: &mut Client, loaded: &Loaded) -> anyhow::Result<Plan> {
    let plan = client.plan(PlanRequest { goal: Some(Goal::Spec(loaded.spec.clone())) }).await?.into_inner();
    if plan.problems.is_empty() { Ok(plan) } else { Err(loaded.explain(&plan.problems).into()) }
}
