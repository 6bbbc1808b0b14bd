//! Loading a spec, and getting its plan.

use crate::arguments::SpecFile;
use crate::client::{self, Client};
use crate::images;
use prost::Message;
use steading_proto::link::versions;
use steading_proto::rpc::{Plan, PlanRequest, plan_request::Goal};
use steading_spec::Loaded;
use tonic::codec::CompressionEncoding;

pub fn load(file: &SpecFile) -> anyhow::Result<Loaded> {
    Ok(steading_spec::load(&file.file, &file.vars)?)
}

/// A spec whose image files are known by their content, and a controller to show it to.
pub async fn prepare(file: &SpecFile) -> anyhow::Result<(Loaded, Client)> {
    let mut loaded = load(file)?;
    loaded.log_in(&steading_spec::Environment::of_process())?;
    images::identify(&mut loaded, true)?;
    // A plan holds each machine's own first-boot data.
    let size = loaded.spec.encoded_len()
        + loaded.spec.machines.len()
            * (1024 + loaded.spec.documents.iter().map(Message::encoded_len).max().unwrap_or(0));
    let mut client = client::connect_for(size).await?;
    let is_in_a_cloud = |site: &String| loaded.spec.clouds.contains_key(site);
    if !loaded.spec.machines.iter().all(|machine| machine.site.as_ref().is_some_and(is_in_a_cloud)) {
        client::require_host(&mut client).await?;
    }
    Ok((loaded, client))
}

pub async fn plan(client: &Client, loaded: &Loaded, request: PlanRequest) -> anyhow::Result<Plan> {
    let request = versions::pack(PlanRequest { goal: Some(Goal::Spec(loaded.spec.clone())), ..request });
    // On a new connection, each doubling of a plan's size costs a round trip.
    let plan = client.clone().accept_compressed(CompressionEncoding::Gzip).plan(request).await?.into_inner();
    if plan.problems.is_empty() { Ok(plan) } else { Err(loaded.explain(&plan.problems).into()) }
}
