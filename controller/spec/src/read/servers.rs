//! Holds each machine against its platform: what a cloud cannot honour, and what only a cloud has.
//!
//! This reads the whole spec, so it runs only once there is no other mistake.

use super::openstack::{LONGEST, OF_ROUTER};
use crate::places::Origin;
use crate::reach;
use crate::report::{Mistake, Report};
use std::collections::{BTreeMap, HashMap};
use steading_model::spec::{Addressing, Machine, Mode, Spec};
use steading_model::target::{DiskOptions, Firmware, Ready, image::Source};

/// Nova takes 50, and the ownership mark needs some.
const TAGS: usize = 40;
const TAG_LENGTH: usize = 60;
/// A flavor is all three, so they are ignored together.
const FLAVOR_KEYS: [&str; 3] = ["cpus", "memory", "openstack.flavor"];

/// By the spec's key.
type Faults = Vec<(String, Mistake)>;

pub fn settle(spec: &mut Spec, origins: &HashMap<String, Origin>, report: &mut Report) {
    let devices: BTreeMap<_, _> = spec.networks.iter().map(|(key, it)| (key.clone(), it.device.clone())).collect();
    // An external network may be named by the spec's key for it.
    let external = |name: &mut String| {
        if let Some(device) = devices.get(name).filter(|device| !device.is_empty()) {
            name.clone_from(device);
        }
    };
    spec.networks.values_mut().filter_map(|network| network.router.as_mut()).for_each(external);
    spec.load_balancers.values_mut().filter_map(|balancer| balancer.floating_ip.as_mut()).for_each(external);

    let mut machines = std::mem::take(&mut spec.machines);
    let mut homes = HashMap::new();
    for machine in &mut machines {
        let (origin, mut faults) = (&origins[&machine.name], Faults::new());
        if let Some(site) = machine.site.clone().filter(|site| spec.clouds.contains_key(site)) {
            machine.openstack.get_or_insert_default().floating_ip.iter_mut().for_each(external);
            unhonoured(machine, &site, &mut faults);
            check_sources(spec, machine, &mut faults);
            check_networks(spec, machine, &site, &mut homes, &mut faults);
            check_labels(machine, &mut faults);
            settle_floating_ip(spec, machine, &mut faults);
            settle_ready(spec, machine, origin, &mut faults);
            if FLAVOR_KEYS.iter().any(|key| machine.ignore.iter().any(|ignored| ignored == key)) {
                machine.ignore.extend(FLAVOR_KEYS.map(Into::into));
                machine.ignore.sort();
                machine.ignore.dedup();
            }
        } else {
            check_on_host(spec, machine, origin, &mut faults);
            machine.openstack = None;
        }
        faults.into_iter().for_each(|(key, mistake)| report.add(origin.locate(&key), mistake));
    }
    spec.machines = machines;
}

fn nic_key(name: &str, key: &str) -> String {
    steading_model::target::Nic { name: name.into(), ..Default::default() }.key(key)
}

/// `openstack` keys that it shares with other machines are passed over.
fn check_on_host(spec: &Spec, machine: &Machine, origin: &Origin, faults: &mut Faults) {
    let help = match spec.clouds.keys().next() {
        Some(site) => format!("give it a `site` that is an OpenStack region, such as `{site}`"),
        None => "declare `sites: {NAME: {openstack: {cloud: CLOUD}}}`, and give the machine that `site`".into(),
    };
    let mut refuse = |key: String, what: String| {
        faults.push((key, Mistake::new(format!("{what}, and this machine is not in OpenStack")).help(&help)));
    };
    if let Some(name) = machine.image.as_ref().filter(|name| matches!(source(spec, name), Some(Source::Glance(_)))) {
        return refuse("image".into(), format!("the image `{name}` is in Glance"));
    }
    if let Some(nic) = machine.nics.iter().find(|nic| spec.networks[&nic.network].mode() == Mode::Private) {
        return refuse(nic_key(&nic.name, "network"), format!("network `{}` has `mode: private`", nic.network));
    }
    let is_own = origin.written("openstack").is_some_and(|(layer, _)| layer + 1 == origin.layers.len());
    if is_own && machine.openstack.is_some() && machine.site.is_none() && machine.host.is_none() {
        refuse("openstack".into(), "`openstack` is for servers".into());
    }
}

fn source<'s>(spec: &'s Spec, image: &str) -> Option<&'s Source> {
    spec.images.get(image)?.source.as_ref()
}

fn unhonoured(machine: &Machine, site: &str, faults: &mut Faults) {
    let (of_image, of_flavor) = ("the image's properties decide that", "the flavor decides that");
    let of_cloud = "the cloud decides that";
    let keys = [
        ("host", machine.host.is_some(), "the cloud chooses the hypervisor"),
        ("network", machine.nics.is_empty(), "a server needs one"),
        ("secure_boot", machine.secure_boot, of_image),
        ("firmware", machine.firmware() == Firmware::Uefi && !machine.secure_boot, of_image),
        ("tpm", machine.tpm, of_flavor),
        ("cpu_type", !machine.cpu_type.is_empty(), of_cloud),
        ("machine_type", !machine.machine_type.is_empty(), of_image),
        ("serial_console", machine.no_serial_console, "every server has one"),
        ("cdrom", machine.cdrom.is_some(), "a server has no CD-ROM drive"),
        ("boot_order", !machine.boot_order.is_empty(), "a server boots from its disk"),
        ("devices", !machine.devices.is_empty(), of_flavor),
        ("startup", machine.startup.is_some(), of_cloud),
        ("autostart", !machine.autostart, of_cloud),
        ("restart", machine.manual_restart, "a change to a server cannot be saved for its next boot"),
    ];
    let mut keys: Vec<_> = keys.into_iter().map(|(key, is_used, why)| (key.to_owned(), is_used, why)).collect();
    let extra = machine.extra_disks.iter().map(|disk| (format!("extra_disks.{}", disk.name), &disk.options));
    for (disk, options) in extra.chain([("disk".into(), &machine.disk_options)]) {
        let DiskOptions { bus, discard, ssd, iothread, cache, .. } = options.clone().unwrap_or_default();
        let given = [bus.is_some(), discard.is_some(), ssd.is_some(), iothread.is_some(), cache.is_some()];
        let options = ["bus", "discard", "ssd", "iothread", "cache"].into_iter().zip(given);
        keys.extend(options.map(|(key, is_used)| (format!("{disk}.{key}"), is_used, of_cloud)));
    }
    let host_disks = machine.host_disks.iter().map(|disk| format!("extra_disks.{}.device", disk.name));
    keys.extend(host_disks.map(|key| (key, true, "its hypervisors' disks are out of reach")));
    for nic in &machine.nics {
        keys.push((nic_key(&nic.name, "mtu"), nic.mtu != 0, "the network decides that"));
    }
    for (key, _, why) in keys.into_iter().filter(|(_, is_used, _)| *is_used) {
        let mistake = Mistake::new(format!("OpenStack cannot honour `{key}`: {why}"));
        let help = format!("remove it; if other sites need it, set it to `null` in the `defaults` of site `{site}`");
        faults.push((key, mistake.help(help)));
    }
}

fn check_sources(spec: &Spec, machine: &Machine, faults: &mut Faults) {
    let help = "use an image with `glance` or `source`";
    let is_on_a_host =
        |name: &&String| matches!(source(spec, name), Some(Source::Volume(_) | Source::ProxmoxTemplate(_)));
    if let Some(name) = machine.image.as_ref().filter(is_on_a_host) {
        let message = format!("OpenStack cannot use the image `{name}`, which is on a hypervisor");
        faults.push(("image".into(), Mistake::new(message).help(help)));
    }
    if machine.runs_talos() && machine.cloud_init.is_none() && machine.cdrom.is_none() {
        let mistake = Mistake::new("without first-boot data, a Talos server would take a config from anyone");
        faults.push(("first_boot".into(), mistake.help("remove `first_boot`; its config then comes as user data")));
    }
    let extra = machine.extra_disks.iter().map(|disk| (format!("extra_disks.{}.storage", disk.name), &disk.storage));
    for (key, storage) in extra.chain([("storage".into(), &machine.storage)]) {
        if let Some(pool) = storage.as_ref().filter(|name| spec.pools.contains_key(*name)) {
            let mistake = Mistake::new(format!("OpenStack cannot use the pool `{pool}`, which is a folder on a host"));
            faults.push((key, mistake.help("name a volume type, or leave `storage` out")));
        }
    }
}

/// `homes` has the site of each private network so far.
fn check_networks(
    spec: &Spec,
    machine: &Machine,
    site: &str,
    homes: &mut HashMap<String, String>,
    faults: &mut Faults,
) {
    for nic in &machine.nics {
        let (name, network) = (&nic.network, &spec.networks[&nic.network]);
        let mut refuse =
            |key, message: String, help| faults.push((nic_key(&nic.name, key), Mistake::new(message).help(help)));
        let instead = "use a network with `mode: private`, or `mode: existing` for one that the project has";
        match network.mode() {
            Mode::Nat if network.implicit => {}
            mode @ (Mode::Nat | Mode::Bridge) => {
                refuse("network", format!("OpenStack cannot honour `mode: {mode}` of network `{name}`"), instead);
            }
            Mode::Existing => {}
            Mode::Private => {
                let home = homes.entry(name.clone()).or_insert_with(|| site.into());
                if home != site {
                    let message =
                        format!("private network `{name}` lives in one site, and is in both {home} and {site}");
                    refuse("network", message, "declare one for each site, and name it in that site's `defaults`");
                }
            }
        }
        if nic.addressing() == Addressing::None {
            refuse("ip", "OpenStack cannot honour `ip: none`: every port has an address".into(), "leave `ip` out");
        }
    }
}

fn check_labels(machine: &Machine, faults: &mut Faults) {
    let limits = [
        ("tags", machine.tags.len() > TAGS, format!("a server has at most {TAGS} tags")),
        (
            "tags",
            machine.tags.iter().any(|tag| tag.len() > TAG_LENGTH),
            format!("a server's tag has at most {TAG_LENGTH} characters"),
        ),
        (
            "description",
            machine.description.chars().count() > LONGEST || machine.description.contains(char::is_control),
            format!("a server's description is one line of at most {LONGEST} characters"),
        ),
    ];
    let passed = limits.into_iter().filter(|(_, is_passed, _)| *is_passed);
    faults.extend(passed.map(|(key, _, message)| (key.into(), Mistake::new(message))));
}

fn settle_floating_ip(spec: &Spec, machine: &mut Machine, faults: &mut Faults) {
    let Some(external) = machine.openstack.as_mut().and_then(|server| server.floating_ip.as_mut()) else { return };
    let Some(name) = machine.nics.first().map(|nic| &nic.network) else { return };
    let network = &spec.networks[name];
    let mistake = match (&network.router, network.mode()) {
        (Some(router), _) if external == OF_ROUTER || external == router => return external.clone_from(router),
        (Some(router), _) => Mistake::new(format!("the router of network `{name}` leads to {router}, not {external}"))
            .help("write `floating_ip: true`"),
        (None, Mode::Private) => Mistake::new(format!("a floating IP needs a router, and network `{name}` has none"))
            .help("give the network `router: NAME`, with the name of an external network"),
        (None, _) if external == OF_ROUTER => {
            Mistake::new(format!("the spec does not tell where the router of network `{name}` leads"))
                .help("write `floating_ip: NAME`, with the name of the external network")
        }
        (None, _) => return,
    };
    faults.push(("openstack.floating_ip".into(), mistake));
}

/// By default nothing is waited for that may never be seen.
fn settle_ready(spec: &Spec, machine: &mut Machine, origin: &Origin, faults: &mut Faults) {
    let Some(obstacle) = reach::obstacle(spec, machine).filter(|_| machine.ready() >= Ready::Ssh) else { return };
    if origin.written("ready").is_none_or(|(_, node)| node.is_null()) {
        machine.set_ready(Ready::Started);
    } else if obstacle.is_certain {
        let message = format!("`ready: {}` waits for SSH, but {}", machine.ready(), obstacle.mistake.message);
        faults.push(("ready".into(), Mistake { message, ..obstacle.mistake }));
    }
}
