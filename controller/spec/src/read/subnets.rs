//! How a network's subnet, gateway and range fit together, and how networks fit beside each other.

use super::Reader;
use super::addresses::{self, Family, check_host, to_number};
use super::fields::Fields;
use super::networks::Network;
use super::private;
use crate::report::{Mistake, Quoted, Report, Span};
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_model::spec::Mode;

/// A network's addresses of one family.
#[derive(Default)]
pub struct Plan {
    pub subnet: Option<(IpNet, Span)>,
    pub gateway: Option<IpAddr>,
    pub range: Option<(IpAddr, IpAddr)>,
}

impl Plan {
    /// On a network of ours the host or router takes the first address, unless it is told another.
    pub fn router(&self, mode: Mode) -> Option<IpAddr> {
        let first_host = |(subnet, _): (IpNet, _)| subnet.hosts().find(|address| *address != subnet.network());
        self.gateway.or_else(|| self.subnet.filter(|_| matches!(mode, Mode::Nat | Mode::Private)).and_then(first_host))
    }

    /// The first and last address that Steading may hand out, as numbers.
    pub fn allocatable(&self, mode: Mode) -> Option<(u128, u128)> {
        match (self.range, self.subnet) {
            (Some((first, last)), _) => Some((to_number(first), to_number(last))),
            (None, Some((subnet, _))) if mode == Mode::Nat => {
                Some((to_number(subnet.network()) + 1, to_number(subnet.broadcast()) - 1))
            }
            _ => None,
        }
    }
}

impl Reader<'_> {
    /// Without a `mode`, only what holds for every mode is checked.
    pub(super) fn address_plans(&mut self, mode: Option<Mode>, fields: &Fields) -> Option<[Plan; 2]> {
        let gateways = self.per_family(fields, "gateway", addresses::unicast, |(gateway, _)| *gateway);
        let ranges = self.per_family(fields, "range", addresses::range, |((first, _), _)| *first);
        let [ipv4, ipv6] = Family::BOTH.map(|family| {
            let subnet = self.optional(fields, family.key(), |text| subnet(text, family, mode))?;
            let gateway = gateways.iter().flatten().find(|(gateway, _)| Family::of(*gateway) == family);
            let range = ranges.iter().flatten().find(|((first, _), _)| Family::of(*first) == family);
            let gateway_fits = gateway
                .map_or(Some(()), |(gateway, span)| self.report.check(*span, check_gateway(*gateway, subnet, mode)));
            range.map_or(Some(()), |(range, span)| self.report.check(*span, check_range(*range, subnet, mode)))?;
            gateway_fits?;
            Some(Plan {
                subnet: subnet.zip(fields.get(family.key()).map(|node| node.span)),
                gateway: gateway.map(|(gateway, _)| *gateway),
                range: range.map(|(range, _)| *range),
            })
        });
        gateways.and(ranges).and(Some([ipv4?, ipv6?]))
    }

    fn per_family<T>(
        &mut self,
        fields: &Fields,
        key: &str,
        parse: fn(&str) -> Result<T, Mistake>,
        address: fn(&(T, Span)) -> IpAddr,
    ) -> Option<Vec<(T, Span)>> {
        let Some(node) = fields.get(key) else { return Some(Vec::new()) };
        let items = self.many(node, |reader, item| Some((reader.scalar(item, parse)?, item.span)))?;
        self.report.check(node.span, addresses::one_per_family(items, address))
    }
}

fn subnet(text: &str, family: Family, mode: Option<Mode>) -> Result<IpNet, Mistake> {
    let subnet = addresses::subnet(text, family)?;
    let (fault, help) = match (subnet, subnet.prefix_len()) {
        _ if mode == Some(Mode::Private) => return private::check_subnet(subnet),
        _ if mode != Some(Mode::Nat) => return Ok(subnet),
        (IpNet::V4(_), ..16) => ("is too large for a NAT network", "libvirt serves at most a /16"),
        (IpNet::V4(_), 31..) => ("has no room for both the host and a machine", "a /24 is usual"),
        (IpNet::V6(v6), _) if v6.network().is_unicast_link_local() => ("is link-local", "use a /64 that starts `fd`"),
        (IpNet::V6(_), length) if length != 64 => ("is not a /64", "libvirt needs that of a NAT network"),
        _ => return Ok(subnet),
    };
    Err(Mistake::new(format!("{subnet} {fault}")).help(help))
}

fn check_gateway(gateway: IpAddr, subnet: Option<IpNet>, mode: Option<Mode>) -> Result<(), Mistake> {
    let is_ours = matches!(mode, Some(Mode::Nat | Mode::Private));
    match subnet {
        _ if !is_ours && is_link_local_v6(gateway) => Ok(()),
        Some(subnet) => check_host(gateway, subnet),
        None if is_ours => Err(needs_subnet("gateway", gateway)),
        None => Ok(()),
    }
}

/// Such a router is reachable from every subnet on the link.
pub fn is_link_local_v6(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

fn check_range((first, last): (IpAddr, IpAddr), subnet: Option<IpNet>, mode: Option<Mode>) -> Result<(), Mistake> {
    match (subnet, mode) {
        (Some(subnet), _) => check_host(first, subnet).and(check_host(last, subnet)),
        (None, Some(Mode::Nat | Mode::Bridge | Mode::Private)) => Err(needs_subnet("range", first)),
        // The host knows an existing network's subnet.
        (None, _) => Ok(()),
    }
}

fn needs_subnet(key: &str, address: IpAddr) -> Mistake {
    Mistake::new(format!("`{key}` needs the network's subnet")).help(format!("add `{}`", Family::of(address).key()))
}

/// A host routes its NAT subnets, so they may overlap nothing. Two bridges in two sites may well be alike.
pub fn check_overlaps(networks: &BTreeMap<String, Network>, report: &mut Report) {
    let mut subnets = Vec::new();
    for (name, network) in networks {
        let own = Family::BOTH.into_iter().filter_map(|family| network.plan(family).subnet);
        subnets.extend(own.map(|(subnet, span)| (subnet, span, name, network.mode == Mode::Nat)));
    }
    // Subnets either nest or are apart, so in this order each follows those that hold it.
    subnets.sort_by_key(|(subnet, span, ..)| (subnet.network(), subnet.prefix_len(), *span));
    let (mut widest, mut widest_nat) = (None, None);
    for this @ (subnet, _, _, is_nat) in &subnets {
        let holds_this = |other: &&(IpNet, Span, &String, bool)| other.0.contains(subnet);
        (widest, widest_nat) = (widest.filter(holds_this), widest_nat.filter(holds_this));
        if let Some(other) = if *is_nat { widest } else { widest_nat } {
            let (earlier, later) = if other.1 < this.1 { (other, this) } else { (this, other) };
            let message = format!("{} overlaps {} of network {}", later.0, earlier.0, Quoted(earlier.2));
            report.add(later.1, Mistake::new(message).help("a NAT network needs a subnet of its own"));
        }
        widest = widest.or(Some(this));
        widest_nat = widest_nat.or(is_nat.then_some(this));
    }
}
