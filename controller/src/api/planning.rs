//! Gathers the planner's inputs, seals what it proposes, and commits what the user has approved.

use super::{lookup, status};
use crate::seal::{Label, Sealer};
use crate::{Controller, clouds, clusters, guests, random, ssh};
use futures::FutureExt;
use prost::Message;
use std::collections::BTreeMap;
use std::future::ready;
use steading_model::spec::{Problem, Spec};
use steading_model::state::{Action, Change, Impact, Proposal, State, command};
use steading_model::target::Object;
use steading_planner::{Inputs, Operation, Presence, Sightings, World};
use steading_proto::link::versions::whole;
use steading_proto::rpc::plan_request::{Goal, Purpose};
use steading_proto::rpc::{ApplyRequest, ImageUpload, Plan, PlanRequest, RunId};
use steading_spec::first_boot::Secrets;
use tonic::Status;

type Planned = Result<steading_planner::Plan, Vec<Problem>>;

/// A request, with the names in it looked up.
enum Aim<'a> {
    Spec(&'a Spec),
    Destroy {
        include_kept: bool,
    },
    Operate(Operation<'a>),
    Release,
    /// A machine's ID.
    Forget(&'a str),
}

/// The stack, and what is to become of it.
fn aim<'a>(state: &'a State, goal: &'a Goal) -> Result<(&'a str, Aim<'a>), Status> {
    let on = |object: &'a Object, operation: fn(&'a str) -> Operation<'a>| {
        (object.stack.as_str(), Aim::Operate(operation(&object.id)))
    };
    let machine = |name| lookup::machine(state, name).map(|(_, machine)| machine);
    Ok(match goal {
        Goal::Spec(spec) => (&spec.name, Aim::Spec(spec)),
        Goal::Destroy(destroy) => (&destroy.stack, Aim::Destroy { include_kept: destroy.include_kept }),
        Goal::Start(name) => on(machine(name)?, Operation::Start),
        Goal::Stop(name) => on(machine(name)?, Operation::Stop),
        Goal::Reboot(name) => on(machine(name)?, Operation::Reboot),
        Goal::Replace(name) => on(machine(name)?, Operation::Replace),
        Goal::RemoveDisk(name) => on(lookup::disk(state, name)?, Operation::RemoveDisk),
        Goal::Rehouse(name) => (&lookup::stack(state, name)?.target().name, Aim::Operate(Operation::Rehouse)),
        Goal::Release(name) => (&lookup::stack(state, name)?.target().name, Aim::Release),
        Goal::Forget(name) => machine(name).map(|machine| (machine.stack.as_str(), Aim::Forget(&machine.id)))?,
    })
}

/// For the history.
fn command(goal: &Goal) -> &'static str {
    match goal {
        Goal::Spec(_) => "apply",
        Goal::Destroy(_) => "destroy",
        Goal::Start(_) => "machine start",
        Goal::Stop(_) => "machine stop",
        Goal::Reboot(_) => "machine reboot",
        Goal::Replace(_) => "machine replace",
        Goal::RemoveDisk(_) => "disk remove",
        Goal::Rehouse(_) => "host drain or resume",
        Goal::Release(_) => "release",
        Goal::Forget(_) => "machine forget",
    }
}

pub async fn plan(controller: &Controller, request: PlanRequest) -> Result<Plan, Status> {
    let purpose = request.purpose();
    let goal = request.goal.ok_or_else(|| Status::invalid_argument("there is nothing to plan"))?;
    // The state is read first. Were it the other way, something made in between would look as if it had vanished.
    let state = controller.store.read().await?;
    let (stack, aim) = aim(&state, &goal)?;
    let spec = if let Aim::Spec(spec) = aim { Some(spec) } else { None };
    let fresh_secrets = clusters::planning::make_secrets(spec, &state).map(Result::unwrap_or_default).shared();
    let mut query = steading_planner::query(stack, spec, &state);
    query.for_destroy = matches!(aim, Aim::Destroy { .. });
    let may_stay_put = matches!(aim, Aim::Spec(_) | Aim::Operate(Operation::Stop(_) | Operation::Reboot(_)));
    let stored = state.stack(stack).filter(|it| may_stay_put && it.target().clouds.is_empty());
    let mut corner =
        stored.filter(|_| spec.is_none_or(|it| it.clouds.is_empty())).and_then(|it| guests::corner_of(&state, it));
    let (planned, inventories) = loop {
        let inventories = match corner.clone() {
            Some(hosts) => clouds::survey(controller, &state, hosts, &query).await,
            None => clouds::survey_for_plan(controller, &state, stack, spec, &query).await,
        };
        let world = World { state: &state, inventories: &inventories };
        let fresh_secrets = fresh_secrets.clone().await;
        let planned = tokio::task::block_in_place(|| match &aim {
            Aim::Spec(spec) => plan_spec(&controller.sealer, spec, world, fresh_secrets),
            Aim::Destroy { include_kept } => Ok(steading_planner::destroy(stack, *include_kept, world)),
            Aim::Release => Ok(steading_planner::release(lookup::stack(&state, stack)?, world)),
            Aim::Forget(id) => Ok(Ok(steading_planner::forget(lookup::stack(&state, stack)?, id, world))),
            Aim::Operate(operation) => plan_operation(&controller.sealer, stack, *operation, request.force, world),
        })?;
        if corner.take().is_some() && !stays_put(&planned, world) {
            continue;
        }
        // Hosts are made to dial each other only for a plan that has moves.
        let uris = steading_planner::migration_uris(&planned, world);
        if uris.is_empty() || !query.migration_uris.is_empty() {
            break (planned, inventories);
        }
        query.migration_uris = uris;
    };

    let stack = stack.to_owned();
    let steading_planner::Plan { mut proposal, uploads, notices, .. } = match planned {
        Ok(plan) => plan,
        Err(problems) => return Ok(Plan { stack, problems, ..Default::default() }),
    };
    crate::versions::check_plan(controller, &state, &proposal).map_err(Status::failed_precondition)?;
    proposal.command = command(&goal).into();
    let changes = proposal.changes.clone();
    let sealed_proposal = match purpose {
        _ if changes.is_empty() => Vec::new(),
        Purpose::ToRead => Vec::new(),
        Purpose::ToApplyAtOnce if uploads.is_empty() => controller.held.hold(proposal).into(),
        _ => controller.sealer.seal(Label::Proposal { epoch: state.epoch }, &proposal.encode_to_vec()),
    };
    let overview = match state.stack(&stack).filter(|_| request.with_overview && changes.is_empty()) {
        Some(stored) => Some(status::of_stacks(controller, &state, vec![stored], false, ready(inventories)).await),
        None => None,
    };
    let uploads =
        uploads.into_iter().map(|upload| ImageUpload { host: upload.host, digest: upload.digest, path: upload.path });
    Ok(Plan { stack, problems: Vec::new(), changes, notices, uploads: uploads.collect(), sealed_proposal, overview })
}

/// Whether the plan only edits running machines, on the hosts and networks that they are on. Nothing on a host that the
/// stack does not use bears on that: no address, no room, and no copy of a machine that is about to be started.
fn stays_put(planned: &Planned, world: World<'_>) -> bool {
    let Ok(steading_planner::Plan { proposal: Proposal { target: Some(target), changes, .. }, .. }) = planned else {
        return false;
    };
    let sightings = Sightings::new(world);
    let is_in_place = |change: &Change| {
        let old = world.state.stack(&target.name)?.target().objects.get(&change.id)?;
        let new = target.objects.get(&change.id)?;
        let is_running = sightings.presence(old) == Presence::Present { active: true };
        Some(is_running && old.host == new.host && old.machine()?.nics == new.machine()?.nics)
    };
    changes.iter().all(|change| change.action() == Action::Update && is_in_place(change) == Some(true))
}

fn plan_spec(
    sealer: &Sealer,
    spec: &Spec,
    world: World<'_>,
    fresh_secrets: BTreeMap<String, String>,
) -> Result<Planned, Status> {
    let (ssh_public_key, new_private_key) = match world.state.stack(&spec.name) {
        Some(stack) => (stack.target().ssh_public_key.clone(), None),
        None => ssh::generate_key(&spec.name)
            .map(|(public, private)| (public, Some(private)))
            .map_err(|error| Status::internal(error.to_string()))?,
    };
    let secrets = open_secrets(sealer, world.state)?;
    let inputs = Inputs {
        seed: random(),
        now: steading_proto::daemon::now(),
        ssh_public_key: &ssh_public_key,
        secrets: Secrets::Stored(&secrets),
        fingerprint_key: sealer.fingerprint_key(),
        opened: &clusters::planning::open(sealer, world.state.stack(&spec.name), fresh_secrets)?,
    };
    Ok(steading_planner::plan(spec, world, inputs).map(|mut plan| {
        clusters::planning::seal(sealer, &mut plan);
        clouds::seal(sealer, world.state.stack(&spec.name), &mut plan);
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

fn plan_operation(
    sealer: &Sealer,
    stack: &str,
    operation: Operation<'_>,
    force: bool,
    world: World<'_>,
) -> Result<Planned, Status> {
    let mut plan = match steading_planner::operate(stack, operation, force, world, random()) {
        Ok(plan) => plan,
        Err(problems) => return Ok(Err(problems)),
    };
    // First-boot data is sealed to one machine, so a replacement's is sealed anew.
    let stored = &lookup::stack(world.state, stack)?.target().first_boot;
    for (heir, id) in &plan.inherited_first_boot {
        let Some(inherited) = stored.get(id) else { continue };
        let first_boot = sealer.open(Label::FirstBoot { machine_id: id }, &inherited.sealed)?;
        let sealed = sealer.seal(Label::FirstBoot { machine_id: heir }, &first_boot);
        plan.proposal.target.get_or_insert_default().first_boot.entry(heir.clone()).or_default().sealed = sealed;
    }
    Ok(Ok(plan))
}

fn open_secrets(sealer: &Sealer, state: &State) -> Result<BTreeMap<String, String>, Status> {
    state
        .sealed_secrets
        .iter()
        .map(|(name, sealed)| Ok((name.clone(), sealer.open_text(Label::Secret { name }, sealed)?)))
        .collect()
}

fn proposal_in(controller: &Controller, epoch: u64, sealed: &[u8]) -> Result<Proposal, Status> {
    if let Ok(ticket) = sealed.try_into() {
        return controller.held.take(ticket).ok_or_else(|| Status::aborted("this plan is no longer held; plan again"));
    }
    let bytes = controller.sealer.open(Label::Proposal { epoch }, sealed)?;
    let proposal = Proposal::decode(bytes.as_slice()).ok().and_then(|proposal| whole(proposal, bytes.len()).ok());
    proposal.ok_or_else(|| Status::aborted("a later version of Steading made this plan; plan again"))
}

pub async fn apply(controller: &Controller, author: String, request: ApplyRequest) -> Result<RunId, Status> {
    let epoch = controller.store.read().await?.epoch;
    let proposal = proposal_in(controller, epoch, &request.sealed_proposal)?;
    if let Some(change) =
        proposal.changes.iter().find(|change| change.impact() == Impact::Destroy && !request.allow_destroy)
    {
        return Err(Status::failed_precondition(format!(
            "deleting {} {} destroys data, and needs --allow-destroy",
            change.kind, change.name
        )));
    }
    clusters::planning::register_schematics(&proposal, &controller.store.latest()).await?;
    let accept =
        command::Accept { proposal: Some(proposal), author, ready_timeout_seconds: request.ready_timeout_seconds };
    Ok(RunId { id: controller.store.write(command::Kind::Accept(accept)).await? })
}
