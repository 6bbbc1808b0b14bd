//! `import --talosconfig`: the running Talos cluster among the machines.

use super::store_secrets;
use crate::client::Client;
use crate::view;
use anyhow::{Context, anyhow, bail, ensure};
use std::collections::BTreeMap;
use std::path::Path;
use steading_model::inventory::Description;
use steading_planner::talos_import;
use steading_spec::import::Import;
use steading_talos_config::Talosconfig;

/// Adds the cluster, and stores its secrets. Returns the remarks.
pub async fn add(
    client: &mut Client,
    import: &mut Import,
    path: &Path,
    further: &[String],
) -> anyhow::Result<Vec<String>> {
    let read = || Talosconfig::parse(&std::fs::read_to_string(path)?).map_err(|why| anyhow!("{}", why.message));
    let talosconfig = read().with_context(|| format!("cannot use {}", path.display()))?;
    let mut nodes = BTreeMap::new();
    // Endpoints come last, since one may be a VIP or a balancer in front of a node that is named too.
    for host in further.iter().chain(&talosconfig.nodes).chain(&talosconfig.endpoints) {
        let visited = steading_controller::visit_node(&talosconfig, host).await;
        let (node, macs) = visited.map_err(|why| anyhow!("the Talos node {host} {why}"))?;
        let is_it = |it: &&Description| {
            let mut nics = it.object().machine().into_iter().flat_map(|machine| &machine.nics);
            nics.any(|nic| macs.iter().any(|mac| mac.eq_ignore_ascii_case(&nic.mac)))
        };
        let machine = match import.descriptions.iter().filter(is_it).collect::<Vec<_>>()[..] {
            [only] => only.object().id.clone(),
            [] => bail!("no imported VM has a MAC address of the Talos node {host}; name its host with --host"),
            _ => bail!("several VMs have a MAC address of the Talos node {host}; name the VMs to import"),
        };
        nodes.entry(machine.clone()).or_insert(talos_import::Node { machine, ..node });
    }
    ensure!(!nodes.is_empty(), "{} names no node; give each with --talos-node", path.display());
    let added = talos_import::add(import, None, &nodes.into_values().collect::<Vec<_>>());
    let added = added.map_err(|why| anyhow!("the Talos cluster cannot be adopted: {why}"))?;
    view::notices(&added.remarks);
    store_secrets(client, &added.secrets.into_iter().collect()).await?;
    Ok(added.remarks)
}
