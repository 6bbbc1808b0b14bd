//! How a cluster is, and whether it can do without one member.

use super::Work;
use super::distribution::{Etcd, EtcdMember, Vitals};
use super::kubernetes::Node;
use super::member::Member;
use super::wait::{Fault, Result, gravest};
use futures::future::join_all;
use steading_proto::rpc::{Health, health};

const NO_QUORUM: &str = "etcd has no quorum";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Look {
    /// It changes nothing.
    Passive,
    /// Nodes that wait for their config are given it.
    Admitting,
    /// As that, and the manifests have brought a CNI.
    ExpectingNetwork,
}

/// What a turn does to its holder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    /// It is not there yet.
    Arrival,
    Brief,
    Stop,
    Removal,
}

pub struct Checkup {
    pub member: Member,
    pub vitals: Result<Vitals>,
    /// As it lists them. Empty for a worker, and without a quorum.
    pub etcd: Vec<EtcdMember>,
    pub node: Option<Node>,
    /// Each reads on from its name.
    pub problems: Vec<String>,
}

pub struct Survey {
    pub checkups: Vec<Checkup>,
    /// Whether Kubernetes listed the nodes.
    pub api: Result<()>,
    pub expects_ready: bool,
}

impl Work<'_> {
    pub(super) async fn survey(&self, members: Vec<Member>, look: Look) -> Survey {
        let checkups: Vec<_> = members.into_iter().map(|member| self.examine(member, look)).collect();
        let (mut checkups, nodes) = tokio::join!(join_all(checkups), self.kubernetes.nodes());
        // A CNI that the user has installed shows in that any node is Ready.
        let expects_ready = look == Look::ExpectingNetwork
            || self.distribution.has_network()
            || nodes.iter().flatten().any(|node| node.is_ready);
        if let Ok(nodes) = &nodes {
            for checkup in &mut checkups {
                checkup.node = nodes.iter().find(|node| checkup.member.is_called(&node.name)).cloned();
                checkup.problems.extend(checkup.node_problem(expects_ready).map(String::from));
            }
        }
        Survey { checkups, api: nodes.map(drop), expects_ready }
    }

    async fn examine(&self, member: Member, look: Look) -> Checkup {
        let vitals = self.distribution.vitals(&member, look != Look::Passive).await;
        let mut problems = vitals.as_ref().map_or_else(|fault| vec![fault.to_string()], |it| it.problems.clone());
        let mut etcd = Vec::new();
        if vitals.as_ref().is_ok_and(|vitals| vitals.etcd == Etcd::Healthy) {
            let (listed, api) = tokio::join!(self.distribution.etcd_members(&member), self.kubernetes.check(&member));
            problems.extend(listed.as_ref().err().map(|fault| format!("cannot list etcd's members: {fault}")));
            etcd = listed.unwrap_or_default();
            if !etcd.is_empty() && !etcd.iter().any(|it| member.is_called(&it.hostname) && !it.is_learner) {
                problems.push("is not a voting member of etcd".into());
            }
            etcd.sort();
            problems.extend(api.err().map(|fault| format!("has an API server that is not ready: {fault}")));
        }
        Checkup { member, vitals, etcd, node: None, problems }
    }

    pub(super) async fn is_sick(&self, member: &Member) -> bool {
        self.survey(vec![member.clone()], Look::Passive).await.is_sound().is_err()
    }

    /// For `cluster health`.
    pub async fn health(&self) -> Health {
        let survey = self.survey(self.cluster.those(Member::may_be_up), Look::Passive).await;
        let members = self.cluster.members();
        let nodes: Vec<_> = members.iter().map(|member| self.health_of(member, survey.of(member))).collect();
        let facts = self.cluster.facts();
        let mut problems: Vec<_> = survey.strays(&members).collect();
        problems.extend(survey.shared_problem());
        problems.extend(self.distribution.problems().await);
        problems.extend((!facts.bootstrapped).then(|| "it has not been bootstrapped".into()));
        problems.extend(self.cluster.restore_need());
        Health { cluster: self.cluster.full_name(), problems, nodes: join_all(nodes).await }
    }

    async fn health_of(&self, member: &Member, checkup: Option<&Checkup>) -> health::Node {
        let version = match checkup {
            Some(Checkup { vitals: Ok(_), .. }) => self.distribution.version(member).await.unwrap_or_default(),
            _ => String::new(),
        };
        let node = checkup.and_then(|checkup| checkup.node.clone()).unwrap_or_default();
        let unmade = || member.is_to_run().then(|| "has not been made".into()).into_iter().collect();
        health::Node {
            name: member.name.clone(),
            role: member.role.into(),
            version,
            kubelet: node.kubelet,
            ready: node.is_ready,
            cordoned: node.is_cordoned,
            stopped: checkup.is_none() && !member.is_to_run(),
            problems: checkup.map_or_else(unmade, |checkup| checkup.problems.clone()),
        }
    }
}

impl Checkup {
    fn node_problem(&self, expects_ready: bool) -> Option<&'static str> {
        let vitals = self.vitals.as_ref().ok()?;
        match &self.node {
            _ if vitals.has_no_node => None,
            None => Some("has not registered with Kubernetes"),
            // Until then, Ready is what it was before the reboot.
            Some(node) if !vitals.boot_id.starts_with(&node.boot_id) => {
                Some("has not reported to Kubernetes since it booted")
            }
            Some(node)
                if !vitals.kubelet.is_empty() && node.kubelet.split(['+', '-']).next() != Some(&vitals.kubelet) =>
            {
                Some("has not reported to Kubernetes since it was upgraded")
            }
            Some(node) => (expects_ready && (!node.is_ready || vitals.awaits_network)).then_some("is not Ready"),
        }
    }

    pub fn is_sick(&self) -> bool {
        !self.problems.is_empty()
    }

    fn fault(&self) -> Option<Fault> {
        let words = format!("{} {}", self.member.name, self.problems.first()?);
        Some(if matches!(self.vitals, Err(Fault::Failed(_))) { Fault::Failed(words) } else { Fault::NotYet(words) })
    }
}

impl Survey {
    pub fn of(&self, member: &Member) -> Option<&Checkup> {
        self.checkups.iter().find(|checkup| checkup.member.id() == member.id())
    }

    /// The control planes whose etcd has a quorum.
    pub fn quorate(&self) -> impl Iterator<Item = &Checkup> {
        self.checkups.iter().filter(|checkup| !checkup.etcd.is_empty())
    }

    fn voters(&self) -> Vec<&EtcdMember> {
        self.quorate().take(1).flat_map(|checkup| &checkup.etcd).filter(|it| !it.is_learner).collect()
    }

    /// Such as one that was forgotten. It may be alive, so taking it out is left to the user.
    pub fn strays(&self, members: &[Member]) -> impl Iterator<Item = String> {
        let strays = self.voters().into_iter().filter(|it| !members.iter().any(|own| own.is_called(&it.hostname)));
        strays.map(|EtcdMember { hostname, removal, .. }| {
            format!("etcd's member {hostname} is no machine's; `{removal}` takes it out")
        })
    }

    fn shared_problem(&self) -> Option<String> {
        let lists: Vec<_> = self.quorate().map(|checkup| &checkup.etcd).collect();
        if lists.windows(2).any(|pair| pair[0] != pair[1]) {
            return Some("the control planes disagree about etcd's members".into());
        }
        self.api.as_ref().err().map(|fault| format!("the Kubernetes API does not answer: {fault}"))
    }

    fn first_fault(&self, counts: impl Fn(&Checkup) -> bool) -> Result<()> {
        gravest(self.checkups.iter().filter(|checkup| counts(checkup)).filter_map(Checkup::fault))
    }

    /// That all who were looked at are well.
    pub fn is_sound(&self) -> Result<()> {
        self.first_fault(|_| true)?;
        self.shared_problem().map_or(Ok(()), |problem| Err(Fault::NotYet(problem)))
    }

    /// That the cluster can do without the holder. One that is down already takes nothing more with it.
    pub fn can_spare(&self, holder: &Member, absence: Absence) -> Result<()> {
        let own = self.of(holder);
        let (is_silent, is_sick) = (own.is_some_and(|it| it.vitals.is_err()), own.is_some_and(Checkup::is_sick));
        let others = || self.checkups.iter().filter(|other| other.member.id() != holder.id());
        let is_excused = |other: &Member| {
            let is_unaffected = absence == Absence::Arrival && !other.is_control_plane();
            is_silent || is_unaffected || !other.is_to_run() || (is_sick && other.is_queued)
        };
        self.first_fault(|other| other.member.id() != holder.id() && !is_excused(&other.member))?;
        if let Some(problem) = self.shared_problem().filter(|_| !is_sick || !holder.is_control_plane()) {
            return Err(Fault::NotYet(problem));
        }
        if !holder.is_control_plane() {
            return Ok(());
        }
        let voters = self.voters();
        let votes = |member: &Member| voters.iter().any(|voter| member.is_called(&voter.hostname));
        let (total, name) = (voters.len(), &holder.name);
        let needed = match absence {
            // With one or two there is no quorum without it, and bringing it back is the only cure.
            Absence::Brief
                if total == 0 && is_sick && others().filter(|it| it.member.is_control_plane()).count() < 2 =>
            {
                0
            }
            _ if total == 0 => return Err(Fault::NotYet(NO_QUORUM.into())),
            _ if absence == Absence::Arrival || !votes(holder) => 0,
            Absence::Removal if total == 1 => {
                return Err(Fault::Failed(format!("{name} is etcd's last member, and the cluster would go with it")));
            }
            Absence::Stop if total <= 2 => {
                let way = "`steading machine stop --force` stops it all the same, and `machine start` calls this off";
                return Err(Fault::Failed(format!("etcd has no quorum without {name}; {way}")));
            }
            Absence::Brief if total <= 2 => total - 1,
            Absence::Removal => (total - 1) / 2 + 1,
            _ => total / 2 + 1,
        };
        let sound = others().filter(|other| !other.etcd.is_empty() && votes(&other.member)).count();
        if sound < needed {
            let words =
                format!("without {name}, {sound} of etcd's {total} members would be healthy, and it takes {needed}");
            return Err(Fault::NotYet(words));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::{Machine, Object, Role, object::Body};

    /// A letter for each member, the holder first: a `C`ontrol plane or a `W`orker; in lower case if it is silent; `S`
    /// for a control plane whose etcd is sick.
    fn can_spare(letters: &str, absence: Absence) -> bool {
        let voters = letters.char_indices().filter(|(_, letter)| "CcS".contains(*letter));
        let voters: Vec<_> = voters
            .map(|(index, _)| EtcdMember { id: index as u64, hostname: index.to_string(), ..Default::default() })
            .collect();
        let has_quorum = letters.matches('C').count() > voters.len() / 2;
        let checkups = letters.char_indices().map(|(index, letter)| {
            let (id, body) = (index.to_string(), Some(Body::Machine(Machine::default().into())));
            let role = if "Ww".contains(letter) { Role::Worker } else { Role::ControlPlane };
            let is_well = letter == 'W' || (letter == 'C' && has_quorum);
            Checkup {
                member: Member {
                    hostname: id.clone(),
                    role,
                    object: Object { id, body, ..Default::default() },
                    ..Default::default()
                },
                vitals: if letter.is_lowercase() {
                    Err(Fault::NotYet("is silent".into()))
                } else {
                    Ok(Vitals::default())
                },
                etcd: if is_well && letter == 'C' { voters.clone() } else { Vec::new() },
                node: None,
                problems: if is_well { Vec::new() } else { vec!["is unwell".into()] },
            }
        });
        let survey = Survey { checkups: checkups.collect(), api: Ok(()), expects_ready: true };
        survey.can_spare(&survey.checkups[0].member, absence).is_ok()
    }

    #[test]
    fn a_live_member_goes_down_only_while_all_others_are_well() {
        for (letters, may) in
            [("CCCW", true), ("WCCC", true), ("CCCw", false), ("WCCc", false), ("CCS", false), ("CCCCc", false)]
        {
            assert_eq!(can_spare(letters, Absence::Brief), may, "{letters}");
        }
    }

    #[test]
    fn a_dead_member_goes_while_etcd_keeps_its_quorum() {
        for (letters, may) in
            [("cCC", true), ("SCC", true), ("ccCCC", true), ("wwCCC", true), ("ccC", false), ("cC", false)]
        {
            assert_eq!(can_spare(letters, Absence::Removal), may, "{letters}");
        }
    }

    #[test]
    fn one_or_two_control_planes_may_restart_but_neither_stop_nor_all_go() {
        assert!(["C", "CC", "c", "cC"].iter().all(|letters| can_spare(letters, Absence::Brief)));
        assert!(!can_spare("Cc", Absence::Brief) && !can_spare("ccC", Absence::Brief));
        assert!(!can_spare("CC", Absence::Stop) && can_spare("CCC", Absence::Stop));
        assert!(can_spare("CC", Absence::Removal) && !can_spare("CW", Absence::Removal));
    }
}
