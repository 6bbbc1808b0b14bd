//! Snapshots, which are Proxmox's own and show in its web interface.

use crate::Proxmox;
use crate::node::{Loose, Method, Node, Parameters, Result, escape, parameters, says};
use crate::settings::disks::{EFI, TPM};
use crate::vm::Vm;
use crate::vm::drive::Drive;
use crate::vm::mark::SEED;
use steading_driver::{DriverError, SnapshotAction};
use steading_model::inventory::Snapshot;
use steading_model::target::Object;

pub async fn list_snapshots(node: &Node, vm: &Vm) -> Result<Vec<Snapshot>> {
    let entries = node.get(&vm.path("/snapshot")).await?;
    let real = entries.items().iter().filter(|entry| entry["name"] != "current");
    let mut snapshots: Vec<_> =
        real.map(|entry| Snapshot { name: entry["name"].text(), taken: entry["snaptime"].number() as i64 }).collect();
    // Two of one second are told apart by descent.
    let parent =
        |name: &String| entries.items().iter().find(|entry| entry["name"] == *name).map(|entry| entry["parent"].text());
    let depth = |name: &String| std::iter::successors(Some(name.clone()), parent).take(entries.items().len()).count();
    snapshots.sort_by_cached_key(|snapshot| (snapshot.taken, depth(&snapshot.name)));
    Ok(snapshots)
}

pub async fn snapshot(proxmox: &Proxmox, machine: &Object, action: SnapshotAction<'_>) -> Result<Vec<Snapshot>> {
    let (node, mut vm) = (&proxmox.node, proxmox.existing(machine).await?);
    if action == SnapshotAction::List {
        return list_snapshots(node, &vm).await;
    }
    let _turn = proxmox.queues.for_vm(vm.vmid).await;
    node.await_tasks(&vm.node, vm.vmid, None).await?;
    node.reload(&mut vm).await?;
    let named = |name: &str, more: &str| vm.path(&format!("/snapshot/{}{more}", escape(name)));
    match action {
        SnapshotAction::Take(name) => {
            let taken =
                node.run(Method::POST, &vm.path("/snapshot"), &parameters([("snapname", &name)]), None, "").await;
            taken.map_err(explain)?;
        }
        SnapshotAction::Delete(name) => {
            drop(node.run(Method::DELETE, &named(name, ""), &Parameters::new(), None, "").await?)
        }
        SnapshotAction::RollBackTo(name) => {
            let path = named(name, "/rollback");
            let then = drives_in(node, &vm, name).await?;
            check_rewinds_only_ours(&vm, &then)?;
            // A disk that is newer than the snapshot is left unused, and is then known by its name alone.
            let mut mark = vm.with_volumes_noted();
            let is_newer = |drive: &Drive| then.iter().all(|old| old.volume() != drive.volume());
            [SEED, EFI, TPM]
                .into_iter()
                .filter_map(|key| vm.disk(key))
                .filter(is_newer)
                .for_each(|drive| mark.retire(&drive));
            if vm.disk(SEED).as_ref().is_some_and(is_newer) {
                mark.seeded.clear();
            }
            node.write_mark(&mut vm.clone(), &mark, Parameters::new()).await?;
            let start = parameters([("start", &u8::from(node.is_running(&vm).await?))]);
            node.run(Method::POST, &path, &start, None, "").await?;
            // The start is a task of its own.
            node.await_tasks(&vm.node, vm.vmid, None).await?;
        }
        SnapshotAction::List => {}
    }
    list_snapshots(node, &vm).await
}

async fn drives_in(node: &Node, vm: &Vm, snapshot: &str) -> Result<Vec<Drive>> {
    let config = node.call(Method::GET, &vm.path("/config"), &parameters([("snapshot", &snapshot)])).await?;
    Ok(config.as_object().into_iter().flatten().filter_map(|(slot, text)| Drive::parse(slot, &text.text())).collect())
}

/// Proxmox takes all of a VM's disks into a snapshot, and rolls all back.
fn check_rewinds_only_ours(vm: &Vm, drives: &[Drive]) -> Result<()> {
    let foreign = vm.foreign_volumes();
    let is_foreign = |volume: &str| foreign.iter().any(|drive| drive.volume() == volume);
    match drives
        .iter()
        .filter(|drive| drive.is_disk())
        .find(|drive| is_foreign(drive.volume()) || !drive.belongs_to(vm.vmid))
    {
        Some(drive) => {
            Err(DriverError::Failed(format!("that would also rewind {}, which Steading did not make", drive.volume())))
        }
        None => Ok(()),
    }
}

fn explain(error: DriverError) -> DriverError {
    if !says(&error, "snapshot feature is not available") {
        return error;
    }
    DriverError::Failed(
        "Proxmox cannot take a snapshot of a VM with a whole host disk, a raw file or a disk on thick LVM".into(),
    )
}
