//! What `steading doctor` says of a node.

use crate::inventory::emulation;
use crate::node::{Node, Result};
use steading_model::inventory::{Finding, Severity};

pub async fn examine(node: &Node) -> Vec<Finding> {
    findings(node).await.unwrap_or_else(|error| {
        let help = "`systemctl status pve-cluster pvedaemon pveproxy` shows whether Proxmox is running";
        vec![Finding::new(Severity::Fault, error.to_string(), help)]
    })
}

async fn findings(node: &Node) -> Result<Vec<Finding>> {
    let (members, standing, token) = (node.members()?, node.standing().await?, node.token_id().await?);
    let greeting =
        format!("Proxmox VE {} answers on the node {}, to the token {token}", standing.version, members.name);
    let mut findings = vec![Finding::new(Severity::Ok, greeting, "")];
    if !standing.missing.is_empty() {
        let help = "add them to its role, or leave out --proxmox-token-file so that the agent makes its own";
        findings.push(Finding::new(
            Severity::Fault,
            format!("the token lacks {} on /", standing.missing.join(", ")),
            help,
        ));
    }
    if !members.quorate {
        let help = "nothing can be changed until enough nodes are back; `pvecm status` shows them";
        findings.push(Finding::new(Severity::Fault, "the Proxmox cluster has lost quorum", help));
    }
    findings.push(match node.storages(&members.name).await?.all.iter().find(|found| found.usual) {
        Some(usual) => {
            Finding::new(Severity::Ok, format!("disks go to the storage {} by default", usual.platform_name), "")
        }
        None => Finding::new(Severity::Fault, "no active storage takes disk images", "`pvesm status` shows them"),
    });
    if let Some(why) = emulation(&node.status(&members.name).await?) {
        let help = "turn virtualisation on in the firmware";
        findings.push(Finding::new(Severity::Notice, format!("machines are emulated, and so slow: {why}"), help));
    }
    Ok(findings)
}
