//! `openstack_compute_instance_v2`, with what other resources attach to it.

use super::Cloud;
use super::surroundings::{network, security_group};
use crate::guest::{Guest, Platform, reference};
use crate::links::keys;
use crate::state::{Resource, Values};
use steading_model::GIB;
use steading_model::target::{Address, AttachedDisk, Nic, Server, nic::Attachment};

pub fn read<'s>(server: &'s Resource, cloud: &Cloud<'s>) -> Guest<'s> {
    let values = server.values();
    let mut guest = Guest::new(server, Platform::OpenStack, values.text("id").into(), cloud.host.clone());
    let ports = nics(&mut guest, cloud);
    let boot_volume = volumes(&mut guest, cloud);

    // The server's own list has names, and is from before any port was given groups.
    let bindings =
        ports.iter().flat_map(|port| cloud.with("networking_port_secgroup_associate", "port_id", port.text("id")));
    let holders = ports.iter().copied().chain(bindings).map(Resource::values);
    let ids = holders.flat_map(|it| it.texts("all_security_group_ids").chain(it.texts("security_group_ids")));
    let mut security_groups = Vec::new();
    for group in ids.chain(values.texts("security_groups")).map(|known_by| security_group(cloud, known_by)) {
        if !security_groups.contains(&group) {
            security_groups.push(group);
        }
    }
    let server_group = cloud.one("compute_servergroup", "id", values.text("scheduler_hints.group"));
    let metadata = values.entries("metadata").map(|(key, value)| (key.into(), value.text("").into()));
    guest.machine.server = Some(Server {
        flavor: values.text("flavor_name").into(),
        flavor_id: values.text("flavor_id").into(),
        security_groups,
        server_group: server_group.map(|group| reference(group.text("name"), group.text("id"))),
        availability_zone: values.text("availability_zone").into(),
        floating_ip: floating_ip(&mut guest, ports.first().copied(), cloud).into(),
        boot_volume,
        metadata: metadata.collect(),
        ..Default::default()
    });
    guest.machine.tags = values.texts("tags").map(str::to_lowercase).collect();
    guest.machine.stopped = values.text("power_state") == "shutoff";
    guest.seen_at.extend(["access_ip_v4", "access_ip_v6"].map(|key| bare(values.text(key))));
    guest.rests_on.extend(keys(
        "",
        values,
        &["network.port", "network.uuid", "scheduler_hints.group", "block_device.uuid"],
    ));
    let key_pairs = cloud.with("compute_keypair", "name", values.text("key_pair"));
    guest.authorised_keys = key_pairs.iter().map(|pair| pair.text("public_key").into()).collect();
    guest
}

/// The provider puts an IPv6 address in brackets.
fn bare(address: &str) -> &str {
    address.trim_matches(['[', ']'])
}

/// Returns the ports that the state has.
fn nics<'s>(guest: &mut Guest<'s>, cloud: &Cloud<'s>) -> Vec<&'s Resource> {
    let attached =
        cloud.with("compute_interface_attach", "instance_id", &guest.identity).into_iter().map(Resource::values);
    let mut ports: Vec<&Resource> = Vec::new();
    for block in guest.resource.values().all("network").into_iter().chain(attached) {
        let port = cloud.one("networking_port", "id", block.any_text(&["port", "port_id"]));
        if port.is_some_and(|port| ports.iter().any(|known| known.address == port.address)) {
            continue;
        }
        ports.extend(port);
        let id = port.map_or(block.any_text(&["uuid", "network_id"]), |port| port.text("network_id"));
        let mut addresses: Vec<_> =
            ["fixed_ip_v4", "fixed_ip", "fixed_ip_v6"].into_iter().flat_map(|key| block.texts(key)).collect();
        addresses.extend(port.iter().flat_map(|port| port.values().texts("all_fixed_ips")));
        guest.machine.nics.push(Nic {
            attachment: Some(Attachment::Network(network(cloud, id, block.text("name")))),
            addresses: addresses.into_iter().map(|ip| Address { ip: bare(ip).into(), ..Default::default() }).collect(),
            ..Default::default()
        });
    }
    ports
}

/// Returns whether it boots from one.
fn volumes<'s>(guest: &mut Guest<'s>, cloud: &Cloud<'s>) -> bool {
    let disk = |id: &str, block: Option<Values<'s>>| {
        let volume = cloud.one("blockstorage_volume", "id", id).map(Resource::values);
        let said = || volume.into_iter().chain(block);
        AttachedDisk {
            name: volume.map_or("", |volume| volume.text("name")).trim_start_matches(guest.name.as_str()).into(),
            size: said().find_map(|it| it.amount(&["size", "volume_size"])).map_or(0, |gib| u64::from(gib) * GIB),
            storage: said().find_map(|it| it.texts("volume_type").next()).map(|kind| reference(kind, "")),
            adopted: id.into(),
            ..Default::default()
        }
    };
    let id_of = |block: Values<'s>| if block.text("source_type") == "volume" { block.text("uuid") } else { "" };
    let blocks =
        guest.resource.values().all("block_device").into_iter().filter(|it| it.text("destination_type") == "volume");
    let (boot, others): (Vec<_>, Vec<_>) = blocks.partition(|block| block.number("boot_index") == Some(0));
    let attached = cloud.with("compute_volume_attach", "instance_id", &guest.identity);
    let mut extra: Vec<_> = others.iter().map(|block| disk(id_of(*block), Some(*block))).collect();
    extra.extend(attached.iter().map(|attachment| disk(attachment.text("volume_id"), None)));
    let first = boot.first().map(|block| disk(id_of(*block), Some(*block))).unwrap_or_default();

    if extra.extract_if(.., |disk| disk.adopted.is_empty()).count() > 0 {
        guest
            .doubts
            .push("the state does not have the IDs of the volumes that Nova made for it, which are left out".into());
    }
    for (index, disk) in extra.iter_mut().enumerate() {
        disk.name = Some(disk.name.trim_start_matches(['-', '_']))
            .filter(|it| !it.is_empty())
            .map_or(format!("disk{}", index + 1), Into::into);
    }
    guest.set_disks([first].into_iter().chain(extra));
    !boot.is_empty()
}

/// The external network of the first NIC's floating address. Empty for none.
fn floating_ip<'s>(guest: &mut Guest<'s>, port: Option<&Resource>, cloud: &Cloud<'s>) -> &'s str {
    let owners = [
        ("networking", "port_id", port.map_or("", |port| port.text("id"))),
        ("compute", "instance_id", &guest.identity),
    ];
    let holders = owners.into_iter().flat_map(|(service, key, owner)| {
        ["floatingip", "floatingip_associate"]
            .into_iter()
            .flat_map(move |kind| cloud.with(&format!("{service}_{kind}"), key, owner))
    });
    let addresses: Vec<_> = holders.map(|holder| holder.values().any_text(&["address", "floating_ip"])).collect();
    guest.seen_at.extend(&addresses);
    let held = |address: &&str| {
        cloud.one("networking_floatingip", "address", address).or(cloud.one("compute_floatingip", "address", address))
    };
    addresses.iter().find_map(held).map_or("", |floating| floating.text("pool"))
}
