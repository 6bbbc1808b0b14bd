//! Dialling a server from the leader. The address is always the cloud's word for one of our own servers' ports, and
//! never a guest's or a caller's.

use super::rules;
use crate::Controller;
use crate::guests::Tunnel;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use steading_driver::Driver;
use steading_model::cloud_of;
use steading_model::state::Stack;
use steading_model::target::Object;
use tokio::time::Instant;
use tonic::Status;

/// A booting node is dialled many times a second, which must not cost as many calls to the cloud.
const ADDRESS_LIFE: Duration = Duration::from_secs(10);

/// By ID and generation, with when the cloud said so.
type Known = BTreeMap<(String, u64), (Vec<IpAddr>, Instant)>;

#[derive(Default)]
pub struct KnownAddresses(Mutex<Known>);

impl KnownAddresses {
    fn fresh(&self) -> MutexGuard<'_, Known> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, (_, noted)| noted.elapsed() < ADDRESS_LIFE);
        all
    }
}

/// Of a running server. The first is the likeliest to be reached from outside.
pub async fn addresses(controller: &Controller, stack: &Stack, server: &Object) -> Result<Vec<IpAddr>, Status> {
    let (known, key) = (&controller.clouds.known_addresses, (server.id.clone(), server.generation));
    if let Some((addresses, _)) = known.fresh().get(&key) {
        return Ok(addresses.clone());
    }
    let (_, site) = cloud_of(&server.host).unwrap_or_default();
    let asked = super::driver(controller, stack, site)?.addresses(server).await;
    let addresses = asked.map_err(|error| Status::failed_precondition(error.to_string()))?;
    if !addresses.is_empty() {
        known.fresh().insert(key, (addresses.clone(), Instant::now()));
    }
    Ok(addresses)
}

pub async fn dial(controller: &Controller, stack: &Stack, server: &Object, port: u16) -> Result<Tunnel, Status> {
    let none = || Status::failed_precondition("the server has no address that a controller may dial");
    let address = SocketAddr::new(*addresses(controller, stack, server).await?.first().ok_or_else(none)?, port);
    Tunnel::direct(address).await.map_err(|error| {
        // A security group drops what it does not admit, so a refusal is the guest's.
        Status::failed_precondition(if error.kind() == ErrorKind::ConnectionRefused {
            format!("nothing listens on {address}")
        } else {
            let obstacle = rules::obstacle(stack.target(), server, address).map(|why| format!("; {why}"));
            format!(
                "controller {} cannot connect to {address}: {error}{}",
                controller.name,
                obstacle.unwrap_or_default()
            )
        })
    })
}
