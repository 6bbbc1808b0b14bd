//! Servers, with their ports, floating addresses and volumes.

mod birth;
mod comparison;
mod edits;
mod handover;
mod nics;
mod power;
mod removal;
mod state;

pub use comparison::compare;
pub use nics::{attached_ports, has_own_filter, is_on_own_network, port_of};
pub use state::real;

use crate::api::{Method, Tolerate};
use crate::mark::{Marked, owned};
use crate::resources::{Server, ServerName};
use crate::survey::{Kind, Survey};
use crate::wait::Wait;
use crate::{OpenStack, ROUNDS, Result, images, lock, unsettled};
use serde_json::{Value, json};
use steading_driver::{DriverError, Ensured, Step};
use steading_model::target::{self, Machine, Object};

/// A machine as it was planned for a cloud.
#[derive(Clone, Copy)]
pub struct Wish<'a> {
    pub object: &'a Object,
    pub machine: &'a Machine,
    pub server: &'a target::Server,
}

impl<'a> Wish<'a> {
    pub fn of(object: &'a Object) -> Result<Self> {
        let parts = object.machine().and_then(|machine| Some((machine, machine.server.as_ref()?)));
        let (machine, server) = parts.ok_or_else(|| crate::not_for_a_cloud(object))?;
        Ok(Self { object, machine, server })
    }
}

pub struct Job<'a> {
    cloud: &'a OpenStack,
    step: &'a Step<'a>,
    wish: Wish<'a>,
}

impl<'a> Job<'a> {
    pub fn new(cloud: &'a OpenStack, step: &'a Step<'a>) -> Result<Self> {
        Ok(Self { cloud, step, wish: Wish::of(step.object())? })
    }

    fn id(&self) -> &'a str {
        &self.wish.object.id
    }

    /// Returns whether a server is to be built.
    pub async fn stage(&self) -> Result<bool> {
        if self.wish.object.is_adopted() {
            return Ok(false);
        }
        if !self.step.task().complete && !images::is_uploaded(self.wish.machine) {
            return Ok(true);
        }
        let survey = self.cloud.survey(&[Kind::Servers, Kind::Ports, Kind::Volumes]).await?;
        let has_server = owned(&survey.servers, self.id()).iter().any(|server| !server.is_stillborn());
        let is_new = !has_server && survey.volume(self.id()).is_none_or(|volume| volume.status == "error");
        if is_new {
            self.cloud.stage_image(self.step, self.wish.machine).await?;
        }
        Ok(is_new)
    }

    /// Leaves out the lists that a machine which is being made for the first time has no use for.
    async fn survey(&self) -> Result<Survey> {
        let (Wish { machine, server, .. }, is_old) =
            (self.wish, self.step.task().complete || self.wish.object.is_adopted());
        let mut kinds = vec![Kind::Ports, Kind::Networks, Kind::SecurityGroups];
        kinds.extend(server.server_group.is_some().then_some(Kind::ServerGroups));
        kinds.extend((is_old || !server.floating_ip.is_empty()).then_some(Kind::FloatingIps));
        kinds.extend((is_old || server.boot_volume || !machine.extra_disks.is_empty()).then_some(Kind::Volumes));
        if !is_old {
            // Whole servers are slow to list, and ours would have its ports or its name.
            let (survey, names) =
                futures::try_join!(self.cloud.survey(&kinds), self.cloud.visible::<ServerName>(true))?;
            let has_namesake = names.iter().any(|it| it.name == self.wish.object.platform_name);
            if !has_namesake && owned(&survey.ports, self.id()).is_empty() {
                return Ok(survey);
            }
        }
        kinds.push(Kind::Servers);
        self.cloud.survey(&kinds).await
    }

    pub async fn ensure(&self) -> Result<Ensured> {
        let mut may_be_on_its_way = true;
        for _ in 0..ROUNDS {
            let survey = self.survey().await?;
            let all = owned(&survey.servers, self.id());
            let surplus = state::surplus(&survey, self.id(), self.step.task().complete);
            let ensured = if let Some(busy) = all.iter().find(|server| server.is_busy()) {
                self.await_rest(&busy.id, "the cloud to finish with the server").await?;
                None
            } else if !surplus.is_empty() {
                for server in surplus {
                    self.delete_server(&survey, server).await?;
                }
                None
            } else if let Some(server) = real(&survey, self.id()) {
                self.edit(&survey, server).await?
            } else if self.wish.object.is_adopted() {
                return Err(crate::handover::gone("server", &self.wish.object.adopted));
            } else if may_be_on_its_way && !owned(&survey.ports, self.id()).is_empty() {
                self.await_earlier_create().await?;
                None
            } else {
                self.create(&survey).await?
            };
            may_be_on_its_way = false;
            if let Some(ensured) = ensured {
                lock(&self.cloud.awaited_images).remove(self.id());
                return Ok(ensured);
            }
        }
        Err(unsettled(self.wish.object))
    }

    /// `None` if the server has gone.
    async fn await_rest(&self, id: &str, what: &str) -> Result<Option<Server>> {
        self.await_server(id, what, |server| !server.is_busy()).await
    }

    async fn await_server(&self, id: &str, what: &str, is_done: impl Fn(&Server) -> bool) -> Result<Option<Server>> {
        let mut wait = Wait::within(self.step, what);
        loop {
            match self.cloud.api.get::<Server>(id).await? {
                Some(server) if !is_done(&server) => wait.pause().await?,
                found => return Ok(found),
            }
        }
    }

    /// Has Nova do something, and returns the server when it has.
    async fn perform(&self, server: &Server, action: &str, arguments: Value, what: &str) -> Result<Server> {
        let sent = self.cloud.api.act::<Server>(Method::POST, &server.id, "/action", json!({action: arguments})).await;
        sent.map_err(state::refusal)?;
        // One that is recovering stays in ERROR until its task has ended.
        match self.await_server(&server.id, what, |server| !server.is_busy() && server.task.is_empty()).await? {
            Some(server) if server.status == "ERROR" => Err(server.failure()),
            found => found.ok_or_else(|| missing(self.wish.object)),
        }
    }
}

fn missing(object: &Object) -> DriverError {
    DriverError::Failed(format!("the server {} is not in the cloud", object.platform_name))
}

impl OpenStack {
    /// The server that is this machine, as it is now.
    pub(crate) async fn existing(&self, object: &Object) -> Result<Server> {
        let remembered = lock(&self.server_ids).get(&object.id).cloned();
        if let Some(id) = remembered
            && let Some(server) = self.api.get::<Server>(&id).await?.filter(|it| it.belongs_to(&object.id))
        {
            return Ok(server);
        }
        let survey = self.survey(&[Kind::Servers, Kind::Ports]).await?;
        let server = real(&survey, &object.id).ok_or_else(|| missing(object))?;
        self.remember(object, &server.id);
        Ok(server.clone())
    }

    pub(crate) fn remember(&self, object: &Object, server: &str) {
        lock(&self.server_ids).insert(object.id.clone(), server.into());
    }

    pub(crate) async fn read_console_log(&self, object: &Object, lines: usize) -> Result<String> {
        let request = json!({"os-getConsoleOutput": if lines == 0 { json!({}) } else { json!({"length": lines}) }});
        let server = self.existing(object).await?;
        let answer =
            self.api.act::<Server>(Method::POST, &server.id, "/action", request).await.tolerate(&[404, 409])?;
        let none =
            || DriverError::Failed(format!("the cloud has no console log of a server in state {}", server.status));
        Ok(answer.ok_or_else(none)?["output"].as_str().unwrap_or_default().into())
    }
}
