//! The commands that need no controller.

use crate::arguments::{Arguments, Example, Part, SpecFile};
use crate::{images, specs, view};
use anyhow::Context;
use clap::CommandFactory;
use serde_json::{Value, json};
use std::fs::File;
use std::io::Write;
use steading_model::spec::{Machine, Spec};
use steading_spec::defaults;

const SPEC_FILE: &str = "steading.yaml";

pub fn init(example: Example) -> anyhow::Result<()> {
    let text = match example {
        Example::Single => include_str!("../../../examples/single.yaml"),
        Example::Cluster => include_str!("../../../examples/cluster.yaml"),
        Example::Bridged => include_str!("../../../examples/bridged.yaml"),
        Example::Proxmox => include_str!("../../../examples/proxmox.yaml"),
        Example::Appliances => include_str!("../../../examples/appliances.yaml"),
    };
    anyhow::ensure!(
        !std::path::Path::new(SPEC_FILE).exists(),
        "there is a {SPEC_FILE} here already, and it is left as it is"
    );
    File::create_new(SPEC_FILE)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot make a new {SPEC_FILE}"))?;
    eprintln!("Wrote {SPEC_FILE}. Read it, then run `steading apply {SPEC_FILE}`.");
    Ok(())
}

pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "steading", &mut script);
    view::print(&String::from_utf8_lossy(&script))
}

pub fn validate(file: &SpecFile, json: bool) -> anyhow::Result<()> {
    let mut loaded = specs::load(file)?;
    images::identify(&mut loaded, false)?;
    let spec = &loaded.spec;
    steading_planner::rehearse(spec).map_err(|problems| loaded.explain(&problems))?;
    if json {
        return view::json(&spec_json(spec));
    }
    view::print(&format!(
        "{} is valid: stack {}, {}.\n",
        file.file.display(),
        spec.name,
        view::count(spec.machines.len(), "machine")
    ))
}

/// First-boot data is left out, as it can hold secrets. `render` prints it.
fn spec_json(spec: &Spec) -> Value {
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
            "ipv4": network.ipv4,
            "ipv6": network.ipv6,
            "domain": network.domain,
        })
    });
    json!({
        "name": spec.name,
        "prefix": spec.prefix,
        "vars": spec.vars,
        "images": images.collect::<Value>(),
        "pools": pools.collect::<Value>(),
        "networks": networks.collect::<Value>(),
        "machines": spec.machines.iter().map(machine_json).collect::<Value>(),
    })
}

fn machine_json(machine: &Machine) -> Value {
    let nics = machine
        .nics
        .iter()
        .map(|nic| json!({"name": nic.name, "network": nic.network, "ip": nic.addresses, "mac": nic.mac}));
    let disks = machine
        .extra_disks
        .iter()
        .map(|disk| json!({"name": disk.name, "size": disk.size, "storage": disk.storage, "keep": disk.keep}));
    json!({
        "name": machine.name,
        "group": machine.group,
        "hostname": machine.hostname,
        "host": machine.host,
        "site": machine.site,
        "spread": machine.spread().to_string(),
        "image": machine.image,
        "cpus": machine.cpus.unwrap_or(defaults::CPUS),
        "memory": machine.memory.unwrap_or(defaults::MEMORY),
        "disk": machine.disk_size.unwrap_or(defaults::DISK),
        "storage": machine.storage,
        "nics": nics.collect::<Value>(),
        "extra_disks": disks.collect::<Value>(),
        "first_boot": if machine.cloud_init.is_some() { "cloud_init" } else { "none" },
        "user": machine.user.as_deref().unwrap_or(defaults::USER),
        "ready": machine.ready().to_string(),
        "firmware": machine.firmware().to_string(),
        "autostart": machine.autostart,
        "guest_agent": machine.guest_agent,
        "protect": machine.protect,
    })
}

pub fn render(file: &SpecFile, machine: &str, part: Part, json: bool) -> anyhow::Result<()> {
    let loaded = specs::load(file)?;
    let data = steading_planner::preview(&loaded.spec, machine).map_err(|problems| loaded.explain(&problems))?;
    if json {
        return view::json(
            &json!({"user_data": data.user_data, "meta_data": data.meta_data, "network_config": data.network_config}),
        );
    }
    view::print(match part {
        Part::UserData => &data.user_data,
        Part::MetaData => &data.meta_data,
        Part::NetworkConfig => &data.network_config,
    })
}
