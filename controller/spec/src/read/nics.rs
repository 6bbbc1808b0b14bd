//! Checks each NIC against its network, and against the NICs before it.

use super::Reader;
use super::addresses::{Family, Given, check_host, to_number};
use super::machines::Merged;
use super::networks::{HOW_TO_SPAN_HOSTS, Network, Networks};
use super::settings::{self, Ip, Setting, too_many_nics};
use super::subnets::is_link_local_v6;
use crate::keys::FirstBoot;
use crate::limits;
use crate::report::{Mistake, Report};
use std::collections::hash_map::{Entry, HashMap};
use std::hash::Hash;
use std::net::IpAddr;
use steading_model::is_name;
use steading_model::spec::{Addressing, Mode, Nic};

pub const ONE_EACH: &str = "give each machine its own, under `each`";

/// Where an address must be unique: one of the spec's own networks, or a device of the hosts in a site.
#[derive(PartialEq, Eq, Hash)]
enum Segment<'n> {
    Own(&'n str),
    Joined { mode: Mode, device: &'n str, vlan: u32, site: Option<String> },
}

/// What the machines so far have taken.
pub struct Wiring<'n> {
    networks: &'n Networks,
    addresses: HashMap<(Segment<'n>, IpAddr), String>,
    macs: HashMap<String, String>,
    /// The `host` or `site` to which a machine has tied a NAT network.
    homes: HashMap<(&'n str, &'static str), String>,
    /// How many of the addresses that Steading may hand out are spoken for.
    demand: HashMap<(&'n str, Family), u128>,
}

impl<'n> Wiring<'n> {
    pub fn new(networks: &'n Networks) -> Self {
        let (addresses, macs, homes, demand) = Default::default();
        Self { networks, addresses, macs, homes, demand }
    }

    /// Checks that each NAT network has an address for all of its machines. Other networks may span sites.
    pub fn check_room(&self, report: &mut Report) {
        for (name, network) in self.networks.by_name.iter().filter(|(_, network)| network.mode == Mode::Nat) {
            for family in Family::BOTH {
                let plan = network.plan(family);
                let Some((first, last)) = plan.allocatable(Mode::Nat) else { continue };
                let has_router =
                    plan.router(Mode::Nat).is_some_and(|router| (first..=last).contains(&to_number(router)));
                let room = last - first + 1 - u128::from(has_router);
                let needed = self.demand.get(&(name, family)).copied().unwrap_or_default();
                if needed > room {
                    let (key, span) = match (plan.range, plan.subnet) {
                        (None, Some((_, span))) => (family.key(), span),
                        _ => ("range", network.span),
                    };
                    let message = format!("network `{name}` has addresses for {room} of its {needed} NICs");
                    report.add(span, Mistake::new(message).help(format!("widen its `{key}`")));
                }
            }
        }
    }

    fn attach(
        &mut self,
        machine: &Merged,
        name: &'n str,
        network: &'n Network,
        given: &[Given],
    ) -> Result<(), Mistake> {
        for Given { address, .. } in given {
            let segment = match network.mode {
                Mode::Nat | Mode::Private => Segment::Own(name),
                mode => Segment::Joined {
                    mode,
                    device: &network.device,
                    vlan: network.vlan,
                    site: machine.settings.site.value(),
                },
            };
            claim(&mut self.addresses, (segment, *address), &address.to_string(), machine)?;
        }
        for family in Family::BOTH {
            let Some((first, last)) = network.plan(family).allocatable(network.mode) else { continue };
            let own = given.iter().find(|given| Family::of(given.address) == family);
            if own.is_none_or(|own| (first..=last).contains(&to_number(own.address))) {
                *self.demand.entry((name, family)).or_default() += 1;
            }
        }
        Ok(())
    }

    fn check_one_home(&mut self, machine: &Merged, network: &'n str, report: &mut Report) {
        for (key, setting) in [("host", &machine.settings.host), ("site", &machine.settings.site)] {
            let Some(wanted) = setting.given() else { continue };
            let home = self.homes.entry((network, key)).or_insert_with(|| wanted.clone());
            if home != wanted {
                let message =
                    format!("NAT network `{network}` lives on one host, and another machine has `{key}: {home}`");
                return report.add(machine.origin.locate(key), Mistake::new(message).help(HOW_TO_SPAN_HOSTS));
            }
        }
    }
}

pub fn claim<K: Eq + Hash>(
    owners: &mut HashMap<K, String>,
    key: K,
    shown: &str,
    machine: &Merged,
) -> Result<(), Mistake> {
    match owners.entry(key) {
        Entry::Occupied(owner) => {
            Err(Mistake::new(format!("{shown} already belongs to `{}`", owner.get())).help(ONE_EACH))
        }
        Entry::Vacant(free) => {
            free.insert(machine.draft.name.clone());
            Ok(())
        }
    }
}

impl Reader<'_> {
    pub(super) fn nics(&mut self, machine: &Merged, wiring: &mut Wiring) -> Vec<Nic> {
        let extra = machine.settings.extra_nics.items();
        if extra.len() >= limits::NICS {
            self.report.add(machine.origin.locate("extra_nics"), too_many_nics());
        }
        let is_unwired = |nic: &settings::Nic| nic.network.given().is_some_and(String::is_empty);
        if let Some((name, _)) = extra.iter().find(|(_, nic)| is_unwired(nic) || is_unwired(&machine.settings.nic)) {
            let mistake = Mistake::new("`network: none` is for a machine with no NIC at all");
            let place = machine.origin.locate(&format!("extra_nics.{name}"));
            self.report.add(place, mistake.help(format!("name a network, or set `{name}: null`")));
        }
        if is_unwired(&machine.settings.nic) {
            let unused = ["ip", "mac", "mtu", "portgroup"].into_iter().filter_map(|key| Some((key, machine.own(key)?)));
            for (key, node) in unused {
                let mistake = Mistake::new(format!("`{key}` would have no effect, as the machine has `network: none`"));
                self.report.add(node.span, mistake.help("remove it"));
            }
            return Vec::new();
        }
        let all = [("", &machine.settings.nic)].into_iter().chain(extra.iter().map(|(name, nic)| (name.as_str(), nic)));
        all.map(|(name, nic)| self.resolve_nic(machine, name, nic, wiring)).collect()
    }

    fn resolve_nic(&mut self, machine: &Merged, name: &str, nic: &settings::Nic, wiring: &mut Wiring) -> Nic {
        let place_of = |key: &str| if name.is_empty() { key.into() } else { format!("extra_nics.{name}.{key}") };
        let place = |key: &str| machine.origin.locate(&place_of(key));
        let (addressing, given) = match nic.ip.given() {
            Some(Ip::Dhcp) => (Addressing::Dhcp, &[][..]),
            Some(Ip::None) => (Addressing::None, &[][..]),
            Some(Ip::Static(given)) => (Addressing::Auto, &given[..]),
            None => (Addressing::Auto, &[][..]),
        };
        let network_name = self.network_of(nic).unwrap_or_else(|mistake| {
            self.report.add(if name.is_empty() { machine.span_of_omission() } else { place("network") }, mistake);
            None
        });
        let is_real = !machine.draft.is_stand_in;
        let (networks, mut portgroup) = (wiring.networks, None);
        if let Some((name, network)) = network_name.as_ref().and_then(|name| networks.by_name.get_key_value(name)) {
            let mut outcome = check_addressing(addressing, given, name, network, machine.first_boot);
            if is_real && addressing != Addressing::None {
                outcome = outcome.and_then(|()| wiring.attach(machine, name, network, given));
            }
            if let Err(mistake) = outcome {
                self.report.add(place("ip"), mistake);
            }
            // One that is inherited may be meant for other machines' networks.
            let is_own = machine.own(&place_of("portgroup")).is_some();
            if network.mode == Mode::Existing {
                portgroup = nic.portgroup.value();
            } else if is_own {
                let mistake = Mistake::new(format!("network `{name}` has no portgroups"));
                self.report.add(place("portgroup"), mistake.help("only a libvirt network with `mode: existing` has"));
            }
            if is_real && wiring.networks.is_declared_nat(name) {
                wiring.check_one_home(machine, name, self.report);
            }
        }
        if let Some(mac) = nic.mac.given().filter(|_| is_real) {
            self.report.check(place("mac"), claim(&mut wiring.macs, mac.clone(), mac, machine));
        }
        Nic {
            name: name.into(),
            network: network_name.unwrap_or_default(),
            addressing: addressing.into(),
            addresses: given.iter().map(ToString::to_string).collect(),
            mac: nic.mac.value(),
            mtu: nic.mtu.value().unwrap_or(0),
            portgroup,
        }
    }

    /// None if an earlier mistake leaves it open.
    fn network_of(&self, nic: &settings::Nic) -> Result<Option<String>, Mistake> {
        match (&nic.network, self.networks.names()) {
            (Setting::Given(name), _) => Ok(Some(name.clone())),
            (Setting::Invalid, _) | (_, None) => Ok(None),
            (_, Some(names)) if names.len() == 1 => Ok(names.first().filter(|name| is_name(name)).cloned()),
            _ => Err(Mistake::new("the spec has several networks, so this needs a `network`")
                .help(self.networks.choices("networks"))),
        }
    }
}

fn check_addressing(
    addressing: Addressing,
    given: &[Given],
    name: &str,
    network: &Network,
    first_boot: Option<FirstBoot>,
) -> Result<(), Mistake> {
    let is_nat = network.mode == Mode::Nat;
    if addressing == Addressing::Dhcp && (is_nat || network.mode == Mode::Private) && !network.dhcp {
        let mistake = Mistake::new(format!("network `{name}` has `dhcp: false`, so nothing would answer"));
        return Err(mistake.help("leave `ip` out, and Steading sets an address statically"));
    }
    for given in given {
        check_fits(*given, name, network, first_boot)?;
        let comes_by_dhcp = given.address.is_ipv4() && network.dhcp;
        if is_nat && first_boot == Some(FirstBoot::None) && !comes_by_dhcp {
            let mistake = Mistake::new(format!("nothing can give {} to a machine without cloud-init", given.address));
            return Err(mistake.help("such a machine can only get an IPv4 address, from the network's DHCP server"));
        }
    }
    Ok(())
}

fn check_fits(given: Given, name: &str, network: &Network, first_boot: Option<FirstBoot>) -> Result<(), Mistake> {
    let address = given.address;
    let (plan, key) = (network.plan(Family::of(address)), Family::of(address).key());
    let router = plan.router(network.mode);
    if router == Some(address) {
        return Err(Mistake::new(format!("{address} is the gateway of network `{name}`")));
    }
    match (plan.subnet.map(|(subnet, _)| subnet), given.subnet) {
        (Some(subnet), own) => {
            check_host(address, subnet)?;
            if own.is_some_and(|own| own != subnet) {
                let mistake = Mistake::new(format!("{given} has another prefix length than the subnet {subnet}"));
                return Err(mistake.help(format!("write `{address}`")));
            }
            Ok(())
        }
        (None, _) if matches!(network.mode, Mode::Nat | Mode::Private) => {
            Err(Mistake::new(format!("a fixed address needs a fixed subnet, and network `{name}` has no `{key}`"))
                .help(format!("give the network its `{key}` under `networks`, or leave `ip` out")))
        }
        (None, Some(own)) => match router.filter(|router| !own.contains(router) && !is_link_local_v6(*router)) {
            Some(router) => Err(Mistake::new(format!("{given} cannot reach the gateway {router} of network `{name}`"))),
            None => check_host(address, own),
        },
        (None, None) if network.mode == Mode::Bridge && first_boot == Some(FirstBoot::CloudInit) => {
            let usual = if address.is_ipv4() { 24 } else { 64 };
            Err(Mistake::new(format!("the prefix length of {address} is not known"))
                .help(format!("write it like `{address}/{usual}`, or give network `{name}` its `{key}`")))
        }
        (None, None) => Ok(()),
    }
}
