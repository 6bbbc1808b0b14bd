//! Live migration, which the two libvirt daemons carry out between themselves, also if this agent dies.
//!
//! If the link breaks at the very end, libvirt can leave the machine running on both hosts. So it arrives paused, and
//! is resumed only once this host has recorded that its own copy is out of date.

use super::departure;
use super::fence::Fence;
use super::roles::Role;
use super::witness::{self, Witness};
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
use virt::domain::{Domain, JobStats, MigrateParameters};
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

type Thread = JoinHandle<Result<(), Fault>>;

/// Those that this process has begun or taken over, by the machine's ID and generation.
#[derive(Default)]
pub struct Migrations(Mutex<BTreeMap<(String, u64), Thread>>);

/// Nobody is there to answer a prompt.
fn unattended(uri: &str) -> String {
    format!("{uri}?no_tty=1")
}

pub fn can_reach(uri: &str) -> bool {
    check_migration_uri(uri).is_ok() && Connect::open(Some(&unattended(uri))).is_ok()
}

/// Returns when the migration has ended, or has been given up because the link is broken.
fn watch(domain: &Domain, witness: Result<Witness, Fault>, has_ended: impl Fn() -> bool) -> Result<(), Fault> {
    let watched = witness.and_then(|witness| {
        loop {
            let has_ended = has_ended();
            witness.check()?;
            if has_ended {
                return Ok(());
            }
            sleep(REPORT_INTERVAL);
        }
    });
    if watched.is_err() && !has_ended() {
        witness::give_up(domain);
    }
    watched
}

fn migrate(domain: &Domain, uri: &str, parameters: MigrateParameters) -> Result<(), Fault> {
    let witness = Witness::call(uri)?;
    std::thread::scope(|scope| {
        let call = scope.spawn(|| domain.migrate_to_uri3(Some(uri), parameters, FLAGS));
        let link = watch(domain, Ok(witness), || call.is_finished());
        match call.join() {
            Ok(Err(error)) => link.and(Err(Fault::failed(format!("the migration failed: {}", error.message().trim())))),
            _ => Ok(()),
        }
    })
}

fn is_at_work(job: &JobStats) -> bool {
    job.r#type != sys::VIR_DOMAIN_JOB_NONE as i32
}

/// Its calls last as long as the migration, so it has a connection to itself.
fn own_handle(own_uri: &str, object: &Object) -> Result<Domain, Fault> {
    Ok(Connect::open(Some(own_uri))?.lookup_domain_by_uuid_string(&object.id)?)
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
        let domain = own_handle(own_uri, object)?;
        let thread = std::thread::spawn(move || migrate(&domain, &unattended(&uri), parameters));
        self.threads().insert((object.id.clone(), object.generation), thread);
        Ok(())
    }

    /// Fails, once, if a migration has.
    pub fn follow(&self, own_uri: &str, libvirt: &Connect, object: &Object, uri: &str) -> Result<MoveStanding, Fault> {
        let (standing, failure) = self.look(&domains::existing(libvirt, object)?.0, object)?;
        let key = (object.id.clone(), object.generation);
        // An earlier process began it, and its witness ended with that.
        if standing.stage() == Stage::Migrating && !self.threads().contains_key(&key) {
            check_migration_uri(uri).map_err(Fault::failed)?;
            let (domain, uri) = (own_handle(own_uri, object)?, unattended(uri));
            let thread = std::thread::spawn(move || {
                watch(&domain, Witness::call(&uri), || !domain.job_info().is_ok_and(|job| is_at_work(&job)))
            });
            self.threads().insert(key, thread);
        }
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
            Ok(job) => Some(job).filter(is_at_work),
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
