//! etcd's membership, node by node. The data itself is in one real etcd for each cluster.

use std::net::IpAddr;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::config::Config;
use crate::kubernetes::Servers;
use crate::world::World;
use crate::{Ailment, Fact, Violation};

/// Of the service on one node.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Etcd {
    /// It has no data, and looks for a cluster to join.
    #[default]
    Preparing,
    Running,
    Failed,
    Finished,
}

/// Which member a node's data directory is that of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seat {
    pub cluster: usize,
    pub id: u64,
}

#[derive(Clone)]
pub struct Member {
    pub id: u64,
    pub node: String,
    pub hostname: String,
    pub address: IpAddr,
    pub is_learner: bool,
    has_served: bool,
}

pub struct Cluster {
    /// The founder's.
    pub config: Arc<Config>,
    pub members: Vec<Member>,
    /// There is one exactly while there is a quorum.
    pub leader: Option<u64>,
    pub vip_holder: Option<String>,
    pub servers: Option<Arc<Servers>>,
    /// Cancelled once no disk has its data.
    pub stop: CancellationToken,
    has_two_down: bool,
}

fn refusal(words: &str) -> Status {
    Status::unknown(format!("etcdserver: {words}"))
}

impl World {
    fn is_up(&self, cluster: usize, member: &Member) -> bool {
        let node = self.nodes.get(&member.node);
        node.is_some_and(|it| it.boot.etcd == Etcd::Running && it.disk.etcd == Some(Seat { cluster, id: member.id }))
    }

    fn voters(&self, cluster: usize) -> impl Iterator<Item = &Member> {
        self.clusters[cluster].members.iter().filter(|member| !member.is_learner)
    }

    fn voters_up(&self, cluster: usize) -> Vec<&Member> {
        self.voters(cluster).filter(|member| self.is_up(cluster, member)).collect()
    }

    pub fn member(&self, name: &str) -> Option<(&Cluster, &Member)> {
        let seat = self.nodes.get(name)?.disk.etcd?;
        let cluster = &self.clusters[seat.cluster];
        Some((cluster, cluster.members.iter().find(|member| member.id == seat.id)?))
    }

    pub fn etcd_is_healthy(&self, name: &str) -> bool {
        self.member(name).is_some_and(|(cluster, member)| {
            cluster.leader.is_some() && !member.is_learner && self.nodes[name].boot.etcd == Etcd::Running
        })
    }

    pub fn serves_kubernetes(&self, name: &str) -> bool {
        self.etcd_is_healthy(name) && self.nodes[name].boot.static_pods[0].running.is_some()
    }

    pub fn has_api(&self, cluster: usize) -> bool {
        self.voters_up(cluster).iter().any(|member| self.serves_kubernetes(&member.node))
    }

    /// The one whose data it has, or else the one that its config lets it into.
    pub fn cluster_of(&self, name: &str) -> Option<usize> {
        let node = self.nodes.get(name)?;
        let config = node.boot.config.as_ref().or(node.disk.config.as_ref())?;
        let admits =
            |it: &Cluster| !it.stop.is_cancelled() && it.config.agrees(config, ["cluster.ca.crt", "cluster.token"]);
        node.disk.etcd.map(|seat| seat.cluster).or_else(|| self.clusters.iter().position(admits))
    }

    /// The cluster that a node's calls to etcd reach, if it has a leader.
    pub fn reach(&self, name: &str, only_local: bool) -> Result<usize, Status> {
        let is_reachable = !only_local || self.nodes[name].boot.etcd == Etcd::Running;
        let cluster = self.cluster_of(name).filter(|cluster| is_reachable && !self.voters_up(*cluster).is_empty());
        let cluster = cluster.ok_or_else(|| Status::deadline_exceeded("context deadline exceeded"))?;
        self.clusters[cluster].leader.map(|_| cluster).ok_or_else(|| refusal("no leader"))
    }

    fn seat(&mut self, name: &str, cluster: usize, is_learner: bool) -> Option<()> {
        let (id, node) = (fastrand::u64(1 << 63..), self.node(name));
        let (hostname, address) = (node.boot.hostname.clone(), node.boot.address?);
        (node.disk.etcd, node.has_served) = (Some(Seat { cluster, id }), true);
        let member = Member { id, node: name.into(), hostname, address, is_learner, has_served: false };
        self.clusters[cluster].members.push(member);
        Some(())
    }

    pub fn found(&mut self, name: &str, config: Arc<Config>, is_recovery: bool) -> usize {
        let is_second = self.nodes.values().any(|node| {
            let is_kin =
                node.disk.config.as_ref().is_some_and(|it| it.agrees(&config, ["cluster.ca.crt", "cluster.id"]));
            is_kin && if is_recovery { node.disk.etcd.is_some() } else { node.has_served }
        });
        let (members, stop) = Default::default();
        let cluster =
            Cluster { config, members, leader: None, vip_holder: None, servers: None, stop, has_two_down: false };
        self.clusters.push(cluster);
        self.seat(name, self.clusters.len() - 1, false);
        self.note(name, Fact::FoundedEtcd);
        if is_second {
            self.note(name, Fact::Violation(Violation::SecondBootstrap));
        }
        self.clusters.len() - 1
    }

    /// The cluster that would take it as a learner now. Talos finds the members through the Kubernetes API.
    pub fn would_admit(&self, name: &str) -> Option<usize> {
        let (cluster, boot) = (self.reach(name, false).ok()?, &self.nodes[name].boot);
        let mut others = self.clusters[cluster].members.iter().filter(|member| member.hostname != boot.hostname);
        let is_open = others.all(|it| self.is_up(cluster, it) && !it.is_learner && Some(it.address) != boot.address);
        (is_open && self.has_api(cluster)).then_some(cluster)
    }

    /// It first removes a member that has its host name.
    pub fn join(&mut self, name: &str) -> Option<()> {
        let (cluster, hostname) = (self.would_admit(name)?, &self.nodes[name].boot.hostname);
        self.clusters[cluster].members.retain(|member| member.hostname != *hostname);
        self.seat(name, cluster, true)
    }

    pub fn promote(&mut self, name: &str) {
        let members = self.clusters.iter_mut().flat_map(|cluster| &mut cluster.members);
        members.filter(|member| member.node == name).for_each(|member| member.is_learner = false);
        self.note(name, Fact::JoinedEtcd);
    }

    pub fn remove_member(&mut self, cluster: usize, id: u64) -> Result<(), Status> {
        let found = self.clusters[cluster].members.iter().find(|member| member.id == id).cloned();
        let member = found.ok_or_else(|| Status::not_found("etcdserver: member not found"))?;
        if !member.is_learner && self.is_up(cluster, &member) {
            let (voters, up) = (self.voters(cluster).count() - 1, self.voters_up(cluster).len() - 1);
            if voters == 0 {
                return Err(refusal("re-configuration failed due to not enough started members"));
            } else if up <= voters / 2 {
                return Err(refusal("unhealthy cluster"));
            }
        }
        self.clusters[cluster].members.retain(|member| member.id != id);
        self.note(&member.node, Fact::LeftEtcd);
        Ok(())
    }

    pub fn leave(&mut self, name: &str) -> Result<(), Status> {
        let cluster = self.reach(name, false)?;
        let seat = self.nodes[name].disk.etcd.ok_or_else(|| Status::unknown("failed to get local etcd member ID"))?;
        if self.member(name).is_some() {
            self.remove_member(cluster, seat.id)?;
        }
        let node = self.node(name);
        (node.boot.etcd, node.disk.etcd) = (Etcd::Finished, None);
        Ok(())
    }

    /// Returns the new leader's host name, or nothing if this node did not lead.
    pub fn forfeit(&mut self, name: &str) -> Result<String, Status> {
        let index = self.reach(name, false)?;
        let (cluster, own) = self.member(name).ok_or_else(|| Status::unknown("failed to find the local member"))?;
        if cluster.members.len() == 1 {
            return Err(Status::unknown("cannot forfeit leadership, only one member"));
        } else if cluster.leader != Some(own.id) {
            return Ok(String::new());
        }
        // Talos picks the first other member, whatever its health.
        let heir = cluster.members.iter().find(|member| member.id != own.id);
        let heir = heir.filter(|heir| self.is_up(index, heir) && !heir.is_learner).cloned();
        let heir = heir.ok_or_else(|| refusal("request timed out, leader transfer took too long"))?;
        self.clusters[index].leader = Some(heir.id);
        Ok(heir.hostname)
    }

    pub fn check_for_upgrade(&self, name: &str) -> Result<(), Status> {
        let cluster = self.reach(name, false)?;
        let members = &self.clusters[cluster].members;
        let problem = match members.iter().find(|member| !self.is_up(cluster, member)) {
            _ if members.len() == 2 => "member count(2) is insufficient to maintain quorum if upgrade commences".into(),
            Some(member) => format!("member {:016x} is not healthy", member.id),
            None => return Ok(()),
        };
        Err(Status::unknown(format!("error validating etcd for upgrade: etcd {problem}")))
    }

    pub fn settle_etcd(&mut self) {
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            let fails = self.member(&name).is_none() || self.suffers(&name, Ailment::NoEtcd);
            let etcd = &mut self.node(&name).boot.etcd;
            if *etcd == Etcd::Running && fails {
                *etcd = Etcd::Failed;
            }
        }
        for cluster in 0..self.clusters.len() {
            if !self.nodes.values().any(|node| node.disk.etcd.is_some_and(|seat| seat.cluster == cluster)) {
                self.clusters[cluster].stop.cancel();
                self.clusters[cluster].members.clear();
            }
            self.elect(cluster);
            self.count_outages(cluster);
        }
    }

    fn elect(&mut self, index: usize) {
        let (cluster, up) = (&self.clusters[index], self.voters_up(index));
        let has_quorum = up.len() > self.voters(index).count() / 2;
        let leader = up.iter().find(|it| Some(it.id) == cluster.leader).or(up.first()).filter(|_| has_quorum);
        self.clusters[index].leader = leader.map(|member| member.id);

        let has_vip = |name: &&String| self.nodes[*name].vip().is_some();
        let cluster = &self.clusters[index];
        let candidates = cluster.vip_holder.iter().chain(cluster.members.iter().map(|member| &member.node));
        self.clusters[index].vip_holder = candidates.filter(|it| self.serves_kubernetes(it)).find(has_vip).cloned();
    }

    /// A control plane is down from when it begins to go down until its etcd and its API server are back.
    fn count_outages(&mut self, cluster: usize) {
        let mut down = Vec::new();
        for at in 0..self.clusters[cluster].members.len() {
            let member = &self.clusters[cluster].members[at];
            let boot = self.is_up(cluster, member).then(|| &self.nodes[&member.node].boot);
            if boot.is_some_and(|boot| !boot.is_going_down() && boot.static_pods[0].running.is_some()) {
                self.clusters[cluster].members[at].has_served = true;
            } else if member.has_served {
                down.push(member.node.clone());
            }
        }
        let had_two_down = std::mem::replace(&mut self.clusters[cluster].has_two_down, down.len() > 1);
        if down.len() > 1 && !had_two_down {
            self.note(&down.join(" and "), Fact::Violation(Violation::TwoControlPlanesDown));
        }
    }
}
