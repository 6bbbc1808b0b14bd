//! Which Talos, Kubernetes and schematic the members run.

use super::Member;
use std::collections::BTreeSet;
use steading_spec::import::{Map, map};
use steading_talos_config::{Component, Config, Contract, Factory, Platform, Schematic, Version, compatibility};

/// What a node lists beside the extensions of its schematic.
const BUILT_IN: [&str; 2] = ["schematic", "modules.dep"];

pub(super) struct Release {
    pub talos: Version,
    pub kubernetes: Version,
    schematic: Schematic,
    factory: Factory,
}

fn tag(image: &str) -> Option<&str> {
    Some(image.split('@').next()?.rsplit_once(':')?.1)
}

/// The factory and the schematic's ID, if its installer is a factory's.
fn origin(config: &Config) -> Option<(&str, &str)> {
    let (repository, release) = config.text("machine.install.image")?.rsplit_once('/')?;
    let id = release.split([':', '@']).next().filter(|id| id.len() == 64)?;
    Some((repository.rsplit_once('/')?.0, id))
}

/// A spec has one for all members.
fn agreed<'m>(what: &str, values: impl Iterator<Item = &'m str>) -> Result<Option<&'m str>, String> {
    match Vec::from_iter(values.collect::<BTreeSet<_>>())[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        ref several => {
            Err(format!("its nodes have several {what} ({}); upgrade them to one first", several.join(", ")))
        }
    }
}

/// An ID is a hash, so it can only be matched with what the schematic may be.
fn schematic(id: &str, members: &[Member<'_>]) -> Option<Schematic> {
    let of_names = |names: &[String]| {
        let names = names.iter().filter(|name| !BUILT_IN.contains(&name.as_str()));
        Schematic { extensions: names.map(|name| format!("siderolabs/{name}")).collect(), kernel_args: Vec::new() }
    };
    let mut candidates = vec![Schematic::default(), of_names(&["qemu-guest-agent".into()])];
    for seen in members.iter().map(|member| &member.node.seen) {
        let mut sorted = seen.extensions.clone();
        sorted.sort();
        candidates.extend([of_names(&seen.extensions), of_names(&sorted)]);
        candidates.extend(seen.schematics.iter().filter_map(|text| Schematic::parse(text)));
    }
    candidates.into_iter().find(|candidate| candidate.id() == id)
}

impl Release {
    /// `first` is a control plane.
    pub fn of(members: &[Member<'_>], first: &Member<'_>, remarks: &mut Vec<String>) -> Result<Self, String> {
        let version = |text: Option<&str>, of: &str| {
            text.and_then(|it| it.parse::<Version>().ok())
                .ok_or_else(|| first.fault(format!("its {of} has no version")))
        };
        let running = agreed("versions of Talos", members.iter().filter_map(|it| it.node.seen.version.as_deref()))?;
        let talos = version(running.or(first.config.text("machine.install.image").and_then(tag)), "installer")?;
        let kubernetes = version(first.config.image(Component::ApiServer).and_then(tag), "API server's image")?;
        compatibility::check_kubernetes(&talos, &kubernetes).map_err(|why| why.message)?;
        if running.is_none() {
            remarks
                .push(format!("Talos {talos} and its extensions are what the configs name; adopting checks the nodes"));
        }

        let ids = members.iter().filter_map(|it| it.node.seen.schematic.as_deref().or(Some(origin(&it.config)?.1)));
        let schematic = agreed("schematics", ids)?.map_or(Some(Schematic::default()), |id| {
            schematic(id, members).or_else(|| {
                remarks.push(format!(
                    "the content of schematic {id} is not known; adopting fails until `talos.extensions` and \
                     `kernel_args` make it"
                ));
                None
            })
        });
        let factory = members.iter().find_map(|member| Factory::parse(origin(&member.config)?.0).ok());
        Ok(Self {
            talos,
            kubernetes,
            schematic: schematic.unwrap_or_default(),
            factory: factory.unwrap_or_else(Factory::public),
        })
    }

    pub fn installer(&self, is_cloud: bool) -> String {
        let platform = if is_cloud { Platform::OpenStack } else { Platform::NoCloud };
        self.factory.installer(&self.schematic.id(), &self.talos, platform)
    }

    pub fn keys(&self, contract: Contract) -> Map {
        let mut keys = map([
            ("version", self.talos.to_string().into()),
            ("kubernetes", self.kubernetes.to_string().into()),
            ("contract", contract.to_string().into()),
        ]);
        keys.extend((self.factory != Factory::public()).then(|| ("factory".into(), self.factory.url().into())));
        for (key, words) in [("extensions", &self.schematic.extensions), ("kernel_args", &self.schematic.kernel_args)] {
            keys.extend((!words.is_empty()).then(|| (key.into(), words.clone().into())));
        }
        keys
    }
}
