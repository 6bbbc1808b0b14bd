//! The networks and groups that servers use. Each is compared with its own description, and any difference is an obstacle.

use super::{description, external_name, first_obstacle, is_full};
use crate::compare::Mismatches;
use crate::resources::{HostRoute, Network, Port, Router, SecurityGroup, Server, ServerGroup, Subnet};
use crate::survey::Survey;
use crate::{mark, network, security_groups};
use steading_model::inventory::{Description, Difference};
use steading_model::target::{self, PrivateNetwork, Route, object::Body};

const FOREIGN: &str = "it is another project's";
const NAMELESS: &str = "it has no name";
const FULL: &str = "a description has no room for a mark";

/// With the servers and the security groups that are described.
pub struct Surroundings<'a> {
    pub survey: &'a Survey,
    pub servers: &'a [&'a Server],
    pub groups: &'a [&'a SecurityGroup],
}

/// The first difference, or nothing.
fn inexactness<Fix>(mismatches: Mismatches<Fix>) -> String {
    let in_words = |Difference { key, found, wanted, .. }| match (found.is_empty(), wanted.is_empty()) {
        (true, _) => format!("a spec would add `{wanted}` to its {key}"),
        (_, true) => format!("a spec cannot say `{found}` of its {key}"),
        _ => format!("it has `{key}: {found}`, which a spec cannot say"),
    };
    mismatches.differences().into_iter().next().map(in_words).unwrap_or_default()
}

fn route(route: &HostRoute) -> Route {
    let is_on_link = ["0.0.0.0", "::"].contains(&route.nexthop.as_str());
    Route { destination: route.destination.clone(), next_hop: if is_on_link { "" } else { &route.nexthop }.into() }
}

impl Surroundings<'_> {
    fn is_described(&self, server: &str) -> bool {
        self.servers.iter().any(|it| it.id == server)
    }

    pub fn network(&self, found: &Network) -> Description {
        let (survey, subnets) = (self.survey, network::subnets_of(self.survey, &found.id));
        let routers = network::routers_on(survey, &subnets);
        let outside = routers.first().map_or("", |it| &it.external_gateway_info.network_id);
        let mut routes: Vec<_> = subnets.iter().flat_map(|it| &it.host_routes).map(route).collect();
        routes.sort_by(|one, other| one.destination.cmp(&other.destination));
        let private = PrivateNetwork { routes, router: external_name(survey, outside), vips: Vec::new() };
        let body = target::Network {
            gateways: subnets.iter().filter_map(|it| network::gateway(it)).map(|it| it.to_string()).collect(),
            dhcp: subnets.first().is_some_and(|it| it.enable_dhcp),
            forwarders: subnets.iter().flat_map(|it| it.dns_nameservers.clone()).collect(),
            private: Some(private),
            ..Default::default()
        };
        let described = description(found, &found.name, Body::Network(body));

        let own = mark::text(&found.id, "");
        let marked = Survey {
            subnets: Vec::from_iter(subnets.iter().map(|&it| Subnet { description: own.clone(), ..it.clone() })).into(),
            routers: Vec::from_iter(routers.iter().map(|&it| Router { description: own.clone(), ..it.clone() })).into(),
            networks: survey.networks.clone(),
            ports: survey.ports.clone(),
            ..Default::default()
        };
        let families: Vec<_> = subnets.iter().map(|it| it.cidr.contains(':')).collect();
        let mut texts = subnets.iter().map(|it| &it.description).chain(routers.iter().map(|it| &it.description));
        let obstacle = first_obstacle([
            (found.project_id != survey.project, FOREIGN),
            (found.is_external, "it is an external network"),
            (found.name.is_empty(), NAMELESS),
            (!matches!(families[..], [false] | [false, true]), "it has not one IPv4 subnet and at most one for IPv6"),
            (routers.len() > 1, "it has several routers"),
            (routers.iter().any(|it| !network::serves_only(survey, it, &subnets)), "its router serves others too"),
            (!routers.is_empty() && outside.is_empty(), "its router leads to no external network"),
            (routers.iter().any(|it| !it.routes.is_empty()), "its router has static routes"),
            (is_full(&found.description) || texts.any(|it| is_full(it)), FULL),
            (true, &inexactness(network::compare(&marked, described.object(), found))),
        ]);
        let is_strangers = |port: &Port| !network::is_fixture(port, &routers) && !self.is_described(&port.device_id);
        let shared = found.shared || survey.ports.iter().any(|port| port.network_id == found.id && is_strangers(port));
        Description { obstacle, shared, ..described }
    }

    pub fn security_group(&self, found: &SecurityGroup) -> Description {
        let survey = self.survey;
        let rules = security_groups::rules_of(survey, found);
        let described = description(found, &found.name, Body::SecurityGroup(target::SecurityGroup { rules }));
        let obstacle = first_obstacle([
            (found.project_id != survey.project, FOREIGN),
            (found.name == "default", "it is the project's default"),
            (found.name.is_empty(), NAMELESS),
            (is_full(&found.description), FULL),
            (true, &inexactness(security_groups::compare(survey, described.object(), found))),
        ]);
        let mut members = survey.ports.iter().filter(|port| port.security_groups.contains(&found.id));
        let shared = members.any(|port| !self.is_described(&port.device_id))
            || survey.security_groups.iter().any(|other| other.names(&found.id) && !self.groups.contains(&other));
        Description { obstacle, shared, ..described }
    }

    pub fn server_group(&self, found: &ServerGroup) -> Description {
        Description {
            obstacle: first_obstacle([(!found.spreads(), "its policy is not anti-affinity")]),
            shared: found.members.iter().any(|member| !self.is_described(member)),
            ..description(found, mark::split(&found.name).0, Body::ServerGroup(target::ServerGroup {}))
        }
    }
}
