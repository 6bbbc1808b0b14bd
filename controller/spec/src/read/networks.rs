//! The `networks` section.

use super::addresses::{self, Family};
use super::fields::Fields;
use super::names::{self, Declared};
use super::private::Routing;
use super::subnets::{self, Plan};
use super::{Reader, scalars};
use crate::report::{Mistake, Span};
use crate::yaml::{Kind, Node};
use crate::{keys, limits};
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_model::spec::{self, Machine, Mode, Range};

/// The NAT network of a spec that declares none.
const IMPLICIT: &str = "default";

/// The keys that only some modes take.
const KEYS_OF_SOME_MODES: &[(&str, &[Mode])] = &[
    ("dhcp", &[Mode::Nat, Mode::Private]),
    ("adopt", &[Mode::Nat, Mode::Private]),
    ("bridge", &[Mode::Bridge]),
    ("vlan", &[Mode::Bridge]),
    ("name", &[Mode::Existing]),
    ("portgroup", &[Mode::Existing]),
    ("router", &[Mode::Private]),
    ("routes", &[Mode::Private]),
];

pub struct Network {
    pub span: Span,
    pub mode: Mode,
    pub device: String,
    /// 0 for none.
    pub vlan: u32,
    pub dhcp: bool,
    pub ipv4: Plan,
    pub ipv6: Plan,
    dns: Vec<IpAddr>,
    domain: Option<String>,
    portgroup: Option<String>,
    routing: Routing,
    adopt: Option<String>,
}

/// The networks that were read without a mistake.
pub struct Networks {
    pub by_name: BTreeMap<String, Network>,
    is_implicit: bool,
}

/// Help for machines that share a NAT network and cannot share a host.
pub const HOW_TO_SPAN_HOSTS: &str = "use a network for each host, or a bridge";

impl Networks {
    /// Such a network lives on one host. The implicit one is a bridge on Proxmox, so only a plan can tell.
    pub fn is_declared_nat(&self, name: &str) -> bool {
        !self.is_implicit && self.by_name.get(name).is_some_and(|network| network.mode == Mode::Nat)
    }

    pub fn into_spec(self, machines: &[Machine]) -> BTreeMap<String, spec::Network> {
        let is_needed = !self.is_implicit || !machines.is_empty();
        self.by_name
            .into_iter()
            .filter(|_| is_needed)
            .map(|(name, network)| (name, network.into_spec(self.is_implicit)))
            .collect()
    }
}

impl Network {
    fn implicit() -> Self {
        let (ipv4, ipv6) = Default::default();
        let (span, device, routing) = Default::default();
        Self {
            span,
            mode: Mode::Nat,
            device,
            vlan: 0,
            dhcp: true,
            ipv4,
            ipv6,
            dns: Vec::new(),
            domain: None,
            portgroup: None,
            routing,
            adopt: None,
        }
    }

    pub fn plan(&self, family: Family) -> &Plan {
        match family {
            Family::V4 => &self.ipv4,
            Family::V6 => &self.ipv6,
        }
    }

    fn into_spec(self, implicit: bool) -> spec::Network {
        let plans = [&self.ipv4, &self.ipv6];
        let ranges = plans.iter().filter_map(|plan| plan.range);
        spec::Network {
            mode: self.mode.into(),
            ipv4: self.ipv4.subnet.map(|(subnet, _)| subnet.to_string()),
            ipv6: self.ipv6.subnet.map(|(subnet, _)| subnet.to_string()),
            gateways: plans.iter().filter_map(|plan| Some(plan.gateway?.to_string())).collect(),
            ranges: ranges.map(|(first, last)| Range { first: first.to_string(), last: last.to_string() }).collect(),
            dns: self.dns.iter().map(ToString::to_string).collect(),
            device: self.device,
            domain: self.domain,
            portgroup: self.portgroup,
            dhcp: self.dhcp,
            vlan: self.vlan,
            implicit,
            router: self.routing.router,
            routes: self.routing.routes,
            adopt: self.adopt,
        }
    }
}

impl Reader<'_> {
    pub(super) fn read_networks(&mut self, section: Option<&Node>) -> Networks {
        let entries = self.named(section);
        if entries.as_ref().is_some_and(Vec::is_empty) {
            self.networks = Declared::new([IMPLICIT]);
            return Networks { by_name: [(IMPLICIT.into(), Network::implicit())].into(), is_implicit: true };
        }
        self.networks = Declared::of(entries.as_deref());
        let networks = entries.into_iter().flatten().filter_map(|(name, entry)| {
            self.check_platform_name(name, entry.key_span);
            Some((name.to_owned(), self.network(name, &entry.value)?))
        });
        let by_name = networks.collect();
        subnets::check_overlaps(&by_name, self.report);
        Networks { by_name, is_implicit: false }
    }

    fn network(&mut self, name: &str, node: &Node) -> Option<Network> {
        let fields = self.fields(node, &keys::NETWORK)?;
        let mode = self
            .optional(&fields, "mode", |text| scalars::word(text, keys::MODES))
            .map(|mode| mode.unwrap_or(Mode::Nat));
        let mode = mode.filter(|mode| self.keys_suit(*mode, &fields));
        let device = mode.and_then(|mode| self.device(mode, name, &fields));
        let vlan = self.optional(&fields, "vlan", |text| scalars::within(text, limits::VLANS, "a VLAN"));
        let dhcp = self.optional(&fields, "dhcp", scalars::boolean);
        let domain = self.optional(&fields, "domain", names::domain);
        let portgroup = self.optional(&fields, "portgroup", names::volume);
        let adopt = self.adopted_uuid(name, &fields);
        let dns = fields
            .get("dns")
            .map_or(Some(Vec::new()), |dns| self.many(dns, |reader, server| reader.scalar(server, addresses::address)));
        let [ipv4, ipv6] = self.address_plans(mode, &fields)?;
        let mode = mode?;
        let dhcp = dhcp?.unwrap_or(matches!(mode, Mode::Nat | Mode::Private));
        let routing = self.routing(mode, &fields, [&ipv4, &ipv6]);
        Some(Network {
            span: fields.span,
            mode,
            device: device?,
            vlan: vlan?.unwrap_or(0),
            dhcp,
            ipv4,
            ipv6,
            dns: dns?,
            domain: domain?,
            portgroup: portgroup?,
            routing: routing?,
            adopt: adopt?,
        })
    }

    fn keys_suit(&mut self, mode: Mode, fields: &Fields) -> bool {
        let spelling = |mode| keys::MODES.iter().find(|(_, known)| *known == mode).map_or("", |(word, _)| *word);
        let mut all_suit = true;
        for (key, modes) in KEYS_OF_SOME_MODES {
            let written = fields.entry(key).filter(|entry| !matches!(entry.value.kind, Kind::Null | Kind::Invalid));
            if let Some(entry) = written.filter(|_| !modes.contains(&mode)) {
                let mistake = Mistake::new(format!("`{key}` makes no sense with `mode: {}`", spelling(mode)));
                let help = format!("remove it, or set `mode: {}`", spelling(modes[0]));
                self.report.add(entry.key_span, mistake.help(help));
                all_suit = false;
            }
        }
        all_suit
    }

    fn device(&mut self, mode: Mode, name: &str, fields: &Fields) -> Option<String> {
        match mode {
            Mode::Nat | Mode::Private => Some(String::new()),
            Mode::Bridge => self.require(fields, "bridge", names::bridge),
            Mode::Existing => Some(self.optional(fields, "name", names::on_host)?.unwrap_or_else(|| name.into())),
        }
    }
}
