//! A balancer that its cloud runs.

use super::picture::{Picture, Port};
use super::sight::{Health, Report};
use crate::clusters::wait::{Fault, Result, require};
use crate::{Controller, clouds};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use steading_driver::DriverError;
use steading_model::target::{Backend, Object};
use steading_openstack::OpenStack;

pub const NAME: &str = "Octavia";

fn driver(controller: &Controller, object: &Object) -> Result<Arc<OpenStack>> {
    let state = controller.store.latest();
    let site = object.load_balancer().and_then(|it| it.octavia()?.cloud.rsplit('/').next()).unwrap_or_default();
    let stack = state.stack(&object.stack).ok_or(Fault::NotYet("the stack is gone".into()))?;
    clouds::driver(controller, stack, site).map_err(|status| Fault::NotYet(status.message().into()))
}

fn fault(error: DriverError) -> Fault {
    let kind = if matches!(error, DriverError::Unavailable(_)) { Fault::NotYet } else { Fault::Failed };
    kind(format!("{:#}", anyhow::Error::from(error)))
}

fn report(picture: &Picture, addresses: Vec<IpAddr>) -> Report {
    let servers = picture.ports.iter().flat_map(|port| {
        port.servers.iter().filter_map(|it| Some(((port.port, it.id.clone()), (it.address?, Health::Unknown))))
    });
    Report { has_traffic: true, servers: servers.collect(), addresses }
}

/// A drained member is taken out, unless it is the last.
fn members(port: &Port) -> impl Iterator<Item = Backend> {
    let has_others = port.servers.iter().any(|server| !server.is_drained);
    let serving = port.servers.iter().filter(move |server| !(server.is_drained && has_others));
    serving.map(|server| Backend { id: server.id.clone(), name: server.name.clone(), address: String::new() })
}

pub async fn apply(controller: &Controller, picture: &Picture) -> Result<Report> {
    let mut object = picture.object.clone();
    let listeners = object.load_balancer_mut().into_iter().flat_map(|balancer| &mut balancer.listeners);
    for (listener, port) in listeners.zip(&picture.ports) {
        listener.backends = members(port).collect();
    }
    let addresses: BTreeMap<_, _> = picture.servers().filter_map(|it| Some((it.id.clone(), it.address?))).collect();
    let own = driver(controller, &object)?.ensure_load_balancer(&object, &addresses).await.map_err(fault)?;
    Ok(report(picture, own))
}

pub async fn look(controller: &Controller, picture: &Picture) -> Result<Report> {
    let own = driver(controller, &picture.object)?.load_balancer_addresses(&picture.object).await.map_err(fault)?;
    require(!own.is_empty(), "it is gone from its cloud")?;
    Ok(report(picture, own))
}

/// What is handed back only loses its mark.
pub async fn remove(controller: &Controller, object: &Object) -> Result<()> {
    let cloud = driver(controller, object)?;
    match object.tombstone {
        true => cloud.remove_load_balancer(object).await.map_err(fault),
        false => cloud.release_load_balancer(object).await.map_err(fault),
    }
}
