//! A spec with its groups, overrides and defaults resolved.

use serde_json::{Value, json};
use steading_model::spec::{Cluster, LoadBalancer, Machine, Server, Spec, cluster::Distribution, endpoint};
use steading_model::target::{DiskOptions, SecurityGroup, device::Source, security_rule::From};
use steading_spec::defaults;

/// First-boot data is left out, as it can hold secrets. `render` prints it.
pub fn json(spec: &Spec) -> Value {
    let images = spec
        .images
        .iter()
        .map(|(name, image)| json!({"name": name, "source": image.to_string(), "checksum": image.digest}));
    let pools = spec.pools.iter().map(|(name, pool)| json!({"name": name, "path": pool.path}));
    let networks = spec.networks.iter().map(|(name, network)| {
        json!({
            "name": name,
            "mode": network.mode().to_string(),
            "device": network.device,
            "vlan": unless_default(&network.vlan),
            "ipv4": network.ipv4,
            "ipv6": network.ipv6,
            "domain": network.domain,
            "router": network.router,
            "routes": network.routes.iter().map(|it| json!({"to": it.destination, "via": unless_default(&it.next_hop)})).collect::<Value>(),
        })
    });
    let sites = spec.clouds.iter().map(|(name, cloud)| {
        json!({"name": name, "cloud": unless_default(&cloud.name), "region": unless_default(&cloud.region)})
    });
    json!({
        "name": spec.name,
        "prefix": spec.prefix,
        "vars": spec.vars,
        "drift": if spec.repair_drift { "repair" } else { "report" },
        "images": images.collect::<Value>(),
        "pools": pools.collect::<Value>(),
        "networks": networks.collect::<Value>(),
        "openstack_sites": sites.collect::<Value>(),
        "security_groups": spec.security_groups.iter().map(security_group_json).collect::<Value>(),
        "machines": spec.machines.iter().map(machine_json).collect::<Value>(),
        "load_balancers": spec.load_balancers.iter().map(load_balancer_json).collect::<Value>(),
        "clusters": spec.clusters.iter().map(cluster_json).collect::<Value>(),
    })
}

fn load_balancer_json((name, balancer): (&String, &LoadBalancer)) -> Value {
    let ports = balancer.listeners.iter().map(|it| {
        let check = it.check.map(|_| it.check().to_string());
        json!({"port": it.port, "members": it.members, "member_port": it.to_port, "check": check})
    });
    json!({"name": name, "runs_on": balancer.runs_on, "vip": balancer.vip, "ports": ports.collect::<Value>()})
}

fn cluster_json((name, cluster): (&String, &Cluster)) -> Value {
    let (mut talos, mut k0s, mut okd) = (None, None, None);
    match &cluster.distribution {
        Some(Distribution::Talos(it)) => {
            talos = Some(json!({"version": it.version, "kubernetes": it.kubernetes, "extensions": it.extensions}));
        }
        Some(Distribution::K0s(it)) => k0s = Some(json!({"version": it.version})),
        Some(Distribution::Okd(it)) => okd = Some(json!({"bootstrap": it.bootstrap})),
        None => {}
    }
    let endpoint = cluster.endpoint.as_ref().and_then(|endpoint| endpoint.kind.as_ref()).map(|kind| match kind {
        endpoint::Kind::Vip(vip) => json!({"vip": vip}),
        endpoint::Kind::Address(address) => json!({"address": address}),
        endpoint::Kind::LoadBalancer(name) => json!({"load_balancer": name}),
    });
    let (control_plane, workers) = (&cluster.control_plane, &cluster.workers);
    json!({
        "name": name,
        "talos": talos,
        "k0s": k0s,
        "okd": okd,
        "endpoint": endpoint,
        "control_plane": control_plane,
        "workers": workers,
    })
}

fn security_group_json((name, group): (&String, &SecurityGroup)) -> Value {
    let rules = group.rules.iter().map(|rule| {
        let from = rule.from.as_ref().map(|from| match from {
            From::Subnet(subnet) => subnet,
            From::Group(group) => &group.platform_name,
        });
        let ports = (rule.last_port != 0).then_some([rule.first_port, rule.last_port]);
        json!({"protocol": unless_default(&rule.protocol), "ports": ports, "from": from})
    });
    json!({"name": name, "rules": rules.collect::<Value>()})
}

fn server_json(server: &Server) -> Value {
    json!({
        "flavor": server.flavor,
        "security_groups": server.security_groups,
        "availability_zone": unless_default(&server.availability_zone),
        "floating_ip": server.floating_ip,
        "boot_volume": server.boot_volume,
        "config_drive": server.config_drive,
        "metadata": server.metadata,
    })
}

fn machine_json(machine: &Machine) -> Value {
    let nics = machine.nics.iter().map(|nic| {
        let mtu = unless_default(&nic.mtu);
        json!({"name": nic.name, "network": nic.network, "ip": nic.addresses, "mac": nic.mac, "mtu": mtu, "portgroup": nic.portgroup})
    });
    let disks = machine.extra_disks.iter().map(|disk| {
        let options = options_json(disk.options.as_ref());
        json!({"name": disk.name, "size": disk.size, "storage": disk.storage, "keep": disk.keep, "options": options})
    });
    let host_disks = machine
        .host_disks
        .iter()
        .map(|disk| json!({"name": disk.name, "device": disk.path, "options": options_json(disk.options.as_ref())}));
    let devices = machine.devices.iter().filter_map(|device| {
        let (key, value) = match device.source.as_ref()? {
            Source::Pci(address) => ("pci", address),
            Source::Usb(id) => ("usb", id),
            Source::Mapping(name) => ("mapping", name),
        };
        Some(json!({"name": device.name, key: value}))
    });
    let startup = machine.startup.map(|startup| json!({"order": startup.order, "delay": startup.delay_seconds}));
    let proxmox = machine.proxmox.as_ref().map(
        |proxmox| json!({"vmid": proxmox.vmid, "pool": unless_default(&proxmox.pool), "options": proxmox.options}),
    );
    json!({
        "name": machine.name,
        "group": machine.group,
        "hostname": machine.hostname,
        "host": machine.host,
        "site": machine.site,
        "spread": machine.spread().to_string(),
        "image": machine.image,
        "cpus": machine.cpus.unwrap_or(defaults::cpus(machine)),
        "memory": machine.memory.unwrap_or(defaults::memory(machine)),
        "disk": machine.disk_size.unwrap_or(defaults::disk(machine)),
        "storage": machine.storage,
        "nics": nics.collect::<Value>(),
        "disk_options": options_json(machine.disk_options.as_ref()),
        "extra_disks": disks.chain(host_disks).collect::<Value>(),
        "xslt": unless_default(&machine.xslt),
        "first_boot": machine.cloud_init.map_or(machine.ignition.as_ref().map_or("none", |_| "ignition"), |_| if machine.runs_talos() { "talos" } else { "cloud_init" }),
        "user": machine.user.as_deref().unwrap_or(defaults::USER),
        "ready": machine.ready().to_string(),
        "firmware": machine.firmware().to_string(),
        "autostart": machine.autostart,
        "guest_agent": machine.guest_agent,
        "protect": machine.protect,
        "secure_boot": machine.secure_boot,
        "tpm": machine.tpm,
        "cpu_type": unless_default(&machine.cpu_type),
        "machine_type": unless_default(&machine.machine_type),
        "serial_console": !machine.no_serial_console,
        "cdrom": machine.cdrom,
        "boot_order": machine.boot_order().map(|device| device.to_string()).collect::<Value>(),
        "devices": devices.collect::<Value>(),
        "description": machine.description,
        "tags": machine.tags,
        "startup": startup,
        "power": if machine.stopped { "stopped" } else { "running" },
        "restart": if machine.manual_restart { "manual" } else { "auto" },
        "ignore": machine.ignore,
        "renamed_from": machine.renamed_from,
        "proxmox": proxmox,
        "openstack": machine.openstack.as_ref().map(server_json),
    })
}

fn options_json(options: Option<&DiskOptions>) -> Value {
    let options = options.cloned().unwrap_or_default();
    json!({
        "bus": options.bus.map(|_| options.bus().to_string()),
        "discard": options.discard,
        "ssd": options.ssd,
        "iothread": options.iothread,
        "cache": options.cache,
        "replicate": options.replicate,
        "backup": options.backup,
    })
}

/// Where 0 or empty text stands for "not given", JSON has null.
fn unless_default<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (*value != T::default()).then_some(value)
}
