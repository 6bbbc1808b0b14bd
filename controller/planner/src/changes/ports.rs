//! A running machine takes only as many new disks and NICs as it has free ports.

use super::revision::Revision;
use crate::describe::Edit;
use crate::draft::Draft;
use steading_model::target::Object;

pub(super) fn check(draft: &Draft<'_>, prior: &Object, object: &Object, revision: &mut Revision) {
    let free = draft.seen.machine(prior).and_then(|found| found.free_ports);
    let (Some(free), Some(old), Some(new)) = (free, prior.machine(), object.machine()) else { return };
    let disks = new.extra_disks.iter().filter(|disk| old.extra_disks.iter().all(|had| had.id != disk.id));
    let nics = new.nics.iter().filter(|nic| old.nics.iter().all(|had| had.name != nic.name));
    let disks = disks.map(|disk| format!("extra_disks.{}", disk.name));
    let added: Vec<_> = disks.chain(nics.map(|nic| nic.key("network"))).collect();
    if added.len() <= free as usize {
        return;
    }
    let additions = revision.edits.iter_mut().filter(|(detail, _)| added.contains(&detail.key));
    additions.for_each(|(_, edit)| *edit = Edit::Restart);
    revision
        .notes
        .push(format!("it has free ports for {free} of its {} new disks and NICs until a restart", added.len()));
}
