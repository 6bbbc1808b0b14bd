//! One machine: how it is doing, what it has written to its console, and its snapshots.

use super::{lookup, runs};
use crate::state::{is_held, is_unsettled, moves};
use crate::{Controller, clouds, guests};
use steading_model::inventory::{self, Difference, Power, Query};
use steading_model::state::{Stack, State};
use steading_model::target::{Machine, Object};
use steading_planner::{Presence, Sightings, World};
use steading_proto::rpc::snapshot_request::Action;
use steading_proto::rpc::{LogRequest, MachineReport, SnapshotRequest, Snapshots, Text, machine_report, overview};
use tonic::Status;

pub fn summary(
    controller: &Controller,
    world: World<'_>,
    sightings: &Sightings<'_>,
    stack: &Stack,
    object: &Object,
) -> Option<overview::Machine> {
    let present = moves::whereabouts(stack.target(), object);
    let (machine, facts, found) = (present.machine()?, stack.facts_of(object), sightings.machine(&present));
    let unsettled = is_unsettled(stack, object);
    let is_absent = sightings.presence(&present) == Presence::Absent;
    let state = match found {
        Some(found) => found.power().to_string(),
        None if !is_absent => "unknown".into(),
        None if unsettled && !object.tombstone => "pending".into(),
        None => "absent".into(),
    };

    // What unfinished work has yet to change is not drift.
    let is_watched = !unsettled && !facts.failed && !object.tombstone;
    let differences = if is_watched { sightings.differences(object) } else { Vec::new() };
    let (saved, by_hand): (Vec<&Difference>, Vec<_>) = differences.into_iter().partition(|it| it.is_saved);
    let mut drift: Vec<_> = by_hand.into_iter().map(in_words).collect();
    if is_watched {
        drift.extend(if is_absent { Some("deleted by hand") } else { power_drift(machine, found) }.map(String::from));
    }
    let host = found.and_then(|found| guests::host_of_node(world.inventories, &present, &found.node));
    // A host's silence is explained in the list of hosts, where a cloud is not.
    let silence =
        world.inventories.get(&present.host).filter(|_| machine.server.is_some()).and_then(|it| it.as_ref().err());
    Some(overview::Machine {
        stack: object.stack.clone(),
        name: object.name.clone(),
        host: host.unwrap_or(&present.host).into(),
        state,
        addresses: addresses(machine, found),
        note: silence.cloned().unwrap_or_else(|| note(controller, world.state, stack, object)),
        drift,
        awaits_restart: saved.into_iter().map(|difference| difference.key.clone()).collect(),
        site: world.site(&present.host).into(),
        cpus: machine.cpus,
        memory: machine.memory,
        failed: facts.failed && !unsettled,
    })
}

fn in_words(Difference { key, found, wanted, .. }: &Difference) -> String {
    let or_unset = |value: &str| if value.is_empty() { "unset".to_owned() } else { value.to_owned() };
    format!("{key} is {}, not {}", or_unset(found), or_unset(wanted))
}

fn power_drift(machine: &Machine, found: Option<&inventory::Machine>) -> Option<&'static str> {
    match (found.filter(|_| !machine.ignores("power"))?.power(), machine.is_to_run()) {
        (Power::Stopped, true) => Some("stopped by hand"),
        (Power::Running | Power::Paused, false) => Some("started by hand"),
        _ => None,
    }
}

fn addresses(machine: &Machine, found: Option<&inventory::Machine>) -> Vec<String> {
    if let Some(server) = found.filter(|_| machine.server.is_some()) {
        return server.nics.iter().flat_map(|nic| &nic.addresses).cloned().collect();
    }
    let mut addresses = Vec::new();
    for nic in &machine.nics {
        addresses.extend(nic.addresses.iter().map(|address| address.ip.clone()));
        let nics = found.iter().flat_map(|found| &found.nics);
        let seen = nics.filter(|seen| seen.mac == nic.mac).flat_map(|seen| &seen.addresses);
        addresses.extend(seen.filter(|seen| !nic.addresses.iter().any(|fixed| fixed.ip == **seen)).cloned());
    }
    addresses
}

fn note(controller: &Controller, state: &State, stack: &Stack, object: &Object) -> String {
    let target = stack.target();
    if is_unsettled(stack, object) {
        let doing = runs::progress(controller, stack, object).map(|live| live.message).unwrap_or_default();
        if target.moves.contains_key(&object.id) {
            return format!("moving to host {}{}{doing}", object.host, if doing.is_empty() { "" } else { ": " });
        }
        if is_held(stack, object) || controller.links.is_online(&object.host) {
            return doing;
        }
        return format!("{} waits for host {}", if object.tombstone { "its deletion" } else { "work" }, object.host);
    }
    if stack.facts_of(object).failed {
        let step = state.run(stack.run).and_then(|run| run.steps.get(&object.id));
        return format!("failed: {}", step.map_or("apply again", |step| &step.message));
    }
    let remnant = moves::remnants(target, object).next();
    remnant.map(|remnant| format!("a copy on host {} is still to be deleted", remnant.host)).unwrap_or_default()
}

pub async fn show(controller: &Controller, name: &str) -> Result<MachineReport, Status> {
    let (state, stale) = controller.store.glance().await;
    let (stack, object) = lookup::machine(&state, name)?;
    let present = moves::whereabouts(stack.target(), object);
    let hosts = if stale { Vec::new() } else { guests::possible_hosts(&state, &present) };
    let inventories = clouds::survey(controller, &state, hosts, &Query::default()).await;
    let world = World { state: &state, inventories: &inventories };
    let sightings = Sightings::new(world);
    Ok(MachineReport {
        machine: summary(controller, world, &sightings, stack, object),
        settings: steading_planner::settings(&present),
        snapshots: sightings.machine(&present).map(|found| found.snapshots.clone()).unwrap_or_default(),
        disks: present.machine().map(|machine| disks(stack, machine)).unwrap_or_default(),
    })
}

fn disks(stack: &Stack, machine: &Machine) -> Vec<machine_report::Disk> {
    let storage = machine.storage().platform_name.clone();
    let boot = machine_report::Disk { name: "boot".into(), size: machine.disk_size, storage, kept: machine.keeps_disk };
    let extra = machine.extra_disks.iter().map(|disk| machine_report::Disk {
        name: disk.name.clone(),
        size: disk.size,
        storage: disk.storage().platform_name.clone(),
        kept: stack.target().objects.get(&disk.id).and_then(Object::disk).is_some_and(|disk| disk.keep),
    });
    [boot].into_iter().chain(extra).collect()
}

fn on_host(host: &str, status: &Status) -> Status {
    Status::new(status.code(), format!("host {host}: {}", status.message()))
}

pub async fn console_log(controller: &Controller, request: LogRequest) -> Result<Text, Status> {
    let state = controller.store.read().await?;
    let (stack, object) = lookup::machine(&state, &request.machine)?;
    let present = moves::whereabouts(stack.target(), object);
    let request = LogRequest { machine: present.id.clone(), ..request };
    let log = controller.links.call(&present.host, |mut agent| async move { agent.console_log(request).await }).await;
    log.map_err(|status| on_host(&present.host, &status))
}

pub async fn snapshot(controller: &Controller, request: SnapshotRequest) -> Result<Snapshots, Status> {
    let _under_way = controller.snapshots.read().await;
    let (host, request) = {
        let state = controller.store.read().await?;
        let (stack, object) = lookup::machine(&state, &request.machine)?;
        if let Some(action) = &request.action {
            check_snapshot(&state, stack, object, action)?;
        }
        let present = moves::whereabouts(stack.target(), object);
        (present.host.clone(), SnapshotRequest { machine: present.id.clone(), ..request })
    };
    let answer = async { controller.links.link(&host).await?.agent.snapshot(request).await };
    answer.await.map(tonic::Response::into_inner).map_err(|status| on_host(&host, &status))
}

fn check_snapshot(state: &State, stack: &Stack, object: &Object, action: &Action) -> Result<(), Status> {
    let (Action::Take(name) | Action::RollBackTo(name) | Action::Delete(name)) = action;
    if !is_snapshot_name(name) {
        return Err(Status::invalid_argument(format!(
            "`{name}` cannot name a snapshot: use 2 to 40 letters, digits, hyphens and underscores, beginning with a \
             letter, and neither `current` nor `pending`"
        )));
    }
    let is_protected = object.machine().is_some_and(|machine| machine.protect);
    let refusal = if state.paused {
        crate::state::Rejected::Paused.to_string()
    } else if is_protected && matches!(action, Action::RollBackTo(_)) {
        format!("machine {} has `protect: true`, and a rollback discards what it has written since", object.name)
    } else if shares_etcd(stack, object) && matches!(action, Action::RollBackTo(_)) {
        format!(
            "machine {} is one of several control planes, and a rollback would take its copy of etcd back in time; \
             use `steading machine replace`, or `steading cluster restore` for them all",
            object.name
        )
    } else if object.tombstone || moves::travellers(stack.target(), object).any(|it| is_unsettled(stack, it)) {
        format!("machine {} has unfinished work; wait for run {} to end, or cancel it", object.name, stack.run)
    } else {
        return Ok(());
    };
    Err(Status::failed_precondition(refusal))
}

fn shares_etcd(stack: &Stack, machine: &Object) -> bool {
    let cluster = machine.membership().and_then(|it| stack.target().objects.get(&it.cluster)?.cluster());
    let planes: Vec<_> = cluster.iter().flat_map(|cluster| cluster.control_planes()).collect();
    planes.len() > 1 && planes.iter().any(|plane| plane.id == machine.id)
}

/// What every platform accepts. Proxmox keeps two names for itself.
fn is_snapshot_name(name: &str) -> bool {
    (2..=40).contains(&name.len())
        && name.starts_with(|letter: char| letter.is_ascii_alphabetic())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
        && !["current", "pending"].iter().any(|kept| name.eq_ignore_ascii_case(kept))
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::object::Body;

    fn refusal(object: &Object, action: Action) -> Option<String> {
        check_snapshot(&State::default(), &Stack::default(), object, &action).err().map(|it| it.message().into())
    }

    #[test]
    fn a_snapshot_has_a_name_that_every_platform_accepts() {
        for good in ["ab", "Before_upgrade-2", &"a".repeat(40)] {
            assert!(is_snapshot_name(good), "{good}");
        }
        for bad in ["", "a", "2fast", "-x", "a b", "a/b", "é1", "current", "Pending", &"a".repeat(41)] {
            assert!(!is_snapshot_name(bad), "{bad}");
        }
    }

    #[test]
    fn protection_forbids_only_a_rollback_and_unfinished_work_forbids_all() {
        let body = Some(Body::Machine(Machine { protect: true, ..Default::default() }.into()));
        let protected = Object { body, ..Default::default() };
        assert_eq!(refusal(&protected, Action::Take("good".into())), None);
        assert!(refusal(&protected, Action::RollBackTo("good".into())).unwrap().contains("protect: true"));
        let unfinished = Object { generation: 1, ..protected };
        assert!(refusal(&unfinished, Action::Delete("good".into())).unwrap().contains("unfinished work"));
    }

    #[test]
    fn a_control_plane_is_rolled_back_only_if_it_is_alone() {
        use steading_model::target::{Cluster, Member, Membership, Role};
        let member = |id: &str, role: Role| Member { id: id.into(), role: role.into(), ..Default::default() };
        let may_roll_back = |id: &str, members| {
            let membership = Some(Membership { cluster: "c".into(), ..Default::default() });
            let body = Some(Body::Machine(Machine { membership, ..Default::default() }.into()));
            let machine = Object { id: id.into(), body, ..Default::default() };
            let cluster =
                Object { body: Some(Body::Cluster(Cluster { members, ..Default::default() })), ..Default::default() };
            let mut stack = Stack::default();
            stack.target.get_or_insert_default().objects.insert("c".into(), cluster);
            check_snapshot(&State::default(), &stack, &machine, &Action::RollBackTo("good".into())).is_ok()
        };
        let one = vec![member("a", Role::ControlPlane), member("w", Role::Worker)];
        let two = [one.clone(), vec![member("b", Role::ControlPlane)]].concat();
        assert!(may_roll_back("a", one) && may_roll_back("w", two.clone()) && !may_roll_back("a", two));
    }
}
