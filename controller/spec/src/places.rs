//! Finds where a setting of a machine, network, pool or image was written.

use crate::report::{Mistake, Report, Span};
use crate::yaml::Node;
use std::collections::HashMap;
use steading_model::spec::Problem;

/// The keys that a scalar is shorthand for, as in `disk: 20GiB`.
const SHORTHANDS: [&str; 3] = ["size", "network", "source"];

/// Where one thing's settings come from.
pub struct Origin {
    /// The maps that apply to it. Later ones override, and the last is the thing's own.
    pub layers: Vec<Node>,
    /// Of a machine's `talos_patches`, which come from all of its layers.
    pub patches: Vec<Span>,
}

impl Origin {
    pub fn of(layers: Vec<Node>) -> Self {
        Self { layers, patches: Vec::new() }
    }

    /// Where the thing itself is declared.
    pub fn span(&self) -> Span {
        self.layers.last().map(|node| node.span).unwrap_or_default()
    }

    /// The layer that has the last word on a dotted path, and its node.
    pub fn written(&self, path: &str) -> Option<(usize, &Node)> {
        let mut layers = self.layers.iter().enumerate().rev();
        layers.find_map(|(index, layer)| Some((index, path.split('.').try_fold(layer, descend)?)))
    }

    /// Where `path` got its value, or else where its nearest parent did.
    pub fn locate(&self, path: &str) -> Span {
        let patch =
            path.strip_prefix("talos_patches.").and_then(|index| self.patches.get(index.parse::<usize>().ok()?));
        if let Some(span) = patch {
            return *span;
        }
        let (preferred, inherited) = match path {
            "disk" => (Some("disk.size"), None),
            "storage" => (Some("disk.storage"), None),
            _ => (None, path.ends_with(".storage").then_some("storage")),
        };
        let parents = path.rmatch_indices('.').map(|(at, _)| &path[..at]);
        let mut paths = preferred.into_iter().chain([path]).chain(inherited).chain(parents);
        let found = paths.find_map(|path| self.written(path).filter(|(_, node)| !node.is_null()));
        found.map_or(self.span(), |(_, node)| node.span)
    }
}

fn descend<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    let is_shorthand = node.as_str().is_some() && SHORTHANDS.contains(&key);
    if is_shorthand { Some(node) } else { node.get(key).or_else(|| node.items().get(key.parse::<usize>().ok()?)) }
}

pub struct Places {
    pub root: Node,
    pub machines: HashMap<String, Origin>,
}

impl Places {
    pub fn report(&self, problems: &[Problem]) -> Report {
        let mut report = Report::default();
        let mut first_machine_with = HashMap::new();
        for problem in problems {
            let span = self.locate(problem);
            if problem.section == "machines" {
                // A message may name its machine and still be about the one line that they all share.
                let gist = if problem.help.is_empty() { &problem.message } else { &problem.help };
                let first = first_machine_with.entry((span, gist.replace(&problem.name, ""))).or_insert(&problem.name);
                if **first != problem.name {
                    continue;
                }
            }
            let help = Some(problem.help.clone()).filter(|help| !help.is_empty());
            report.add(span, Mistake { message: problem.message.clone(), help });
        }
        report
    }

    fn locate(&self, Problem { section, name, key, .. }: &Problem) -> Span {
        if let Some(machine) = self.machines.get(name).filter(|_| section == "machines") {
            return machine.locate(key);
        }
        let section = if section.is_empty() { key } else { section };
        let Some(things) = self.root.get(section) else {
            return Span::NOWHERE;
        };
        things.get(name).map_or(things.span, |thing| Origin::of(vec![thing.clone()]).locate(key))
    }
}
