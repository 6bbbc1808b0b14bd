//! Which losses a cluster's etcd survives, and holding plans to its `survive`.

use crate::draft::{Draft, problem};
use crate::operations::Operation;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::state::Target;
use steading_model::target::{Cluster, Machine, Object, Spread};

/// A cluster's control planes, each with whether it is counted on to run.
struct Voters<'t>(Vec<(&'t Object, bool)>);

impl<'t> Voters<'t> {
    fn of(cluster: &Cluster, target: &'t Target, runs: fn(&Machine) -> bool) -> Self {
        let members = cluster.control_planes().filter_map(|member| target.objects.get(&member.id));
        Self(members.map(|member| (member, member.machine().is_some_and(runs))).collect())
    }

    /// How many that run would be lost with each site, or with each host.
    fn exposure(&self, draft: &Draft<'t>, unit: Spread) -> BTreeMap<String, usize> {
        let (world, mut lost, mut groups) = (draft.world, BTreeMap::new(), BTreeSet::new());
        for &(member, runs) in &self.0 {
            let server = member.machine().and_then(|machine| machine.server.as_ref());
            let (place, counts) = match server {
                _ if unit == Spread::Site => (format!("site {}", world.site(&member.host)), runs),
                // A cloud may put any servers together, but for two of one server group.
                Some(server) => {
                    let has_joined = draft.seen.machine(member).is_none_or(|found| !found.ungrouped);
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
    fn fatal(&self, draft: &Draft<'t>, unit: Spread) -> Vec<String> {
        let running = self.0.iter().filter(|(_, runs)| *runs).count();
        let fatal = self.exposure(draft, unit).into_iter().filter(|(_, lost)| 2 * (running - lost) <= self.0.len());
        fatal.map(|(place, _)| place).collect()
    }
}

pub(crate) fn check(draft: &mut Draft<'_>, target: &Target) {
    let world = draft.world;
    for object in target.objects.values().filter(|object| !object.tombstone) {
        let Some(cluster) = object.cluster() else { continue };
        let (name, unit) = (&object.name, cluster.survive());
        // `machine stop` is for repairs, which a promise of the spec must not stand in the way of.
        let lasting = Voters::of(cluster, target, |machine| !machine.stopped);
        let fatal = lasting.fatal(draft, unit);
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
        let members = cluster.members.iter().filter_map(|member| target.objects.get(&member.id));
        let sites: BTreeSet<_> = members.map(|member| world.site(&member.host)).collect();
        let unit = if sites.len() > 1 && unit == Spread::None { Spread::Site } else { unit };
        if unit != Spread::None && matches!(draft.operation, None | Some(Operation::Rehouse | Operation::Stop(_))) {
            let fatal = Voters::of(cluster, target, Machine::is_to_run).fatal(draft, unit);
            let safe = sites.iter().map(|site| format!("site {site}")).filter(|site| !fatal.contains(site));
            let safe: Vec<_> = safe.filter(|_| unit == Spread::Site).collect();
            draft.notice(match (&fatal[..], &safe[..]) {
                ([], _) => format!("cluster {name} survives the loss of any one {unit}"),
                (_, []) => format!("cluster {name} loses etcd's quorum with {}", fatal.join(" or ")),
                _ => format!(
                    "cluster {name} survives the loss of {}, but loses etcd's quorum with {}",
                    safe.join(" or "),
                    fatal.join(" or ")
                ),
            });
        }
    }
}
