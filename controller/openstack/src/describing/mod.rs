//! Things in the project, as the objects that would match them. Each object's ID is the cloud's.

mod server;
mod surroundings;
#[cfg(test)]
mod tests;

use crate::mark::{self, Marked};
use crate::resources::{Flavor, SecurityGroup};
use crate::survey::Survey;
use std::collections::BTreeSet;
use steading_model::inventory::{Description, Query};
use steading_model::target::{Object, Reference, object::Body};
use surroundings::Surroundings;

pub fn is_asked(query: &Query) -> bool {
    query.describe_all || !query.describe.is_empty()
}

pub fn describe(survey: &Survey, flavors: &[Flavor], query: &Query) -> Vec<Description> {
    let has_id = |id: &str| query.describe.iter().any(|asked| asked.eq_ignore_ascii_case(id));
    let servers = survey.servers.iter();
    let servers: Vec<_> =
        servers.filter(|it| query.describe_all || has_id(&it.id) || query.describe.contains(&it.name)).collect();
    let mut all: Vec<_> = servers.iter().flat_map(|it| server::describe(survey, flavors, it)).collect();

    let machines = all.iter().filter_map(|it| it.object().machine());
    let used: BTreeSet<_> = machines.flat_map(|it| it.references()).map(|it| it.id.clone()).collect();
    let is_used = |id: &str| used.contains(id) || has_id(id);
    let groups = with_sources(survey, survey.security_groups.iter().filter(|it| is_used(&it.id)).collect());
    let around = Surroundings { survey, servers: &servers, groups: &groups };

    // Namesakes come too, so that a spec can tell that it must give an ID.
    let networks: Vec<_> = survey.networks.iter().filter(|it| is_used(&it.id)).collect();
    let networks = survey.networks.iter().filter(|it| networks.iter().any(|used| used.name == it.name));
    all.extend(networks.map(|it| around.network(it)));
    let is_like =
        |it: &SecurityGroup, used: &SecurityGroup| (&it.name, &it.project_id) == (&used.name, &used.project_id);
    let namesakes = survey.security_groups.iter().filter(|it| groups.iter().any(|used| is_like(it, used)));
    all.extend(namesakes.map(|it| around.security_group(it)));
    all.extend(survey.server_groups.iter().filter(|it| is_used(&it.id)).map(|it| around.server_group(it)));
    all
}

/// Adds the groups that their rules name, and so on.
fn with_sources<'a>(survey: &'a Survey, mut groups: Vec<&'a SecurityGroup>) -> Vec<&'a SecurityGroup> {
    while let Some(source) =
        survey.security_groups.iter().find(|it| !groups.contains(it) && groups.iter().any(|group| group.names(&it.id)))
    {
        groups.push(source);
    }
    groups
}

fn description(found: &impl Marked, name: &str, body: Body) -> Description {
    let (id, body) = (found.id().to_owned(), Some(body));
    let object =
        Object { adopted: id.clone(), id, name: name.into(), platform_name: name.into(), body, ..Default::default() };
    let marked_as = found.mark().map_or("", |mark| mark.owner).into();
    Description { object: Some(object), marked_as, ..Default::default() }
}

fn reference(found: &impl Marked) -> Reference {
    Reference { platform_name: found.name().into(), id: found.id().into() }
}

/// Its name, unless that would not find it.
fn external_name(survey: &Survey, id: &str) -> String {
    let name = survey.network_name(id);
    if survey.networks.iter().filter(|it| it.name == name).count() == 1 { name } else { id }.into()
}

fn first_obstacle<const N: usize>(obstacles: [(bool, &str); N]) -> String {
    obstacles.into_iter().find(|(applies, _)| *applies).map_or("", |(_, why)| why).into()
}

/// Whether a description of Neutron's, which holds 255 characters, is too long for a mark to follow it.
fn is_full(description: &str) -> bool {
    mark::split(description).0.chars().count() > 160
}
