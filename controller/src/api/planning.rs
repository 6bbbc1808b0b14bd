//! Gathers the planner's inputs, seals what it proposes, and commits what the user has approved.

use crate::seal::{Label, Sealer};
use crate::{Controller, random, ssh};
use prost::Message;
use std::collections::BTreeMap;
use steading_model::spec::{Problem, Spec};
use steading_model::state::{Impact, Proposal, State, command};
use steading_planner::{Inputs, World};
use steading_proto::rpc::{ApplyRequest, ImageUpload, Plan, PlanRequest, RunId, plan_request::Goal};
use steading_spec::first_boot::Secrets;
use tonic::Status;

type Planned = Result<steading_planner::Plan, Vec<Problem>>;

pub async fn plan(controller: &Controller, request: PlanRequest) -> Result<Plan, Status> {
    let goal = request.goal.ok_or_else(|| Status::invalid_argument("there is nothing to plan"))?;
    let (stack, spec) = match &goal {
        Goal::Spec(spec) => (spec.name.clone(), Some(spec)),
        Goal::Destroy(destroy) => (destroy.stack.clone(), None),
    };
    // The state is read first. Were it the other way, something made in between would look as if it had vanished.
    let state = controller.store.read().await?;
    let inventories =
        controller.links.observe(state.hosts.keys(), &steading_planner::query(&stack, spec, &state)).await;
    let world = World { state: &state, inventories: &inventories };
    let planned = tokio::task::block_in_place(|| match &goal {
        Goal::Spec(spec) => plan_spec(&controller.sealer, spec, world),
        Goal::Destroy(destroy) => Ok(steading_planner::destroy(&stack, destroy.include_kept, world)),
    })?;

    let steading_planner::Plan { proposal, uploads, notices, .. } = match planned {
        Ok(plan) => plan,
        Err(problems) => return Ok(Plan { stack, problems, ..Default::default() }),
    };
    let sealed_proposal = if proposal.changes.is_empty() {
        Vec::new()
    } else {
        controller.sealer.seal(Label::Proposal { epoch: state.epoch }, &proposal.encode_to_vec())
    };
    let uploads =
        uploads.into_iter().map(|upload| ImageUpload { host: upload.host, digest: upload.digest, path: upload.path });
    Ok(Plan {
        stack,
        problems: Vec::new(),
        changes: proposal.changes,
        notices,
        uploads: uploads.collect(),
        sealed_proposal,
    })
}

fn plan_spec(sealer: &Sealer, spec: &Spec, world: World<'_>) -> Result<Planned, Status> {
    let (ssh_public_key, new_private_key) = match world.state.stacks.get(&spec.name) {
        Some(stack) => (stack.target().ssh_public_key.clone(), None),
        None => ssh::generate_key(&spec.name)
            .map(|(public, private)| (public, Some(private)))
            .map_err(|error| Status::internal(error.to_string()))?,
    };
    let secrets = open_secrets(sealer, world.state)?;
    let inputs = Inputs {
        seed: random(),
        ssh_public_key: &ssh_public_key,
        secrets: Secrets::Stored(&secrets),
        fingerprint_key: sealer.fingerprint_key(),
    };
    Ok(steading_planner::plan(spec, world, inputs).map(|mut plan| {
        let target = plan.proposal.target.get_or_insert_default();
        if let Some(key) = new_private_key {
            target.sealed_ssh_key = sealer.seal(Label::StackKey { stack_id: &target.id }, key.as_bytes());
        }
        for (id, first_boot) in std::mem::take(&mut plan.first_boot) {
            let sealed = sealer.seal(Label::FirstBoot { machine_id: &id }, &first_boot.encode_to_vec());
            target.first_boot.entry(id).or_default().sealed = sealed;
        }
        plan
    }))
}

fn open_secrets(sealer: &Sealer, state: &State) -> Result<BTreeMap<String, String>, Status> {
    state
        .sealed_secrets
        .iter()
        .map(|(name, sealed)| Ok((name.clone(), sealer.open_text(Label::Secret { name }, sealed)?)))
        .collect()
}

pub async fn apply(controller: &Controller, author: String, request: ApplyRequest) -> Result<RunId, Status> {
    let proposal: Proposal = controller
        .sealer
        .open_message(Label::Proposal { epoch: controller.store.read().await?.epoch }, &request.sealed_proposal)?;
    if let Some(change) =
        proposal.changes.iter().find(|change| change.impact() == Impact::Destroy && !request.allow_destroy)
    {
        return Err(Status::failed_precondition(format!(
            "deleting {} {} destroys data, and needs --allow-destroy",
            change.kind, change.name
        )));
    }
    let accept =
        command::Accept { proposal: Some(proposal), author, ready_timeout_seconds: request.ready_timeout_seconds };
    Ok(RunId { id: controller.store.write(command::Kind::Accept(accept)).await? })
}
