//! The networks, pools and groups that the machines use. Each is adopted if only they use it and a spec can say it, and
//! is otherwise used as it is.

use super::machine::Keys;
use super::names::Names;
use super::text::{Map, Yaml, map};
use super::{Import, Vm, read_back, wanted_name};
use crate::read::names::NO_NETWORK;
use indexmap::IndexMap;
use ipnet::IpNet;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::Description;
use steading_model::is_cloud;
use steading_model::target::{
    Machine, Network, Nic, Object, Reference, SecurityGroup, nic::Attachment, security_rule::From,
};

/// What a platform comes with, and other machines will expect.
const PLATFORMS_OWN: &str = "default";

/// A network that is joined: its mode, its name on the host, and its VLAN.
type Wire<'a> = (&'static str, &'a str, u32);

pub struct Surroundings<'a> {
    described: BTreeMap<&'a str, &'a Description>,
    /// The IDs of what the machines that are left out use.
    needed_by_others: BTreeSet<&'a str>,
    /// How many things have each kind, host and name.
    namesakes: BTreeMap<(&'a str, &'a str, &'a str), usize>,
    /// By ID: the spec's names.
    pub adopted: BTreeMap<String, String>,
    joined: BTreeMap<Wire<'a>, String>,
    pools: Map,
    networks: Map,
    security_groups: Map,
    pub remarks: Vec<String>,
}

fn network_of(nic: &Nic) -> Option<&Reference> {
    if let Some(Attachment::Network(network)) = &nic.attachment { Some(network) } else { None }
}

fn sources(group: &SecurityGroup) -> impl Iterator<Item = &Reference> {
    group.rules.iter().filter_map(|rule| if let Some(From::Group(source)) = &rule.from { Some(source) } else { None })
}

impl<'a> Surroundings<'a> {
    pub fn of(
        import: &'a Import,
        described: &BTreeMap<&'a str, &'a Description>,
        prefix: &str,
        taken: &[Vm<'a>],
        others: &[Vm<'a>],
    ) -> Self {
        let mut this = Self {
            described: described.clone(),
            needed_by_others: others
                .iter()
                .flat_map(|(_, machine)| machine.references())
                .map(|it| it.id.as_str())
                .collect(),
            namesakes: BTreeMap::new(),
            adopted: BTreeMap::new(),
            joined: BTreeMap::new(),
            pools: Map::new(),
            networks: Map::new(),
            security_groups: Map::new(),
            remarks: Vec::new(),
        };
        for it in described.values().map(|it| it.object()) {
            *this.namesakes.entry((it.kind(), &it.host, &it.platform_name)).or_default() += 1;
        }
        let mut used: IndexMap<_, _> =
            taken.iter().flat_map(|(_, it)| it.references()).map(|it| ((&it.id, &it.platform_name), it)).collect();
        let (mut chosen, mut next) = (Vec::new(), 0);
        while let Some((_, &reference)) = used.get_index(next) {
            next += 1;
            let Some(object) = this.choose(reference) else { continue };
            used.extend(
                object.security_group().into_iter().flat_map(sources).map(|it| ((&it.id, &it.platform_name), it)),
            );
            chosen.push(object);
        }

        let mut names: BTreeMap<_, _> =
            ["pool", "network", "security_group"].map(|kind| (kind, Names::behind(prefix))).into();
        names.values_mut().for_each(|names| names.reserve(NO_NETWORK));
        // A key must not hide what the platform has under that name.
        for reference in used.values().filter(|it| chosen.iter().all(|object| object.id != it.id)) {
            let hiding = names.iter_mut().filter(|(kind, _)| **kind != "network");
            hiding.for_each(|(_, names)| names.reserve(&reference.platform_name));
        }
        for object in &chosen {
            let name = names.get_mut(object.kind()).map(|names| names.take(wanted_name(import, object, prefix)));
            this.adopted.extend(name.map(|name| (object.id.clone(), name)));
        }
        this.write(&chosen);
        if let Some(names) = names.get_mut("network") {
            this.join(taken, names);
        }
        this
    }

    fn is_free(&self, described: &Description) -> bool {
        !described.shared
            && described.obstacle.is_empty()
            && !self.needed_by_others.contains(described.object().id.as_str())
    }

    /// The pool, network or security group, if it is to be adopted.
    fn choose(&mut self, reference: &Reference) -> Option<&'a Object> {
        let described = *self.described.get(reference.id.as_str())?;
        let object = described.object();
        let (section, keys) = self.entry(object)?;
        // Only what is on a host can clash with another of its kind.
        let mut trial =
            Map::from_iter((!is_cloud(&object.host)).then(|| (section.into(), self.section(section).clone().into())));
        let key = format!("trial-{}", self.pools.len() + self.networks.len());
        if let Yaml::Map(entries) = trial.entry(section.into()).or_insert_with(|| Map::new().into()) {
            entries.insert(key.clone(), keys.clone().into());
        }
        let why = match read_back(trial) {
            _ if object.platform_name == PLATFORMS_OWN => return None,
            _ if !described.obstacle.is_empty() => described.obstacle.clone(),
            _ if !self.is_free(described) => "something else uses it too".into(),
            Err(mistake) => format!("no spec can say it: {mistake}"),
            Ok(spec) if object.security_group().is_some_and(|it| ports(it) != ports(&spec.security_groups[&key])) => {
                "a spec would write its rules another way".into()
            }
            Ok(_) => {
                // For now, so that the next is held against it.
                self.section(section).insert(key, keys.into());
                return Some(object);
            }
        };
        self.remarks.push(format!(
            "{} {}: it is used as it is, and not adopted: {why}",
            object.noun(),
            object.platform_name
        ));
        None
    }

    fn section(&mut self, name: &str) -> &mut Map {
        match name {
            "pools" => &mut self.pools,
            "networks" => &mut self.networks,
            _ => &mut self.security_groups,
        }
    }

    fn write(&mut self, chosen: &[&Object]) {
        (self.pools, self.networks, self.security_groups) = Default::default();
        for object in chosen {
            if let Some((section, keys)) = self.entry(object) {
                let name = self.adopted[&object.id].clone();
                self.section(section).insert(name, keys.into());
            }
        }
    }

    /// The section and the keys that adopt it.
    fn entry(&self, object: &Object) -> Option<(&'static str, Map)> {
        let (section, keys) = match (object.pool(), object.network(), object.security_group()) {
            (Some(pool), ..) => ("pools", map([("path", Yaml::from(&pool.path))])),
            (_, Some(network), _) => ("networks", network_keys(network)),
            (.., Some(group)) => ("security_groups", map([("rules", self.rules(&object.host, group))])),
            _ => return None,
        };
        Some((section, map([("adopt", Yaml::from(&object.adopted))]).into_iter().chain(keys).collect()))
    }

    /// One rule for each protocol and set of sources.
    fn rules(&self, host: &str, group: &SecurityGroup) -> Yaml {
        let mut by_ports: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for rule in &group.rules {
            let source = rule.from.as_ref().map(|from| match from {
                From::Subnet(subnet) => subnet.as_str(),
                From::Group(group) => self.security_group(host, group),
            });
            by_ports.entry((&rule.protocol, rule.first_port, rule.last_port)).or_default().extend(source);
        }
        let mut by_sources: IndexMap<_, Vec<Yaml>> = IndexMap::new();
        for ((protocol, first, last), sources) in by_ports {
            let ports = if first == last { first.into() } else { format!("{first}-{last}").into() };
            by_sources.entry((protocol, last == 0, sources)).or_default().extend((last != 0).then_some(ports));
        }
        let rules = by_sources.into_iter().map(|((protocol, _, sources), ports)| {
            let mut rule = Map::from_iter((!protocol.is_empty()).then(|| ("protocol".into(), protocol.into())));
            rule.extend((!ports.is_empty()).then(|| ("ports".into(), Yaml::one_or_many(ports))));
            rule.insert("from".into(), Yaml::one_or_many(sources));
            rule.into()
        });
        Yaml::List(rules.collect())
    }

    /// Declares the bridges and the networks that are not adopted.
    fn join(&mut self, taken: &[Vm<'a>], names: &mut Names) {
        let mut wires: IndexMap<_, Vec<_>> = IndexMap::new();
        for (vm, nic) in taken.iter().flat_map(|(vm, machine)| machine.nics.iter().map(move |nic| (*vm, nic))) {
            if network_of(nic).is_none_or(|network| !self.adopted.contains_key(&network.id)) {
                wires.entry(self.wire(vm, nic)).or_default().push(nic);
            }
        }
        for ((mode, device, vlan), nics) in wires {
            let name = names.take(&if vlan == 0 { nics[0].device().into() } else { format!("{device}-{vlan}") });
            let mut keys = map([("mode", mode.into())]);
            if mode == "bridge" {
                keys.insert("bridge".into(), device.into());
                keys.extend((vlan != 0).then(|| ("vlan".into(), vlan.into())));
                keys.extend(routing(&nics));
            } else if name != device {
                keys.insert("name".into(), device.into());
            }
            self.networks.insert(name.clone(), keys.into());
            self.joined.insert((mode, device, vlan), name);
        }
    }

    fn wire(&self, vm: &Object, nic: &'a Nic) -> Wire<'a> {
        match network_of(nic) {
            Some(network) => ("existing", self.existing(&vm.host, network), 0),
            None => ("bridge", nic.device(), nic.vlan),
        }
    }

    /// Its name, or its identity where a cloud has two of that name.
    fn existing<'r>(&self, host: &str, reference: &'r Reference) -> &'r str
    where
        'a: 'r,
    {
        let Some(it) = self.described.get(reference.id.as_str()).map(|it| it.object()) else {
            return &reference.platform_name;
        };
        let is_ambiguous =
            it.platform_name.is_empty() || self.namesakes[&(it.kind(), &*it.host, &*it.platform_name)] > 1;
        if is_ambiguous && is_cloud(host) { &it.adopted } else { &reference.platform_name }
    }

    pub fn sections(&self) -> Map {
        let sections =
            [("pools", &self.pools), ("networks", &self.networks), ("security_groups", &self.security_groups)];
        map(sections.map(|(key, entries)| (key, entries.clone().into())))
    }

    /// No more of them than a machine with these keys needs, so that trying each machine costs little.
    pub fn sections_for(&self, keys: &Keys) -> Map {
        let named = |section: &Map| {
            let texts = keys.values().filter_map(|value| if let Yaml::Text(text) = value { Some(text) } else { None });
            let entries = texts
                .filter_map(|text| section.get_key_value(text))
                .chain(section.first().filter(|_| section.len() == 1));
            Yaml::Map(entries.map(|(name, entry)| (name.clone(), entry.clone())).collect())
        };
        map([("pools", named(&self.pools)), ("networks", named(&self.networks))])
    }

    pub fn has_several_networks(&self) -> bool {
        self.networks.len() > 1
    }

    pub fn network<'s>(&'s self, vm: &Object, nic: &'s Nic) -> &'s str {
        let this: &'s Surroundings<'s> = self;
        network_of(nic).and_then(|it| this.adopted.get(&it.id)).unwrap_or_else(|| &this.joined[&this.wire(vm, nic)])
    }

    pub fn storage<'s>(&'s self, storage: &'s Reference) -> &'s str {
        self.adopted.get(&storage.id).unwrap_or(&storage.platform_name)
    }

    pub fn security_group<'s>(&'s self, host: &str, group: &'s Reference) -> &'s str {
        self.adopted.get(&group.id).map_or_else(|| self.existing(host, group), String::as_str)
    }

    /// The ID of the machine's server group, if that may be adopted with it.
    pub fn server_group(&self, machine: &Machine) -> Option<&'a str> {
        let described = self.described.get(machine.server.as_ref()?.server_group.as_ref()?.id.as_str())?;
        self.is_free(described).then_some(described.object().id.as_str())
    }
}

fn ports(group: &SecurityGroup) -> BTreeSet<(&str, u32, u32)> {
    group.rules.iter().map(|rule| (rule.protocol.as_str(), rule.first_port, rule.last_port)).collect()
}

fn network_keys(network: &Network) -> Map {
    let mut keys = Map::from_iter(network.private.as_ref().map(|_| ("mode".into(), "private".into())));
    let mut gateways = Vec::new();
    for own in network.gateways.iter().filter_map(|text| text.parse::<IpNet>().ok()) {
        keys.insert(if own.addr().is_ipv4() { "ipv4" } else { "ipv6" }.into(), own.trunc().to_string().into());
        let usual = own.trunc().hosts().find(|address| *address != own.network());
        gateways.extend((usual != Some(own.addr())).then(|| own.addr().to_string()));
    }
    keys.extend((!gateways.is_empty()).then(|| ("gateway".into(), Yaml::one_or_many(gateways))));
    keys.extend((!network.dhcp).then(|| ("dhcp".into(), false.into())));
    keys.extend((!network.forwarders.is_empty()).then(|| ("dns".into(), Yaml::one_or_many(&network.forwarders))));
    // Any other is kept, unwritten.
    let is_written = crate::read::names::domain(&network.domain).is_ok_and(|domain| domain == network.domain);
    keys.extend(is_written.then(|| ("domain".into(), Yaml::from(&network.domain))));
    if let Some(private) = &network.private {
        keys.extend((!private.router.is_empty()).then(|| ("router".into(), Yaml::from(&private.router))));
        let hop = |hop: &str| if hop.is_empty() { "on-link".into() } else { hop.into() };
        let routes: Map =
            private.routes.iter().map(|route| (route.destination.clone(), hop(&route.next_hop))).collect();
        keys.extend((!routes.is_empty()).then(|| ("routes".into(), routes.into())));
    }
    keys
}

/// The gateways and name servers of a bridge, where its NICs with fixed addresses agree on them.
fn routing(nics: &[&Nic]) -> Map {
    let fixed = || nics.iter().filter(|nic| !nic.addresses.is_empty());
    let gateways = [false, true].into_iter().filter_map(|is_ipv6| {
        let addresses = fixed().flat_map(|nic| &nic.addresses).filter(|address| address.ip.contains(':') == is_ipv6);
        agreed(addresses.map(|address| &address.gateway)).filter(|gateway| !gateway.is_empty())
    });
    let lists = [
        ("gateway", gateways.cloned().collect()),
        ("dns", agreed(fixed().map(|nic| &nic.dns)).cloned().unwrap_or_default()),
    ];
    let is_valid =
        |items: &Vec<String>| !items.is_empty() && items.iter().all(|it| it.parse::<std::net::IpAddr>().is_ok());
    lists
        .into_iter()
        .filter(|(_, items)| is_valid(items))
        .map(|(key, items)| (key.into(), Yaml::one_or_many(items)))
        .collect()
}

fn agreed<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|value| value == *first))
}
