//! Finds each OpenStack site's login as the official client would: in clouds.yaml, secure.yaml and `OS_*` variables.
//!
//! No message quotes a value that could be a secret, nor a line of those files.

mod login;
mod sources;

pub use sources::Environment;

use crate::report::{Mistake, Quoted};
use crate::suggest;
use crate::yaml::{Kind, Node};
use sources::Sources;
use std::collections::BTreeMap;
use steading_model::spec::{Cloud, Problem, Spec};
use steading_model::target::CloudLogin;

/// The official client's name for the cloud that the variables describe.
const FROM_VARIABLES: &str = "envvars";

/// An entry's settings, with those under `auth` among them. Keys have `_` for `-`.
#[derive(Default)]
struct Entry {
    values: BTreeMap<String, String>,
    /// Each with its own settings. Empty if any region will do.
    regions: Vec<(String, Option<Node>)>,
    /// For messages.
    origin: String,
    is_from_variables: bool,
}

impl Entry {
    fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn overlay(&mut self, node: &Node) {
        for map in [Some(node), node.get("auth")].into_iter().flatten() {
            let Kind::Map(map) = &map.kind else { continue };
            let scalars =
                map.iter().filter_map(|(key, entry)| Some((key.replace('-', "_"), entry.value.as_str()?.into())));
            self.values.extend(scalars);
        }
        let listed = node.get("regions").or(node.get("region_name").filter(|names| names.as_str().is_none()));
        if let Some(regions) = listed {
            let region =
                |item: &Node| Some((item.get("name").unwrap_or(item).as_str()?.into(), item.get("values").cloned()));
            self.regions = regions.items().iter().filter_map(region).collect();
        }
    }

    fn choose_region(&mut self, wanted: Option<&str>) -> Result<(), Mistake> {
        let own = self.get("region_name").and_then(|names| names.split(',').next());
        let name =
            wanted.or(own).or(self.regions.first().map(|(name, _)| name.as_str())).unwrap_or_default().to_owned();
        match self.regions.iter().find(|(known, _)| *known == name).cloned() {
            Some((_, values)) => values.iter().for_each(|values| self.overlay(values)),
            None if self.regions.is_empty() => {}
            None => {
                let known = suggest::one_of(self.regions.iter().map(|(name, _)| name.as_str()));
                return Err(Mistake::new(format!("{} has no region {}", self.origin, Quoted(&name)))
                    .help(format!("use {known}")));
            }
        }
        self.values.insert("region_name".into(), name);
        Ok(())
    }
}

pub fn fill(spec: &mut Spec, environment: &Environment) -> Vec<Problem> {
    if spec.clouds.is_empty() {
        return Vec::new();
    }
    let (sources, mut problems) = (Sources::read(environment), Vec::<Problem>::new());
    for (site, cloud) in &mut spec.clouds {
        match sources.as_ref().map_err(Clone::clone).and_then(|sources| find(cloud, sources, environment)) {
            Ok(login) => cloud.login = Some(login),
            Err(Mistake { message, .. }) if problems.iter().any(|known| known.message == message) => {}
            Err(Mistake { message, help }) => {
                problems.push(Problem::new("sites", site, "openstack", message).help(help.unwrap_or_default()));
            }
        }
    }
    problems
}

pub fn of(cloud: &Cloud, environment: &Environment) -> Result<CloudLogin, Mistake> {
    find(cloud, &Sources::read(environment)?, environment)
}

pub fn names(environment: &Environment) -> Result<Vec<String>, Mistake> {
    Ok(Sources::read(environment)?.names().into_iter().map(Into::into).collect())
}

fn find(cloud: &Cloud, sources: &Sources, environment: &Environment) -> Result<CloudLogin, Mistake> {
    let given = |text| Some(text).filter(|text: &&str| !text.is_empty());
    let has_variables = environment.get("OS_AUTH_URL").is_some();
    let names = sources.names();
    let only = names.first().copied().filter(|_| names.len() == 1);
    let name = given(&cloud.name).or(environment.get("OS_CLOUD")).or(has_variables.then_some(FROM_VARIABLES)).or(only);
    let mut entry = match name {
        Some(name) if names.contains(&name) => from_files(name, sources, environment),
        Some(FROM_VARIABLES) if has_variables => from_variables(environment),
        _ => return Err(sources.lacks(name, environment)),
    };
    // A spec that names its cloud means the same in every shell.
    let is_open = cloud.name.is_empty() || (entry.get("region_name").is_none() && entry.regions.is_empty());
    entry.choose_region(given(&cloud.region).or(environment.get("OS_REGION_NAME").filter(|_| is_open)))?;
    login::of(&entry, environment)
}

fn from_variables(environment: &Environment) -> Entry {
    let variables = environment.variables.iter();
    let values = variables.filter_map(|(name, value)| Some((name.strip_prefix("OS_")?.to_lowercase(), value.clone())));
    Entry { values: values.collect(), origin: "the environment".into(), is_from_variables: true, ..Entry::default() }
}

fn from_files(name: &str, sources: &Sources, environment: &Environment) -> Entry {
    let mut entry =
        Entry { origin: format!("the cloud {} of {}", Quoted(name), sources.file_of(name)), ..Entry::default() };
    sources.layers(name).into_iter().for_each(|layer| entry.overlay(layer));
    // Horizon's clouds.yaml leaves the password out. One that the shell holds for another cloud must not go to this.
    let is_for_it = environment.get("OS_AUTH_URL").is_none_or(|url| Some(url) == entry.get("auth_url"))
        && environment.get("OS_CLOUD").is_none_or(|cloud| cloud == name);
    for key in ["password", "application_credential_secret"].into_iter().filter(|_| is_for_it) {
        if let Some(secret) = environment.get(&login::variable(key)).filter(|_| entry.get(key).is_none()) {
            entry.values.insert(key.into(), secret.into());
        }
    }
    entry
}
