//! One cluster in the record: what is wanted of it, what is known, and how to add to that.

use super::member::{self, Member};
use super::wait::{self, DEFAULT_PATIENCE, Fault, Result};
use crate::Controller;
use crate::balancers::Usher;
use crate::seal::Label;
use crate::state::{is_unsettled, moves::whereabouts};
use std::net::IpAddr;
use std::time::Duration;
use steading_model::inventory::Query;
use steading_model::state::command::{Kind, NoteCluster, note_cluster::Note};
use steading_model::state::{ClusterFacts, State};
use steading_model::target::{self, ClusterData, FirstBoot, Object, Progress};
use steading_planner::{Sightings, World};
use tokio::sync::mpsc;

/// An OKD node fetches its operating system and reboots into it before it joins.
const OKD_SLOWNESS: u32 = 3;

pub struct Cluster<'a> {
    pub(super) controller: &'a Controller,
    pub object: Object,
    pub wanted: target::Cluster,
    pub(super) data: ClusterData,
    /// How long one node may take over one thing, such as booting.
    pub(super) patience: Duration,
    /// Whoever is told what is being done, if that is not a run.
    listener: Option<mpsc::UnboundedSender<String>>,
}

impl<'a> Cluster<'a> {
    pub fn open(controller: &'a Controller, state: &State, stack: &str, id: &str) -> Result<Self> {
        let gone = || Fault::NotYet("the cluster is no longer in the record".into());
        let stack = state.stack(stack).ok_or_else(gone)?;
        let object = stack.target().objects.get(id).ok_or_else(gone)?.clone();
        let sealed = stack.target().clusters.get(id).map(|stored| stored.sealed.as_slice());
        let patience = wait::patience(state, stack);
        let is_okd = object.cluster().is_some_and(|cluster| cluster.okd().is_some());
        Ok(Self {
            controller,
            wanted: object.cluster().ok_or_else(gone)?.clone(),
            data: controller.sealer.open_message(Label::Cluster { id }, sealed.unwrap_or_default())?,
            object,
            patience: if is_okd { OKD_SLOWNESS * patience } else { patience },
            listener: None,
        })
    }

    /// For work outside any run.
    pub fn reporting_to(self, listener: mpsc::UnboundedSender<String>) -> Self {
        Self { listener: Some(listener), patience: DEFAULT_PATIENCE, ..self }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.object.stack, self.object.name)
    }

    pub(super) fn facts(&self) -> ClusterFacts {
        let state = self.controller.store.latest();
        state
            .stacks
            .get(&self.object.stack)
            .map(|stack| stack.cluster_facts(&self.object.id).clone())
            .unwrap_or_default()
    }

    pub(super) fn restore_need(&self) -> Option<String> {
        self.facts().restore.map(|restore| super::restore::in_words(&restore, &self.object))
    }

    /// Whether the latest plan showed a change to this setting.
    pub(super) fn plan_changes(&self, key: &str) -> bool {
        let state = self.controller.store.latest();
        let run = state.stack(&self.object.stack).and_then(|stack| state.run(stack.run));
        let change = run.and_then(|run| run.steps.get(&self.object.id)?.change.as_ref());
        change.is_some_and(|change| change.details.iter().any(|detail| detail.key == key))
    }

    /// When the latest run did, in seconds since 1970.
    pub(super) fn run_began(&self) -> i64 {
        let state = self.controller.store.latest();
        let run = state.stack(&self.object.stack).and_then(|stack| state.run(stack.run));
        run.map_or(0, |run| run.started)
    }

    /// OKD's, which is no member but serves the API until the control planes do.
    pub(super) fn bootstrap_machine(&self) -> Option<Member> {
        let state = self.controller.store.latest();
        let objects = &state.stack(&self.object.stack)?.target().objects;
        let object = objects.get(&objects.get(&self.object.id)?.cluster()?.okd()?.bootstrap)?;
        Some(Member { name: object.name.clone(), object: object.clone(), ..Default::default() })
    }

    pub(super) fn has_work(&self) -> bool {
        let state = self.controller.store.latest();
        let Some(stack) = state.stack(&self.object.stack) else { return false };
        stack.target().objects.get(&self.object.id).is_some_and(|object| is_unsettled(stack, object))
    }

    pub(super) fn members(&self) -> Vec<Member> {
        let state = self.controller.store.latest();
        let stack = state.stack(&self.object.stack);
        stack.map(|stack| member::all(&state, stack, &self.object.id)).unwrap_or_default()
    }

    pub(super) fn those(&self, which: impl Fn(&Member) -> bool) -> Vec<Member> {
        self.members().into_iter().filter(which).collect()
    }

    /// Those that exist and are to run.
    pub(super) fn running(&self) -> Vec<Member> {
        self.those(|member| member.exists && member.is_to_run())
    }

    pub(super) fn is_in_reach(&self, member: &Member) -> bool {
        self.controller.links.is_online(&member.host)
    }

    pub(super) fn member(&self, id: &str) -> Option<Member> {
        self.members().into_iter().find(|member| member.id() == id)
    }

    /// Its wanted config. A machine that was re-adopted after a recovery has none until the next apply.
    pub(super) fn first_boot(&self, member: &Member) -> Result<Option<FirstBoot>> {
        let state = self.controller.store.latest();
        let stored = state.stack(&self.object.stack).and_then(|stack| stack.target().first_boot.get(member.id()));
        let label = Label::FirstBoot { machine_id: member.id() };
        Ok(stored.map(|stored| self.controller.sealer.open_message(label, &stored.sealed)).transpose()?)
    }

    /// The addresses that it has come by for itself. Its host has only the guest's word for them, so any that is the
    /// endpoint's or another machine's is left out, and so is any beside a fixed one.
    pub(super) async fn seen_addresses(&self, member: &Member) -> Vec<IpAddr> {
        let state = self.controller.store.latest();
        let Some(stack) = state.stack(&self.object.stack) else { return Vec::new() };
        if steading_model::is_cloud(&member.host) {
            return crate::clouds::addresses(self.controller, stack, &member.object).await.unwrap_or_default();
        }
        let inventories = self.controller.links.observe(state.hosts.keys(), &Query::default()).await;
        let sightings = Sightings::new(World { state: &state, inventories: &inventories });
        let endpoint = self.wanted.endpoint.trim_start_matches("https://").rsplit_once(':').unwrap_or_default().0;
        let (mut own, mut taken) = (Vec::new(), vec![endpoint.trim_matches(['[', ']']).to_owned()]);
        for object in stack.target().objects.values() {
            let Some(machine) = object.machine() else { continue };
            let seen = sightings.machine(&whereabouts(stack.target(), object)).map(|found| found.nics.clone());
            let is_own = object.id == member.id();
            taken.extend(machine.addresses().filter(|_| !is_own).map(String::from));
            for seen in seen.unwrap_or_default() {
                let Some(nic) = machine.nics.iter().find(|nic| nic.mac == seen.mac) else { continue };
                let is_free =
                    |ip: &String| nic.addresses.iter().all(|fixed| fixed.ip.contains(':') != ip.contains(':'));
                if is_own { &mut own } else { &mut taken }.extend(seen.addresses.into_iter().filter(is_free));
            }
        }
        let own = own.iter().filter(|address| !taken.contains(address));
        own.filter_map(|address| address.parse().ok()).filter(steading_driver::is_usable).collect()
    }

    /// Waits, for as long as hosts take, until `look` finds what it wants. "Not yet" says what for.
    pub(super) async fn watch<T>(&self, look: impl Fn(Vec<Member>) -> Result<T>) -> Result<T> {
        wait::watch(self.controller, |message| self.report(message), || look(self.members())).await
    }

    /// For the load balancers that its members are behind, or run.
    pub(super) fn usher(&self) -> Usher<'_> {
        let report = Box::new(|message| self.report(message));
        Usher { controller: self.controller, arbiter: &self.object, patience: self.patience, report }
    }

    pub(super) async fn note(&self, note: Note) -> Result<()> {
        let Object { stack, id, generation, .. } = self.object.clone();
        self.controller.store.write(Kind::NoteCluster(NoteCluster { stack, id, generation, note: Some(note) })).await?;
        Ok(())
    }

    pub(super) fn report(&self, message: String) {
        if let Some(listener) = &self.listener {
            let _ = listener.send(message);
            return;
        }
        let progress = Progress { message, ..progress_of(&self.object) };
        self.controller.progress.send_modify(|all| drop(all.insert(self.object.id.clone(), progress)));
    }
}

pub(super) fn progress_of(cluster: &Object) -> Progress {
    let Object { id, stack, generation, .. } = cluster;
    Progress { id: id.clone(), stack: stack.clone(), generation: *generation, created: true, ..Default::default() }
}
