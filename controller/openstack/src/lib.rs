//! The driver for one OpenStack project in one region. The leader runs it.
//!
//! - `api` is the client, `resources` what it reads, and `survey` a round of listings.
//! - `mark` says what is ours, and `compare` how a thing differs from its object.
//! - `machine`, `network`, `security_groups`, `server_groups`, `volumes`, `images`, `floating` and `octavia` each make,
//!   edit and delete one kind of thing.
//! - `inventory` and `describing` only look, and `handover` only sets and erases marks.
#![forbid(unsafe_code)]

mod api;
mod compare;
mod describing;
mod floating;
mod handover;
mod images;
mod inventory;
mod keyed;
mod last_look;
mod machine;
mod mark;
mod network;
mod octavia;
mod resources;
mod security_groups;
mod server_groups;
mod survey;
mod volumes;
mod wait;

use api::Api;
use async_trait::async_trait;
use futures::future::join_all;
use keyed::Keyed;
use last_look::LastLook;
use machine::Job;
use resources::Server;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use steading_driver::{Driver, DriverError, Ensured, SnapshotAction, Step};
use steading_images::Cache;
use steading_model::inventory::{Finding, Inventory, Query, Severity, Snapshot};
use steading_model::target::{CloudLogin, Object, object::Body};
use survey::Kind;
use tokio::io::DuplexStream;

type Result<T> = std::result::Result<T, DriverError>;

/// How often one call looks at a thing and acts, before it concludes that something else is changing it too.
const ROUNDS: usize = 10;
/// A call mostly waits for the cloud, and the client has its own bound on requests.
const CALLS_IN_FLIGHT: usize = 256;

pub struct OpenStack {
    api: Api,
    images: Arc<Cache>,
    /// By object, for the things that two calls could both set out to make, or to join.
    turns: Keyed<()>,
    /// By stack and digest: how the upload ended, for those who waited for it.
    uploads_in_hand: Keyed<Option<Result<String>>>,
    /// By machine: the mark of the image that it is about to be built from.
    awaited_images: Mutex<BTreeMap<String, String>>,
    /// By machine: where its server was last found. It only saves a search.
    server_ids: Mutex<BTreeMap<String, String>>,
    last_look: LastLook,
}

impl OpenStack {
    /// It logs in when it is first used, and keeps its token and connections.
    pub fn new(login: &CloudLogin, images: Arc<Cache>) -> Self {
        Self {
            api: Api::new(login.clone()),
            images,
            turns: Keyed::default(),
            uploads_in_hand: Keyed::default(),
            awaited_images: Mutex::default(),
            server_ids: Mutex::default(),
            last_look: LastLook::default(),
        }
    }

    /// One request to Keystone, which fails only if no answer of any kind comes.
    pub async fn answers(&self) -> Result<()> {
        Ok(self.api.knock().await?)
    }

    async fn remove_machines(&self, steps: &[&Step<'_>], first: &Step<'_>) -> Result<Vec<Result<()>>> {
        let survey = async {
            match self.last_look.take(self.api.writes()) {
                Some(survey) => Ok(survey),
                None => self.survey(&last_look::KINDS).await,
            }
        };
        let (survey, mut images) = futures::try_join!(survey, self.stack_images(first))?;
        // Not even one that was uploaded for it before it was handed back.
        let adopted: Vec<&Server> = survey.servers.iter().filter(|it| it.is_adopted()).collect();
        images.retain(|image| adopted.iter().all(|server| server.image["id"] != image.id));
        let results = join_all(steps.iter().map(async |step| Job::new(self, step)?.remove(&survey).await)).await;
        self.delete_unused_images(first, images).await?;
        Ok(results)
    }

    async fn remove_other(&self, step: &Step<'_>) -> Result<()> {
        let object = step.object();
        let removed = match object.body {
            Some(Body::Disk(_)) => return self.remove_volumes(step, &self.survey(&[Kind::Volumes]).await?).await,
            Some(Body::Network(_)) => self.remove_network(object).await,
            Some(Body::SecurityGroup(_)) => self.remove_security_group(object).await,
            Some(Body::ServerGroup(_)) => self.remove_server_group(object).await,
            _ => Err(not_for_a_cloud(object)),
        };
        match removed {
            Err(DriverError::InUse { user, .. }) if object.is_adopted() => {
                step.remark(format!("it is handed back and not deleted, as it is used by {user}"));
                self.release(step).await
            }
            removed => removed,
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn not_for_a_cloud(object: &Object) -> DriverError {
    DriverError::Failed(format!("{} {} was not planned for OpenStack; apply again", object.kind(), object.name))
}

fn unsettled(object: &Object) -> DriverError {
    DriverError::Failed(format!(
        "{} {} does not stay as it is set; something else changes it",
        object.kind(),
        object.name
    ))
}

#[async_trait]
impl Driver for OpenStack {
    async fn observe(&self, query: &Query, objects: &[&Object]) -> Result<Inventory> {
        self.inventory(query, objects).await
    }

    /// Names are not checked, since OpenStack lets them repeat.
    async fn stage(&self, step: &Step<'_>) -> Result<bool> {
        if step.object().machine().is_some() { Job::new(self, step)?.stage().await } else { Ok(false) }
    }

    async fn ensure(&self, step: &Step<'_>) -> Result<Ensured> {
        let object = step.object();
        match object.body {
            Some(Body::Disk(_)) => return Ok(Ensured::WithMachine),
            Some(Body::Network(_)) => self.ensure_network(object).await?,
            Some(Body::SecurityGroup(_)) => self.ensure_security_group(object).await?,
            Some(Body::ServerGroup(_)) => self.ensure_server_group(object).await?,
            _ => return Job::new(self, step)?.ensure().await,
        }
        Ok(Ensured::Done)
    }

    async fn hand_over(&self, step: &Step<'_>) -> Result<()> {
        self.set_or_erase_marks(step).await
    }

    async fn stop(&self, step: &Step<'_>) -> Result<()> {
        Job::new(self, step)?.stop().await
    }

    async fn start(&self, step: &Step<'_>) -> Result<()> {
        Job::new(self, step)?.start().await
    }

    async fn remove(&self, steps: &[&Step<'_>]) -> Result<Vec<Result<String>>> {
        let results = match steps.first().filter(|first| first.object().machine().is_some()) {
            Some(first) => self.remove_machines(steps, first).await?,
            None => join_all(steps.iter().map(|step| self.remove_other(step))).await,
        };
        Ok(results.into_iter().map(|result| result.map(|()| String::new())).collect())
    }

    async fn snapshot(&self, _: &Object, _: SnapshotAction<'_>) -> Result<Vec<Snapshot>> {
        Err(DriverError::Failed(
            "OpenStack has no snapshot that a server can be rolled back to; `openstack server image create` makes an \
             image of one"
                .into(),
        ))
    }

    async fn addresses(&self, machine: &Object) -> Result<Vec<IpAddr>> {
        self.server_addresses(machine).await
    }

    async fn check_running(&self, machine: &Object) -> Result<()> {
        self.require_running(machine).await
    }

    async fn console(&self, machine: &Object) -> Result<DuplexStream> {
        let server = self.existing(machine).await?.id;
        Err(DriverError::Failed(format!(
            "Steading cannot attach to the console of an OpenStack server; `steading machine log {}` shows its output, \
             and `openstack console url show {server}` gives a link to it",
            machine.name
        )))
    }

    async fn console_log(&self, machine: &Object, lines: usize) -> Result<String> {
        self.read_console_log(machine, lines).await
    }

    fn calls_in_flight(&self) -> usize {
        CALLS_IN_FLIGHT
    }

    async fn diagnose(&self) -> Vec<Finding> {
        vec![match self.api.microversion().await {
            Ok(version) => Finding::new(Severity::Ok, format!("logged in; Nova speaks 2.{}", version.max(1)), ""),
            Err(error) => Finding::new(Severity::Fault, error.message, "correct clouds.yaml, and apply again"),
        }]
    }
}
