//! One cluster: how it is doing, the way into it, and its backups.

use super::{lookup, runs};
use crate::Controller;
use crate::clusters::{Cluster, Fault, K0s, Work, restore_in_words};
use crate::state::{clusters, is_unsettled};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use std::net::IpAddr;
use std::sync::Arc;
use steading_model::inventory::Power;
use steading_model::state::Stack;
use steading_model::target::{self, EndpointKind, Object, Outcome, Role, cluster::Distribution};
use steading_model::{GIB, Size, is_cloud};
use steading_planner::{Sightings, World};
use steading_proto::rpc::{Chunk, Health, K0sCluster, Text, overview};
use steading_proto::streams::header;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Status, Streaming};

/// The most that etcd is meant to hold.
const LARGEST_SNAPSHOT: u64 = 8 * GIB;

/// Never `unavailable`, which a client takes for the loss of its controller.
impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        Self::failed_precondition(fault.to_string())
    }
}

async fn open<'a>(controller: &'a Controller, name: &str) -> Result<Cluster<'a>, Status> {
    let state = controller.store.read().await?;
    let object = lookup::cluster(&state, name)?;
    Ok(Cluster::open(controller, &state, &object.stack, &object.id)?)
}

pub async fn kubeconfig(controller: &Controller, name: &str) -> Result<Text, Status> {
    Ok(Text { text: Work::on(&open(controller, name).await?)?.distribution.kubeconfig()? })
}

pub async fn talosconfig(controller: &Controller, name: &str) -> Result<Text, Status> {
    Ok(Text { text: Work::on(&open(controller, name).await?)?.distribution.client_config().await? })
}

pub async fn k0sctl(controller: &Controller, name: &str) -> Result<K0sCluster, Status> {
    Ok(K0s::export(&open(controller, name).await?)?)
}

pub async fn health(controller: &Controller, name: &str) -> Result<Health, Status> {
    Ok(Work::on(&open(controller, name).await?)?.health().await)
}

/// It is noted as a backup once all of it has been read. An error ends a stream, so after one it is not.
pub async fn back_up(controller: &Controller, name: &str) -> Result<BoxStream<'static, Result<Chunk, Status>>, Status> {
    let snapshot = Work::on(&open(controller, name).await?)?.back_up().await?;
    Ok(snapshot.map_ok(|data| Chunk { data }).err_into().boxed())
}

/// Once it has the whole snapshot it goes on without the client, for as long as this controller leads.
pub async fn restore(
    controller: Arc<Controller>,
    request: Request<Streaming<Chunk>>,
) -> Result<BoxStream<'static, Result<Text, Status>>, Status> {
    let Text { text: name } = header(&request)?;
    open(&controller, &name).await?;
    let (mut chunks, mut snapshot) = (request.into_inner(), Vec::new());
    while let Some(chunk) = chunks.message().await? {
        if (snapshot.len() + chunk.data.len()) as u64 > LARGEST_SNAPSHOT
            || snapshot.try_reserve(chunk.data.len()).is_err()
        {
            let most = Size(LARGEST_SNAPSHOT);
            return Err(Status::resource_exhausted(format!(
                "a snapshot must fit in the controller's memory, and in {most}"
            )));
        }
        snapshot.extend_from_slice(&chunk.data);
    }
    let (listener, reports) = mpsc::unbounded_channel();
    let restoring = tokio::spawn(async move {
        let mut standing = controller.store.standing();
        standing.mark_unchanged();
        let cluster = open(&controller, &name).await?.reporting_to(listener);
        let work = Work::on(&cluster)?;
        tokio::select! {
            restored = work.restore(snapshot.into()) => Ok(restored?),
            _ = standing.changed() => Err(Status::unavailable("the controller no longer leads")),
        }
    });
    let ending = futures::stream::once(restoring).filter_map(|ended| {
        std::future::ready(
            ended.unwrap_or_else(|_| Err(Status::unavailable("the controller is stopping"))).err().map(Err),
        )
    });
    Ok(UnboundedReceiverStream::new(reports).map(|text| Ok(Text { text })).chain(ending).boxed())
}

/// From the record, but for the addresses that `machines` gives for servers in a cloud.
pub fn summary(
    controller: &Controller,
    world: World<'_>,
    sightings: &Sightings<'_>,
    stack: &Stack,
    object: &Object,
    machines: &[overview::Machine],
) -> Option<overview::Cluster> {
    let (cluster, facts) = (object.cluster()?, stack.cluster_facts(&object.id));
    let step = world.state.run(stack.run).and_then(|run| run.steps.get(&object.id));
    let doing = || runs::progress(controller, stack, object).map(|live| live.message).unwrap_or_default();
    let (word, note) = match is_unsettled(stack, object) {
        true if object.tombstone => ("deleting", doing()),
        true => (if facts.bootstrapped { "updating" } else { "creating" }, doing()),
        false if let Some(restore) = &facts.restore => ("restoring", restore_in_words(restore, object)),
        false if stack.facts_of(object).failed => {
            let why = step.filter(|step| step.outcome() == Outcome::Failed).map(|step| &step.message);
            ("unfinished", why.map_or("apply again".into(), |why| format!("failed: {why}")))
        }
        false => ("applied", String::new()),
    };
    let members = |role| {
        let live = clusters::members(stack.target(), &object.id).filter(|member| !member.tombstone);
        live.filter(move |member| member.membership().is_some_and(|it| it.role() == role))
    };
    let seen = cluster.members.iter().filter_map(|member| sightings.machine(stack.target().objects.get(&member.id)?));
    let way_in = format!("`steading cluster kubeconfig {}/{} --merge` lets kubectl in.", object.stack, object.name);
    Some(overview::Cluster {
        stack: object.stack.clone(),
        name: object.name.clone(),
        state: word.into(),
        endpoint: cluster.endpoint.clone(),
        distribution: match &cluster.distribution {
            Some(Distribution::Talos(talos)) => format!("Talos {}", talos.version),
            Some(Distribution::K0s(k0s)) => format!("k0s {}", k0s.version),
            Some(Distribution::Okd(_)) => "OKD".into(),
            None => String::new(),
        },
        kubernetes: cluster.kubernetes.clone(),
        control_planes: members(Role::ControlPlane).count() as u32,
        workers: members(Role::Worker).count() as u32,
        note,
        quorum: steading_planner::survival(cluster, stack.target(), world, sightings),
        running: seen.filter(|found| found.power() == Power::Running).count() as u32,
        backed_up: facts.backed_up,
        advice: dns_records(cluster, members(Role::ControlPlane), machines)
            .into_iter()
            .chain(facts.bootstrapped.then_some(way_in))
            .collect(),
    })
}

fn outer_address(machine: &Object, machines: &[overview::Machine]) -> Option<IpAddr> {
    if !is_cloud(&machine.host) {
        return machine.machine()?.addresses().next()?.parse().ok();
    }
    let seen = machines.iter().find(|seen| seen.stack == machine.stack && seen.name == machine.name)?;
    let addresses = seen.addresses.iter().filter_map(|address| address.parse().ok());
    addresses.min_by_key(|address| match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    })
}

fn dns_records<'a>(
    cluster: &target::Cluster,
    control_planes: impl Iterator<Item = &'a Object>,
    machines: &[overview::Machine],
) -> Option<String> {
    let url =
        reqwest::Url::parse(&cluster.endpoint).ok().filter(|_| cluster.endpoint_kind() == EndpointKind::Address)?;
    let name = url.domain()?;
    let record = |machine: &Object| match outer_address(machine, machines) {
        Some(IpAddr::V4(address)) => format!("\n  {name}. IN A {address}"),
        Some(IpAddr::V6(address)) => format!("\n  {name}. IN AAAA {address}"),
        None => format!("\n  {name}. IN A (the address of {})", machine.name),
    };
    // An address behind a host's NAT is of use only to the machines beside it.
    let (behind_nat, open): (Vec<_>, Vec<_>) = control_planes.partition(|machine| is_behind_nat(machine));
    let mut records: Vec<_> = if open.is_empty() { behind_nat } else { open }.into_iter().map(record).collect();
    records.sort();
    Some(format!("Unless a load balancer has the name {name}, it needs these DNS records:{}", records.concat()))
}

fn is_behind_nat(object: &Object) -> bool {
    let attachment = object.machine().and_then(|machine| machine.nics.first()?.attachment.as_ref());
    matches!(attachment, Some(target::nic::Attachment::Network(own)) if !own.id.is_empty())
        && !steading_model::is_cloud(&object.host)
}
