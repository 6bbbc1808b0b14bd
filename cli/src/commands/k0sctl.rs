//! `cluster k0sctl`: the file with which k0sctl reaches a cluster's machines, as `ssh-config` does.

use super::ssh_config;
use crate::{client, openssh};
use anyhow::Context;
use steading_proto::rpc::{Text, k0s_cluster};
use steading_spec::k0s::{self, Config, Host};

pub async fn k0sctl(cluster: Text) -> anyhow::Result<String> {
    let cluster = client::connect().await?.k0sctl(cluster).await?.into_inner();
    let stack = cluster
        .hosts
        .first()
        .and_then(|host| host.machine.split('/').next())
        .context("the cluster has no machines yet")?;
    let access = ssh_config::save_keys(stack).await?;
    let host = |host: &k0s_cluster::Host| {
        let login = access.logins.iter().find(|login| login.machine == host.machine);
        let login = login.with_context(|| format!("the host key of {} is not known; is it running?", host.machine))?;
        let ssh_options = openssh::options(login, &access.key(login), &access.known_hosts)?;
        Ok(Host { hostname: host.hostname.clone(), role: host.role(), address: host.address.clone(), ssh_options })
    };
    let hosts = cluster.hosts.iter().map(host).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(k0s::k0sctl(&cluster.name, &cluster.settings.unwrap_or_default(), &Config::parse(&cluster.config)?, &hosts))
}
