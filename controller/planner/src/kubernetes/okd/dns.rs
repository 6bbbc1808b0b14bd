//! The names by which an OKD cluster finds itself. A NAT network of ours serves them; elsewhere the user is told them.

use super::super::Outline;
use super::super::endpoint::address_of;
use crate::balancers;
use crate::draft::Draft;
use std::collections::BTreeSet;
use std::net::IpAddr;
use steading_model::spec::{self, Problem};
use steading_model::target::{DnsName, Nic, Object, nic::Attachment, object::Body};
use steading_spec::okd::Kubeconfig;

const INGRESS_PORT: u32 = 443;

/// Each with its address, if that is known.
fn cluster_names(outline: &Outline<'_>, domain: &str) -> [(String, Option<IpAddr>); 3] {
    let is_member = |name: &String| outline.spec.workers.contains(name) || outline.spec.control_plane.contains(name);
    let is_ingress = |it: &spec::Listener| it.port == INGRESS_PORT && it.members.iter().any(is_member);
    let ingress = outline.stack.load_balancers.iter().find(|(_, it)| it.listeners.iter().any(is_ingress));
    let api = address_of(&outline.endpoint);
    let apps = ingress.map_or(api, |(name, _)| balancers::address(outline.stack, name, outline.nics));
    [("api", api), ("api-int", api), ("*.apps", apps)].map(|(name, address)| (format!("{name}.{domain}"), address))
}

fn first_nic<'o>(outline: &Outline<'o>, machine: &spec::Machine) -> Option<&'o Nic> {
    outline.nics.get(&machine.name)?.first()
}

/// The ID of the NAT network of ours that gives the machine its resolver.
fn resolver<'o>(draft: &Draft<'_>, outline: &Outline<'o>, machine: &spec::Machine) -> Option<&'o String> {
    let Some(Attachment::Network(reference)) = &first_nic(outline, machine)?.attachment else { return None };
    let network = draft.wanted.get(&reference.id).and_then(Object::network)?;
    (network.private.is_none() && network.dhcp).then_some(&reference.id)
}

/// `new` has the machines that the plan makes.
pub(super) fn want(
    draft: &mut Draft<'_>,
    outline: &Outline<'_>,
    spec: &spec::Okd,
    kubeconfig: &Kubeconfig,
    new: &[&spec::Machine],
) -> Vec<Problem> {
    let domain = &kubeconfig.domain;
    let names = cluster_names(outline, domain);
    let machines = super::machines(outline, spec);
    let networks: BTreeSet<_> = machines.iter().filter_map(|machine| resolver(draft, outline, machine)).collect();
    let mut problems = Vec::new();
    for id in networks {
        let Some(Object { name, body: Some(Body::Network(network)), .. }) = draft.wanted.get_mut(id) else { continue };
        if !network.domain.eq_ignore_ascii_case(domain) {
            let message =
                format!("network {name} has the domain {}, but the kubeconfig is for api.{domain}", network.domain);
            problems.push(Problem::new("networks", name, "domain", message).help(format!("write `domain: {domain}`")));
        }
        let known = names.iter().filter_map(|(name, address)| Some((name.clone(), address.as_ref()?.to_string())));
        network.names.extend(known.map(|(name, address)| DnsName { name, address }));
    }

    let unserved: Vec<_> = new.iter().filter(|machine| resolver(draft, outline, machine).is_none()).collect();
    let is_needed = |address: &Option<IpAddr>| !unserved.is_empty() || (address.is_none() && !new.is_empty());
    let shared = names.iter().filter(|(_, address)| is_needed(address)).map(|(name, address)| {
        format!("{name} -> {}", address.map_or_else(|| "its load balancer".into(), |address| address.to_string()))
    });
    let own = unserved.iter().map(|machine| node_record(machine, first_nic(outline, machine), domain));
    let records: Vec<_> = shared.chain(own).collect();
    if !records.is_empty() {
        draft.notice(format!("cluster {} needs these in your DNS and DHCP:\n  {}", outline.name, records.join("\n  ")));
    }
    problems
}

fn node_record(machine: &spec::Machine, nic: Option<&Nic>, domain: &str) -> String {
    let host = machine.hostname.split('.').next().unwrap_or_default();
    let address = nic.and_then(|nic| nic.addresses.first()).map_or("its address", |address| &address.ip);
    let mac = nic.filter(|nic| !nic.mac.is_empty()).map(|nic| format!(", and reserved for {}", nic.mac));
    format!("{host}.{domain} -> {address}, in reverse too{}", mac.unwrap_or_default())
}
