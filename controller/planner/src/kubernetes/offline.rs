//! Members' configs with no controller at hand.

use super::configs::{Configs, Rendered, install_disk};
use super::members;
use super::setup::{Earlier, Setup};
use crate::addresses::Nics;
use crate::preview::INSTANCE_ID;
use std::collections::BTreeSet;
use steading_model::spec::{Machine, Mode, Problem, Spec};
use steading_model::target::FirstBoot;
use steading_spec::first_boot::Renderer;
use steading_talos_config::Secrets;

pub(crate) fn preview(
    spec: &Spec,
    machine: &Machine,
    nics: &Nics,
    renderer: &Renderer<'_>,
) -> Result<FirstBoot, Vec<Problem>> {
    let mut clusters = spec.clusters.iter();
    let found = clusters.find(|(_, it)| it.control_plane.contains(&machine.name) || it.workers.contains(&machine.name));
    let Some((name, _)) = found else { return Ok(FirstBoot::default()) };
    let setup = setup(spec, name, nics, renderer)?;
    let rendered = render(&mut Configs::new(&setup, renderer), spec, machine, nics).map_err(|problem| vec![problem])?;
    let mut data = rendered.first_boot;
    if setup.secrets == *Secrets::stand_in() {
        data.user_data
            .insert_str(0, "# The keys and tokens here are stand-ins that everyone knows. Boot no node from them.\n");
    }
    data.user_data.extend(rendered.left_out.iter().map(|patch| format!("# and {patch}, which needs a secret\n")));
    Ok(data)
}

/// Builds every member's config.
pub(crate) fn rehearse(spec: &Spec, nics: &Nics, renderer: &Renderer<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (name, cluster) in &spec.clusters {
        let setup = match setup(spec, name, nics, renderer) {
            Ok(setup) => setup,
            Err(found) => {
                problems.extend(found);
                continue;
            }
        };
        problems.extend(setup.manifests(renderer).err().into_iter().flatten());
        let mut configs = Configs::new(&setup, renderer);
        let failures = members(spec, cluster).into_iter().filter_map(|it| render(&mut configs, spec, it, nics).err());
        // Members with the same patches fail alike.
        let mut seen = BTreeSet::new();
        problems.extend(failures.filter(|problem| seen.insert((problem.name.clone(), problem.key.clone()))));
    }
    problems
}

fn setup<'s>(spec: &'s Spec, name: &'s str, nics: &Nics, renderer: &Renderer<'_>) -> Result<Setup<'s>, Vec<Problem>> {
    let stand_in = Secrets::stand_in().to_yaml();
    Setup::new(spec, name, Earlier { running: None, secrets: Some(&stand_in) }, nics, renderer)
}

fn render(configs: &mut Configs<'_>, spec: &Spec, machine: &Machine, nics: &Nics) -> Result<Rendered, Problem> {
    // Only a NAT network or a pool tells that the host runs libvirt.
    let mut networks = machine.nics.iter().filter_map(|nic| spec.networks.get(&nic.network));
    let is_libvirt = networks.any(|network| network.mode() == Mode::Nat && !network.implicit) || !spec.pools.is_empty();
    let disk = install_disk(&machine.disk_options.clone().unwrap_or_default(), !is_libvirt);
    configs.render(machine, &nics[&machine.name], disk, INSTANCE_ID)
}
