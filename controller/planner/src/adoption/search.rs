//! Which described thing each `adopt` means, and whether the stack may have it.

use super::found::{held_by, located};
use super::{is_unfinished, wishes};
use crate::cloud::{self, in_words};
use crate::draft::listed;
use crate::world::{World, all_objects};
use std::collections::BTreeMap;
use steading_model::inventory::Description;
use steading_model::spec::{self, Problem, Spec};
use steading_model::state::Stack;
use steading_model::target::{AttachedDisk, Object, Spread};

#[derive(Default)]
pub(super) struct Matches {
    /// By ID: what the spec calls each thing that it adopts.
    pub adopted: BTreeMap<String, String>,
    /// By ID: those, and all else that was described.
    pub described: BTreeMap<String, Description>,
}

/// The spec's word for one thing.
struct Wish<'a> {
    kind: &'static str,
    name: String,
    identity: &'a str,
    machine: Option<&'a spec::Machine>,
}

impl Wish<'_> {
    fn problem(&self, message: String, help: impl Into<String>) -> Problem {
        let problem = match self.name.split_once('/') {
            Some((machine, disk)) => Problem::new("machines", machine, &format!("extra_disks.{disk}.adopt"), message),
            None => Problem::new(&format!("{}s", self.kind), &self.name, "adopt", message),
        };
        problem.help(help)
    }

    /// Such as `the VM 101`.
    fn subject(&self) -> String {
        format!("the {} {}", self.kind.replace('_', " ").replace("machine", "VM"), self.identity)
    }
}

struct Search<'a> {
    spec: &'a Spec,
    world: World<'a>,
    stack: Option<&'a Stack>,
    /// By kind and name. One that stays is preferred.
    stored: BTreeMap<(&'static str, &'a str), &'a Object>,
    /// By ID, of every stack.
    holders: BTreeMap<&'a str, &'a Object>,
    matches: Matches,
}

pub(super) fn run(spec: &Spec, world: World<'_>) -> Result<Matches, Vec<Problem>> {
    let mut search = Search::new(spec, world);
    let mut problems = Vec::new();
    for machine in &spec.machines {
        problems.extend(search.machine(machine).err());
    }
    let given: BTreeMap<_, _> = wishes(spec).map(|(kind, name, identity)| ((kind, name), identity)).collect();
    let networks = spec.networks.keys().map(|name| ("network", name));
    let groups = spec.security_groups.keys().map(|name| ("security_group", name));
    for (kind, name) in networks.chain(groups).chain(spec.pools.keys().map(|name| ("pool", name))) {
        let own = search.stored.get(&(kind, name)).copied();
        if let Some(identity) = search.identity(given.get(&(kind, name)).copied(), own) {
            problems.extend(search.take(&Wish { kind, name: name.clone(), identity, machine: None }, own).err());
        }
    }
    if problems.is_empty() { Ok(search.matches) } else { Err(problems) }
}

impl<'a> Search<'a> {
    fn new(spec: &'a Spec, world: World<'a>) -> Self {
        let stack = world.state.stack(&spec.name);
        let mut objects: Vec<_> = stack.iter().flat_map(|stack| stack.target().objects.values()).collect();
        objects.retain(|object| object.remnant_of.is_empty());
        objects.sort_by_key(|object| !object.tombstone);
        let mut described: BTreeMap<_, _> = located(world).into_iter().map(|it| (it.object().id.clone(), it)).collect();
        // What is on record stands in for the word of a host that has fallen silent in the middle of an adoption.
        let waiting = objects.iter().filter(|it| stack.is_some_and(|stack| is_unfinished(stack, it)));
        for object in waiting.filter(|object| world.inventory(&object.host).is_none()) {
            described.insert(object.id.clone(), Description { object: Some((*object).clone()), ..Default::default() });
        }
        Self {
            spec,
            world,
            stack,
            stored: objects.into_iter().map(|object| ((object.kind(), object.name.as_str()), object)).collect(),
            holders: all_objects(world.state).map(|object| (object.identity(), object)).collect(),
            matches: Matches { described, ..Default::default() },
        }
    }

    fn is_open(&self, object: &Object) -> bool {
        object.stack == self.spec.name && self.stack.is_some_and(|stack| is_unfinished(stack, object))
    }

    /// An adoption that has begun goes on even if its key is taken out.
    fn identity(&self, given: Option<&'a String>, own: Option<&'a Object>) -> Option<&'a str> {
        given.or(own.filter(|own| self.is_open(own)).map(|own| &own.adopted)).map(String::as_str)
    }

    /// The stored machine, or with a `suffix` such as `/data` its disk.
    fn part_of(&self, machine: &spec::Machine, kind: &'static str, suffix: &str) -> Option<&'a Object> {
        let mut names = [&machine.name].into_iter().chain(&machine.renamed_from);
        names.find_map(|name| self.stored.get(&(kind, format!("{name}{suffix}").as_str())).copied())
    }

    fn machine(&mut self, machine: &'a spec::Machine) -> Result<(), Problem> {
        let own = self.part_of(machine, "machine", "");
        let wish = |identity| Wish { kind: "machine", name: machine.name.clone(), identity, machine: Some(machine) };
        let identity = self.identity(machine.adopt.as_ref(), own);
        let vm = identity.map_or(Ok(None), |identity| self.take(&wish(identity), own))?;
        let body = vm.as_ref().and_then(Object::machine);
        for disk in &machine.extra_disks {
            self.disk(machine, disk, body.map(|body| &body.extra_disks[..]))?;
        }
        // It has no key, and is what `spread: host` would have made.
        let group = body.and_then(|body| body.server.as_ref()?.server_group.as_ref());
        let group = group.and_then(|group| self.matches.described.get(&group.id));
        let is_free = |it: &&Description| !it.shared && it.obstacle.is_empty() && self.holder(it).is_none();
        if let Some(group) = group.filter(is_free).filter(|_| machine.spread() == Spread::Host) {
            let own = self.stored.get(&("server_group", &machine.group));
            let is_named = |(id, name): (&String, &String)| {
                *name == machine.group && self.matches.described[id].object().server_group().is_some()
            };
            if own.is_none_or(|own| self.is_open(own)) && !self.matches.adopted.iter().any(is_named) {
                self.matches.adopted.entry(group.object().id.clone()).or_insert_with(|| machine.group.clone());
            }
        }
        Ok(())
    }

    /// `attached` is set if its machine is being adopted.
    fn disk(
        &mut self,
        machine: &spec::Machine,
        disk: &spec::Disk,
        attached: Option<&[AttachedDisk]>,
    ) -> Result<(), Problem> {
        let own = self.part_of(machine, "disk", &format!("/{}", disk.name));
        let is_it = |it: &&AttachedDisk| match disk.adopt.as_ref().or(own.map(|own| &own.adopted)) {
            Some(identity) => it.adopted == *identity,
            None => {
                it.name == disk.name
                    && machine.extra_disks.iter().all(|other| other.adopt.as_ref() != Some(&it.adopted))
            }
        };
        let (name, found) = (format!("{}/{}", machine.name, disk.name), attached.into_iter().flatten().find(is_it));
        let Some(identity) = found.map(|found| &found.adopted).or(disk.adopt.as_ref()) else { return Ok(()) };
        let wish = Wish { kind: "disk", name, identity, machine: None };
        let described = found.and_then(|found| self.matches.described.get(&found.id)).cloned();
        match (described, own, attached) {
            (Some(described), own, _) if own.is_none_or(|own| self.is_open(own)) => self.admit(&wish, &described),
            // It is the stack's already, or has been replaced.
            (_, Some(own), _) if attached.is_none() || own.adopted == *identity => Ok(()),
            (_, Some(_), _) => Err(wish
                .problem(format!("this stack has another disk {} already", wish.name), "give this one another name")),
            (_, None, Some(attached)) => Err(wish.problem(
                format!("{} is not an extra disk of {}", wish.subject(), machine.name),
                listed("extra disks that it has", attached.iter().map(|it| &it.adopted)),
            )),
            (_, None, None) => Err(wish.problem(
                format!("{} can only be adopted together with the VM that has it", wish.subject()),
                "attach it by hand; if the VM is Steading's, run `steading machine forget` and import it again",
            )),
        }
    }

    /// Returns the thing if this plan adopts it. `own` is the stored object of that name.
    fn take(&mut self, wish: &Wish<'_>, own: Option<&Object>) -> Result<Option<Object>, Problem> {
        let is_it = |it: &&Description| it.object().kind() == wish.kind && it.object().adopted == wish.identity;
        let found: Vec<_> = self.matches.described.values().filter(is_it).collect();
        let near: Vec<_> = found.iter().copied().filter(|it| self.is_near(wish, &it.object().host)).collect();
        if let Some(own) = own.filter(|own| !self.is_open(own) || own.adopted != wish.identity) {
            // What was adopted and then replaced is gone, and its VMID is the replacement's.
            let is_own = |it: &&Description| it.object().id == own.id || it.marked_as == own.id;
            if own.adopted == wish.identity || (near.is_empty() && !own.is_adopted()) || near.iter().any(is_own) {
                return Ok(None);
            }
            let message =
                format!("this stack has a {} {} already, which is not {}", own.noun(), own.name, wish.subject());
            return Err(wish.problem(message, "adopt it under another name, or take `adopt` out"));
        }
        match (&near[..], &found[..]) {
            ([only], _) => {
                let described = Description::clone(only);
                self.admit(wish, &described).map(|()| described.object)
            }
            ([], [elsewhere, ..]) => Err(wish.problem(
                format!(
                    "{} is at {}, and not where the spec puts it",
                    wish.subject(),
                    in_words(&elsewhere.object().host)
                ),
                "adopt it where it is",
            )),
            ([], []) => Err(self.not_found(wish)),
            (several, _) => {
                let hosts = listed("hosts that have one", several.iter().map(|it| &it.object().host));
                Err(wish.problem(format!("{} is not unique; {hosts}", wish.subject()), "name one as its `host`"))
            }
        }
    }

    /// Whether the spec lets the thing be on this host.
    fn is_near(&self, wish: &Wish<'_>, host: &str) -> bool {
        wish.machine.is_none_or(|machine| match cloud::host_of(self.spec, machine) {
            Some(cloud) => cloud == host,
            None => {
                let is_in_site = machine.site.as_ref().is_none_or(|site| site == self.world.site(host));
                is_in_site && !steading_model::is_cloud(host) && machine.host.as_ref().is_none_or(|it| it == host)
            }
        })
    }

    fn not_found(&self, wish: &Wish<'_>) -> Problem {
        let mut silent = self.world.inventories.iter().filter_map(|(host, seen)| Some((host, seen.as_ref().err()?)));
        match silent.find(|(host, _)| self.is_near(wish, host)) {
            Some((host, why)) => wish.problem(
                format!("{} was not found, and {} is unavailable ({why})", wish.subject(), in_words(host)),
                "nothing is adopted unseen; try again when it is back",
            ),
            None => wish.problem(
                format!("{} was not found", wish.subject()),
                "`steading import` shows what there is; without `adopt`, a new one is made",
            ),
        }
    }

    fn holder(&self, described: &Description) -> Option<&'a Object> {
        let ids = [&described.object().id, &described.marked_as].into_iter();
        ids.filter_map(|id| self.holders.get(id.as_str()).copied()).find(|holder| !self.is_open(holder))
    }

    fn admit(&mut self, wish: &Wish<'_>, described: &Description) -> Result<(), Problem> {
        let object = described.object();
        let or_join = match wish.kind {
            "network" => format!("join it as it is, with `{{mode: existing, name: {}}}`", object.platform_name),
            "pool" => format!("drop the pool, and write `storage: {}`", object.platform_name),
            "security_group" => format!("drop the group; servers can still name {}", object.platform_name),
            _ => String::new(),
        };
        let (why, help) = match self.holder(described) {
            Some(holder) if holder.stack != self.spec.name => {
                (held_by(holder), "first hand it back, with `steading machine forget` or `steading release`".into())
            }
            Some(holder) if holder.machine().is_some() => {
                (held_by(holder), format!("to rename it, write `renamed_from: {}`", holder.name))
            }
            Some(holder) => (held_by(holder), "keep the name that it has".into()),
            None if !described.obstacle.is_empty() => (described.obstacle.clone(), or_join),
            None if described.shared && !or_join.is_empty() => ("something else uses it too".into(), or_join),
            None => {
                self.matches.adopted.insert(object.id.clone(), wish.name.clone());
                return Ok(());
            }
        };
        Err(wish.problem(format!("{} cannot be adopted: {why}", wish.subject()), help))
    }
}
