//! Reading a node that no stack has, from the user's own computer and with the user's talosconfig.

use super::connection::{channel, within};
use super::node::{LINKS, field, list, machine, node_name, schematic_of, spec};
use crate::clusters::dial::{self, BRIEF, Login};
use crate::clusters::wait::{Fault, Result};
use rustls::pki_types::ServerName;
use steading_planner::talos_import::{Node, Seen};
use steading_talos_api::resources::{ACTIVE, EXTENSIONS, MACHINE_CONFIG};
use steading_talos_api::{MachineConfigSpec, PORT};
use steading_talos_config::Talosconfig;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Returns it with no machine yet, and its MAC addresses. A fault reads on from its address.
pub async fn visit_node(talosconfig: &Talosconfig, host: &str) -> Result<(Node, Vec<String>)> {
    let Talosconfig { ca, certificate, key, .. } = talosconfig.clone();
    let tls = dial::mutual(Login { ca, certificate, key, ..Default::default() })?;
    let connect = async {
        let stream = TcpStream::connect((host, PORT)).await?;
        let (address, name) = (stream.peer_addr()?.ip(), ServerName::try_from(host.to_owned())?);
        anyhow::Ok((address, tls.connect(name, stream).await?))
    };
    let connected = timeout(BRIEF, connect).await.unwrap_or_else(|late| Err(late.into()));
    let (address, stream) = connected.map_err(|why| Fault::Failed(format!("cannot be reached: {why}")))?;
    let channel = channel(Box::new(stream)).await?;
    let read = async {
        let stored: MachineConfigSpec = spec(channel.clone(), MACHINE_CONFIG, ACTIVE).await?;
        let version = machine(channel.clone()).version(()).await?.into_inner().messages.pop().unwrap_or_default();
        let (extensions, links) = (list(channel.clone(), EXTENSIONS).await?, list(channel.clone(), LINKS).await?);
        let of_each = |key| extensions.iter().filter_map(move |yaml| field(yaml, &["metadata", key]));
        let seen = Seen {
            version: version.version.map(|version| version.tag),
            hostname: Some(node_name(channel.clone()).await?),
            schematic: Some(schematic_of(&extensions)),
            extensions: of_each("name").collect(),
            schematics: of_each("extraInfo").collect(),
        };
        let config = String::from_utf8_lossy(&stored.yaml_marshalled).into_owned();
        let macs = links.iter().filter_map(|link| field(link, &["hardwareAddr"])).filter(|mac| !mac.is_empty());
        Ok((Node { machine: String::new(), address: address.to_string(), config, seen }, macs.collect()))
    };
    Ok(within(BRIEF, read).await?)
}
