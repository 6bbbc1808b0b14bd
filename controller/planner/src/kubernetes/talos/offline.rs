//! Members' configs with no controller at hand.

use super::configs::{Configs, Rendered, install_disk};
use super::seat::{Place, Seat};
use super::setup::{Earlier, Setup};
use crate::addresses::Nics;
use crate::kubernetes::{Outline, members};
use crate::preview::INSTANCE_ID;
use std::collections::BTreeSet;
use steading_model::spec::{Machine, Mode, Problem, Spec, Talos, cluster::Distribution};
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
    let Some((name, Some(Distribution::Talos(talos)))) = found.map(|(name, it)| (name, &it.distribution)) else {
        return Ok(FirstBoot::default());
    };
    let outline = Outline::new(spec, name, nics, renderer)?;
    let setup = setup(&outline, talos)?;
    let rendered =
        render(&mut Configs::new(&setup, renderer), &setup, spec, machine, nics).map_err(|problem| vec![problem])?;
    let mut data = rendered.first_boot;
    if setup.secrets == *Secrets::stand_in() {
        data.user_data
            .insert_str(0, "# The keys and tokens here are stand-ins that everyone knows. Boot no node from them.\n");
    }
    data.user_data.extend(rendered.left_out.iter().map(|patch| format!("# and {patch}, which needs a secret\n")));
    Ok(data)
}

/// Builds every member's config.
pub(in crate::kubernetes) fn rehearse(outline: &Outline<'_>, talos: &Talos) -> Vec<Problem> {
    let setup = match setup(outline, talos) {
        Ok(setup) => setup,
        Err(problems) => return problems,
    };
    let (spec, mut configs) = (outline.stack, Configs::new(&setup, outline.renderer));
    let failures = members(spec, outline.spec)
        .into_iter()
        .filter_map(|it| render(&mut configs, &setup, spec, it, outline.nics).err());
    // Members with the same patches fail alike.
    let mut seen = BTreeSet::new();
    failures.filter(|problem| seen.insert((problem.name.clone(), problem.key.clone()))).collect()
}

fn setup<'s>(outline: &'s Outline<'s>, talos: &'s Talos) -> Result<Setup<'s>, Vec<Problem>> {
    let stand_in = Secrets::stand_in().to_yaml();
    Setup::new(outline, talos, Earlier { running: None, secrets: Some(&stand_in) })
}

fn render(
    configs: &mut Configs<'_>,
    setup: &Setup<'_>,
    spec: &Spec,
    machine: &Machine,
    nics: &Nics,
) -> Result<Rendered, Problem> {
    // Only a NAT network or a pool tells that the host runs libvirt.
    let mut networks = machine.nics.iter().filter_map(|nic| spec.networks.get(&nic.network));
    let is_libvirt = networks.any(|network| network.mode() == Mode::Nat && !network.implicit) || !spec.pools.is_empty();
    let site = machine.site.as_deref().unwrap_or_default();
    let region = spec.clouds.get(site).map(|cloud| if cloud.region.is_empty() { site } else { &cloud.region });
    let is_one_of_several = spec.machines.iter().any(|other| other.role.is_some() && other.site != machine.site);
    let seat = Seat::new(
        spec,
        setup,
        machine,
        Place { site, region, is_one_of_several, has_its_hostname: false, is_adopted: machine.adopt.is_some() },
    );
    let disk = install_disk(&machine.disk_options.clone().unwrap_or_default(), !is_libvirt && region.is_none());
    configs.render(machine, &seat, &nics[&machine.name], disk, INSTANCE_ID)
}
