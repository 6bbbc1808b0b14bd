//! What a balancer should be doing at one moment. It follows from the record alone, but for addresses that members
//! come by for themselves.

use crate::state::balancers::{has_turn, is_to_run, may_be_up};
use crate::state::{is_unsettled, moves::whereabouts};
use crate::{Controller, clouds, guests};
use std::collections::BTreeSet;
use std::net::IpAddr;
use steading_model::inventory::Query;
use steading_model::is_cloud;
use steading_model::state::{Action, Change, Stack, State};
use steading_model::target::{Backend, Check, Listener, LoadBalancer, Object};
use steading_planner::{Sightings, World};

#[derive(Clone, PartialEq)]
pub struct Picture {
    pub object: Object,
    pub wanted: LoadBalancer,
    pub ports: Vec<Port>,
    /// The machines on which HAProxy is to serve now.
    pub runners: Vec<Object>,
}

#[derive(Clone, PartialEq)]
pub struct Port {
    pub port: u32,
    pub to_port: u32,
    pub check: Check,
    /// The members that may be up.
    pub servers: Vec<Server>,
}

#[derive(Clone, PartialEq)]
pub struct Server {
    pub id: String,
    pub name: String,
    pub address: Option<IpAddr>,
    /// It gets new connections only if no other can take them. A cluster's only control plane needs that to get well.
    pub is_drained: bool,
    pub is_to_run: bool,
}

/// The latest run is making or starting it.
pub fn is_coming(state: &State, stack: &Stack, machine: &Object) -> bool {
    let step = state.run(stack.run).and_then(|run| run.steps.get(&machine.id)?.change.as_ref());
    let starts = |it: &Change| it.action() == Action::Create || it.details.iter().any(|detail| detail.key == "power");
    is_to_run(machine)
        && is_unsettled(stack, machine)
        && (!stack.facts_of(machine).complete || step.is_some_and(starts))
}

impl Picture {
    pub fn of(state: &State, stack: &Stack, object: &Object) -> Self {
        let wanted = object.load_balancer().cloned().unwrap_or_default();
        let find = |id: &String| stack.target().objects.get(id).filter(|machine| may_be_up(stack, machine));
        let is_away = |machine: &Object| has_turn(stack, &machine.id) || is_coming(state, stack, machine);
        let is_leaving = |machine: &&Object| machine.arbiter().is_some() && !is_to_run(machine);
        let port = |listener: &Listener| {
            let server = |(backend, machine): (&Backend, &Object)| Server {
                id: backend.id.clone(),
                name: backend.name.clone(),
                address: backend.address.parse().ok(),
                is_drained: is_away(machine),
                is_to_run: is_to_run(machine),
            };
            let staying = listener.backends.iter().filter_map(|it| Some((it, find(&it.id)?)));
            let leaving = listener.leaving.iter().filter_map(|it| Some((it, find(&it.id).filter(is_leaving)?)));
            let servers = staying.chain(leaving).map(server).collect();
            Port { port: listener.port, to_port: listener.to_port, check: listener.check(), servers }
        };
        let runners = wanted.haproxy().into_iter().flat_map(|haproxy| {
            haproxy.machines.iter().filter_map(find).chain(haproxy.leaving.iter().filter_map(find).filter(is_leaving))
        });
        let runners = runners.filter(|runner| !is_away(runner)).cloned().collect();
        Self { object: object.clone(), ports: wanted.listeners.iter().map(port).collect(), runners, wanted }
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.ports.iter().flat_map(|port| &port.servers)
    }

    pub fn vip(&self) -> Option<IpAddr> {
        self.wanted.haproxy()?.vip.split('/').next()?.parse().ok()
    }

    /// Asks hosts for the addresses that the record lacks.
    pub async fn locate(&mut self, controller: &Controller, state: &State, stack: &Stack) {
        let target = stack.target();
        let unknown = self.servers().filter(|server| server.address.is_none());
        let machines: Vec<_> =
            unknown.filter_map(|it| Some(whereabouts(target, target.objects.get(&it.id)?))).collect();
        if machines.is_empty() {
            return;
        }
        let hosts = machines.iter().flat_map(|it| guests::possible_hosts(state, it));
        let inventories = clouds::survey(controller, state, hosts.collect::<BTreeSet<_>>(), &Query::default()).await;
        let sightings = Sightings::new(World { state, inventories: &inventories });
        let runners = self.runners.iter().filter_map(Object::machine).flat_map(|runner| &runner.nics);
        let network = self.wanted.octavia().and_then(|octavia| octavia.network.as_ref());
        let home: Vec<_> = runners.map(|it| it.device()).chain(network.map(|it| it.platform_name.as_str())).collect();
        let vip = self.vip();
        for machine in &machines {
            // Outside a cloud, a host has only the guest's word for an address.
            let is_fit = |it: &IpAddr| Some(*it) != vip && (is_cloud(&machine.host) || steading_driver::is_usable(it));
            let nics = machine.machine().map_or(&[][..], |machine| &machine.nics);
            let Some(nic) = nics.iter().find(|nic| home.contains(&nic.device())).or(nics.first()) else { continue };
            let mut seen = sightings.machine(machine).into_iter().flat_map(|found| &found.nics);
            let seen =
                seen.find(|seen| if nic.mac.is_empty() { seen.device == nic.device() } else { seen.mac == nic.mac });
            let addresses = seen.into_iter().flat_map(|seen| &seen.addresses).filter_map(|text| text.parse().ok());
            let address = addresses.filter(is_fit).min_by_key(IpAddr::is_ipv6);
            let servers = self.ports.iter_mut().flat_map(|port| &mut port.servers);
            servers.filter(|server| server.id == machine.id).for_each(|it| it.address = it.address.or(address));
        }
    }
}
