//! Connections to a machine: through its host or, where that has no route to a bridged guest, straight from here.

use crate::state::moves::whereabouts;
use crate::{Controller, clouds};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use steading_model::inventory::Query;
use steading_model::is_cloud;
use steading_model::state::{Stack, State, Target};
use steading_model::target::{Object, nic::Attachment};
use steading_planner::{Inventories, Sightings, World};
use steading_proto::rpc::{Chunk, TunnelEnd};
use steading_proto::streams;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_util::io::StreamReader;
use tonic::{Code, Status, Streaming};

const BUFFER: usize = 64 << 10;
const HOSTS_WORTH_SPARING: usize = 16;
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Short, since nobody checks in that time that the machine still runs and has the address.
const SHORTCUT_LIFE: Duration = Duration::from_secs(120);

/// By ID, the machines that were lately reached from here and not from their hosts.
#[derive(Default)]
pub struct Shortcuts(Mutex<BTreeMap<String, (IpAddr, Instant)>>);

impl Shortcuts {
    fn fresh(&self) -> MutexGuard<'_, BTreeMap<String, (IpAddr, Instant)>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, (_, noted)| noted.elapsed() < SHORTCUT_LIFE);
        all
    }

    pub fn note(&self, machine: &Object, address: IpAddr) {
        self.fresh().insert(machine.id.clone(), (address, Instant::now()));
    }

    fn get(&self, machine: &Object) -> Option<IpAddr> {
        self.fresh().get(&machine.id).map(|(address, _)| *address)
    }

    pub fn forget(&self, machine: &Object) {
        self.fresh().remove(&machine.id);
    }
}

/// Whether the leader may go to an address that a host has given for its machine. An address on a NAT network means
/// something else here, and neither a host nor a guest may point the leader at itself.
pub fn may_dial(machine: &Object, address: IpAddr) -> bool {
    let Some(nic) = machine.machine().and_then(|machine| machine.nics.first()) else { return false };
    let is_own = match nic.addresses.first() {
        Some(fixed) => fixed.ip.parse() == Ok(address),
        None => steading_driver::is_usable(&address),
    };
    is_own && matches!(nic.attachment, Some(Attachment::Bridge(_)))
}

pub struct Tunnel {
    from_guest: BoxStream<'static, Result<Chunk, Status>>,
    to_guest: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Tunnel {
    async fn through(controller: &Controller, host: &str, end: TunnelEnd) -> Result<Self, Status> {
        let mut agent = controller.links.dedicated(host).await?;
        let (to_guest, outgoing) = tokio::io::duplex(BUFFER);
        let from_guest = agent.tunnel(streams::with_header(&end, streams::chunks(outgoing))).await?.into_inner();
        Ok(Self { from_guest: from_guest.boxed(), to_guest: Box::pin(to_guest) })
    }

    pub async fn direct(address: SocketAddr) -> io::Result<Self> {
        let stream = timeout(CONNECT_DEADLINE, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        let (from_guest, to_guest) = stream.into_split();
        Ok(Self { from_guest: streams::chunks(from_guest).map(Ok).boxed(), to_guest: Box::pin(to_guest) })
    }

    pub fn into_stream(self) -> impl AsyncRead + AsyncWrite + Unpin + Send {
        let bytes = self.from_guest.map_ok(|chunk| chunk.data).map_err(|it| io::Error::other(it.message().to_owned()));
        tokio::io::join(StreamReader::new(bytes), self.to_guest)
    }

    /// Joins it to a client. Each direction ends by itself, and both end when the client goes away.
    pub fn splice(self, from_client: Streaming<Chunk>) -> BoxStream<'static, Result<Chunk, Status>> {
        let Self { from_guest, mut to_guest } = self;
        tokio::spawn(async move {
            let _ = tokio::io::copy_buf(&mut streams::reader(from_client), &mut to_guest).await;
            let _ = to_guest.shutdown().await;
        });
        from_guest
    }
}

/// As much of a stack as it takes to reach one of its machines and log in, for a wait that should not hold the state.
pub fn excerpt(stack: &Stack, machine: &Object) -> (Stack, Object) {
    let whole = stack.target();
    let is_needed = |it: &&Object| it.identity() == machine.id || it.security_group().is_some();
    let target = Target {
        id: whole.id.clone(),
        name: whole.name.clone(),
        sealed_ssh_key: whole.sealed_ssh_key.clone(),
        clouds: whole.clouds.clone(),
        moves: whole.moves.clone(),
        objects: whole.objects.values().filter(is_needed).map(|it| (it.id.clone(), it.clone())).collect(),
        ..Default::default()
    };
    let facts = [(machine.id.clone(), stack.facts_of(machine))].into();
    (Stack { target: Some(target), facts, ..Default::default() }, machine.clone())
}

pub async fn connect(controller: &Controller, stack: &Stack, machine: &Object, port: u16) -> Result<Tunnel, Status> {
    let machine = &*whereabouts(stack.target(), machine);
    if is_cloud(&machine.host) {
        return clouds::dial(controller, stack, machine, port).await;
    }
    if let Some(address) = controller.shortcuts.get(machine).filter(|address| may_dial(machine, *address)) {
        match Tunnel::direct(SocketAddr::new(address, port)).await {
            Ok(tunnel) => return Ok(tunnel),
            // The host knows better what has become of it.
            Err(_) => controller.shortcuts.forget(machine),
        }
    }
    let end = TunnelEnd { machine: machine.id.clone(), port: Some(port.into()), ..Default::default() };
    let refusal = match Tunnel::through(controller, &machine.host, end).await {
        Err(refusal) if refusal.code() == Code::OutOfRange => refusal,
        answer => return answer,
    };
    let tried = str::from_utf8(refusal.details()).ok().and_then(|text| text.parse::<SocketAddr>().ok());
    let Some(address) = tried.map(|tried| tried.ip()).filter(|address| may_dial(machine, *address)) else {
        return Err(Status::failed_precondition(refusal.message()));
    };
    let tunnel = Tunnel::direct(SocketAddr::new(address, port)).await.map_err(|error| {
        Status::failed_precondition(format!("{}; nor can controller {}: {error}", refusal.message(), controller.name))
    })?;
    controller.shortcuts.note(machine, address);
    Ok(tunnel)
}

/// A serial socket is on the node that runs the VM, which need not be the one that it was put on.
pub async fn console(
    controller: &Controller,
    state: &State,
    stack: &Stack,
    machine: &Object,
) -> Result<Tunnel, Status> {
    let machine = &*whereabouts(stack.target(), machine);
    let mut end = TunnelEnd { machine: machine.id.clone(), ..Default::default() };
    if !is_on_proxmox(machine) {
        return Tunnel::through(controller, &machine.host, end).await;
    }
    let inventories = controller.links.observe(&possible_hosts(state, machine), &Query::default()).await;
    let sightings = Sightings::new(World { state, inventories: &inventories });
    let host = sightings.machine(machine).and_then(|found| host_of_node(&inventories, machine, &found.node));
    let host = host.unwrap_or(&machine.host);
    end.visitor = (host != machine.host).then(|| machine.clone());
    Tunnel::through(controller, host, end).await
}

fn is_on_proxmox(machine: &Object) -> bool {
    machine.machine().is_some_and(|machine| machine.proxmox.is_some())
}

/// Its own host, and those that Proxmox may have taken it to.
pub fn possible_hosts(state: &State, object: &Object) -> Vec<String> {
    if is_cloud(&object.host) {
        return vec![object.host.clone()];
    }
    let may_roam = is_on_proxmox(object);
    let hosts = state.hosts.iter().filter(move |(name, host)| **name == object.host || (may_roam && host.proxmox));
    hosts.map(|(name, _)| name.clone()).collect()
}

/// [`possible_hosts`] of all of a stack's objects, without its clouds.
pub fn hosts_of(state: &State, stack: &Stack) -> BTreeSet<String> {
    let objects = || stack.target().objects.values();
    let own: BTreeSet<_> = objects().map(|object| &object.host).collect();
    let may_roam =
        objects().any(is_on_proxmox) || own.iter().any(|it| state.hosts.get(*it).is_some_and(|it| it.proxmox));
    let hosts = state.hosts.iter().filter(|(name, host)| own.contains(name) || (may_roam && host.proxmox));
    hosts.map(|(name, _)| name.clone()).collect()
}

/// [`hosts_of`], if that is so much less than the fleet that it is worth leaving the others unasked.
pub fn corner_of(state: &State, stack: &Stack) -> Option<BTreeSet<String>> {
    Some(hosts_of(state, stack)).filter(|own| state.hosts.len() - own.len() >= own.len().max(HOSTS_WORTH_SPARING))
}

/// The host that is a certain node of the machine's Proxmox cluster.
pub fn host_of_node<'a>(inventories: &'a Inventories, machine: &Object, node: &str) -> Option<&'a str> {
    let mut clusters =
        inventories.iter().filter_map(|(host, seen)| Some((host, seen.as_ref().ok()?.cluster.as_ref()?)));
    let own = clusters.clone().find(|(host, _)| **host == machine.host).map(|(_, cluster)| &cluster.id);
    let id = own.or(machine.machine()?.proxmox.as_ref().map(|proxmox| &proxmox.cluster))?;
    clusters.find(|(_, cluster)| cluster.id == *id && cluster.node == node).map(|(host, _)| host.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::{Address, Machine, Nic, object::Body};

    fn machine(attachment: Attachment, fixed: Option<&str>) -> Object {
        let addresses = fixed.map(|ip| Address { ip: ip.into(), ..Default::default() }).into_iter().collect();
        let nics = vec![Nic { attachment: Some(attachment), addresses, ..Default::default() }];
        Object { body: Some(Body::Machine(Machine { nics, ..Default::default() }.into())), ..Default::default() }
    }

    #[test]
    fn the_leader_dials_only_a_bridged_guest_and_only_where_it_can_be() {
        let (bridge, nat) = (Attachment::Bridge("br0".into()), Attachment::Network(Default::default()));
        let may = |machine: &Object, address: &str| may_dial(machine, address.parse().unwrap());
        let (fixed, roaming) = (machine(bridge.clone(), Some("192.0.2.7")), machine(bridge, None));
        assert!(may(&fixed, "192.0.2.7") && !may(&fixed, "192.0.2.8"));
        assert!(may(&roaming, "192.0.2.8") && !may(&roaming, "127.0.0.1") && !may(&roaming, "fe80::1"));
        assert!(!may(&machine(nat, Some("192.0.2.7")), "192.0.2.7"));
    }
}
