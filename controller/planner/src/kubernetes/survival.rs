//! Which losses a cluster's etcd survives, and holding plans to its `survive`.

use crate::draft::{Draft, problem};
use crate::operations::Operation;
use crate::{Sightings, World};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::Power;
use steading_model::state::Target;
use steading_model::target::{Cluster, Machine, Object, Spread};

/// A cluster's control planes, each with whether it is counted on to run.
struct Voters<'t>(Vec<(&'t Object, bool)>);

impl<'t> Voters<'t> {
    fn of(cluster: &Cluster, target: &'t Target, runs: impl Fn(&Object) -> bool) -> Self {
        let members = cluster.control_planes().filter_map(|member| target.objects.get(&member.id));
        Self(members.map(|member| (member, runs(member))).collect())
    }

    fn running(&self) -> usize {
        self.0.iter().filter(|(_, runs)| *runs).count()
    }

    /// How many that run would be lost with each site, or with each host.
    fn exposure(&self, world: World<'_>, seen: &Sightings<'_>, unit: Spread) -> BTreeMap<String, usize> {
        let (mut lost, mut groups) = (BTreeMap::new(), BTreeSet::new());
        for &(member, runs) in &self.0 {
            let server = member.machine().and_then(|machine| machine.server.as_ref());
            let (place, counts) = match server {
                _ if unit == Spread::Site => (format!("site {}", world.site(&member.host)), runs),
                // A cloud may put any servers together, but for two of one server group.
                Some(server) => {
                    let has_joined = seen.machine(member).is_none_or(|found| !found.ungrouped);
                    let group =
                        server.server_group.as_ref().filter(|_| has_joined).map_or(&member.id, |group| &group.id);
                    (format!("a host in {}", world.site(&member.host)), runs && groups.insert(group))
                }
                None => (format!("host {}", member.host), runs),
            };
            *lost.entry(place).or_default() += usize::from(counts);
        }
        lost
    }

    /// The places whose loss would leave no quorum.
    fn fatal(&self, world: World<'_>, seen: &Sightings<'_>, unit: Spread) -> Vec<String> {
        let running = self.running();
        let fatal =
            self.exposure(world, seen, unit).into_iter().filter(|(_, lost)| 2 * (running - lost) <= self.0.len());
        fatal.map(|(place, _)| place).collect()
    }
}

pub(crate) fn check(draft: &mut Draft<'_>, target: &Target) {
    let world = draft.world;
    for object in target.objects.values().filter(|object| !object.tombstone) {
        let Some(cluster) = object.cluster() else { continue };
        let (name, unit) = (&object.name, cluster.survive());
        // `machine stop` is for repairs, which a promise of the spec must not stand in the way of.
        let lasting = Voters::of(cluster, target, |member| member.machine().is_some_and(|it| !it.stopped));
        let fatal = lasting.fatal(world, &draft.seen, unit);
        let may_place = matches!(draft.operation, None | Some(Operation::Rehouse));
        if unit != Spread::None && !fatal.is_empty() && may_place {
            let message = format!("cluster {name} would lose etcd's quorum with {}", fatal.join(" or "));
            let help = format!(
                "`survive: {unit}` takes three running control planes or more, and no {unit} with half of them; \
                 `spread: {unit}` keeps a group apart"
            );
            draft.refuse(problem(object, "survive", message).help(help));
            continue;
        }
        let sites = sites(cluster, target, world);
        let unit = if sites.len() > 1 && unit == Spread::None { Spread::Site } else { unit };
        if unit != Spread::None && matches!(draft.operation, None | Some(Operation::Rehouse | Operation::Stop(_))) {
            let voters = Voters::of(cluster, target, |member| member.machine().is_some_and(Machine::is_to_run));
            let fatal = voters.fatal(world, &draft.seen, unit);
            draft.notice(format!("cluster {name} {}", in_words(&fatal, &sites, unit)));
        }
    }
}

/// Which losses a cluster survives as things stand, counting only on the control planes that are seen to run.
pub fn survival(cluster: &Cluster, target: &Target, world: World<'_>, seen: &Sightings<'_>) -> String {
    let voters = Voters::of(cluster, target, |it| seen.machine(it).is_some_and(|it| it.power() == Power::Running));
    let (running, all) = (voters.running(), voters.0.len());
    if 2 * running <= all {
        return format!("Too few control planes for etcd's quorum are known to run: {running} of {all}.");
    }
    let sites = sites(cluster, target, world);
    let unit = if sites.len() > 1 { Spread::Site } else { Spread::Host };
    format!("It {}.", in_words(&voters.fatal(world, seen, unit), &sites, unit))
}

fn sites<'a>(cluster: &Cluster, target: &'a Target, world: World<'a>) -> BTreeSet<&'a str> {
    let members = cluster.members.iter().filter_map(|member| target.objects.get(&member.id));
    members.map(|member| world.site(&member.host)).collect()
}

fn in_words(fatal: &[String], sites: &BTreeSet<&str>, unit: Spread) -> String {
    let safe = sites.iter().map(|site| format!("site {site}")).filter(|site| !fatal.contains(site));
    let safe: Vec<_> = safe.filter(|_| unit == Spread::Site).collect();
    match (fatal, &safe[..]) {
        ([], _) => format!("survives the loss of any one {unit}"),
        (_, []) => format!("loses etcd's quorum with {}", fatal.join(" or ")),
        _ => format!("survives the loss of {}, but loses etcd's quorum with {}", safe.join(" or "), fatal.join(" or ")),
    }
}
