//! How the members' configs change, each change said once and without secrets.

use super::setup::Setup;
use super::versions::Versions;
use crate::describe::detail;
use crate::kubernetes::problem;
use crate::machines::Drafted;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::{Machine, Problem};
use steading_model::state::Detail;
use steading_model::target::{Cluster, ClusterData, Role, Talos};
use steading_spec::first_boot::Renderer;
use steading_talos_config::{Component, Config, Difference};

const HIDDEN: &str = "(hidden)";
const INSTALLER: &str = "machine.install.image";

/// A path, and its value before and after.
type Edit = (String, Option<String>, Option<String>);

pub(super) struct Diffs<'d> {
    setup: &'d Setup<'d>,
    running: Option<&'d Cluster>,
    renderer: &'d Renderer<'d>,
    /// Where the stored configs hold the user's secrets.
    old_secrets: &'d [String],
    new_secrets: BTreeSet<String>,
    /// The machines that get each edit, in the order of the spec.
    edits: BTreeMap<Edit, Vec<String>>,
    rebooted: BTreeSet<String>,
}

impl<'d> Diffs<'d> {
    pub fn new(
        setup: &'d Setup<'d>,
        running: Option<&'d Cluster>,
        stored: Option<&'d ClusterData>,
        renderer: &'d Renderer<'d>,
    ) -> Self {
        let old_secrets = stored.map_or(&[][..], |stored| &stored.secret_paths);
        let (new_secrets, edits, rebooted) = Default::default();
        Self { setup, running, renderer, old_secrets, new_secrets, edits, rebooted }
    }

    pub fn hide(&mut self, paths: &[String]) {
        // The items of a list shift, so a secret in one hides them all.
        let up_to_list = |path: &String| {
            let index =
                path.match_indices('[').find(|(at, _)| path[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
            path[..index.map_or(path.len(), |(at, _)| at)].to_owned()
        };
        self.new_secrets.extend(paths.iter().map(up_to_list));
    }

    pub fn secret_paths(&self) -> Vec<String> {
        self.new_secrets.iter().cloned().collect()
    }

    pub fn reboots(&self) -> bool {
        !self.rebooted.is_empty()
    }

    /// Returns whether the member must reboot for its new config.
    pub fn add(&mut self, machine: &Machine, old: &Config, new: &Config, problems: &mut Vec<Problem>) -> bool {
        // Only one problem is kept for each key, so they are told together.
        let forbidden = old.forbidden_changes(new).into_iter().reduce(|mut all, next| {
            all.message = format!("{}; {}", all.message, next.message);
            all
        });
        problems.extend(forbidden.map(|mistake| problem(self.setup.name, "talos.patches", mistake)));
        for Difference { path, before, after } in self.as_upgraded(old, new).diff(new) {
            if !(path == INSTALLER && self.is_upgrade(old, new)) {
                self.edits.entry((path, before, after)).or_default().push(machine.name.clone());
            }
        }
        let reboots = old.needs_reboot(new);
        self.rebooted.extend(reboots.then(|| machine.name.clone()));
        reboots
    }

    /// It has Steading's installer before and after.
    fn is_upgrade(&self, old: &Config, new: &Config) -> bool {
        let has_one_of = |config: &Config, talos: &Talos| {
            [&talos.installer, &talos.openstack_installer].iter().any(|it| config.text(INSTALLER) == Some(it))
        };
        has_one_of(new, &self.setup.body())
            && self.running.and_then(Cluster::talos).is_some_and(|it| has_one_of(old, it))
    }

    /// An upgrade of Kubernetes is shown as such, and not by the images that it changes.
    fn as_upgraded(&self, old: &Config, new: &Config) -> Config {
        let mut upgraded = old.clone();
        let Some(earlier) = self.running.and_then(Versions::of) else { return upgraded };
        for component in Component::UPGRADE_ORDER {
            let [from, to] = [&earlier, &self.setup.versions].map(|it| component.default_image(&it.kubernetes));
            if from != to && old.image(component) == Some(&from) && new.image(component) == Some(&to) {
                upgraded = upgraded.with_image(component, &to);
            }
        }
        upgraded
    }

    /// For each set of machines, a heading with neither an old nor a new value, and then their edits.
    pub fn details(&self, members: &Drafted<'_>) -> Vec<Detail> {
        let mut sections: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (edit, names) in &self.edits {
            sections.entry((usize::MAX - names.len(), names)).or_default().push(edit);
        }
        let mut details = Vec::new();
        for ((_, names), edits) in sections {
            let how = if names.iter().all(|name| self.rebooted.contains(name)) { "with" } else { "without" };
            details.push(detail(format!("config of {}, {how} a reboot", whom(names, members)), "", ""));
            details.extend(edits.into_iter().map(|edit| self.shown(edit)));
            // Edits that differ only in their secrets read the same.
            details.dedup();
        }
        details
    }

    fn shown(&self, (path, before, after): &Edit) -> Detail {
        let is_near = |secret: &String| is_within(path, secret) || is_within(secret, path);
        let is_secret = self.old_secrets.iter().chain(&self.new_secrets).any(is_near);
        let show = |value: &Option<String>| match value {
            Some(value) if is_secret || self.renderer.gives_away(value) => HIDDEN.into(),
            value => value.clone().unwrap_or_default(),
        };
        detail(path, show(before), show(after))
    }
}

fn is_within(path: &str, outer: &str) -> bool {
    outer.is_empty() || path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn whom(names: &[String], members: &Drafted<'_>) -> String {
    const NAMED: usize = 8;
    let are_all = |role| {
        let with_role = members.iter().filter(|(machine, _)| machine.role() == role);
        with_role.map(|(machine, _)| &machine.name).eq(names)
    };
    match names.len() {
        ..=NAMED => names.join(", "),
        count if count == members.len() => format!("all {count} members"),
        count if are_all(Role::Worker) => format!("all {count} workers"),
        _ => names.join(", "),
    }
}
