//! `steading-agent doctor`, which needs no controller. It changes nothing, and so can run beside the agent.

use crate::{CREDENTIALS_FILE, JOURNAL_FILE};
use std::path::Path;
use std::sync::Arc;
use steading_driver::Driver;
use steading_images::Cache;
use steading_model::inventory::{Finding, Severity};
use steading_model::target::Assignment;
use steading_proto::daemon::{StateLock, chain};
use steading_proto::identity::{CREDENTIALS, controller_set};
use steading_proto::link::checkup;
use steading_proto::rpc::Credentials;
use steading_proxmox::{Options, Proxmox};
use steading_worker::Journal;

fn fault(message: impl Into<String>, help: &str) -> Finding {
    Finding::new(Severity::Fault, message, help)
}

pub async fn doctor(directory: &Path, proxmox: Options) -> anyhow::Result<()> {
    let (mut findings, assignment) = examine_enrolment(directory).await;
    let scratch = tempfile::tempdir()?;
    match onlooker(directory, scratch.path(), proxmox) {
        Ok(driver) => findings.extend(steading_worker::examine(&*driver, &assignment).await),
        Err(error) => findings.push(fault(format!("the hypervisor was not checked: {error:#}"), "")),
    }
    for found in &findings {
        let help = if found.help.is_empty() { String::new() } else { format!("\n{:8}{}", "", found.help) };
        println!("{:7} {}{help}", found.severity(), found.message);
    }
    anyhow::ensure!(findings.iter().all(|found| found.severity() != Severity::Fault), "this host has faults");
    Ok(())
}

async fn examine_enrolment(directory: &Path) -> (Vec<Finding>, Arc<Assignment>) {
    let unenrolled = |message, help| (vec![fault(message, help)], Arc::default());
    let credentials: Credentials = match CREDENTIALS.read(&directory.join(CREDENTIALS_FILE)) {
        Ok(Some(credentials)) => credentials,
        Ok(None) => {
            let help = "`steading-agent join` enrols one, with a token from `steading token create agent`";
            return unenrolled(format!("{} holds no agent", directory.display()), help);
        }
        Err(error) => return unenrolled(chain(&error), "run this as root, or as the user that the agent runs as"),
    };
    let mut findings = checkup::folder(directory);
    if StateLock::holder(directory).is_none() {
        findings.push(fault("the agent is not running", "`systemctl start steading-agent`"));
    }
    findings.extend(checkup::certificate(&credentials));
    findings.extend(checkup::controllers(&credentials).await);
    match Journal::open(directory.join(JOURNAL_FILE), controller_set(&credentials.ca_certificate)) {
        Ok(journal) => (findings, journal.assignments().borrow().clone()),
        Err(error) => {
            findings.push(fault(chain(&error), "move it away; the controllers send the assignment again"));
            (findings, Arc::default())
        }
    }
}

/// A driver whose files are in `scratch`, since one that starts clears what it takes for a crash's leftovers.
fn onlooker(directory: &Path, scratch: &Path, proxmox: Options) -> anyhow::Result<Arc<dyn Driver>> {
    let images = Arc::new(Cache::open(&scratch.join("images"))?);
    if proxmox.is_on_node() {
        return Ok(Arc::new(Proxmox::onlooker(proxmox, directory, scratch, images)?));
    }
    // With no controllers of its own, it thaws no guest.
    crate::libvirt_driver(scratch, "", images)
}
