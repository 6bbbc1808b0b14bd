//! How a node that is to be adopted differs from its spec, and what it keeps afterwards.

use super::Talos;
use super::node::{ask, node_name};
use crate::clusters::dial::BRIEF;
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result};

const MOST_PATHS: usize = 8;

impl Talos<'_> {
    /// Each reads on from its name.
    pub(super) async fn compare(&self, member: &Member) -> Result<Vec<String>> {
        let wanted = self.wanted(member)?.ok_or_else(|| Fault::Failed("has no config in the record".into()))?;
        let (config, shortfall) = tokio::try_join!(self.config(member), self.shortfall(member))?;
        let name = self.call(member, BRIEF, node_name).await?;
        let mut found = Vec::from_iter(shortfall.map(|runs| match runs.starts_with("schematic") {
            true => format!("runs {runs}, which `talos.extensions` and `kernel_args` do not make"),
            false => format!("runs {runs}, and `talos.version` is {}", self.settings.version),
        }));
        if !member.is_called(&name) {
            found.push(format!("is known as {name}, so it needs that as its `hostname`"));
        }
        // Values are left out, since nothing tells which of the node's own are secret.
        let paths: Vec<_> = config.diff(&wanted).into_iter().map(|difference| difference.path).collect();
        if !paths.is_empty() {
            let more = if paths.len() > MOST_PATHS { ", and more" } else { "" };
            found.push(format!("has another config at {}{more}", paths[..paths.len().min(MOST_PATHS)].join(", ")));
        }
        Ok(found)
    }

    /// A node takes its platform from its installer, and one that was adopted may have any.
    pub(super) async fn installer(&self, member: &Member) -> Result<String> {
        let usual = self.settings.installer_of(&member.object);
        if !member.object.is_adopted() {
            return Ok(usual.into());
        }
        let ask = || async { Ok(ask!(self, member, BRIEF, version(())).await?.platform.unwrap_or_default().name) };
        let platform = self.cluster.until(&format!("{} to answer", member.name), self.cluster.patience, ask).await?;
        for_platform(usual, &platform)
            .ok_or_else(|| Fault::Failed(format!("{} does not say which platform it has", member.name)))
    }
}

fn for_platform(installer: &str, platform: &str) -> Option<String> {
    let is_name = !platform.is_empty() && platform.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    let (repository, release) = installer.rsplit_once('/').filter(|_| is_name)?;
    Some(format!("{}/{platform}-installer/{release}", repository.rsplit_once('/')?.0))
}

#[cfg(test)]
mod tests {
    use super::for_platform;

    #[test]
    fn an_installer_changes_only_in_its_platform() {
        let usual = "factory.example:8080/talos/nocloud-installer/abc:v1.12.7";
        assert_eq!(for_platform(usual, "metal").unwrap(), "factory.example:8080/talos/metal-installer/abc:v1.12.7");
        assert_eq!([for_platform(usual, ""), for_platform(usual, "a/b")], [None, None]);
    }
}
