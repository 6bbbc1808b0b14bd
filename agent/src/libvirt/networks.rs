//! NAT networks.

use super::connections::{found, name_is_free};
use super::job::Job;
use super::network_xml::{self, dhcp_host};
use super::{Context, Fault, dns, host, xml};
use std::collections::HashMap;
use steading_driver::DriverError;
use steading_model::target::{self, Reservation};
use virt::connect::Connect;
use virt::network::Network;
use virt::sys;

/// The network that is this object.
pub fn find(libvirt: &Connect, job: &Job) -> Result<Option<Network>, Fault> {
    let object = job.object();
    let network = found(libvirt.lookup_network_by_uuid_string(&object.id))?;
    if network.is_none() && !object.adopted.is_empty() {
        return Err(DriverError::Missing { kind: "network", name: object.platform_name.clone() }.into());
    }
    if network.is_none() {
        name_is_free(
            job,
            "network",
            libvirt.lookup_network_by_name(&object.platform_name).and_then(|it| it.uuid_string()),
        )?;
    }
    Ok(network)
}

pub fn check(libvirt: &Connect, job: &Job, wanted: &target::Network) -> Result<(), Fault> {
    dns::check(wanted)?;
    let running = find(libvirt, job)?.map(|network| network.is_active()).transpose()? == Some(true);
    match host::ipv6_obstacle().filter(|_| !running && wanted.gateways.iter().any(|gateway| gateway.contains(':'))) {
        Some((obstacle, remedy)) => Err(Fault::failed(format!("{obstacle}; {remedy}"))),
        None => Ok(()),
    }
}

pub fn ensure(context: &Context, libvirt: &Connect, job: &Job, wanted: &target::Network) -> Result<(), Fault> {
    let is_adopted = !job.object().adopted.is_empty();
    let network = match find(libvirt, job)? {
        // Guests would lose their links if it were restarted, so it is edited, in its saved form and its live one.
        Some(network) if is_adopted || job.task.complete || network.is_active()? => {
            edit(&network, wanted, is_adopted, sys::VIR_NETWORK_XML_INACTIVE, sys::VIR_NETWORK_UPDATE_AFFECT_CONFIG)?;
            if network.is_active()? {
                edit(&network, wanted, is_adopted, 0, sys::VIR_NETWORK_UPDATE_AFFECT_LIVE)?;
            }
            // dnsmasq answers for the names in its leases, so an adopted network can do without our records.
            let mut named = wanted.clone();
            named.reservations.retain(|_| !(is_adopted && wanted.dhcp));
            dns::edit(libvirt, &network, &named)?.into_iter().for_each(|remark| job.remark(remark));
            network
        }
        failed_attempt => {
            failed_attempt.map(|network| network.undefine()).transpose()?;
            libvirt.define_network_xml(&network_xml::definition(&job.task, wanted, &context.controller_set))?
        }
    };
    if !network.is_active()?
        && let Err(error) = network.create()
        && !network.is_active()?
    {
        return Err(error.into());
    }
    if is_adopted { Ok(()) } else { Ok(network.set_autostart(true)?) }
}

/// Deletes the released reservations that are there, and adds the wanted ones that are not.
fn edit(
    network: &Network,
    wanted: &target::Network,
    is_adopted: bool,
    view: sys::virNetworkXMLFlags,
    affect: sys::virNetworkUpdateFlags,
) -> Result<(), Fault> {
    let seen = xml::read(&network.xml_desc(view)?, |root| network_xml::describe(root, true))?;
    // On an adopted network a reservation keeps the name that it has, or has none.
    let key = |held: &Reservation| Reservation {
        hostname: if is_adopted { String::new() } else { held.hostname.clone() },
        ..held.clone()
    };
    let mut leases: HashMap<_, _> = seen.reservations.iter().map(|held| (key(held), held)).collect();
    let update = |command, held: &Reservation| {
        // The `<ip>` elements are in the order of the gateways.
        let subnet = seen.gateways.iter().position(|gateway| gateway.contains(':') == held.address.contains(':'));
        let subnet = subnet.map_or(-1, |index| index as i32);
        network.update(command, sys::VIR_NETWORK_SECTION_IP_DHCP_HOST, subnet, &dhcp_host(held).to_string(), affect)
    };
    let is_wanted = |held: &Reservation| is_adopted && wanted.reservations.iter().any(|other| key(other) == key(held));
    for held in wanted.released.iter().filter(|held| !is_wanted(held)).filter_map(|held| leases.remove(&key(held))) {
        update(sys::VIR_NETWORK_UPDATE_COMMAND_DELETE, held)?;
    }
    for held in wanted.reservations.iter().filter(|held| wanted.dhcp && !leases.contains_key(&key(held))) {
        update(sys::VIR_NETWORK_UPDATE_COMMAND_ADD_LAST, held)?;
    }
    Ok(())
}

pub fn remove(network: &Network) -> Result<(), Fault> {
    // A network that was undefined by hand while it ran goes when it stops.
    let persistent = network.is_persistent()?;
    if network.is_active()? {
        network.destroy()?;
    }
    if persistent {
        network.undefine()?;
    }
    Ok(())
}
