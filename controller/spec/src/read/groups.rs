//! Expands `count` and `each` into machines, each with the layers that apply to it.

use super::fields::Fields;
use super::settings::{Layer, Setting};
use super::{Reader, names, scalars};
use crate::report::{Mistake, Quoted, Span};
use crate::yaml::{Entry, Node};
use crate::{keys, limits};
use std::collections::HashMap;
use std::rc::Rc;

/// A machine whose layers are not merged yet.
pub struct Draft {
    pub name: String,
    pub group: String,
    /// Its number, in a group with a `count`.
    pub index: Option<usize>,
    /// Later ones override.
    pub layers: Vec<Rc<Layer>>,
    /// How many of `layers` are defaults.
    pub inherited: usize,
    /// Stands for a group that has no machines, so that its mistakes are found all the same.
    pub is_stand_in: bool,
}

/// The defaults of the spec and of its sites.
struct Inheritance {
    defaults: Option<Rc<Layer>>,
    sites: HashMap<String, Rc<Layer>>,
}

/// An entry of `each`.
struct Member<'n> {
    name: &'n str,
    span: Span,
    /// None for `absent`.
    layer: Option<Rc<Layer>>,
}

/// A machine's name, its number if it is counted, and its entry of `each` if it has one.
type Expanded = (String, Option<usize>, Option<Rc<Layer>>);

impl Reader<'_> {
    /// Leaves out the machines that have a layer which could not be read at all.
    pub(super) fn read_groups(&mut self, top: &Fields) -> Vec<Draft> {
        let defaults = top.get("defaults").map_or(Some(None), |node| self.machine_layer(node).map(Some));
        let inheritance = defaults.zip(self.sites(top.get("sites")));
        let inheritance = inheritance.map(|(defaults, sites)| Inheritance { defaults, sites });
        let mut drafts = Vec::new();
        let mut room = Some(limits::MACHINES);
        for (group, entry) in self.named(top.get("machines")).into_iter().flatten() {
            let (Some((layer, machines)), Some(inheritance)) = (self.group(group, entry, &mut room), &inheritance)
            else {
                continue;
            };
            let draft = |machine| inheritance.draft(machine, group, &layer);
            if machines.is_empty() && layer.node.get("each").is_none() {
                drafts.push(Draft { is_stand_in: true, ..draft((group.into(), None, None)) });
            }
            drafts.extend(machines.into_iter().map(draft));
        }
        drafts
    }

    fn machine_layer(&mut self, node: &Node) -> Option<Rc<Layer>> {
        let fields = self.fields(node, &keys::MACHINE)?;
        Some(Rc::new(self.layer(node, &fields)))
    }

    fn sites(&mut self, section: Option<&Node>) -> Option<HashMap<String, Rc<Layer>>> {
        let mut layers = Vec::new();
        for (name, entry) in self.named(section)? {
            self.report.check(entry.key_span, names::name(name));
            let fields = self.fields(&entry.value, &keys::SITE);
            if let Some(cloud) = fields.as_ref().and_then(|fields| fields.get("openstack")) {
                self.read_cloud(name, cloud);
            }
            let Some(defaults) = fields.as_ref().and_then(|fields| fields.get("defaults")) else { continue };
            if let Some(site) = defaults.get("site") {
                self.report.add(site.span, Mistake::new("a site's defaults cannot choose the `site`"));
            }
            layers.push(self.machine_layer(defaults).map(|layer| (name.to_owned(), layer)));
        }
        layers.into_iter().collect()
    }

    /// `room` is how many more machines the limit allows, and none once it has been passed.
    fn group(&mut self, name: &str, entry: &Entry, room: &mut Option<usize>) -> Option<(Rc<Layer>, Vec<Expanded>)> {
        let is_named = self.report.check(entry.key_span, names::name(name));
        let fields = self.fields(&entry.value, &keys::GROUP)?;
        let layer = Rc::new(self.layer(&entry.value, &fields));
        let count = self.optional(&fields, "count", scalars::whole_number);
        let members = fields.get("each").map_or(Some(None), |each| self.members(each).map(Some));
        is_named?;

        let (count, members) = (count?.map(|count| count as usize), members?);
        let listed = || members.iter().flatten();
        let size = match count {
            Some(count) => count.saturating_sub(listed().filter(|member| member.layer.is_none()).count()),
            None => members.as_ref().map_or(1, Vec::len),
        };
        *room = (*room)?.checked_sub(size);
        if room.is_none() {
            let span = fields.get("count").map_or(entry.key_span, |count| count.span);
            return self.refuse(span, Mistake::new(format!("a spec has at most {} machines", limits::MACHINES)));
        }
        let machines = match (count, members) {
            (Some(count), members) => self.counted(name, entry.key_span, count, members.unwrap_or_default())?,
            (None, Some(members)) => members.into_iter().filter_map(|member| self.listed(member)).collect(),
            (None, None) => self.check_platform_name(name, entry.key_span).map(|()| vec![(name.into(), None, None)])?,
        };
        Some((layer, machines))
    }

    fn members<'n>(&mut self, each: &'n Node) -> Option<Vec<Member<'n>>> {
        let members = self.named(Some(each))?.into_iter().filter_map(|(name, entry)| {
            let layer = match entry.value.as_str() {
                Some(word) if word.trim().eq_ignore_ascii_case(keys::ABSENT) => None,
                Some(_) => return self.mismatch(&entry.value, "a map of settings, or `absent`"),
                None => Some(self.machine_layer(&entry.value)?),
            };
            Some(Member { name, span: entry.key_span, layer })
        });
        Some(members.collect())
    }

    fn listed(&mut self, Member { name, span, layer }: Member) -> Option<Expanded> {
        if layer.is_none() {
            let mistake = Mistake::new("`absent` takes out a counted machine, but this group has no `count`");
            return self.refuse(span, mistake.help("remove the entry"));
        }
        self.check_platform_name(name, span).map(|()| (name.into(), None, layer))
    }

    fn counted(&mut self, group: &str, span: Span, count: usize, members: Vec<Member>) -> Option<Vec<Expanded>> {
        let name_of = |index: usize| format!("{group}-{index}");
        let mut overrides = HashMap::new();
        for Member { name, span, layer } in members {
            let index = name.rsplit('-').next().and_then(|index| index.parse().ok());
            match index.filter(|index| *index < count && name_of(*index) == name) {
                Some(index) => drop(overrides.insert(index, layer)),
                None => self.report.add(span, not_counted(name, group, count)),
            }
        }
        self.check_platform_name(&name_of(count.saturating_sub(1)), span)?;
        let machines = (0..count).filter_map(|index| match overrides.remove(&index) {
            Some(None) => None,
            own => Some((name_of(index), Some(index), own.flatten())),
        });
        Some(machines.collect())
    }
}

fn not_counted(name: &str, group: &str, count: usize) -> Mistake {
    let made = match count {
        0 => "none".into(),
        1 => format!("only `{group}-0`"),
        _ => format!("`{group}-0` to `{group}-{}`", count - 1),
    };
    Mistake::new(format!("{} is not a machine of this group", Quoted(name)))
        .help(format!("`count: {count}` makes {made}"))
}

impl Inheritance {
    fn draft(&self, (name, index, own): Expanded, group: &str, group_layer: &Rc<Layer>) -> Draft {
        let mut site = Setting::Inherit;
        for layer in self.defaults.iter().chain([group_layer]).chain(&own) {
            site.replace(&layer.settings.site);
        }
        let site_defaults = site.given().and_then(|site| self.sites.get(site));
        let mut layers: Vec<_> = self.defaults.iter().chain(site_defaults).cloned().collect();
        let inherited = layers.len();
        layers.push(group_layer.clone());
        layers.extend(own);
        Draft { name, group: group.into(), index, layers, inherited, is_stand_in: false }
    }
}
