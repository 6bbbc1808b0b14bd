//! What is there and how it is doing.

use super::runs::heading;
use super::{capacity, clusters, lookup, machines};
use crate::{Controller, balancers, clouds};
use futures::future::join_all;
use std::collections::BTreeSet;
use steading_model::inventory::Query;
use steading_model::natural_order;
use steading_model::state::{RunState, Stack, State};
use steading_model::target::{Object, Volume};
use steading_planner::{Inventories, Sightings, World};
use steading_proto::rpc::{Overview, overview};
use tonic::Status;

pub fn hosts(controller: &Controller, state: &State, stale: bool) -> Overview {
    let (controllers, term) = crate::membership::roll(controller, state);
    let hosts = state.hosts.iter().map(|(name, host)| overview::Host {
        name: name.clone(),
        site: host.site.clone(),
        online: controller.links.is_online(name),
        problem: host.known_through.map(|_| "not heard from since the recovery".into()).unwrap_or_default(),
        in_use: state.has_objects_on(name),
        drained: host.drained,
        ..Default::default()
    });
    let quorum = crate::quorum::in_words(&controllers);
    let (paused, backed_up) = (state.paused, state.backed_up);
    Overview { controllers, hosts: hosts.collect(), stale, paused, quorum, term, backed_up, ..Default::default() }
}

/// Of one stack, or of all if `only` is empty.
pub async fn overview(controller: &Controller, only: &str) -> Result<Overview, Status> {
    let (state, stale) = controller.store.glance().await;
    let stacks = if only.is_empty() { state.all_stacks().collect() } else { vec![lookup::stack(&state, only)?] };
    let query = query(stacks.iter().copied());
    let corner = state.stack(only).and_then(|stack| crate::guests::corner_of(&state, stack));
    let places = corner
        .unwrap_or_else(|| state.hosts.keys().cloned().collect())
        .into_iter()
        .chain(stacks.iter().copied().flat_map(clouds::of));
    let survey = clouds::survey(controller, &state, places.filter(|_| !stale).collect::<Vec<_>>(), &query);
    Ok(of_stacks(controller, &state, stacks, stale, survey).await)
}

pub async fn of_stacks(
    controller: &Controller,
    state: &State,
    stacks: Vec<&Stack>,
    stale: bool,
    survey: impl Future<Output = Inventories>,
) -> Overview {
    let objects = stacks.iter().flat_map(|stack| stack.target().objects.values().map(move |object| (stack, object)));
    let balancers = objects.filter(|(_, object)| object.load_balancer().is_some());
    let balancers: Vec<_> =
        balancers.map(|(stack, it)| balancers::summary(controller, state, stack, it, stale)).collect();
    let (inventories, balancers) = tokio::join!(survey, join_all(balancers));
    let world = World { state, inventories: &inventories };
    let sightings = Sightings::new(world);
    let mut overview = hosts(controller, state, stale);
    for host in overview.hosts.iter_mut().filter(|host| host.problem.is_empty()) {
        host.problem = inventories.get(&host.name).and_then(|seen| seen.as_ref().err()).cloned().unwrap_or_default();
    }
    for stack in stacks {
        let objects = stack.target().objects.values().filter(|object| object.remnant_of.is_empty());
        let summary = |object| machines::summary(controller, world, &sightings, stack, object);
        overview.machines.extend(objects.clone().filter_map(summary));
        let summary = |object| clusters::summary(controller, world, &sightings, stack, object, &overview.machines);
        overview.clusters.extend(objects.filter_map(summary));
        overview.kept_disks.extend(kept_disks(stack).filter_map(|object| kept_disk(world, object)));
        overview.runs.extend(state.run(stack.run).filter(|run| run.state() == RunState::Running).map(heading));
    }
    overview.backups = (!stale).then(|| crate::backups::overview(controller, state));
    capacity::fill_in(&mut overview, world, &sightings);
    overview.load_balancers = balancers.into_iter().flatten().collect();
    overview.load_balancers.sort_by_cached_key(|balancer| (balancer.stack.clone(), balancer.name.clone()));
    overview.machines.sort_by_cached_key(|machine| (machine.stack.clone(), natural_order(&machine.name)));
    overview.clusters.sort_by_cached_key(|cluster| (cluster.stack.clone(), cluster.name.clone()));
    overview.kept_disks.sort_by_cached_key(|disk| (disk.stack.clone(), disk.name.clone()));
    overview
}

/// Where the stacks' extra disks are is asked only for those that no machine has.
fn query<'a>(stacks: impl Iterator<Item = &'a Stack>) -> Query {
    let volume = |object: &Object| {
        Some(Volume { pool: object.disk()?.storage().platform_name.clone(), name: object.platform_name.clone() })
    };
    Query { volumes: stacks.flat_map(kept_disks).filter_map(volume).collect(), ..Default::default() }
}

fn kept_disks(stack: &Stack) -> impl Iterator<Item = &Object> {
    let live = || stack.target().objects.values().filter(|object| !object.tombstone);
    let attached: BTreeSet<_> =
        live().filter_map(Object::machine).flat_map(|machine| &machine.extra_disks).map(|disk| &disk.id).collect();
    live().filter(move |object| object.disk().is_some() && !attached.contains(&object.id))
}

fn kept_disk(world: World<'_>, object: &Object) -> Option<overview::KeptDisk> {
    let disk = object.disk()?;
    let mut volumes = world.inventory(&object.host).into_iter().flat_map(|seen| &seen.volumes);
    let found = volumes.find(|found| found.name == object.platform_name);
    let location = found.map(|found| &found.location).filter(|location| !location.is_empty());
    Some(overview::KeptDisk {
        stack: object.stack.clone(),
        name: object.name.clone(),
        host: object.host.clone(),
        size: disk.size,
        storage: found.map_or(&disk.storage().platform_name, |found| &found.pool).clone(),
        volume: location.unwrap_or(&object.platform_name).clone(),
    })
}
