//! Writes the spec that adopts what has been described, as a person would write it.
//!
//! `surroundings` decides about networks, pools and security groups, `machine` finds each machine's keys, and `groups`
//! shares them out among defaults, groups and machines. Whether a spec can say something is found by reading it back.

mod groups;
mod machine;
mod names;
mod surroundings;
mod text;

pub use groups::stem;
pub use names::tidy_name;
pub use text::{Map, Yaml, map};

use crate::diagnostics::Source;
use groups::Entry;
use names::Names;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use steading_model::inventory::Description;
use steading_model::spec::{Cloud, Spec};
use steading_model::target::{Machine, Object, Role};
use steading_model::{is_name, natural_order};
use surroundings::Surroundings;

#[derive(Debug, Default, Clone)]
pub struct Import {
    pub stack: String,
    /// An object's `host` is a host, `STACK/SITE` in OpenStack, or empty if it is not known.
    pub descriptions: Vec<Description>,
    /// By site. Logins are not printed.
    pub clouds: BTreeMap<String, Cloud>,
    /// By object ID.
    pub hints: BTreeMap<String, Hint>,
    pub clusters: Vec<Cluster>,
    /// Further keys for the top of the spec, such as `images`.
    pub sections: Map,
}

/// What is known of a thing besides its description.
#[derive(Debug, Default, Clone)]
pub struct Hint {
    pub name: Option<String>,
    pub group: Option<String>,
    /// Further keys of a machine. They override those that its description gives.
    pub keys: Map,
    /// Those of `description`, `tags` and `openstack.metadata` that must not be printed.
    pub sensitive: Vec<&'static str>,
}

#[derive(Debug, Default, Clone)]
pub struct Cluster {
    pub name: String,
    /// The machines' IDs.
    pub control_plane: Vec<String>,
    pub workers: Vec<String>,
    /// All its other keys.
    pub keys: Map,
}

#[derive(Debug, Default)]
pub struct Printed {
    pub text: String,
    /// What was left out and why, and what stays as it is though the spec does not show it.
    pub remarks: Vec<String>,
    /// By object ID: the name of each thing that the spec adopts.
    pub adopted: BTreeMap<String, String>,
}

/// Whether a hint may give it as a `user`.
pub fn is_user(name: &str) -> bool {
    crate::read::names::user(name).is_ok()
}

/// A machine that is to be imported.
type Vm<'a> = (&'a Object, &'a Machine);

pub fn print(import: &Import) -> Printed {
    let described: BTreeMap<_, _> = import.descriptions.iter().map(|it| (it.object().id.as_str(), it)).collect();
    let mut vms: Vec<Vm<'_>> =
        described.values().filter_map(|it| Some((it.object(), it.object().machine()?))).collect();
    vms.sort_by_cached_key(|(vm, _)| (natural_order(&tidy_name(&vm.platform_name)), &vm.host));
    let mut left_out: BTreeMap<_, _> =
        vms.iter().filter_map(|vm| Some((vm.0.id.as_str(), obstacle(*vm, &described)?))).collect();
    // A machine that turns out to be left behind changes what may be adopted with the others.
    loop {
        let (taken, others): (Vec<_>, Vec<_>) = vms.iter().partition(|(vm, _)| !left_out.contains_key(vm.id.as_str()));
        match attempt(import, &described, &taken, &others) {
            Ok(mut printed) => {
                let reasons =
                    others.iter().map(|(vm, _)| format!("{} is left out: {}", vm.platform_name, left_out[&*vm.id]));
                printed.remarks.extend(reasons);
                return printed;
            }
            Err(unsayable) => left_out.extend(unsayable),
        }
    }
}

fn obstacle((vm, machine): Vm<'_>, described: &BTreeMap<&str, &Description>) -> Option<String> {
    let parts = [&vm.id].into_iter().chain(machine.extra_disks.iter().map(|disk| &disk.id));
    let mut obstacles = parts.filter_map(|id| described.get(id.as_str())).map(|it| &it.obstacle);
    let own = || (vm.platform_name.trim() != vm.platform_name).then(|| "its name begins or ends with a space".into());
    obstacles.find(|obstacle| !obstacle.is_empty()).cloned().or_else(own)
}

/// Fails with the machines that no spec can say, each with the reason.
fn attempt<'a>(
    import: &'a Import,
    described: &BTreeMap<&'a str, &'a Description>,
    taken: &[Vm<'a>],
    others: &[Vm<'a>],
) -> Result<Printed, Vec<(&'a str, String)>> {
    let prefix = prefix(import, taken);
    let mut top = map([("version", 1.into()), ("name", import.stack.as_str().into())]);
    if prefix != format!("{}-", import.stack) {
        top.insert("prefix".into(), prefix.as_str().into());
    }
    let sites = import.clouds.iter().map(|(site, cloud)| (site.clone(), map([("openstack", site_of(cloud))]).into()));
    top.insert("sites".into(), Yaml::Map(sites.collect()));
    let mut surroundings = Surroundings::of(import, described, &prefix, taken, others);

    let (mut names, mut entries, mut unsayable) = (Names::behind(&prefix), Vec::new(), Vec::new());
    let mut printed = Printed { remarks: std::mem::take(&mut surroundings.remarks), ..Default::default() };
    let mut addresses = BTreeSet::new();
    for ((vm, machine), name) in
        taken.iter().zip(names.for_each(taken.iter().map(|(vm, _)| wanted_name(import, vm, &prefix))))
    {
        let vm_name = Some(vm.platform_name.as_str()).filter(|it| *it != format!("{prefix}{name}"));
        let mut keys = machine::keys((vm, machine), vm_name, &surroundings, &mut addresses);
        let hint = import.hints.get(&vm.id);
        let withheld = machine::withhold(&mut keys, hint.map_or(&[], |hint| &hint.sensitive));
        printed
            .remarks
            .extend(withheld.iter().map(|key| format!("{name}: its `{key}` may hold a secret, and is ignored")));
        let sections = top.clone().into_iter().chain(surroundings.sections_for(&keys)).collect();
        match machine::sayable(keys, &sections) {
            Ok((mut keys, ignored)) => {
                hint.into_iter().for_each(|hint| machine::overlay(&mut keys, &hint.keys));
                let ignored =
                    ignored.iter().map(|key| format!("{name}: a spec cannot hold its `{key}`, which is ignored"));
                printed.remarks.extend(ignored);
                let disks = machine.extra_disks.iter().zip(machine::disk_names(machine));
                printed.adopted.extend(disks.map(|(disk, key)| (disk.id.clone(), format!("{name}/{key}"))));
                printed.adopted.insert(vm.id.clone(), name.clone());
                let (group, seat) = (hint.and_then(|hint| hint.group.as_deref()), seat(import, &vm.id));
                entries.push(Entry { name, group, seat, spread: surroundings.server_group(machine), keys });
            }
            Err(why) => unsayable.push((vm.id.as_str(), format!("no spec can say it: {why}"))),
        }
    }
    if !unsayable.is_empty() {
        return Err(unsayable);
    }
    top.extend(surroundings.sections());
    printed.adopted.extend(surroundings.adopted);
    for (id, name) in &printed.adopted {
        let remarks = described.get(id.as_str()).into_iter().flat_map(|it| &it.remarks);
        printed.remarks.extend(remarks.map(|remark| format!("{name}: {remark}")));
    }
    printed.remarks.sort_by_cached_key(|remark| natural_order(remark.split(':').next().unwrap_or_default()));

    let arranged = groups::arrange(entries, &prefix);
    printed.adopted.extend(arranged.server_groups);
    let clusters = import.clusters.iter().enumerate().map(|(index, cluster)| {
        let mut keys = cluster.keys.clone();
        for (key, role) in [("control_plane", Role::ControlPlane), ("workers", Role::Worker)] {
            keys.extend(arranged.seated.get(&(index, role)).map(|groups| (key.into(), Yaml::one_or_many(groups))));
        }
        (tidy_name(&cluster.name), keys.into())
    });
    let (early, late): (Map, Map) = import.sections.clone().into_iter().partition(|(key, _)| key != "load_balancers");
    top.extend(early);
    top.extend(map([("defaults", arranged.defaults.into()), ("machines", arranged.machines.into())]));
    top.extend(late);
    top.insert("clusters".into(), Yaml::Map(clusters.collect()));
    Ok(Printed { text: text::write(&top), ..printed })
}

/// The cluster, by its index, and the role.
fn seat(import: &Import, id: &String) -> Option<(usize, Role)> {
    import.clusters.iter().enumerate().find_map(|(index, cluster)| {
        let roles = [(&cluster.control_plane, Role::ControlPlane), (&cluster.workers, Role::Worker)];
        roles.into_iter().find(|(members, _)| members.contains(id)).map(|(_, role)| (index, role))
    })
}

fn site_of(cloud: &Cloud) -> Yaml {
    let keys = [("cloud", &cloud.name), ("region", &cloud.region)].into_iter().filter(|(_, value)| !value.is_empty());
    Yaml::Map(keys.map(|(key, value)| (key.into(), value.as_str().into())).collect())
}

fn wanted_name<'a>(import: &'a Import, object: &'a Object, prefix: &str) -> &'a str {
    let hinted = import.hints.get(&object.id).and_then(|hint| hint.name.as_deref());
    hinted.or(object.platform_name.strip_prefix(prefix)).unwrap_or(&object.platform_name)
}

/// The stack's own prefix if the VMs bear it, else what they all have before their hinted names, else none.
fn prefix(import: &Import, vms: &[Vm<'_>]) -> String {
    let hinted = vms.first().and_then(|(vm, _)| vm.platform_name.strip_suffix(wanted_name(import, vm, "")));
    let fits = |prefix: &String| {
        vms.iter().all(|(vm, _)| {
            let name = wanted_name(import, vm, prefix);
            let is_word = name.starts_with(|letter: char| letter.is_ascii_lowercase());
            is_word && is_name(name) && is_name(&vm.platform_name) && vm.platform_name == format!("{prefix}{name}")
        })
    };
    [format!("{}-", import.stack)].into_iter().chain(hinted.map(Into::into)).find(fits).unwrap_or_default()
}

/// Reads a spec that has these keys, or returns its first mistake.
fn read_back(keys: Map) -> Result<Spec, String> {
    let mut top = map([("version", 1.into()), ("name", "trial".into()), ("prefix", "".into())]);
    top.extend(keys);
    let read = crate::read_source(Source { file: String::new(), text: text::write(&top) }, Path::new(""), &[]);
    read.map(|loaded| loaded.spec)
        .map_err(|found| found.items().iter().take(1).map(|item| item.message.as_str()).collect())
}
