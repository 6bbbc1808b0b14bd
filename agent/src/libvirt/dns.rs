//! What a NAT network's DNS server answers: its machines' names, and the others that the network is given.
//!
//! Exact names are host records, which libvirt changes as the network runs. A wildcard is an option of dnsmasq, which
//! libvirt passes on only when the network starts.

use super::notes::Metadata;
use super::tree::{Element, element};
use super::{Fault, domains};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::target::{self, Reservation};
use virt::connect::Connect;
use virt::network::Network;
use virt::sys;

const DNSMASQ: &str = "http://libvirt.org/schemas/network/dnsmasq/1.0";
const OPTIONS: &str = "dnsmasq:options";
/// The names that we may have set, as JSON. Any others were added by hand, and stay.
const CLAIMS: Metadata = Metadata { name: "names", namespace: "urn:steading:names:1" };

/// Each name with its address.
type Names = BTreeSet<(String, String)>;
/// libvirt takes one record for an address. A reverse lookup gives its first name.
type Records = BTreeMap<String, Vec<String>>;

fn names(network: &target::Network) -> Names {
    network.names.iter().map(|it| (it.name.clone(), it.address.clone())).collect()
}

/// They end up as lines of dnsmasq's files.
pub fn check(network: &target::Network) -> Result<(), Fault> {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    let is_sound = |it: &&target::DnsName| {
        let is_name = it.name.strip_prefix("*.").unwrap_or(&it.name).split('.').all(is_label);
        is_name && it.address.parse::<std::net::IpAddr>().is_ok()
    };
    match network.names.iter().find(|it| !is_sound(it)) {
        Some(it) => Err(Fault::failed(format!("{:?} at {:?} is no DNS record", it.name, it.address))),
        None => Ok(()),
    }
}

/// libvirt will not add a name that another record has, so an IPv6 address gets it in its long form. dnsmasq adds
/// the domain to the short one.
fn own_name(held: &Reservation, domain: &str) -> Option<(String, String)> {
    let name = if held.address.contains(':') { format!("{}.{domain}", held.hostname) } else { held.hostname.clone() };
    (!held.hostname.is_empty()).then(|| (name, held.address.clone()))
}

/// `found`, without what is no longer wanted and with all that is.
fn revised(mut records: Records, network: &target::Network, claimed: &Names) -> Records {
    let own = |all: &[Reservation]| Vec::from_iter(all.iter().filter_map(|held| own_name(held, &network.domain)));
    let exact = names(network).into_iter().filter(|(name, _)| !name.starts_with('*'));
    let wanted: Vec<_> = own(&network.reservations).into_iter().chain(exact).collect();
    for (name, address) in own(&network.released).iter().chain(claimed).chain(&wanted) {
        records.entry(address.clone()).or_default().retain(|other| other != name);
    }
    for (name, address) in wanted.into_iter().rev() {
        let names = records.entry(address).or_default();
        names.retain(|other| *other != name);
        names.insert(0, name);
    }
    records.retain(|_, names| !names.is_empty());
    records
}

fn host(address: &str, names: &[String]) -> Element {
    element("host").with("ip", address).children(names.iter().map(|name| element("hostname").text(name)))
}

/// For a new network.
pub fn hosts(network: &target::Network) -> Vec<Element> {
    revised(Records::new(), network, &Names::new()).iter().map(|(address, names)| host(address, names)).collect()
}

/// Without `local`, a question about the other address family would go to the forwarders.
fn options(names: &Names) -> BTreeSet<String> {
    let wildcards = names.iter().filter_map(|(name, address)| Some((name.strip_prefix("*.")?, address)));
    wildcards.flat_map(|(zone, address)| [format!("address=/{zone}/{address}"), format!("local=/{zone}/")]).collect()
}

fn options_in(definition: &Element) -> BTreeSet<String> {
    let all = definition.find(OPTIONS).into_iter().flat_map(Element::elements);
    all.map(|option| option.attribute("", "value")).collect()
}

fn claims_in(definition: &Element) -> Names {
    CLAIMS.read(definition).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// Gives a definition the wanted wildcards, and notes `claims` in it.
fn set_wildcards(definition: &mut Element, wanted: &Names, claims: &Names) {
    let all = &(&options_in(definition) - &options(&claims_in(definition))) | &options(wanted);
    if all != options_in(definition) {
        definition.remove(OPTIONS);
        definition.set("", "xmlns:dnsmasq", DNSMASQ);
        definition.push(element(OPTIONS).children(all.iter().map(|it| element("dnsmasq:option").with("value", it))));
    }
    if *claims != claims_in(definition) {
        let metadata = definition.make("metadata");
        metadata.remove_if(|child| child.declares(CLAIMS.namespace));
        let text = serde_json::json!(claims);
        metadata.push(element("names:names").with("xmlns:names", CLAIMS.namespace).text(text));
    }
}

/// For a new network.
pub fn add_wildcards(definition: &mut Element, network: &target::Network) {
    set_wildcards(definition, &names(network), &names(network));
}

fn read(network: &Network, view: sys::virNetworkXMLFlags) -> Result<Element, Fault> {
    Element::parse(&network.xml_desc(view)?)
}

/// Edits the saved network and the running one. Returns a remark if something waits for the network's next start.
pub fn edit(libvirt: &Connect, network: &Network, wanted: &target::Network) -> Result<Option<String>, Fault> {
    let save = |claims: &Names| {
        let saved = read(network, sys::VIR_NETWORK_XML_INACTIVE)?;
        let mut edited = saved.clone();
        set_wildcards(&mut edited, &names(wanted), claims);
        if edited != saved {
            libvirt.define_network_xml(&edited.to_string())?;
        }
        Ok::<_, Fault>(())
    };
    // Claimed before they are set, so that a crash cannot leave one set and forgotten.
    let claimed = &claims_in(&read(network, sys::VIR_NETWORK_XML_INACTIVE)?) | &names(wanted);
    save(&claimed)?;
    edit_records(network, wanted, &claimed, sys::VIR_NETWORK_XML_INACTIVE, sys::VIR_NETWORK_UPDATE_AFFECT_CONFIG)?;
    if network.is_active()? {
        edit_records(network, wanted, &claimed, 0, sys::VIR_NETWORK_UPDATE_AFFECT_LIVE)?;
    }
    save(&names(wanted))?;
    if network.is_active()? { stop_for_wildcards(libvirt, network, wanted) } else { Ok(None) }
}

fn edit_records(
    network: &Network,
    wanted: &target::Network,
    claimed: &Names,
    view: sys::virNetworkXMLFlags,
    affect: sys::virNetworkUpdateFlags,
) -> Result<(), Fault> {
    let mut found = Records::new();
    for host in read(network, view)?.all("dns/host") {
        let names = host.all("hostname").into_iter().map(|name| name.text_at(""));
        found.entry(host.attribute("", "ip")).or_default().extend(names);
    }
    let revised = revised(found.clone(), wanted, claimed);
    // All deletions come first, as a name may be moving to another address.
    let steps = [
        (sys::VIR_NETWORK_UPDATE_COMMAND_DELETE, &found, &revised),
        (sys::VIR_NETWORK_UPDATE_COMMAND_ADD_LAST, &revised, &found),
    ];
    for (command, records, others) in steps {
        for (address, names) in records.iter().filter(|(address, names)| others.get(*address) != Some(names)) {
            network.update(
                command,
                sys::VIR_NETWORK_SECTION_DNS_HOST,
                -1,
                &host(address, names).to_string(),
                affect,
            )?;
        }
    }
    Ok(())
}

/// Stops a running network whose wildcards are out of date, unless that would cut a guest's link.
fn stop_for_wildcards(libvirt: &Connect, network: &Network, wanted: &target::Network) -> Result<Option<String>, Fault> {
    let live = read(network, 0)?;
    let (served, needed) = (options_in(&live), options(&names(wanted)));
    let has_stale = !(&(&served & &options(&claims_in(&live))) - &needed).is_empty();
    if needed.is_subset(&served) && !has_stale {
        return Ok(None);
    }
    let devices = [network.name()?, network.bridge_name()?];
    let mut guests = domains::all(libvirt)?.into_iter().map(|(_, description)| description);
    match guests.find(|guest| guest.active && guest.nics.iter().any(|nic| devices.contains(&nic.device))) {
        None => Ok(network.destroy().map(|()| None)?),
        Some(_) if needed.is_subset(&served) => {
            Ok(Some("a wildcard name that it no longer has is answered until it is next started".into()))
        }
        Some(guest) => Err(Fault::failed(format!(
            "a new wildcard name needs the network restarted, which would cut off the VM {}; \
             stop the VMs on it and apply again",
            guest.name
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(names: &[(&str, &str)]) -> target::Network {
        let names =
            names.iter().map(|(name, address)| target::DnsName { name: (*name).into(), address: (*address).into() });
        let lb = Reservation { address: "10.0.0.9".into(), hostname: "lb".into(), ..Default::default() };
        target::Network { names: names.collect(), reservations: vec![lb], ..Default::default() }
    }

    #[test]
    fn a_machines_own_name_comes_first_and_names_added_by_hand_stay() {
        let before = network(&[("api.x", "10.0.0.9"), ("old.x", "10.0.0.8"), ("*.apps.x", "10.0.0.9")]);
        let mut records = revised(Records::new(), &before, &Names::new());
        records.get_mut("10.0.0.9").unwrap().push("by-hand".into());
        assert_eq!(revised(records.clone(), &before, &names(&before)), records);
        let after = revised(records, &network(&[("api-int.x", "10.0.0.9")]), &names(&before));
        assert_eq!(after, [("10.0.0.9".to_owned(), ["lb", "api-int.x", "by-hand"].map(String::from).to_vec())].into());
    }

    #[test]
    fn only_our_own_options_are_replaced() {
        let by_hand = "<network><dnsmasq:options><dnsmasq:option value='log-queries'/></dnsmasq:options></network>";
        let mut definition = Element::parse(by_hand).unwrap();
        for address in ["10.0.0.8", "10.0.0.9"] {
            add_wildcards(&mut definition, &network(&[("*.apps.x", address)]));
        }
        assert_eq!(
            Vec::from_iter(options_in(&definition)),
            ["address=/apps.x/10.0.0.9", "local=/apps.x/", "log-queries"]
        );
    }

    #[test]
    fn a_name_cannot_become_another_option() {
        assert!(check(&network(&[("*.apps.x", "10.0.0.9"), ("api.x", "fd00::9")])).is_ok());
        for record in [("*.x/\nlog-queries", "10.0.0.9"), ("*.", "10.0.0.9"), ("a.x", "10.0.0.9\nb")] {
            assert!(check(&network(&[record])).is_err(), "{record:?}");
        }
    }
}
