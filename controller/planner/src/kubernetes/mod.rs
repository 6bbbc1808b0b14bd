//! Kubernetes clusters as the spec wants them: what all distributions share, and a module for each.
//!
//! An `Outline` needs no stored state, so it also serves offline. `refusals` holds it against a cluster that exists.
//! Generations and turns are decided later, in `changes`.

mod adoption;
mod endpoint;
pub(crate) mod k0s;
mod manifests;
pub(crate) mod okd;
mod reach;
mod refusals;
pub(crate) mod survival;
pub(crate) mod talos;
pub(crate) mod vip;

use crate::Inputs;
use crate::addresses::Nics;
use crate::draft::Draft;
use crate::first_boot::fingerprint;
use crate::machines::Drafted;
use crate::sightings::Presence;
use std::collections::BTreeSet;
use steading_model::spec::{self, Content, Problem, Spec, cluster::Distribution};
use steading_model::state::{ClusterFacts, Detail};
use steading_model::target::{Cluster, ClusterData, Handover, Image, Membership, Object, Role, object::Body};
use steading_spec::Mistake;
use steading_spec::first_boot::Renderer;

/// What a plan wants for a cluster, besides its object.
#[derive(Default)]
pub(crate) struct Wish {
    pub data: ClusterData,
    pub fingerprint: Vec<u8>,
    /// The changes to manifests and configs.
    pub details: Vec<Detail>,
    /// How the changes come about.
    pub notes: Vec<&'static str>,
    /// An upgrade or a new config takes some member down for a while.
    pub reboots: bool,
    /// The images that an upgrade takes the members to.
    pub upgrade: Vec<Image>,
    /// Its members reach each other through NAT.
    pub has_mesh: bool,
    /// Those of its pods and its services.
    pub inner_subnets: Vec<ipnet::IpNet>,
}

/// What the spec alone says about a cluster.
struct Outline<'o> {
    stack: &'o Spec,
    name: &'o str,
    spec: &'o spec::Cluster,
    nics: &'o Nics,
    renderer: &'o Renderer<'o>,
    endpoint: String,
}

/// What there is of a cluster already.
#[derive(Clone, Copy)]
struct Past<'p> {
    /// None until one of its members may have run. Until then anything about it can change.
    running: Option<&'p Object>,
    data: Option<&'p ClusterData>,
    facts: &'p ClusterFacts,
}

impl<'o> Outline<'o> {
    fn new(stack: &'o Spec, name: &'o str, nics: &'o Nics, renderer: &'o Renderer<'o>) -> Result<Self, Vec<Problem>> {
        let endpoint = endpoint::url(stack, name, nics).map_err(|mistake| vec![problem(name, "endpoint", mistake)])?;
        Ok(Self { stack, name, spec: &stack.clusters[name], nics, renderer, endpoint })
    }

    fn unknown_kind(&self) -> Vec<Problem> {
        vec![problem(self.name, "", Mistake::new("this controller does not know the cluster's kind"))]
    }
}

/// What a plan calls a patch or a manifest.
fn origin(content: &Content) -> &str {
    if content.file.is_empty() { &content.key } else { &content.file }
}

fn problem(cluster: &str, key: &str, mistake: Mistake) -> Problem {
    Problem::new("clusters", cluster, key, mistake.message).help(mistake.help.unwrap_or_default())
}

/// In the order of the spec.
fn members<'s>(spec: &'s spec::Spec, cluster: &spec::Cluster) -> Vec<&'s spec::Machine> {
    let names: BTreeSet<_> = cluster.control_plane.iter().chain(&cluster.workers).collect();
    spec.machines.iter().filter(|machine| names.contains(&machine.name)).collect()
}

/// Those that are being deleted too.
fn stored_members<'a>(draft: &Draft<'a>, cluster: &'a Object) -> impl Iterator<Item = &'a Object> + use<'a> {
    let belongs = |object: &&Object| object.membership().is_some_and(|it| it.cluster == cluster.id);
    draft.stored_objects().filter(belongs).filter(|object| object.remnant_of.is_empty())
}

pub(crate) fn is_control_plane(object: &Object) -> bool {
    object.membership().is_some_and(|it| it.role() == Role::ControlPlane)
}

pub(crate) fn want(draft: &mut Draft<'_>, machines: &Drafted<'_>, nics: &Nics, inputs: &Inputs<'_>) {
    let spec = draft.spec;
    let renderer = Renderer::new(spec, inputs.ssh_public_key, inputs.secrets, nics);
    for (name, cluster) in &spec.clusters {
        let names: BTreeSet<_> = cluster.control_plane.iter().chain(&cluster.workers).collect();
        let drafted: Drafted = machines.iter().filter(|(machine, _)| names.contains(&machine.name)).cloned().collect();
        // A member that could not be drafted has its problem already.
        if drafted.len() == names.len() {
            let problems = Outline::new(spec, name, nics, &renderer)
                .and_then(|it| want_cluster(draft, &it, &drafted, inputs))
                .err();
            problems.into_iter().flatten().for_each(|problem| draft.refuse(problem));
        }
    }
    for (machine, id) in machines {
        refusals::check_member(draft, machine, id);
    }
}

/// Finds what would go wrong with the clusters on any host.
pub(crate) fn rehearse(spec: &Spec, nics: &Nics, renderer: &Renderer<'_>) -> Vec<Problem> {
    let try_out = |outline: Outline<'_>| {
        let mut problems = manifests::render(&outline).err().unwrap_or_default();
        problems.extend(match &outline.spec.distribution {
            Some(Distribution::Talos(spec)) => talos::rehearse(&outline, spec),
            Some(Distribution::Okd(spec)) => okd::rehearse(&outline, spec),
            Some(Distribution::K0s(spec)) => k0s::rehearse(&outline, spec),
            _ => outline.unknown_kind(),
        });
        problems
    };
    spec.clusters
        .keys()
        .flat_map(|name| Outline::new(spec, name, nics, renderer).map_or_else(|found| found, try_out))
        .collect()
}

/// The stored cluster of this name. Its deletion can be called off while a control plane is left.
fn forerunner<'a>(draft: &Draft<'a>, name: &str) -> Option<&'a Object> {
    let is_left = |member: &Object| is_control_plane(member) && draft.presence(member) != Presence::Absent;
    draft.prior("cluster", name, "").filter(|prior| !prior.tombstone || stored_members(draft, prior).any(is_left))
}

fn want_cluster(
    draft: &mut Draft<'_>,
    outline: &Outline<'_>,
    members: &Drafted<'_>,
    inputs: &Inputs<'_>,
) -> Result<(), Vec<Problem>> {
    let name = outline.name;
    let prior = forerunner(draft, name);
    let id = prior.map_or_else(|| draft.fresh_id("cluster", name, ""), |prior| prior.id.clone());
    let is_adopting = adoption::check(draft, outline, prior, members).map_err(|problem| vec![problem])?;
    // While it is being adopted, the spec may be mended in every way.
    let running = prior
        .filter(|_| !is_adopting)
        .filter(|prior| stored_members(draft, prior).any(|member| draft.is_pinned(member)));
    let facts = draft.stored.map(|stack| stack.cluster_facts(&id)).cloned().unwrap_or_default();
    let is_alike = prior.is_some_and(|prior| !refusals::changes_distribution(draft, prior, members));
    let past = Past { running, data: inputs.opened.clusters.get(&id).filter(|_| is_alike), facts: &facts };
    let manifests = manifests::render(outline)?;
    if let Some(problem) = running.and_then(|running| refusals::check_cluster(draft, running, outline, members)) {
        return Err(vec![problem]);
    }
    members.iter().for_each(|(machine, member)| enrol(draft, machine, member, &id));

    // Each gives the distribution's part of the object, and of the wish.
    let (mut body, mut wish): (Cluster, Wish) = match &outline.spec.distribution {
        Some(Distribution::Talos(spec)) => talos::want(draft, outline, spec, past, members, inputs)?,
        Some(Distribution::Okd(spec)) => okd::want(draft, outline, spec, past, members, inputs)?,
        Some(Distribution::K0s(spec)) => k0s::want(draft, outline, spec, past, members, inputs)?,
        _ => return Err(outline.unknown_kind()),
    };
    note_quorum(draft, name, running);
    reach::check(draft, name, members, &wish).map_err(|problem| vec![problem])?;
    body.survive = outline.spec.survive;
    body.site_vips = outline.spec.endpoint.iter().flat_map(|endpoint| endpoint.site_vips.clone()).collect();
    (body.endpoint, body.endpoint_kind) = (outline.endpoint.clone(), endpoint::kind(outline.spec).into());
    wish.data.manifests.splice(..0, manifests);
    wish.details.splice(..0, manifests::diff(past.data, &wish.data, |notice| draft.notice(notice)));
    wish.fingerprint = fingerprint(inputs, &wish.data);
    draft.clusters.insert(id.clone(), wish);
    draft.want(id.clone(), name, name.into(), "", Body::Cluster(body));
    if let Some(object) = draft.wanted.get_mut(&id).filter(|_| is_adopting) {
        object.set_handover(Handover::Adopt);
    }
    Ok(())
}

fn enrol(draft: &mut Draft<'_>, machine: &spec::Machine, id: &str, cluster: &str) {
    let Some(wanted) = draft.wanted.get_mut(id).and_then(Object::machine_mut) else { return };
    wanted.membership = Some(Membership {
        cluster: cluster.into(),
        role: machine.role().into(),
        hostname: machine.hostname.to_lowercase(),
        needs_turn: false,
        flavour: machine.flavour().into(),
    });
}

fn note_quorum<'a>(draft: &mut Draft<'a>, name: &str, running: Option<&'a Object>) {
    let count = draft.spec.clusters[name].control_plane.len();
    if count.is_multiple_of(2) {
        draft.notice(format!(
            "cluster {name} has {count} control planes, which survive no more failures than {}; an odd number is better",
            count - 1
        ));
    }
    let Some(running) = running else { return };
    let mut made =
        stored_members(draft, running).filter(|it| is_control_plane(it) && draft.facts(it).created).peekable();
    if made.peek().is_some() && made.all(|it| draft.presence(it) == Presence::Absent && !draft.is_under_way(it)) {
        draft.notice(format!(
            "every control plane of cluster {name} is gone; if etcd's data went too, `steading cluster restore` is needed"
        ));
    }
}
