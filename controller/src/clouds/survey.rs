//! The inventories of hosts and clouds together.

use crate::Controller;
use futures::future::join_all;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use steading_driver::Driver;
use steading_model::inventory::{Inventory, Query};
use steading_model::spec::Spec;
use steading_model::state::State;
use steading_model::target::CloudLogin;
use steading_model::{cloud_host, cloud_of, is_cloud};
use steading_planner::Inventories;
use tokio::time::timeout;

/// Someone is waiting for a status, and the other sites' machines should not be kept from them.
const LOOK_DEADLINE: Duration = Duration::from_secs(15);
/// A plan reads far more, and is worth less without it.
const PLAN_DEADLINE: Duration = Duration::from_secs(60);

/// Clouds are asked with their stored logins.
pub async fn survey(
    controller: &Controller,
    state: &State,
    places: impl IntoIterator<Item = String>,
    query: &Query,
) -> Inventories {
    ask(controller, state, places.into_iter().collect(), &BTreeMap::new(), query).await
}

/// Every host, and the stack's clouds. Those of the spec are asked with the logins that came with it.
pub async fn survey_for_plan(
    controller: &Controller,
    state: &State,
    stack: &str,
    spec: Option<&Spec>,
    query: &Query,
) -> Inventories {
    let declared = spec.iter().flat_map(|spec| &spec.clouds);
    let logins: BTreeMap<_, _> =
        declared.filter_map(|(site, cloud)| Some((cloud_host(stack, site), cloud.login.as_ref()?))).collect();
    let stored = state.stack(stack).into_iter().flat_map(super::of);
    let places = state.hosts.keys().chain(logins.keys()).cloned().chain(stored).collect();
    ask(controller, state, places, &logins, query).await
}

/// Clouds that `logins` lacks are asked with their stored ones.
pub async fn ask(
    controller: &Controller,
    state: &State,
    places: BTreeSet<String>,
    logins: &BTreeMap<String, &CloudLogin>,
    query: &Query,
) -> Inventories {
    let (clouds, hosts): (Vec<_>, Vec<_>) = places.into_iter().partition(|place| is_cloud(place));
    let observing = clouds.iter().map(|cloud| observe(controller, state, cloud, logins.get(cloud).copied(), query));
    let (seen, mut inventories) = tokio::join!(join_all(observing), controller.links.observe(&hosts, query));
    inventories.extend(clouds.into_iter().zip(seen));
    inventories
}

async fn observe(
    controller: &Controller,
    state: &State,
    cloud: &str,
    login: Option<&CloudLogin>,
    query: &Query,
) -> Result<Inventory, String> {
    let (stack, site) = cloud_of(cloud).unwrap_or_default();
    let stack = state.stack(stack);
    let driver = match (login, stack) {
        (Some(login), _) => controller.clouds.driver_for(login),
        (None, Some(stack)) => super::driver(controller, stack, site).map_err(|it| it.message().to_owned())?,
        (None, None) => return Err("no login is known for it".into()),
    };
    let objects = stack.iter().flat_map(|stack| stack.target().objects.values());
    let objects: Vec<_> = objects.filter(|object| object.place() == cloud).collect();
    let deadline = if query.for_plan { PLAN_DEADLINE } else { LOOK_DEADLINE };
    match timeout(deadline, driver.observe(query, &objects)).await {
        Ok(seen) => seen.map_err(|error| error.to_string()),
        Err(_) => Err(format!("the cloud did not answer within {} s", deadline.as_secs())),
    }
}
