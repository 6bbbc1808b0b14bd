//! Live migration, which the two libvirt daemons carry out between themselves, also if this agent dies.
//!
//! If the link breaks at the very end, libvirt can leave the machine running on both hosts. So it arrives paused, and
//! is resumed only once this host has recorded that its own copy is out of date.

use super::departure;
use super::fence::Fence;
use super::roles::Role;
use crate::libvirt::definition::devices;
use crate::libvirt::power::has_left;
use crate::libvirt::tree::Element;
use crate::libvirt::{Fault, domains};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};
use steading_driver::DriverError;
use steading_driver::carrier::check_migration_uri;
use steading_model::target::Object;
use steading_proto::rpc::move_standing::Stage;
use steading_proto::rpc::{Manifest, MoveStanding};
use virt::connect::Connect;
use virt::domain::{Domain, MigrateParameters};
use virt::error::Error;
use virt::sys;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// The guest is paused until the end has been noticed.
const POLL: Duration = Duration::from_millis(5);
/// Not with synchronous writes, though a busy disk would then catch up sooner: a cut link would freeze the guest.
const FLAGS: u32 = sys::VIR_MIGRATE_LIVE
    | sys::VIR_MIGRATE_PEER2PEER
    | sys::VIR_MIGRATE_PERSIST_DEST
    | sys::VIR_MIGRATE_PAUSED
    | sys::VIR_MIGRATE_NON_SHARED_DISK
    | sys::VIR_MIGRATE_ABORT_ON_ERROR
    | sys::VIR_MIGRATE_AUTO_CONVERGE;

/// Seconds, and tries.
const WITNESS_KEEPALIVE: (i32, u32) = (2, 4);

type Thread = JoinHandle<Result<(), Fault>>;

/// Those that this process has begun, by the machine's ID and generation.
#[derive(Default)]
pub struct Migrations(Mutex<BTreeMap<(String, u64), Thread>>);

/// Nobody is there to answer a prompt.
fn unattended(uri: &str) -> String {
    format!("{uri}?no_tty=1")
}

pub fn can_reach(uri: &str) -> bool {
    check_migration_uri(uri).is_ok() && Connect::open(Some(&unattended(uri))).is_ok()
}

/// A failure is worth another attempt if the link was to blame. libvirt has many words for that, so a second
/// connection, which gives up sooner than libvirt's own, is kept as a witness.
fn migrate(domain: &Domain, uri: &str, parameters: MigrateParameters) -> Result<(), Fault> {
    let cut_off = |error: Error| DriverError::Unavailable(format!("the new host is out of reach: {}", error.message()));
    let witness = Connect::open(Some(uri)).map_err(cut_off)?;
    let _ = witness.set_keep_alive(WITNESS_KEEPALIVE.0, WITNESS_KEEPALIVE.1);
    domain.migrate_to_uri3(Some(uri), parameters, FLAGS).map_err(|error| match witness.lib_version() {
        Ok(_) => Fault::failed(format!("the migration failed: {}", error.message().trim())),
        Err(_) => cut_off(error).into(),
    })
}

impl Migrations {
    fn threads(&self) -> MutexGuard<'_, BTreeMap<(String, u64), Thread>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `manifest` is as the new host has it.
    pub fn begin(
        &self,
        own_uri: &str,
        libvirt: &Connect,
        object: &Object,
        manifest: Manifest,
        uri: String,
    ) -> Result<(), Fault> {
        let host = check_migration_uri(&uri).map_err(Fault::failed)?;
        let live = Element::parse(&manifest.live_definition)?;
        let disks = devices(&live).filter(|device| Role::of(object, device).is_some_and(|role| role.is_disk()));
        let parameters = MigrateParameters {
            migrate_disks: disks.map(|disk| disk.attribute("target", "dev")).collect(),
            dest_xml: Some(manifest.live_definition),
            persist_xml: Some(manifest.definition),
            // Otherwise the data goes to whatever the new host calls itself.
            uri: Some(format!("tcp://{host}")),
            ..Default::default()
        };
        if !domains::existing(libvirt, object)?.1.active {
            return Err(DriverError::Unavailable("it has just stopped".into()).into());
        }
        departure::hold(libvirt, object, Fence::Migrating)?;
        // The call lasts as long as the migration, so it has a connection to itself.
        let domain = Connect::open(Some(own_uri))?.lookup_domain_by_uuid_string(&object.id)?;
        let thread = std::thread::spawn(move || migrate(&domain, &unattended(&uri), parameters));
        self.threads().insert((object.id.clone(), object.generation), thread);
        Ok(())
    }

    /// Fails, once, if a migration has.
    pub fn follow(&self, libvirt: &Connect, object: &Object) -> Result<MoveStanding, Fault> {
        let (standing, failure) = self.look(&domains::existing(libvirt, object)?.0, object)?;
        failure.filter(|_| standing.stage() == Stage::Here).map_or(Ok(standing), Err)
    }

    pub fn look(&self, domain: &Domain, object: &Object) -> Result<(MoveStanding, Option<Fault>), Fault> {
        let at = |stage: Stage| MoveStanding { stage: stage.into(), ..Default::default() };
        match Fence::on(domain)? {
            Some(Fence::Migrating) => {}
            Some(Fence::Outdated) => return Ok((at(Stage::Gone), None)),
            _ => return Ok((at(Stage::Here), None)),
        }
        let (key, began) = ((object.id.clone(), object.generation), Instant::now());
        let has_ended = || self.threads().get(&key).map(JoinHandle::is_finished);
        while began.elapsed() < REPORT_INTERVAL && has_ended() != Some(true) && !has_left(domain)? {
            sleep(POLL);
        }
        // The job is looked at first: had it ended after the second look, the machine would seem to be here.
        let is_called = has_ended() == Some(false);
        let job = match domain.job_info() {
            Ok(job) => Some(job).filter(|job| job.r#type != sys::VIR_DOMAIN_JOB_NONE as i32),
            Err(_) if !domain.is_active()? => None,
            Err(error) => return Err(DriverError::Unavailable(error.message().into()).into()),
        };
        if has_left(domain)? {
            Fence::Outdated.set(domain, object)?;
            self.threads().remove(&key);
            return Ok((at(Stage::Gone), None));
        }
        if is_called || job.is_some() {
            let (done, total) = job.map_or((None, None), |job| (job.data_processed, job.data_total));
            let (bytes_done, bytes_total) = (done.min(total).unwrap_or(0), total.unwrap_or(0));
            return Ok((MoveStanding { bytes_done, bytes_total, ..at(Stage::Migrating) }, None));
        }
        let ended = self.threads().remove(&key).and_then(|thread| thread.join().ok());
        Ok((at(Stage::Here), ended.and_then(Result::err)))
    }
}
