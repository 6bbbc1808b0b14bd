//! What can be decided about a spec with no controller at hand.

use crate::addresses::{self, Nics};
use crate::draft::{Draft, listed};
use crate::first_boot::is_rendered;
use crate::placement::has_template;
use crate::world::{Inventories, World};
use crate::{cloud, kubernetes, networks};
use std::collections::BTreeSet;
use steading_model::spec::{Machine, Mode, Problem, Spec};
use steading_model::state::{Host, State};
use steading_model::target::FirstBoot;
use steading_spec::defaults;
use steading_spec::first_boot::{Renderer, Secrets};

const HOST: &str = "stand-in";
const NODE: &str = "stand-in-node";
pub(crate) const INSTANCE_ID: &str = "00000000-0000-0000-0000-000000000000";
/// Well formed, so that checkers accept the result, but nobody has its private half.
const STACK_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA stand-in";

/// Addresses are those that an empty host would give. The stack's key and all secrets are stand-ins.
pub fn preview(spec: &Spec, machine: &str) -> Result<FirstBoot, Vec<Problem>> {
    let name = machine.strip_prefix(&format!("{}/", spec.name)).unwrap_or(machine);
    let Some(machine) = spec.machines.iter().find(|machine| machine.name == name) else {
        let known = listed("machines", spec.machines.iter().take(20).map(|machine| &machine.name));
        return Err(vec![Problem::new("", "", "", format!("the spec has no machine named `{name}`")).help(known)]);
    };
    if !is_rendered(machine) && !machine.runs_talos() {
        return Err(vec![Problem::new("machines", name, "first_boot", format!("{name} has no first-boot data"))]);
    }

    let nics = stand_in_nics(spec)?;
    let renderer = Renderer::new(spec, STACK_KEY, Secrets::StandIns, &nics);
    if machine.runs_talos() {
        return kubernetes::talos::preview(spec, machine, &nics, &renderer);
    }
    render(spec, &renderer, machine).map_err(|problem| vec![problem])
}

/// Finds what would go wrong on any host: a subnet with too few addresses, or a template or patch that fails.
pub fn rehearse(spec: &Spec) -> Result<(), Vec<Problem>> {
    let nics = stand_in_nics(spec)?;
    let renderer = Renderer::new(spec, STACK_KEY, Secrets::StandIns, &nics);
    // Machines with the same documents fail alike, so one of them is enough.
    let mut tried = BTreeSet::new();
    let distinct = spec.machines.iter().filter(|machine| is_rendered(machine)).filter(|machine| {
        let data = machine.cloud_init.unwrap_or_default();
        let ignition = machine.ignition.as_ref().map(|content| (content.document, &machine.group));
        tried.insert((data.ssh_keys, data.user_data, ignition))
    });
    let mut problems: Vec<_> = distinct.filter_map(|machine| render(spec, &renderer, machine).err()).collect();
    problems.extend(kubernetes::rehearse(spec, &nics, &renderer));
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

fn render(spec: &Spec, renderer: &Renderer<'_>, machine: &Machine) -> Result<FirstBoot, Problem> {
    let first_boot = renderer.render(machine, INSTANCE_ID, machine.user.as_deref().unwrap_or(defaults::USER))?;
    if machine.openstack.is_some() {
        cloud::servers::user_data(spec, &machine.name, first_boot)
    } else {
        Ok(first_boot)
    }
}

fn stand_in_nics(spec: &Spec) -> Result<Nics, Vec<Problem>> {
    // Only its host knows the subnet of an existing network, so guess from an address that is given on it.
    let mut spec = spec.clone();
    for (name, network) in spec.networks.iter_mut().filter(|(_, network)| network.mode() == Mode::Existing) {
        let nics = spec.machines.iter().flat_map(|machine| &machine.nics).filter(|nic| nic.network == *name);
        let given = nics.flat_map(|nic| &nic.addresses).chain(network.ranges.iter().map(|range| &range.first));
        for address in given.filter(|address| !address.contains('/')) {
            let (subnet, length) =
                if address.contains(':') { (&mut network.ipv6, 64) } else { (&mut network.ipv4, 16) };
            *subnet =
                subnet.take().or(networks::parse(&format!("{address}/{length}")).map(|net| net.trunc().to_string()));
        }
    }
    let (mut state, inventories) = (State::default(), Inventories::new());
    state.hosts.insert(NODE.into(), Host { proxmox: true, ..Default::default() });
    let mut draft = Draft::new(&spec, World { state: &state, inventories: &inventories }, [0; 32]);
    let host = |machine| {
        cloud::host_of(&spec, machine).unwrap_or_else(|| if has_template(&spec, machine) { NODE } else { HOST }.into())
    };
    let hosts = spec.machines.iter().map(|machine| (machine.name.clone(), host(machine))).collect();
    let segments = networks::resolve(&mut draft, &hosts);
    let nics = addresses::assign(&mut draft, &hosts, &segments);
    kubernetes::vip::check(&mut draft, &hosts, &segments, &nics, true);
    crate::balancers::check(&mut draft, &hosts, &segments, &nics, true);
    if draft.problems.is_empty() { Ok(nics) } else { Err(draft.problems) }
}
