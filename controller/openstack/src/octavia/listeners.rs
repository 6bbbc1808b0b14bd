//! For each port: a listener, its pool, the pool's health monitor and its members.

use crate::api::{self, Method, Resource};
use crate::compare::{canonical, set};
use crate::resources::{Balancer, Listener, Member, Monitor, Pool};
use crate::survey::Survey;
use crate::{OpenStack, Result};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_model::target::{self, Check};

/// Octavia's 50 s would cut Kubernetes's watches and shells.
const IDLE_MILLISECONDS: u32 = 60 * 60 * 1000;

/// What one port is to do.
pub struct Service {
    port: u32,
    check: Check,
    members: Vec<Value>,
}

impl Service {
    pub fn new(survey: &Survey, network: &str, wish: &target::Listener, addresses: &BTreeMap<String, IpAddr>) -> Self {
        let member = |backend: &target::Backend| {
            let address = addresses.get(&backend.id)?.to_string();
            let mut fields = json!({"name": backend.name, "address": address, "protocol_port": wish.to_port});
            // It must be given a leg on any other network of the project's.
            let is_own = |id: &String| survey.networks.iter().any(|it| it.id == *id && it.project_id == survey.project);
            let ports = crate::mark::owned(&survey.ports, &backend.id).into_iter();
            let mut fixed = ports
                .filter(|port| port.network_id != network && is_own(&port.network_id))
                .flat_map(|port| &port.fixed_ips);
            fixed
                .find(|it| canonical(&it.ip_address) == address)
                .inspect(|it| fields["subnet_id"] = json!(it.subnet_id));
            Some(fields)
        };
        Self { port: wish.port, check: wish.check(), members: wish.backends.iter().filter_map(member).collect() }
    }

    fn listener(&self) -> Value {
        json!({
            "name": format!("port-{}", self.port),
            "protocol": "TCP",
            "protocol_port": self.port,
            "timeout_client_data": IDLE_MILLISECONDS,
            "timeout_member_data": IDLE_MILLISECONDS,
        })
    }

    fn pool(&self) -> Value {
        json!({"name": format!("port-{}", self.port), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"})
    }

    fn monitor(&self) -> Value {
        let kind = match self.check {
            Check::Tcp => "TCP",
            Check::Tls => "TLS-HELLO",
            Check::Readyz => "HTTPS",
        };
        let fields = json!({"type": kind, "delay": 3, "timeout": 2, "max_retries": 1, "max_retries_down": 2});
        if self.check == Check::Readyz { with(fields, "url_path", "/readyz") } else { fields }
    }

    /// The listener with all its parts, for a new load balancer.
    pub fn whole(&self) -> Value {
        let pool = with(with(self.pool(), "healthmonitor", self.monitor()), "members", self.members.clone());
        with(self.listener(), "default_pool", pool)
    }
}

fn with(mut fields: Value, key: &str, value: impl Into<Value>) -> Value {
    fields[key] = value.into();
    fields
}

impl OpenStack {
    pub(super) async fn ensure_listeners(&self, balancer: &Balancer, services: &[Service]) -> Result<()> {
        let mut kept = Vec::new();
        for link in &balancer.listeners {
            let Some(found) = self.api.get::<Listener>(&link.id).await? else { continue };
            if found.protocol == "TCP" && services.iter().any(|service| service.port == found.protocol_port) {
                kept.push(found);
            } else {
                self.change(balancer, self.api.delete::<Listener>(&found.id).await).await?;
            }
        }
        for pool in balancer.pools.iter().filter(|pool| kept.iter().all(|it| it.default_pool_id != pool.id)) {
            self.change(balancer, self.api.delete::<Pool>(&pool.id).await).await?;
        }
        for service in services {
            let listener = match kept.iter().find(|it| it.protocol_port == service.port) {
                Some(found) => found.clone(),
                None => self.add(balancer, with(service.listener(), "loadbalancer_id", &*balancer.id)).await?,
            };
            let found = if listener.default_pool_id.is_empty() {
                None
            } else {
                self.api.get(&listener.default_pool_id).await?
            };
            let pool: Pool = match found {
                Some(found) => found,
                None => self.add(balancer, with(service.pool(), "listener_id", listener.id)).await?,
            };
            self.ensure_monitor(balancer, &pool, service).await?;
            self.ensure_members(balancer, &pool, service).await?;
        }
        Ok(())
    }

    async fn ensure_monitor(&self, balancer: &Balancer, pool: &Pool, service: &Service) -> Result<()> {
        let wanted = service.monitor();
        if !pool.healthmonitor_id.is_empty()
            && let Some(found) = self.api.get::<Monitor>(&pool.healthmonitor_id).await?
        {
            if wanted["type"] == found.r#type && wanted["url_path"].as_str().is_none_or(|it| it == found.url_path) {
                return Ok(());
            }
            self.change(balancer, self.api.delete::<Monitor>(&found.id).await).await?;
        }
        self.add::<Monitor>(balancer, with(wanted, "pool_id", &*pool.id)).await.map(drop)
    }

    /// One call replaces the list, and leaves the members that stay as they are.
    async fn ensure_members(&self, balancer: &Balancer, pool: &Pool, service: &Service) -> Result<()> {
        let path = format!("{}/{}/members", Pool::PATH, pool.id);
        let all = self.api.list_at::<Member>(&path, &[]).await?;
        let found = all.iter().filter(|it| it.provisioning_status != "DELETED");
        let found = found.map(|it| format!("{} {}", json!(canonical(&it.address)), it.protocol_port));
        if set(found) != set(service.members.iter().map(|it| format!("{} {}", it["address"], it["protocol_port"]))) {
            let sent = self.api.call(Member::SERVICE, Method::PUT, &path, json!({"members": service.members})).await;
            self.change(balancer, sent).await?;
        }
        Ok(())
    }

    async fn add<T: Resource>(&self, balancer: &Balancer, fields: Value) -> Result<T> {
        self.change(balancer, self.api.create(fields).await).await
    }

    /// Waits until a change that was sent has been made.
    async fn change<T>(&self, balancer: &Balancer, sent: std::result::Result<T, api::ApiError>) -> Result<T> {
        let answer = sent.map_err(api::ApiError::busy_if_conflict)?;
        self.await_balancer(&balancer.id).await.map(|_| answer)
    }
}
