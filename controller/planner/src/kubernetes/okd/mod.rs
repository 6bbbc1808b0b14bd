//! OKD and OpenShift. The cluster installs itself from its Ignition configs, so planning it is mostly checking.
//!
//! `files` holds the installer's files against each other and the time, `dns` names the cluster, and `bootstrap` has
//! the one machine that is made to be deleted.

pub(crate) mod bootstrap;
mod dns;
mod files;

use super::{Outline, Past, Wish, is_control_plane, problem, stored_members};
use crate::Inputs;
use crate::describe::detail;
use crate::draft::Draft;
use crate::machines::Drafted;
use crate::sightings::Presence;
use steading_model::spec::{self, Problem, endpoint::Kind};
use steading_model::target::{Cluster, ClusterData, Flavour, Object, Okd, cluster::Distribution};
use steading_spec::Mistake;
use steading_spec::okd::{API_PORT, CONFIG_PORT, Kubeconfig};

pub(super) fn rehearse(outline: &Outline<'_>, spec: &spec::Okd) -> Vec<Problem> {
    let mut problems = check_layout(outline, spec, true);
    match files::kubeconfig(outline, spec) {
        Ok(Some((_, kubeconfig))) => problems.extend(files::check_pointers(outline, &kubeconfig)),
        Ok(None) => {}
        Err(problem) => problems.push(problem),
    }
    problems
}

pub(super) fn want(
    draft: &mut Draft<'_>,
    outline: &Outline<'_>,
    spec: &spec::Okd,
    past: Past<'_>,
    members: &Drafted<'_>,
    inputs: &Inputs<'_>,
) -> Result<(Cluster, Wish), Vec<Problem>> {
    let (text, kubeconfig) = files::kubeconfig(outline, spec).map_err(|problem| vec![problem])?.unwrap_or_default();
    let stored = past.data.filter(|_| past.running.is_some()).and_then(|it| Kubeconfig::parse(&it.secrets).ok());
    if stored.is_some_and(|stored| !stored.is_of_same_installation(&kubeconfig)) {
        let message = format!("this is of another installation than the machines of cluster {}", outline.name);
        let help = format!("put the old files back, or start again with `steading destroy {}`", outline.stack.name);
        return Err(vec![problem(outline.name, "okd.kubeconfig", Mistake::new(message).help(help))]);
    }
    let mut problems = check_layout(outline, spec, !past.facts.bootstrapped);
    problems.extend(files::check_pointers(outline, &kubeconfig));
    problems.extend(past.running.filter(|_| past.facts.bootstrapped).and_then(|it| check_control_planes(draft, it)));

    let mut wish = Wish::default();
    let mut new: Vec<_> = members.iter().filter(|(_, id)| is_to_be_made(draft, id)).map(|(it, _)| *it).collect();
    let mut settings = Okd::default();
    if let Some((machine, id)) = bootstrap::want(draft, outline, spec, past, &mut wish).map_err(|it| vec![it])? {
        new.extend(is_to_be_made(draft, &id).then_some(machine));
        settings = Okd { bootstrap: id, expires: files::expiry(outline, machine).map_or(0, |expiry| expiry.time) };
    }
    problems.extend(new.iter().filter_map(|machine| files::check_age(draft, outline, machine, inputs.now)));
    problems.extend(dns::want(draft, outline, spec, &kubeconfig, &new));
    if !problems.is_empty() {
        return Err(problems);
    }

    // A node takes its name from DHCP or from reverse DNS, and either may add the domain.
    for (_, id) in members {
        let seat = draft.wanted.get_mut(id).and_then(|member| member.machine_mut()?.membership.as_mut());
        if let Some(seat) = seat.filter(|seat| !seat.hostname.contains('.')) {
            seat.hostname = format!("{}.{}", seat.hostname, kubeconfig.domain);
        }
    }
    match past.data {
        None => wish.details.insert(0, detail("okd", "", &kubeconfig.domain)),
        Some(stored) if stored.secrets != text => wish.details.push(detail("kubeconfig", "stored", "replaced")),
        Some(_) => {}
    }
    wish.data = ClusterData { secrets: text, ..Default::default() };
    Ok((Cluster { distribution: Some(Distribution::Okd(settings)), ..Default::default() }, wish))
}

fn is_to_be_made(draft: &Draft<'_>, id: &str) -> bool {
    !draft.stored_object(id).is_some_and(|stored| draft.is_whole(stored))
}

/// The members, and the bootstrap machine while the spec has it.
fn machines<'o>(outline: &Outline<'o>, spec: &spec::Okd) -> Vec<&'o spec::Machine> {
    let bootstrap = outline.stack.machines.iter().find(|machine| spec.bootstrap.as_ref() == Some(&machine.name));
    bootstrap.into_iter().chain(super::members(outline.stack, outline.spec)).collect()
}

fn check_layout(outline: &Outline<'_>, spec: &spec::Okd, needs_bootstrap: bool) -> Vec<Problem> {
    let name = outline.name;
    let mut problems = Vec::new();
    for machine in machines(outline, spec) {
        if spec.bootstrap.as_ref() == Some(&machine.name) && machine.role.is_some() {
            let mistake = Mistake::new(format!("{} is a {}, and would be deleted", machine.name, machine.role()));
            problems.push(problem(name, "okd.bootstrap", mistake.help("bootstrap takes a machine of its own")));
        } else if machine.ignition.is_none() {
            let message = format!("{} is of OKD cluster {name}, and so needs `ignition`", machine.name);
            let help = "give it the bootstrap.ign, master.ign or worker.ign that openshift-install wrote";
            problems.push(Problem::new("machines", &machine.name, "", message).help(help));
        }
    }
    let bootstrap = spec.bootstrap.as_ref().filter(|_| needs_bootstrap);
    problems.extend(check_endpoint(outline, bootstrap).err().map(|mistake| problem(name, "endpoint", mistake)));
    problems
}

/// Nodes find the API and their configs on the bootstrap machine first, and then on the control planes.
fn check_endpoint(outline: &Outline<'_>, bootstrap: Option<&String>) -> Result<(), Mistake> {
    let help = "write `endpoint: {load_balancer: NAME}`, or `{address: ADDRESS}` for a balancer of your own";
    let name = match outline.spec.endpoint.as_ref().and_then(|endpoint| endpoint.kind.as_ref()) {
        Some(Kind::LoadBalancer(name)) => name,
        Some(Kind::Vip(_)) => return Err(Mistake::new("OKD's control planes do not hold a `vip`").help(help)),
        None if bootstrap.is_some() => return Err(Mistake::new("bootstrap takes a load balancer").help(help)),
        _ if outline.endpoint.ends_with(&format!(":{API_PORT}")) => return Ok(()),
        _ => return Err(Mistake::new(format!("OKD's nodes look for the API on port {API_PORT} alone"))),
    };
    let listeners = outline.stack.load_balancers.get(name).map_or(&[][..], |balancer| &balancer.listeners);
    for port in [API_PORT, CONFIG_PORT].map(u32::from) {
        let served = listeners.iter().find(|listener| listener.port == port && listener.to_port == port);
        let mut needed = bootstrap.into_iter().chain(&outline.spec.control_plane);
        if let Some(missing) = needed.find(|machine| served.is_none_or(|it| !it.members.contains(machine))) {
            return Err(Mistake::new(format!("load balancer {name} does not lead port {port} to {missing}"))
                .help("OKD needs 6443 and 22623 led to the bootstrap machine and all control planes"));
        }
    }
    Ok(())
}

fn check_control_planes<'a>(draft: &Draft<'a>, cluster: &'a Object) -> Option<Problem> {
    let own: Vec<_> = stored_members(draft, cluster).filter(|it| is_control_plane(it) && !it.tombstone).collect();
    if own.iter().all(|it| draft.presence(it) == Presence::Absent && !draft.is_under_way(it)) {
        let message = format!("every control plane of cluster {} is gone, and new ones cannot found it", cluster.name);
        let help = format!("`steading destroy {}` makes way for a new installation", cluster.stack);
        return Some(problem(&cluster.name, "control_plane", Mistake::new(message).help(help)));
    }
    own.iter().find_map(|it| check_departure(draft, it).filter(|_| !draft.wanted.contains_key(&it.id)))
}

/// Taking a member out of etcd takes a shell in its pod, and the operator puts back one whose node is up.
pub(crate) fn check_departure(draft: &Draft<'_>, member: &Object) -> Option<Problem> {
    let seat = member.membership().filter(|seat| seat.flavour() == Flavour::Okd && is_control_plane(member))?;
    let is_up = member.machine()?.is_to_run() && draft.presence(member) == Presence::Present { active: true };
    let name = &member.name;
    (is_up && draft.stored?.cluster_facts(&seat.cluster).bootstrapped).then(|| {
        Problem::new("", "", "", format!("{name} is a running control plane of OKD, and would stay a member of etcd"))
            .help(format!(
                "first run `steading machine stop {name}`, and remove the member as OpenShift's documentation says \
                 under \"Replacing an unhealthy etcd member\""
            ))
    })
}
