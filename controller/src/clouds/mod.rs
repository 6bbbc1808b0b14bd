//! OpenStack sites, which the leader drives itself.
//!
//! - `worker` stands in for an agent, so that rollout has no second path.
//! - `survey` reads inventories, also of clouds that only a spec has yet.
//! - `reach` dials servers, and `rules` says which security rule is in the way.

mod reach;
mod rules;
mod survey;
mod worker;

pub use reach::{addresses, dial};
pub use rules::explain_wait;
pub use survey::{ask, survey, survey_for_plan};
pub use worker::keep_working;

use crate::Controller;
use crate::rollout::assignment::task;
use crate::seal::{Label, Sealer};
use prost::Message;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use steading_images::Cache;
use steading_model::state::{Stack, State};
use steading_model::target::{CloudLogin, Object};
use steading_model::{cloud_host, is_cloud};
use steading_openstack::OpenStack;
use steading_planner::Plan;
use steading_worker::collection;
use tokio::time::Instant;
use tonic::Status;

/// Of a driver that nothing uses. It spans the reading of a plan.
const DRIVER_LIFE: Duration = Duration::from_secs(3600);

/// By encoded login, with the last use. A driver keeps its token and its connections.
type Drivers = BTreeMap<Vec<u8>, (Arc<OpenStack>, Instant)>;

pub struct Clouds {
    /// Images on their way to Glance. Each controller has its own.
    pub images: Arc<Cache>,
    drivers: Mutex<Drivers>,
    known_addresses: reach::KnownAddresses,
}

impl Clouds {
    pub fn open(image_folder: &Path) -> Result<Self, steading_images::Error> {
        let images = Arc::new(Cache::open(image_folder)?);
        Ok(Self { images, drivers: Mutex::default(), known_addresses: Default::default() })
    }

    fn driver_for(&self, login: &CloudLogin) -> Arc<OpenStack> {
        let mut drivers = self.drivers.lock().unwrap_or_else(PoisonError::into_inner);
        drivers.retain(|_, (driver, used)| Arc::strong_count(driver) > 1 || used.elapsed() < DRIVER_LIFE);
        let new = || (Arc::new(OpenStack::new(login, self.images.clone())), Instant::now());
        let (driver, used) = drivers.entry(login.encode_to_vec()).or_insert_with(new);
        *used = Instant::now();
        driver.clone()
    }
}

/// With the stored login.
pub fn driver(controller: &Controller, stack: &Stack, site: &str) -> Result<Arc<OpenStack>, Status> {
    let target = stack.target();
    let missing = || Status::not_found(format!("stack {} has nothing in an OpenStack site `{site}`", target.name));
    let sealed = &target.clouds.get(site).ok_or_else(missing)?.sealed;
    let login = controller.sealer.open_message(Label::CloudLogin { stack_id: &target.id, site }, sealed)?;
    Ok(controller.clouds.driver_for(&login))
}

/// Each as `STACK/SITE`.
pub fn of(stack: &Stack) -> impl Iterator<Item = String> {
    stack.target().clouds.keys().map(|site| cloud_host(&stack.target().name, site))
}

pub fn seal(sealer: &Sealer, stored: Option<&Stack>, plan: &mut Plan) {
    let target = plan.proposal.target.get_or_insert_default();
    for (site, cloud) in &mut target.clouds {
        if let Some(login) = plan.clouds.remove(site) {
            cloud.sealed = sealer.seal(Label::CloudLogin { stack_id: &target.id, site }, &login.encode_to_vec());
        } else if let Some(kept) = stored.and_then(|stack| stack.target().clouds.get(site)) {
            cloud.sealed.clone_from(&kept.sealed);
        }
    }
    // All clouds share one cache.
    let mut sent = std::collections::BTreeSet::new();
    plan.uploads.retain(|upload| !is_cloud(&upload.host) || sent.insert(upload.digest.clone()));
}

pub async fn keep_images_collected(controller: &Controller, age: Duration) {
    let images = &controller.clouds.images;
    let named_by = |state: &Arc<State>| {
        let tasks = state.all_stacks().filter(|stack| !stack.target().clouds.is_empty()).flat_map(|stack| {
            let is_server = |object: &&Object| is_cloud(&object.host) && object.machine().is_some();
            stack.target().objects.values().filter(is_server).map(|object| task(state, stack, object))
        });
        images.named_by(&tasks.collect::<Vec<_>>())
    };
    collection::keep_collected(images, age, controller.store.subscribe(), named_by).await;
}
