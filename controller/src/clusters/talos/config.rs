//! Giving running nodes their wanted config.

use super::Talos;
use super::connection::Trouble;
use super::node::{ORDER, ask};
use super::upgrade::{Inspected, is_busy};
use crate::clusters::Work;
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result, require};
use futures::future::join_all;
use steading_model::state::turn::Purpose;
use steading_talos_api::machine::RebootRequest;
use steading_talos_api::machine::apply_configuration_request::Mode;
use steading_talos_config::{Component, Config};
use tonic::Code;

fn refusal(trouble: Trouble, member: &Member) -> Fault {
    match trouble {
        Trouble::Refused(status)
            if status.code() == Code::FailedPrecondition
                || is_busy(&status) && status.code() != Code::InvalidArgument =>
        {
            Fault::NotYet(status.message().into())
        }
        other => other.firmly(member, "its config"),
    }
}

impl Talos<'_> {
    /// Nothing runs on it yet, so it may reboot as it likes.
    pub(super) async fn configure_unfounded(&self, member: &Member) -> Result<()> {
        let Some(wanted) = self.wanted(member)? else { return Ok(()) };
        let probe = || async {
            let vitals = self.look(member).await?;
            require(!vitals.is_going_down, "it is rebooting")?;
            if self.config(member).await? == wanted {
                return Ok(());
            }
            self.apply(member, &wanted, Mode::Auto, false).await.map_err(|trouble| refusal(trouble, member))?;
            Err(Fault::NotYet("it has yet to show it".into()))
        };
        self.cluster.until(&format!("{} to take its config", member.name), self.cluster.patience, probe).await
    }

    /// Its wanted config, but for the images that an upgrade of Kubernetes is still to change.
    fn next_config(&self, node: &Inspected) -> Config {
        let mut next = node.wanted.clone();
        for component in Component::UPGRADE_ORDER.into_iter().filter(|_| self.is_upgrading_kubernetes()) {
            if let Some(old) = node.config.image(component).filter(|_| node.new_image(component).is_some()) {
                next = next.with_image(component, old);
            }
        }
        next
    }

    /// A node that is well gets a change only once all that have it are well, so a bad one breaks only the first,
    /// however often it is tried. Those that are unwell come first and are not waited for: a cure may take them all.
    pub(super) async fn configure(&self, work: &Work<'_>, nodes: &mut [Inspected]) -> Result<()> {
        let (mut unproven, mut due) = (Vec::new(), Vec::new());
        for node in nodes {
            match self.next_config(node) {
                next if next == node.config => unproven.push(&*node),
                next => due.push((node, next)),
            }
        }
        let sickness = join_all(due.iter().map(|(node, _)| work.is_sick(&node.member)).collect::<Vec<_>>()).await;
        let mut due: Vec<_> = sickness.into_iter().zip(due).collect();
        due.sort_by_key(|(is_sick, _)| !is_sick);
        for (is_sick, (node, next)) in due {
            let is_witness =
                |other: &mut &Inspected| other.member.is_control_plane() || !node.member.is_control_plane();
            for other in unproven.extract_if(.., |other| !is_sick && is_witness(other)).collect::<Vec<_>>() {
                self.await_pods(work, &other.member, &other.config).await?;
                work.await_health(&other.member).await?;
            }
            if node.config.needs_reboot(&next) || !self.configure_live(work, node, &next, is_sick).await? {
                self.configure_by_reboot(work, &node.member, &next).await?;
            }
            node.config = next;
            unproven.extend(is_sick.then_some(&*node));
        }
        Ok(())
    }

    /// Returns false if the node finds that it takes a reboot.
    async fn configure_live(&self, work: &Work<'_>, node: &Inspected, next: &Config, is_sick: bool) -> Result<bool> {
        let member = &node.member;
        if is_sick {
            return self.send_live(member, next).await;
        }
        let before = self.before_change(work, member, &node.config.diff(next)).await;
        let is_live = self.send_live(member, next).await?;
        if is_live {
            self.await_effects(work, member, next, before).await?;
        }
        Ok(is_live)
    }

    pub(super) async fn send_live(&self, member: &Member, config: &Config) -> Result<bool> {
        let send = || async {
            let sent = match self.apply(member, config, Mode::NoReboot, false).await {
                // A bad config is refused in the same way.
                Err(refused) if refused.has_code(Code::InvalidArgument) => {
                    self.apply(member, config, Mode::Staged, true).await.map(|()| false)
                }
                sent => sent.map(|()| true),
            };
            sent.map_err(|trouble| refusal(trouble, member))
        };
        self.cluster.report(format!("giving {} its new config", member.name));
        self.cluster.until(&format!("{} to take its config", member.name), self.cluster.patience, send).await
    }

    pub(super) async fn configure_by_reboot(&self, work: &Work<'_>, member: &Member, config: &Config) -> Result<()> {
        let (what, patience) = (format!("{} to take its config", member.name), self.cluster.patience);
        let try_out =
            || async { self.apply(member, config, Mode::Staged, true).await.map_err(|it| refusal(it, member)) };
        self.cluster.until(&what, patience, try_out).await?;
        let order = || async {
            let sent = match self.apply(member, config, Mode::Reboot, false).await {
                // From Talos 1.14.
                Err(refused) if refused.has_code(Code::Unimplemented) => {
                    self.apply(member, config, Mode::Staged, false).await.map_err(|it| refusal(it, member))?;
                    ask!(self, member, ORDER, reboot(RebootRequest::default())).await.map(drop)
                }
                sent => sent,
            };
            sent.map_err(|trouble| refusal(trouble, member))
        };
        work.reboot(member, work.begin_turn(member, Purpose::Config).await?, order).await?;
        work.finish_turn(member).await
    }
}
