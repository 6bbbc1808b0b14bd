//! Moving in and out: describing what could be adopted, and the keys that go with what is handed back.

use super::lookup;
use crate::seal::Label;
use crate::{Controller, clouds, ssh};
use std::collections::BTreeMap;
use steading_model::cloud_host;
use steading_model::inventory::Query;
use steading_model::state::Stack;
use steading_model::target::{ClusterData, Object, cluster::Distribution};
use steading_proto::rpc::{DescribeRequest, Descriptions, Keys, plan_request::Goal};
use tonic::Status;

pub async fn describe(controller: &Controller, request: DescribeRequest) -> Result<Descriptions, Status> {
    let state = controller.store.read().await?;
    if let Some(host) = request.hosts.iter().find(|host| !state.hosts.contains_key(*host)) {
        return Err(Status::not_found(format!("there is no host named `{host}`; `steading host list` shows them")));
    }
    let hosts = state.hosts.keys().filter(|host| request.all_hosts || request.hosts.contains(host));
    let logins: BTreeMap<_, _> =
        request.clouds.iter().map(|(site, login)| (cloud_host(&request.stack, site), login)).collect();
    let places = hosts.chain(logins.keys()).cloned().collect();
    let (describe_all, describe) = (request.machines.is_empty(), request.machines.clone());
    let query = Query { describe, describe_all, for_plan: true, ..Default::default() };
    let inventories = clouds::ask(controller, &state, places, &logins, &query).await;
    let descriptions =
        steading_planner::descriptions(steading_planner::World { state: &state, inventories: &inventories });
    let silent = inventories.into_iter().filter_map(|(place, seen)| Some((place, seen.err()?)));
    Ok(Descriptions { descriptions, silent: silent.collect() })
}

pub async fn keys(controller: &Controller, goal: Option<Goal>) -> Result<Keys, Status> {
    let state = controller.store.read().await?;
    let (stack, leaving): (_, Vec<_>) = match &goal {
        Some(Goal::Release(name)) => {
            lookup::stack(&state, name).map(|stack| (stack, stack.target().objects.values().collect()))?
        }
        Some(Goal::Forget(name)) => lookup::machine(&state, name).map(|(stack, machine)| (stack, vec![machine]))?,
        _ => return Err(Status::invalid_argument("only what is handed back comes with its keys")),
    };
    let mut files = BTreeMap::new();
    let mut machines = leaving.iter().filter_map(|object| object.machine());
    if machines.any(|machine| (machine.cloud_init || machine.ignition) && !machine.runs_talos()) {
        let key = ssh::private_key(controller, stack).map_err(|error| Status::internal(format!("{error:#}")))?;
        files.insert("ssh-key".into(), key);
    }
    for object in leaving {
        // A secret that is gone cannot be lost any more.
        files.extend(ssh::given_key(controller, object).ok().flatten().map(|(name, key)| (format!("key-{name}"), key)));
        files.extend(cluster_secrets(controller, stack, object)?);
    }
    Ok(Keys { stack_id: stack.target().id.clone(), files })
}

/// A file's name and its content.
fn cluster_secrets(
    controller: &Controller,
    stack: &Stack,
    object: &Object,
) -> Result<Option<(String, String)>, Status> {
    let distribution = object.cluster().and_then(|cluster| cluster.distribution.as_ref());
    let Some((distribution, stored)) = distribution.zip(stack.target().clusters.get(&object.id)) else {
        return Ok(None);
    };
    let data: ClusterData = controller.sealer.open_message(Label::Cluster { id: &object.id }, &stored.sealed)?;
    let file = match distribution {
        Distribution::Talos(_) => "secrets.yaml",
        Distribution::K0s(_) => "ca.pem",
        Distribution::Okd(_) => "kubeconfig",
    };
    Ok(Some((format!("{}-{file}", object.name), data.secrets)))
}
