//! Freezing a guest's file systems, so that they never stay frozen.

use super::notes::Metadata;
use super::{Context, Fault, definition, ffi};
use std::sync::mpsc::Receiver;
use std::thread::sleep;
use std::time::Duration;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::sys;

/// Names the controllers whose agent froze it. Only the running definition has it, so it ends with the guest.
const FROZEN: Metadata = Metadata { name: "frozen", namespace: "urn:steading:frozen:1" };
/// libvirt would wait for ever, and not even `machine stop --force` could get at the machine.
const FREEZE_PATIENCE_SECONDS: i32 = 60;
const RETRY_PAUSE: Duration = Duration::from_secs(3);
/// In libvirt's error when the guest agent has answered, and said no.
const REFUSAL: &str = "unable to execute QEMU agent command";

/// For a caller that holds the domain's lock. `work` is done also if the guest will not freeze.
pub fn while_frozen(context: &Context, domain: &Domain, work: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
    FROZEN.write(domain, &context.controller_set, sys::VIR_DOMAIN_AFFECT_LIVE)?;
    drop(ffi::freeze_file_systems(domain, FREEZE_PATIENCE_SECONDS));
    let done = work();
    if thaw(domain).is_err() {
        let _ = context.left_frozen.send(());
    }
    done
}

fn thaw(domain: &Domain) -> Result<(), Fault> {
    match ffi::thaw_file_systems(domain) {
        Err(fault) if !fault.0.to_string().contains(REFUSAL) => Err(fault),
        _ => FROZEN.erase(domain, sys::VIR_DOMAIN_AFFECT_LIVE),
    }
}

/// Thaws the guests that a killed agent has left frozen, and from then on those that did not answer in time.
pub fn keep_thawed(context: &Context, left_frozen: Receiver<()>) {
    for () in std::iter::once(()).chain(left_frozen) {
        while let Err(error) = context.connections.with(|libvirt| thaw_all(context, libvirt)) {
            tracing::debug!("a guest may still be frozen: {error}");
            sleep(RETRY_PAUSE);
        }
    }
}

/// One guest's silence does not keep the others frozen.
fn thaw_all(context: &Context, libvirt: &Connect) -> Result<(), Fault> {
    let thaw_if_ours = |domain: &Domain| {
        if definition::live(domain)?.and_then(|live| FROZEN.read(&live)).as_ref() != Some(&context.controller_set) {
            return Ok(());
        }
        context.domains.exclusive(&domain.uuid_string()?, |()| thaw(domain))
    };
    let running = libvirt.list_all_domains(sys::VIR_CONNECT_LIST_DOMAINS_ACTIVE)?;
    Vec::from_iter(running.iter().map(thaw_if_ours)).into_iter().collect()
}
