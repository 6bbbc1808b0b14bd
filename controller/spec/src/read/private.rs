//! What only a private network has: a router and routes.

use super::addresses::{self, Family};
use super::fields::Fields;
use super::subnets::Plan;
use super::{Reader, names, openstack};
use crate::report::Mistake;
use crate::yaml::Node;
use ipnet::IpNet;
use steading_model::spec::Mode;
use steading_model::target::Route;

const ON_LINK: &str = "on-link";

#[derive(Default)]
pub struct Routing {
    pub router: Option<String>,
    pub routes: Vec<Route>,
}

impl Reader<'_> {
    pub(super) fn routing(&mut self, mode: Mode, fields: &Fields, plans: [&Plan; 2]) -> Option<Routing> {
        if mode != Mode::Private {
            return Some(Routing::default());
        }
        let router = self.optional(fields, "router", openstack::external_network)?;
        if let Some(gateway) = fields.get("gateway").filter(|_| router.is_none()) {
            let mistake = Mistake::new("`gateway` is the router's address, and this network has no `router`");
            let help = "for a machine that routes, write `routes: {0.0.0.0/0: ADDRESS}`";
            return self.refuse(gateway.span, mistake.help(help));
        }
        let routes = self.named(fields.get("routes"))?.into_iter().map(|(written, entry)| {
            let destination = self.report.check(entry.key_span, destination(written))?;
            let plan = plans[usize::from(destination.addr().is_ipv6())];
            let next_hop = self.next_hop(&entry.value, destination, plan.subnet.map(|(subnet, _)| subnet))?;
            Some(Route { destination: destination.to_string(), next_hop })
        });
        let mut routes: Vec<_> = routes.collect::<Vec<_>>().into_iter().collect::<Option<_>>()?;
        routes.sort_by(|one, other| one.destination.cmp(&other.destination));
        Some(Routing { router, routes })
    }

    fn next_hop(&mut self, node: &Node, destination: IpNet, subnet: Option<IpNet>) -> Option<String> {
        self.scalar(node, |text| {
            let key = Family::of(destination.addr()).key();
            let subnet = subnet.ok_or_else(|| {
                Mistake::new(format!("a route to {destination} needs the network's subnet"))
                    .help(format!("add `{key}`"))
            })?;
            if text.replace('_', "-").eq_ignore_ascii_case(ON_LINK) {
                return Ok(String::new());
            }
            let help = format!("give an address in {subnet}, or `{ON_LINK}`");
            let hop = addresses::unicast(text).and_then(|hop| addresses::check_host(hop, subnet).map(|()| hop));
            hop.map(|hop| hop.to_string()).map_err(|why| why.help(help))
        })
    }
}

fn destination(text: &str) -> Result<IpNet, Mistake> {
    match text.trim().parse::<IpNet>() {
        Ok(subnet) if subnet == subnet.trunc() => Ok(subnet),
        Ok(subnet) => Err(names::is_not(text, "a subnet", &format!("write `{}`", subnet.trunc()))),
        Err(_) => Err(names::is_not(text, "a subnet", "write routes like `10.1.0.0/16: 10.0.0.2`")),
    }
}

pub fn check_subnet(subnet: IpNet) -> Result<IpNet, Mistake> {
    let (fault, help) = match (subnet, subnet.prefix_len()) {
        (IpNet::V4(_), 29..) => {
            ("is too small for a private network", "the cloud keeps the upper half; a /24 is usual")
        }
        (IpNet::V6(_), length) if length != 64 => ("is not a /64", "use a /64 that starts `fd`"),
        _ => return Ok(subnet),
    };
    Err(Mistake::new(format!("{subnet} {fault}")).help(help))
}
