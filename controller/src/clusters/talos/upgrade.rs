//! What each node runs, and bringing it to another version of Talos or another schematic.

use super::Talos;
use super::connection::Trouble;
use super::node::{ORDER, ask, schematic_of};
use crate::clusters::Work;
use crate::clusters::distribution::Distribution;
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result};
use futures::TryStreamExt;
use futures::future::try_join_all;
use std::time::Duration;
use steading_model::state::turn::Purpose;
use steading_talos_api::common::{ContainerDriver, ContainerdInstance, ContainerdNamespace};
use steading_talos_api::machine::image_service_client::ImageServiceClient;
use steading_talos_api::machine::lifecycle_service_client::LifecycleServiceClient;
use steading_talos_api::machine::lifecycle_service_install_progress::Response as Progress;
use steading_talos_api::machine::*;
use steading_talos_api::resources::EXTENSIONS;
use steading_talos_config::{Component, Config, Version};
use tonic::Code;

pub struct Inspected {
    pub member: Member,
    pub config: Config,
    pub wanted: Config,
    /// What it runs, if that is not what is wanted.
    shortfall: Option<String>,
}

fn containerd(namespace: ContainerdNamespace) -> Option<ContainerdInstance> {
    Some(ContainerdInstance { driver: ContainerDriver::Cri.into(), namespace: namespace.into() })
}

impl Talos<'_> {
    /// Control planes first.
    pub(super) async fn inspect_all(&self, work: &Work<'_>) -> Result<Vec<Inspected>> {
        let members = self.cluster.running();
        let inspect = || try_join_all(members.iter().map(|member| self.inspect(member)).collect::<Vec<_>>());
        Ok(self
            .cluster
            .until("its nodes to answer", work.gate_patience(), inspect)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    async fn inspect(&self, member: &Member) -> Result<Option<Inspected>> {
        let seen = tokio::try_join!(self.config(member), self.shortfall(member));
        let (config, shortfall) = seen.map_err(|fault| fault.map(|why| format!("{} {why}", member.name)))?;
        Ok(self.wanted(member)?.map(|wanted| Inspected { member: member.clone(), config, wanted, shortfall }))
    }

    /// What it runs, if that is not what the installer would give it.
    pub(super) async fn shortfall(&self, member: &Member) -> Result<Option<String>> {
        let (version, extensions) = tokio::join!(self.version(member), self.list(member, EXTENSIONS));
        let (version, settings) = (version?, self.settings);
        if version != settings.version {
            return Ok(Some(version));
        }
        let schematic = schematic_of(&extensions?);
        let is_other = settings.installer.contains(&settings.schematic_id) && schematic != settings.schematic_id;
        Ok(is_other.then(|| format!("schematic {schematic}")))
    }

    /// What the plan has not shown is put back only where that is harmless. A node may be ahead of the record because
    /// of talosctl, or because the record is from a backup.
    pub(super) fn refuse_surprises(&self, node: &Inspected) -> Result<()> {
        let minor = |text: &str| text.parse::<Version>().ok().map(|version| (version.major, version.minor));
        let tag = |config: &'_ Config| Some(config.image(Component::Kubelet)?.rsplit(':').next()?.to_owned());
        let name = &node.member.name;
        for (key, planned_as, runs, wanted) in [
            ("version", "talos", node.shortfall.clone(), Some(self.settings.version.clone())),
            ("kubernetes", "kubernetes", tag(&node.config), tag(&node.wanted)),
        ] {
            let Some((runs, wanted)) = runs.zip(wanted) else { continue };
            if minor(&runs).zip(minor(&wanted)).is_some_and(|(runs, wanted)| runs > wanted)
                && !self.cluster.plan_changes(planned_as)
            {
                return Err(Fault::Failed(format!(
                    "{name} runs {runs}, and is not taken back to {wanted}; set `talos.{key}` to what it runs"
                )));
            }
        }
        let is_manual = node.member.object.machine().is_some_and(|machine| machine.manual_restart);
        if is_manual && (node.shortfall.is_some() || node.config.needs_reboot(&node.wanted)) {
            return Err(Fault::Failed(format!("{name} must reboot to be as the spec says, but has `restart: manual`")));
        }
        Ok(())
    }

    pub(super) async fn upgrade_talos(&self, work: &Work<'_>, nodes: &[Inspected]) -> Result<()> {
        let last = self.cluster.facts().last_turn;
        let mut due: Vec<_> = nodes.iter().filter(|node| node.shortfall.is_some()).map(|node| &node.member).collect();
        // One that an earlier attempt has left unwell would keep all others from their turn.
        if let Some(position) = due.iter().position(|member| member.id() == last)
            && work.is_sick(due[position]).await
        {
            due[..=position].rotate_right(1);
        }
        for member in due {
            let (name, installer) = (&member.name, &self.installer(member).await?);
            let has_lifecycle = self.pull(member, installer, ContainerdNamespace::NsSystem).await?;
            let turn = work.begin_turn(member, Purpose::Upgrade).await?;
            let what = format!("{name} to install Talos {}", self.settings.version);
            if has_lifecycle {
                self.cluster.report(format!("waiting for {what}"));
            }
            let is_installed = has_lifecycle
                && self.cluster.until(&what, self.cluster.patience, || self.install(member, installer)).await?;
            work.reboot(member, turn, || self.switch(member, installer, is_installed)).await?;
            let what = format!("{name} to answer");
            if let Some(runs) = self.cluster.until(&what, self.cluster.patience, || self.shortfall(member)).await? {
                let hint = format!("`steading machine log {name}` may say why");
                return Err(Fault::Failed(format!("{name} has come back from the upgrade with {runs}; {hint}")));
            }
            work.finish_turn(member).await?;
        }
        Ok(())
    }

    /// Nodes fetch images over whatever link they have.
    fn download_patience(&self) -> Duration {
        3 * self.cluster.patience
    }

    /// An image that cannot be had fails here, before anything is disturbed. Returns whether the node has the services
    /// of Talos 1.13.
    pub(super) async fn pull(&self, member: &Member, image: &str, namespace: ContainerdNamespace) -> Result<bool> {
        // An installer's own name is its schematic's long ID.
        let short = if image.contains(&self.settings.schematic_id) { "the installer" } else { image };
        let (what, limit) = (format!("{} to pull {short}", member.name), self.download_patience());
        let pull = || async {
            let request = ImageServicePullRequest { containerd: containerd(namespace), image_ref: image.into() };
            let pulled = self.call(member, limit, |channel| async {
                let progress = ImageServiceClient::new(channel).pull(request).await?.into_inner();
                progress.try_for_each(|_| std::future::ready(Ok(()))).await
            });
            let pulled = match pulled.await {
                Err(old) if old.has_code(Code::Unimplemented) => {
                    let request = ImagePullRequest { namespace: namespace.into(), reference: image.into() };
                    ask!(self, member, limit, image_pull(request)).await.map(|_| false)
                }
                pulled => pulled.map(|()| true),
            };
            pulled.map_err(|trouble| match trouble {
                Trouble::Refused(status) => {
                    Fault::Failed(format!("{} cannot pull {image}: {}", member.name, status.message()))
                }
                other => other.into(),
            })
        };
        self.cluster.report(format!("waiting for {what}"));
        self.cluster.until(&what, limit, pull).await
    }

    /// Puts the new system beside the running one. Returns false if the node cannot do that.
    async fn install(&self, member: &Member, installer: &str) -> Result<bool> {
        let source = Some(InstallArtifactsSource { image_name: installer.into() });
        let request = LifecycleServiceUpgradeRequest { containerd: containerd(ContainerdNamespace::NsSystem), source };
        let installed = self.call(member, self.download_patience(), |channel| async {
            let progress = LifecycleServiceClient::new(channel).upgrade(request).await?.into_inner();
            progress
                .try_filter_map(|item| std::future::ready(Ok(item.progress.and_then(|it| it.response))))
                .try_collect::<Vec<_>>()
                .await
        });
        match installed.await.as_deref() {
            Ok([.., Progress::ExitCode(0)]) => Ok(true),
            Ok([said @ .., Progress::ExitCode(code)]) => {
                let last = if let Some(Progress::Message(line)) = said.last() { line.trim() } else { "" };
                let last = crate::clusters::redact::redact(
                    last,
                    &self.cluster.first_boot(member)?.unwrap_or_default().user_data,
                );
                Err(Fault::Failed(format!("the installer failed on {}, with exit code {code}: {last}", member.name)))
            }
            Ok(_) => Err(Fault::NotYet("the installer was interrupted".into())),
            Err(old) if old.has_code(Code::Unimplemented) => Ok(false),
            Err(Trouble::Refused(status)) if !is_busy(status) => {
                Err(Fault::Failed(format!("{} refused the upgrade: {}", member.name, status.message())))
            }
            Err(Trouble::Refused(status)) => Err(Fault::NotYet(status.message().into())),
            Err(_) => Err(Fault::NotYet("it does not answer".into())),
        }
    }

    /// Has it boot the new system. The old call installs that on the way.
    async fn switch(&self, member: &Member, installer: &str, is_installed: bool) -> Result<()> {
        // Talos refuses to take one of two members of etcd down, though there is no other way to upgrade them.
        let force = member.is_control_plane() && self.cluster.those(Member::is_control_plane).len() == 2;
        let request = UpgradeRequest { image: installer.into(), preserve: true, force, ..Default::default() };
        let sent = match is_installed {
            true => ask!(self, member, ORDER, reboot(RebootRequest::default())).await.map(drop),
            false => ask!(self, member, self.download_patience(), upgrade(request)).await.map(drop),
        };
        sent.map_err(|trouble| match trouble {
            Trouble::Refused(status) if is_busy(&status) => Fault::NotYet(status.message().into()),
            other => other.firmly(member, "the upgrade"),
        })
    }
}

/// With what an earlier leader has asked of it.
pub fn is_busy(status: &tonic::Status) -> bool {
    ["lock", "in progress"].iter().any(|words| status.message().contains(words))
}
