//! The commands that need no controller.

use crate::arguments::{Arguments, Example, Part, SpecFile};
use crate::{images, specs, view};
use anyhow::Context;
use clap::CommandFactory;
use serde_json::json;
use std::fs::File;
use std::io::Write;

const SPEC_FILE: &str = "steading.yaml";

pub fn init(example: Example) -> anyhow::Result<()> {
    let text = match example {
        Example::Single => include_str!("../../../examples/single.yaml"),
        Example::Cluster => include_str!("../../../examples/cluster.yaml"),
        Example::Bridged => include_str!("../../../examples/bridged.yaml"),
        Example::Proxmox => include_str!("../../../examples/proxmox.yaml"),
        Example::Appliances => include_str!("../../../examples/appliances.yaml"),
        Example::LoadBalancer => include_str!("../../../examples/load-balancer.yaml"),
        Example::Openstack => include_str!("../../../examples/openstack.yaml"),
        Example::Talos => include_str!("../../../examples/talos.yaml"),
        Example::ThreeSites => include_str!("../../../examples/three-sites.yaml"),
        Example::K0s => include_str!("../../../examples/k0s.yaml"),
        Example::Coreos => include_str!("../../../examples/coreos.yaml"),
        Example::Okd => include_str!("../../../examples/okd.yaml"),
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

pub fn manual(folder: &std::path::Path) -> anyhow::Result<()> {
    clap_mangen::generate_to(Arguments::command(), folder)
        .with_context(|| format!("cannot write to {}", folder.display()))
}

pub fn validate(file: &SpecFile, json: bool) -> anyhow::Result<()> {
    let mut loaded = specs::load(file)?;
    images::identify(&mut loaded, false)?;
    let spec = &loaded.spec;
    steading_planner::rehearse(spec).map_err(|problems| loaded.explain(&problems))?;
    if json {
        return view::json(&view::spec::json(spec));
    }
    view::print(&format!(
        "{} is valid: stack {}, {}.\n",
        file.file.display(),
        spec.name,
        view::count(spec.machines.len(), "machine")
    ))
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
