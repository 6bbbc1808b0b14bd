//! What is k0s's own in a cluster: its program, its config, and the edits that it cannot take.

use super::{Outline, Past, Wish, endpoint, problem, refusals};
use crate::describe::detail;
use crate::draft::Draft;
use crate::machines::Drafted;
use crate::{Inputs, Upload};
use std::collections::BTreeMap;
use steading_model::spec::{self, Problem, endpoint::Kind};
use steading_model::state::{Action, Change, Detail, Target};
use steading_model::target::{
    Cluster, ClusterData, EndpointKind, K0s, Object, Role, cluster::Distribution, image::Source,
};
use steading_model::{GIB, Size};
use steading_spec::Mistake;
use steading_spec::first_boot::as_written;
use steading_spec::k0s::{Config, Setting, Version};

/// Where a config may hold secrets that are not Steading's. Helm's values can hold anything.
const SUSPECT_WORDS: [&str; 7] = ["pass", "secret", "token", "key", "auth", "values", "rawargs"];

/// And whether it holds a stored secret.
fn config(outline: &Outline<'_>, k0s: &spec::K0s) -> Result<(Config, bool), Problem> {
    let Some(content) = &k0s.config else { return Ok((Config::default(), false)) };
    let read = outline.renderer.content(content, None).and_then(|filled| match Config::parse(&filled.text) {
        Err(_) if filled.has_stand_ins => Ok((Config::default(), true)),
        Err(mistake) => Err(as_written(mistake.within(outline.renderer.title(content)))),
        Ok(config) => Ok((config, filled.has_secrets)),
    });
    read.map_err(|mistake| problem(outline.name, &content.key, mistake))
}

fn check_endpoint(outline: &Outline<'_>) -> Result<(), Problem> {
    if endpoint::kind(outline.spec) != EndpointKind::Vip {
        return Ok(());
    }
    let help = "give the `vip` to a load balancer, and write `endpoint: {load_balancer: NAME}`";
    Err(problem(outline.name, "endpoint.vip", Mistake::new("k0s's control planes do not hold a VIP").help(help)))
}

pub(super) fn rehearse(outline: &Outline<'_>, k0s: &spec::K0s) -> Vec<Problem> {
    config(outline, k0s).err().into_iter().chain(check_endpoint(outline).err()).collect()
}

pub(super) fn want(
    draft: &mut Draft<'_>,
    outline: &Outline<'_>,
    k0s: &spec::K0s,
    past: Past<'_>,
    members: &Drafted<'_>,
    inputs: &Inputs<'_>,
) -> Result<(Cluster, Wish), Vec<Problem>> {
    let name = outline.name;
    let at = |key, mistake| vec![problem(name, key, mistake)];
    check_endpoint(outline).map_err(|problem| vec![problem])?;
    let (config, has_secrets) = config(outline, k0s).map_err(|problem| vec![problem])?;
    let version: Version = k0s.version.parse().map_err(|mistake| at("k0s.version", mistake))?;
    let stored = past.data.filter(|_| past.running.is_some()).map(|stored| &stored.secrets);
    let secrets = stored.or(inputs.opened.fresh_secrets.get(name)).or(past.data.map(|stored| &stored.secrets));
    let secrets =
        secrets.ok_or_else(|| at("k0s", Mistake::new(format!("the controller has no keys for cluster {name}"))))?;
    let spec::K0s { binary, releases, controllers_work, .. } = k0s.clone();
    // The same file may be elsewhere on another computer.
    let earlier = past.running.and_then(|it| it.cluster()?.k0s()?.binary.clone());
    let binary = binary.map(|new| {
        earlier.filter(|old| old.digest == new.digest && new.url().is_none() && old.url().is_none()).unwrap_or(new)
    });
    let new = K0s { version: version.to_string(), binary, releases, controllers_work };

    // The empty path stands for the whole config.
    let secret_paths = has_secrets.then(String::new).into_iter().collect();
    let data = ClusterData { secrets: secrets.clone(), config: config.to_yaml(), secret_paths, ..Default::default() };
    let inner_subnets = config.subnets().filter_map(|subnet| subnet.parse().ok()).collect();
    let mut wish = Wish { data, inner_subnets, ..Default::default() };
    if let Some((old, stored)) = past.running.and_then(|it| it.cluster()?.k0s()).zip(past.data) {
        let old_config = Config::parse(&stored.config).unwrap_or_default();
        let is_hidden = has_secrets || !stored.secret_paths.is_empty();
        wish.details = differences(&old_config, &config, is_hidden);
        if wish.details.is_empty() {
            // Another order of keys is no reason to restart.
            wish.data.config = stored.config.clone();
        }
        if past.facts.bootstrapped {
            let mut problems = check_edits(name, (old, &old_config), (&new, &config));
            problems.extend(check_step(draft, name, &version, past, members));
            problems.extend(members.iter().filter_map(|(_, id)| check_address(draft, id)));
            if !problems.is_empty() {
                return Err(problems);
            }
            if (&old.version, old.digest()) != (&new.version, new.digest()) {
                wish.notes.push(
                    "k0s is replaced and restarted on one member at a time, control planes first; each Node is drained",
                );
            } else if !wish.details.is_empty() || old.controllers_work != new.controllers_work {
                wish.notes.push("k0s restarts on one control plane at a time");
            }
            wish.reboots = !wish.notes.is_empty();
        }
    }
    remark(draft, outline, k0s, &config, members);
    Ok((
        Cluster { distribution: Some(Distribution::K0s(new)), kubernetes: version.kubernetes(), ..Default::default() },
        wish,
    ))
}

fn differences(old: &Config, new: &Config, is_hidden: bool) -> Vec<Detail> {
    let mut both: BTreeMap<String, [Option<String>; 2]> = BTreeMap::new();
    for (side, settings) in [old.settings(), new.settings()].into_iter().enumerate() {
        settings.into_iter().for_each(|(path, text): Setting| both.entry(path).or_default()[side] = Some(text));
    }
    let changed = both.into_iter().filter(|(_, [before, after])| before != after).map(|(path, sides)| {
        let is_suspect = is_hidden || SUSPECT_WORDS.iter().any(|word| path.to_lowercase().contains(word));
        let show = |text: String| if is_suspect || text.contains(['\n', '@']) { "(hidden)".into() } else { text };
        let [before, after] = sides.map(|side| side.map(show).unwrap_or_default());
        detail(format!("config {path}"), before, after)
    });
    changed.collect()
}

fn check_edits(name: &str, (old, old_config): (&K0s, &Config), (new, config): (&K0s, &Config)) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let fixed @ [_, ..] = &old_config.forbidden_changes(config)[..] {
        let mistake = Mistake::new(format!("`{}` cannot change in a cluster that runs", fixed.join("` and `")));
        problems.push(problem(name, "k0s.config", mistake.help("put it back, or make a new cluster")));
    }
    if old.controllers_work && !new.controllers_work {
        let mistake = Mistake::new(format!("the control planes of cluster {name} are Nodes, and stay so"));
        problems.push(problem(name, "k0s.controllers_work", mistake.help("`kubectl taint` keeps pods off them")));
    }
    problems
}

/// The members may have the stored version, or still that from before an upgrade that was not finished.
fn check_step(draft: &Draft<'_>, name: &str, new: &Version, past: Past<'_>, members: &Drafted<'_>) -> Option<Problem> {
    let prior = past.running?;
    let old: Version = prior.cluster()?.k0s()?.version.parse().ok()?;
    let settled = past.facts.kubernetes.parse().map_or(old.minor, |it: Version| it.minor);
    let mistake = if new.minor > old.minor + 1 {
        Mistake::new(format!("going from k0s {old} to {new} would skip a minor version"))
            .help(format!("go to 1.{} first", old.minor + 1))
    } else if new.minor > old.minor && (past.facts.behind || settled < old.minor) {
        Mistake::new(format!("some members of cluster {name} may not have {old} yet, and would skip it"))
            .help(format!("first apply the spec with `version: {old}` to the end, with every member running"))
    } else if new.minor < settled {
        Mistake::new(format!("k0s cannot go back from {old} to {new}"))
            .help("Kubernetes never takes an earlier minor version")
    } else {
        return (new.minor > old.minor).then(|| refusals::skew(draft, prior, members, "k0s.version")).flatten();
    };
    Some(problem(name, "k0s.version", mistake))
}

/// etcd and the kubelet are told the first address when k0s is installed.
fn check_address(draft: &Draft<'_>, id: &str) -> Option<Problem> {
    let first = |object: &Object| Some(object.machine()?.nics.first()?.addresses.first()?.ip.clone());
    let prior = draft.stored_object(id).filter(|prior| draft.is_whole(prior) && prior.membership().is_some())?;
    let old = first(prior).filter(|old| Some(old) != first(&draft.wanted[id]).as_ref())?;
    let message = format!("{} is known to its cluster by the address {old}, which cannot change", prior.name);
    Some(crate::draft::problem(prior, "ip", message).help(refusals::REBUILD))
}

fn remark(draft: &mut Draft<'_>, outline: &Outline<'_>, k0s: &spec::K0s, config: &Config, members: &Drafted<'_>) {
    let name = outline.name;
    for (machine, id) in members {
        let least = if machine.role() == Role::ControlPlane { GIB } else { GIB / 2 };
        if draft.stored_object(id).is_none() && machine.memory.is_some_and(|memory| memory < least) {
            draft.notice(format!(
                "a k0s {} needs {} of memory, and cluster {name} has one with less",
                machine.role(),
                Size(least)
            ));
        }
        if machine.role() == Role::ControlPlane
            && outline.nics[&machine.name].first().is_some_and(|nic| nic.addresses.is_empty())
        {
            draft.notice(format!(
                "control planes of cluster {name} have no fixed address, and etcd fails if theirs change"
            ));
        }
    }
    if outline.spec.workers.is_empty() && !k0s.controllers_work {
        draft.notice(format!("cluster {name} has nowhere to run pods; add `workers`, or set `controllers_work: true`"));
    }
    if config.balances_on_nodes() {
        return;
    }
    match outline.spec.endpoint.as_ref().and_then(|endpoint| endpoint.kind.as_ref()) {
        None if outline.spec.control_plane.len() > 1 => draft.notice(format!(
            "cluster {name} has no `endpoint`, so it is out of reach while {} is down",
            outline.spec.control_plane[0]
        )),
        Some(Kind::LoadBalancer(balancer)) => {
            let (port, mut listeners) = (
                config.konnectivity_port(),
                outline.stack.load_balancers.get(balancer).into_iter().flat_map(|it| &it.listeners),
            );
            if listeners.all(|listener| listener.port != port) {
                draft.notice(format!(
                    "load balancer {balancer} lacks port {port}, without which `kubectl logs` and `exec` fail"
                ));
            }
        }
        _ => {}
    }
}

/// A program that is a file goes to the hosts of the members that may lack it, so that the run needs no client.
pub(crate) fn uploads(draft: &Draft<'_>, target: &Target, changes: &[Change]) -> Vec<Upload> {
    let for_member = |member: &Object| {
        let cluster = &member.membership().filter(|_| !member.tombstone)?.cluster;
        let object = target.objects.get(cluster)?;
        let (k0s, written) = (object.cluster()?.k0s()?, draft.spec.clusters.get(&object.name)?);
        let Some(spec::cluster::Distribution::K0s(written)) = &written.distribution else { return None };
        let Some(Source::Path(path)) = &written.binary.as_ref()?.source else { return None };
        let is_due = |id: &str, action| changes.iter().any(|change| change.id == id && change.action() == action);
        let old = draft.stored_object(cluster).and_then(|prior| prior.cluster()?.k0s());
        let is_behind =
            draft.stored.is_some_and(|stack| stack.cluster_facts(cluster).behind) && is_due(cluster, Action::Update);
        let may_lack =
            is_due(&member.id, Action::Create) || old.is_none_or(|old| old.digest() != k0s.digest()) || is_behind;
        let is_cached = draft.world.inventory(&member.host)?.images.contains_key(k0s.digest());
        (may_lack && !is_cached).then(|| Upload {
            host: member.host.clone(),
            digest: k0s.digest().into(),
            path: path.clone(),
        })
    };
    target.objects.values().filter(|_| draft.operation.is_none()).filter_map(for_member).collect()
}
