//! The `load_balancers` section. It is read last, and held against the machines and the clusters.

use super::fields::Fields;
use super::members::Roster;
use super::names::Declared;
use super::{Reader, addresses, names, scalars};
use crate::keys;
use crate::report::{Mistake, Quoted};
use crate::yaml::{Entry, Kind, Node};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::{Listener, LoadBalancer, Machine, Spec};

const SSH_PORT: u32 = 22;

fn port(text: &str) -> Result<u32, Mistake> {
    scalars::within(text, 1..=65535, "a port")
}

fn named<'s>(spec: &'s Spec, names: &'s [String]) -> impl Iterator<Item = &'s Machine> {
    spec.machines.iter().filter(|machine| names.contains(&machine.name))
}

fn cloud_of<'s>(spec: &Spec, machine: &'s Machine) -> Option<&'s String> {
    machine.site.as_ref().filter(|site| spec.clouds.contains_key(*site))
}

impl Reader<'_> {
    pub(super) fn read_load_balancers(
        &mut self,
        top: &Fields,
        roster: &Roster,
        spec: &Spec,
    ) -> BTreeMap<String, LoadBalancer> {
        // Otherwise machines may be missing from the spec.
        let is_whole = self.report.is_empty();
        let entries = self.named(top.get("load_balancers"));
        let mut balancers = BTreeMap::new();
        for (name, entry) in entries.iter().flatten() {
            self.report.check(entry.key_span, names::name(name));
            let Some(fields) = self.fields(&entry.value, &keys::LOAD_BALANCER) else { continue };
            let Some(balancer) = self.load_balancer(&fields, roster) else { continue };
            let misfit = unwired(spec, &balancer).or_else(|| match fields.get("runs_on") {
                Some(_) => haproxy_misfit(spec, &balancer, &balancers),
                None => octavia_misfit(spec, &balancer),
            });
            if let Some((key, mistake)) = misfit.filter(|_| is_whole) {
                self.report.add(fields.get(key).map_or(fields.span, |node| node.span), mistake);
            }
            balancers.insert((*name).to_owned(), balancer);
        }
        if let Some(entries) = entries {
            self.check_endpoints(top, spec, &balancers, &Declared::of(Some(&entries)));
        }
        balancers
    }

    fn load_balancer(&mut self, fields: &Fields, roster: &Roster) -> Option<LoadBalancer> {
        let runs_on = fields.get("runs_on").map_or(Some(Vec::new()), |node| self.machines_named(roster, node));
        let vip = self.optional(fields, "vip", |text| Ok(addresses::address(text)?.to_string()));
        let router_id = self.optional(fields, "router_id", |text| scalars::within(text, 1..=255, "a router ID"));
        let drain_seconds = self.optional(fields, "drain", scalars::seconds);
        let network = fields.get("network").map_or(Some(None), |node| self.network_name(node).map(Some));
        let floating_ip = fields.get("openstack").map_or(Some(None), |node| {
            let fields = self.fields(node, &keys::OCTAVIA)?;
            self.optional(&fields, "floating_ip", |text| Ok(text.to_owned()))
        });
        let listeners = self.listeners(fields, roster);
        Some(LoadBalancer {
            runs_on: runs_on?,
            vip: vip?,
            listeners: listeners?,
            network: network?,
            floating_ip: floating_ip?,
            drain_seconds: drain_seconds?,
            router_id: router_id?,
        })
    }

    /// In rising order of port.
    fn listeners(&mut self, fields: &Fields, roster: &Roster) -> Option<Vec<Listener>> {
        let entries = self.named(fields.get("ports"))?;
        if entries.is_empty() && !fields.has_refused {
            let mistake = Mistake::new("a load balancer needs `ports`").help("write it like `ports: {443: web}`");
            return self.refuse(fields.span, mistake);
        }
        let mut taken = BTreeSet::new();
        let read = entries.into_iter().map(|(key, entry)| {
            let listener = self.listener(key, entry, roster)?;
            if !taken.insert(listener.port) {
                return self.refuse(entry.key_span, Mistake::new(format!("port {} is given twice", listener.port)));
            }
            Some(listener)
        });
        let mut listeners = read.collect::<Vec<_>>().into_iter().collect::<Option<Vec<_>>>()?;
        listeners.sort_by_key(|listener| listener.port);
        Some(listeners).filter(|listeners| !listeners.is_empty())
    }

    fn listener(&mut self, key: &str, entry: &Entry, roster: &Roster) -> Option<Listener> {
        let own = self.report.check(entry.key_span, port(key));
        let (members, to_port, check) = if matches!(entry.value.kind, Kind::Map(_)) {
            let fields = self.fields(&entry.value, &keys::PORT)?;
            let check = self.optional(&fields, "check", |text| scalars::word(text, keys::CHECKS));
            (fields.get("members").cloned(), self.optional(&fields, "port", port), check)
        } else {
            (Some(entry.value.clone()).filter(|node| !node.is_null()), Some(None), Some(None))
        };
        let Some(members) = members else {
            let mistake = Mistake::new(format!("port {key} needs `members`")).help("name a group or a machine");
            return self.refuse(entry.key_span, mistake);
        };
        let members = self.machines_named(roster, &members)?;
        Some(Listener { port: own?, to_port: to_port?.unwrap_or(own?), members, check: check?.map(Into::into) })
    }

    fn check_endpoints(
        &mut self,
        top: &Fields,
        spec: &Spec,
        balancers: &BTreeMap<String, LoadBalancer>,
        declared: &Declared,
    ) {
        let written = |cluster: &str| top.get("clusters")?.get(cluster)?.get("endpoint")?.get("load_balancer");
        for (cluster, node) in spec.clusters.iter().filter_map(|(name, it)| Some((it, written(name)?))) {
            let name = Node::as_str(node).unwrap_or_default().trim();
            let known = || declared.names().into_iter().flatten().map(String::as_str);
            if !known().any(|known| known == name) {
                let mistake = Mistake::new(format!("{} is not a load balancer of the spec", Quoted(name)));
                self.report.add_unknown(node.span, mistake.help(declared.choices("load_balancers")), name, known());
            } else if balancers.get(name).is_some_and(|balancer| balancer.api_port(cluster).is_none()) {
                let message = format!("load balancer `{name}` does not lead to port 6443 of the control planes");
                let help = "add `6443: GROUP` to its `ports`";
                self.report.add(node.span, Mistake::new(message).help(help));
            }
        }
    }
}

/// The key that is at fault, and why.
type Misfit = Option<(&'static str, Mistake)>;

fn misfit(key: &'static str, message: impl Into<String>, help: &str) -> Misfit {
    Some((key, Mistake::new(message).help(help)))
}

fn unwired(spec: &Spec, balancer: &LoadBalancer) -> Misfit {
    let members = balancer.listeners.iter().map(|listener| ("ports", &listener.members));
    members.chain([("runs_on", &balancer.runs_on)]).find_map(|(key, names)| {
        let machine = named(spec, names).find(|machine| machine.nics.is_empty())?;
        misfit(key, format!("`{}` has `network: none`", machine.name), "give it a network")
    })
}

fn haproxy_misfit(spec: &Spec, balancer: &LoadBalancer, earlier: &BTreeMap<String, LoadBalancer>) -> Misfit {
    let of_octavia = [("network", &balancer.network), ("openstack", &balancer.floating_ip)];
    if let Some((key, _)) = of_octavia.into_iter().find(|(_, value)| value.is_some()) {
        return misfit(key, format!("`{key}` is only for Octavia"), "remove it, or remove `runs_on`");
    }
    match (balancer.runs_on.len(), &balancer.vip) {
        (0, _) => return misfit("runs_on", "`runs_on` names no machine", "give its group a `count` of 1 or more"),
        (2.., None) => {
            let help = "add `vip: ADDRESS`, with a free address on their network";
            return misfit("runs_on", "a load balancer on several machines needs a `vip`", help);
        }
        (_, None) if balancer.router_id.is_some() => {
            return misfit("router_id", "`router_id` has no effect without a `vip`", "remove it");
        }
        _ => {}
    }
    if balancer.listeners.iter().any(|listener| listener.port == SSH_PORT) {
        let help = "write it like `2222: {members: GROUP, port: 22}`";
        return misfit("ports", "port 22 is where Steading logs in to the balancer's machines", help);
    }
    named(spec, &balancer.runs_on).find_map(|machine| {
        let name = &machine.name;
        let is_bound = |port| balancer.listeners.iter().any(|listener| listener.port == port);
        let own = balancer.listeners.iter().find(|it| it.members.contains(name) && is_bound(it.to_port));
        if machine.runs_talos() || (machine.cloud_init.is_none() && machine.ignition.is_none()) {
            let message = format!("HAProxy is set up over SSH, and first boot gives `{name}` no login");
            misfit("runs_on", message, "name a machine that boots with cloud-init")
        } else if let Some((other, _)) = earlier.iter().find(|(_, other)| other.runs_on.contains(name)) {
            let message = format!("`{name}` runs load balancer `{other}` already");
            misfit("runs_on", message, "give one balancer all the ports, or give each its own machines")
        } else {
            let message = format!("HAProxy would take port {} on `{name}`, which is also a member", own?.to_port);
            misfit("ports", message, "give the balancer another port, like `8443: {members: GROUP, port: 443}`")
        }
    })
}

fn octavia_misfit(spec: &Spec, balancer: &LoadBalancer) -> Misfit {
    let members: Vec<_> = balancer.listeners.iter().flat_map(|listener| named(spec, &listener.members)).collect();
    let Some(site) = members.iter().find_map(|member| cloud_of(spec, member)) else {
        let help = "name the machines that are to run HAProxy; only members in an OpenStack site can do without";
        return misfit("runs_on", "this load balancer needs `runs_on`", help);
    };
    if let Some(stray) = members.iter().find(|member| member.site.as_ref() != Some(site)) {
        let message = format!("Octavia in site `{site}` cannot have `{}` as a member, which is elsewhere", stray.name);
        return misfit("ports", message, "give each site a balancer of its own, or use `runs_on`");
    }
    balancer.router_id.and_then(|_| misfit("router_id", "`router_id` is only for HAProxy", "remove it"))
}
