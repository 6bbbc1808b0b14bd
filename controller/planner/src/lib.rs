//! Decides what a spec changes. A plan is a function of the spec, the stored state and the inventories: this crate
//! has no I/O, clock or randomness of its own.
//!
//! A [`draft::Draft`] collects the objects that the spec asks for, with every choice made (`placement`, `networks`,
//! `addresses`, `storage`, `machines`). `changes` compares them with what is stored, and `checks`, `capacity` and
//! `claims` hold the result against the hosts and the other stacks.
#![forbid(unsafe_code)]

mod addresses;
mod capacity;
mod changes;
mod checks;
mod claims;
mod describe;
mod draft;
mod machines;
mod networks;
mod placement;
mod preview;
mod storage;
mod world;

pub use claims::conflicts;
pub use preview::{preview, rehearse};
pub use world::{Inventories, Presence, Sightings, World, query};

use draft::Draft;
use std::collections::BTreeMap;
use steading_model::spec::{Problem, Spec};
use steading_model::state::Proposal;
use steading_model::target::FirstBoot;
use steading_spec::first_boot::Secrets;

/// What the planner cannot make for itself.
pub struct Inputs<'a> {
    /// New IDs follow from it.
    pub seed: [u8; 32],
    /// The stack's SSH key, which first boot installs.
    pub ssh_public_key: &'a str,
    pub secrets: Secrets<'a>,
    /// Keys the fingerprints of first-boot data, so that they give no secret away.
    pub fingerprint_key: &'a [u8],
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The stack's private key and new first-boot data are still to be sealed into it.
    pub proposal: Proposal,
    /// First-boot data that is new or has changed, by machine ID.
    pub first_boot: BTreeMap<String, FirstBoot>,
    pub uploads: Vec<Upload>,
    pub notices: Vec<String>,
}

/// An image on the user's computer that a host lacks.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Upload {
    pub host: String,
    pub digest: String,
    pub path: String,
}

pub fn plan(spec: &Spec, world: World<'_>, inputs: Inputs<'_>) -> Result<Plan, Vec<Problem>> {
    let mut draft = Draft::new(spec, world, inputs.seed);
    let hosts = placement::place(&mut draft);
    let segments = networks::resolve(&mut draft, &hosts);
    let nics = addresses::assign(&mut draft, &hosts, &segments);
    networks::want(&mut draft, &segments, &hosts, &nics);
    machines::want(&mut draft, &hosts, &nics);
    storage::want_unused_pools(&mut draft);
    machines::render_first_boot(&mut draft, &nics, &inputs);
    let mut plan = finish(draft, false)?;
    if let Some(target) = &mut plan.proposal.target {
        target.ssh_public_key = inputs.ssh_public_key.into();
    }
    Ok(plan)
}

/// Plans the deletion of a whole stack. One that is already gone has an empty plan.
pub fn destroy(stack: &str, include_kept: bool, world: World<'_>) -> Result<Plan, Vec<Problem>> {
    let Some(stored) = world.state.stacks.get(stack) else {
        let notice =
            format!("there is no stack named `{stack}`; {}", draft::listed("stacks", world.state.stacks.keys()));
        return Ok(Plan { notices: vec![notice], ..Default::default() });
    };
    let empty = Spec { name: stack.into(), vars: stored.target().vars.clone(), ..Default::default() };
    // Deleting makes nothing, so it needs no seed.
    let mut plan = finish(Draft::new(&empty, world, [0; 32]), include_kept)?;
    if let Some(target) = &mut plan.proposal.target {
        target.destroyed = true;
        if target.objects.values().any(|object| object.disk().is_some() && !object.tombstone) {
            plan.notices.push("kept disks stay; --include-kept deletes them too".into());
        }
    }
    Ok(plan)
}

fn finish(mut draft: Draft<'_>, include_kept: bool) -> Result<Plan, Vec<Problem>> {
    // What could not be drafted would look like something that the user took out.
    let whole = draft.problems.is_empty();
    let proposal = changes::propose(&mut draft, include_kept, whole);
    let none = Default::default();
    let target = proposal.target.as_ref().unwrap_or(&none);
    let uploads = checks::against_hosts(&mut draft, target, &proposal.changes);
    capacity::check(&mut draft, target, &proposal.changes);
    let internal = claims::duplicates(target, draft.world.state);
    for problem in conflicts(target, draft.world.state).into_iter().chain(internal) {
        draft.refuse(problem);
    }
    if !draft.problems.is_empty() {
        return Err(draft.problems);
    }
    Ok(Plan { proposal, first_boot: draft.changed_first_boot, uploads, notices: draft.notices })
}
