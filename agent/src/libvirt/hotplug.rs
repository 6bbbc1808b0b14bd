//! Changing a machine as it runs, to match a saved definition that is right already.

use super::comparison::{Comparison, Fix};
use super::definition::{self, Part};
use super::device_xml::IOTHREAD;
use super::job::Job;
use super::notes::TAGS;
use super::tree::{Element, element};
use super::{Fault, ffi, slots};
use virt::domain::Domain;
use virt::sys;

const LIVE: u32 = sys::VIR_DOMAIN_AFFECT_LIVE;

pub fn catch_up(domain: &Domain, job: &Job, comparison: &Comparison<'_>) -> Result<(), Fault> {
    let read = || Ok::<_, Fault>(definition::live(domain)?.map(|live| comparison.prepare(live)));
    let saved = definition::saved(domain)?;
    for mismatch in read()?.iter().flat_map(|live| comparison.mismatches(live)) {
        let Some(live) = read()? else { break };
        let applied = match &mismatch.fix {
            fix if !comparison.is_live(fix, &live) => {
                job.remark(format!("{} changes at its next restart", mismatch.key));
                Ok(())
            }
            Fix::Add(part) => plug(domain, part, &saved, &live),
            Fix::Change(nic, _) => {
                let mut edited = live.clone();
                comparison.apply(&mismatch.fix, &mut edited);
                reconnect(domain, [&live, &edited, &saved].map(|definition| nic.find(definition)))
            }
            Fix::Set(aspect) if aspect.key == TAGS.name => TAGS.write(domain, &mismatch.wanted, LIVE),
            Fix::Set(_) => describe(domain, &mismatch.wanted),
            Fix::Remove(_) => Ok(()),
        };
        applied.map_err(|fault| fault.while_doing(&format!("cannot change {} as the machine runs", mismatch.key)))?;
    }
    Ok(())
}

fn describe(domain: &Domain, description: &str) -> Result<(), Fault> {
    Ok(domain.set_metadata(sys::VIR_DOMAIN_METADATA_DESCRIPTION as i32, Some(description), None, None, LIVE)?)
}

fn plug(domain: &Domain, part: &Part, saved: &Element, live: &Element) -> Result<(), Fault> {
    let controllers = slots::unplugged_controllers(saved, live).into_iter().filter(|_| matches!(part, Part::Disk(..)));
    let devices: Vec<_> = controllers.chain(part.find(saved)).collect();
    if devices.iter().any(|device| slots::uses_thread(device)) && live.find("iothreads").is_none() {
        ffi::add_iothread(domain, IOTHREAD)?;
    }
    devices.into_iter().try_for_each(|device| Ok(domain.attach_device_flags(&device.to_string(), LIVE)?))
}

/// The link goes down in between, so that the guest asks for a new lease.
fn reconnect(domain: &Domain, nic: [Option<&Element>; 3]) -> Result<(), Fault> {
    let [Some(before), Some(after), Some(saved)] = nic else { return Ok(()) };
    let update = |nic: &Element, link: &Element| {
        let mut nic = nic.clone();
        nic.remove("alias");
        nic.copy(link, "link");
        domain.update_device_flags(&nic.to_string(), LIVE)
    };
    update(before, &element("interface").child(element("link").with("state", "down")))?;
    Ok(update(after, saved).inspect_err(|_| drop(update(before, saved)))?)
}
