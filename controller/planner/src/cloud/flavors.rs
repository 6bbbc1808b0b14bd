//! Which flavor a server has. The spec's `cpus`, `memory` and `disk` are the least that it must offer.

use super::{in_words, neighbours, region};
use crate::draft::{Draft, listed};
use steading_model::Size;
use steading_model::inventory::Flavor;
use steading_model::spec::{self, Problem};
use steading_model::target::Machine;
use steading_spec::defaults;

const KEY: &str = "openstack.flavor";

/// Zero where nothing is asked.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub cpus: u32,
    pub memory: u64,
    pub disk: u64,
    /// Unset if that depends on the flavor.
    pub boot_volume: Option<bool>,
}

impl Needs {
    fn has_power(self, flavor: &Flavor) -> bool {
        flavor.cpus >= self.cpus && flavor.memory >= self.memory
    }

    fn has_disk(self, flavor: &Flavor) -> bool {
        match self.boot_volume {
            Some(true) => true,
            None if flavor.disk == 0 => true,
            _ => flavor.disk >= self.disk.max(1),
        }
    }

    /// A flavor's disk is preferred to a volume, which costs extra.
    fn smallest(self, flavors: &[Flavor]) -> Option<&Flavor> {
        let order = |flavor: &&Flavor| (flavor.memory, flavor.cpus, flavor.disk == 0, flavor.disk, flavor.name.clone());
        let strong = || flavors.iter().filter(|flavor| self.has_power(flavor));
        let with_disk = strong().filter(|flavor| self.has_disk(flavor)).min_by_key(order);
        with_disk.or_else(|| strong().filter(|_| self.boot_volume.is_none()).min_by_key(order))
    }

    fn or_defaults(self, machine: &spec::Machine) -> Self {
        Self {
            cpus: machine.cpus.unwrap_or(defaults::cpus(machine)),
            memory: self.memory.max(machine.memory.unwrap_or(defaults::memory(machine))),
            disk: self.disk.max(machine.disk_size.unwrap_or(defaults::disk(machine))),
            ..self
        }
    }
}

/// As a stored server tells of it. That holds even once the cloud has withdrawn the flavor.
fn remembered(machine: &Machine) -> Option<Flavor> {
    let server = machine.server.as_ref()?;
    Some(Flavor {
        id: server.flavor_id.clone(),
        name: server.flavor.clone(),
        cpus: machine.cpus,
        memory: machine.memory,
        disk: if server.boot_volume { 0 } else { machine.disk_size },
    })
}

pub(super) fn choose(
    draft: &mut Draft<'_>,
    machine: &spec::Machine,
    needs: Needs,
    built: Option<&Machine>,
    host: &str,
) -> Result<Flavor, Problem> {
    let (own, site) = (built.and_then(remembered), in_words(host));
    let offered = region(draft, host).map(|region| &region.flavors);
    let problem = |message: String| Problem::new("machines", &machine.name, KEY, message);
    if let Some(own) = own.clone().filter(|_| crate::machines::ignores(machine, KEY)) {
        return Ok(own);
    }
    let Some(name) = machine.openstack.as_ref().and_then(|server| server.flavor.as_ref()) else {
        let needs_of_new = needs.or_defaults(machine);
        let smallest = offered.and_then(|offered| needs_of_new.smallest(offered));
        if let Some(own) = own.filter(|own| needs.has_power(own) && needs.has_disk(own)) {
            let is_asked = machine.cpus.is_some() || machine.memory.is_some();
            if let Some(smaller) = smallest.filter(|it| is_asked && (it.memory, it.cpus) < (own.memory, own.cpus)) {
                let (name, own, smaller) = (&machine.name, &own.name, &smaller.name);
                draft.notice(format!(
                    "machine {name} keeps its flavor {own}, though {smaller} would do; `{KEY}` resizes"
                ));
            }
            return Ok(own);
        }
        let Needs { cpus, memory, disk, boot_volume } = needs_of_new;
        let disk = if boot_volume == Some(false) { format!(", and a disk of {}", Size(disk)) } else { String::new() };
        return smallest.cloned().ok_or_else(|| match offered {
            Some(_) => problem(format!("no flavor of {site} has {cpus} CPUs and {} of memory{disk}", Size(memory)))
                .help("`openstack flavor list` shows what it has"),
            None => problem(format!("{site} does not answer, so no flavor can be chosen")),
        });
    };

    let silent = neighbours(draft, host).into_iter().filter(|_| offered.is_none());
    let recalled = silent.filter_map(remembered).filter(|it| it.disk > 0 || needs.boot_volume == Some(true));
    let mut known = own.into_iter().chain(offered.into_iter().flatten().cloned()).chain(recalled);
    let flavor = known.find(|flavor| flavor.name == *name || flavor.id == *name).ok_or_else(|| match offered {
        Some(offered) => problem(format!("{site} has no flavor named `{name}`"))
            .help(listed("flavors", offered.iter().map(|flavor| &flavor.name))),
        None => problem(format!("{site} does not answer, so its flavor `{name}` is not known")),
    })?;
    // Providers sell 8,000 MiB as 8 GB.
    let (key, has, asked) = match flavor.memory + flavor.memory / 20 {
        _ if flavor.cpus < needs.cpus => ("cpus", flavor.cpus.to_string(), needs.cpus.to_string()),
        nominal if nominal < needs.memory => {
            ("memory", Size(flavor.memory).to_string(), Size(needs.memory).to_string())
        }
        _ => return Ok(flavor),
    };
    Err(problem(format!("the flavor {name} has `{key}: {has}`, and the machine or its image needs {asked}"))
        .help("name a larger flavor, or none for the smallest that fits"))
}
