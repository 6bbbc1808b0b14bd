//! Taking things over and handing them back. Only marks are written or erased.

use crate::api::{Method, Resource, Tolerate};
use crate::machine::Job;
use crate::mark::{self, Described, owned};
use crate::resources::{BINDING, Network, SecurityGroup, ServerGroup, Volume};
use crate::survey::Kind;
use crate::{OpenStack, Result, network, not_for_a_cloud};
use futures::future::try_join_all;
use serde_json::{Value, json};
use steading_driver::{DriverError, Step};
use steading_model::target::{Handover, Object, object::Body};

/// What was adopted is never made again.
pub fn gone(noun: &str, id: &str) -> DriverError {
    DriverError::Failed(format!("the {noun} {id} is gone or has lost its mark, and what is adopted is never made anew"))
}

impl OpenStack {
    pub(crate) async fn set_or_erase_marks(&self, step: &Step<'_>) -> Result<()> {
        let object = step.object();
        match (object.machine(), object.handover()) {
            (Some(_), Handover::Adopt) => Job::new(self, step)?.adopt().await,
            (Some(_), Handover::Release) => Job::new(self, step)?.release().await,
            (None, Handover::Adopt) => self.adopt(object).await,
            (None, Handover::Release) => self.release(step).await,
            (_, Handover::None) => Err(not_for_a_cloud(object)),
        }
    }

    pub(crate) async fn to_adopt<T: Resource>(&self, noun: &str, id: &str) -> Result<T> {
        self.api.get(id).await?.ok_or_else(|| DriverError::Failed(format!("the cloud has no {noun} {id}")))
    }

    async fn adopt(&self, object: &Object) -> Result<()> {
        let (noun, id) = (object.kind().replace('_', " "), &object.adopted);
        match object.body {
            Some(Body::Disk(_)) => self.mark_volume(id, object).await,
            Some(Body::Network(_)) => self.adopt_network(object, self.to_adopt(&noun, id).await?).await,
            Some(Body::SecurityGroup(_)) => {
                self.mark(&self.to_adopt::<SecurityGroup>(&noun, id).await?, &object.id, mark::ADOPTED).await
            }
            Some(Body::ServerGroup(_)) => self.to_adopt::<ServerGroup>(&noun, id).await.map(drop),
            _ => Err(not_for_a_cloud(object)),
        }
    }

    /// What has been added since the plan is not taken.
    async fn adopt_network(&self, object: &Object, found: Network) -> Result<()> {
        let survey = self.survey(&network::PARTS).await?;
        let planned = object.network().map_or(&[][..], |it| &it.gateways);
        let mut subnets = network::subnets_of(&survey, &found.id);
        subnets.retain(|it| network::gateway(it).is_some_and(|it| planned.contains(&it.to_string())));
        try_join_all(subnets.iter().map(|it| self.mark(*it, &object.id, ""))).await?;
        let mut routers = network::routers_on(&survey, &subnets).into_iter();
        let router = routers.find(|it| network::serves_only(&survey, it, &subnets));
        if let Some(router) = router.filter(|_| !network::outside(object).is_empty()) {
            self.mark(router, &object.id, "").await?;
        }
        self.mark(&found, &object.id, mark::ADOPTED).await
    }

    /// Of anything but a machine.
    pub(crate) async fn release(&self, step: &Step<'_>) -> Result<()> {
        let id = &step.object().id;
        match step.object().body {
            Some(Body::Disk(_)) => self.unmark_volumes(&self.survey(&[Kind::Volumes]).await?.volumes, id).await,
            Some(Body::Network(_)) => {
                let survey = self.survey(&network::PARTS).await?;
                self.unmark_all(&survey.ports, id).await?;
                self.unmark_all(&survey.routers, id).await?;
                self.unmark_all(&survey.subnets, id).await?;
                self.unmark_all(&survey.networks, id).await
            }
            Some(Body::SecurityGroup(_)) => self.unmark_all(&self.api.list::<SecurityGroup>(&[]).await?, id).await,
            Some(Body::ServerGroup(_)) => {
                if !step.object().is_adopted() {
                    step.remark("its name keeps the mark, since Nova cannot rename a server group");
                }
                Ok(())
            }
            _ => Err(not_for_a_cloud(step.object())),
        }
    }

    pub(crate) async fn mark<T: Described>(&self, it: &T, owner: &str, part: &str) -> Result<()> {
        let description = mark::after(it.description(), owner, part);
        if description != it.description() {
            self.api.update::<T>(it.id(), it.with_description(&description)).await?;
        }
        Ok(())
    }

    pub(crate) async fn unmark<T: Described>(&self, it: &T) -> Result<()> {
        if it.mark().is_some() {
            let fields = it.with_description(mark::split(it.description()).0);
            self.api.update::<T>(it.id(), fields).await.tolerate(&[404])?;
        }
        Ok(())
    }

    pub(crate) async fn unmark_all<T: Described>(&self, all: &[T], owner: &str) -> Result<()> {
        let marked = all.iter().filter(|it| it.mark().is_some_and(|mark| mark.owner == owner));
        try_join_all(marked.map(|it| self.unmark(it))).await.map(drop)
    }

    /// `owner` is the disk, or the machine that boots from it.
    pub(crate) async fn mark_volume(&self, id: &str, owner: &Object) -> Result<()> {
        let body = json!({"metadata": {mark::KEY: mark::text(&owner.id, &owner.stack), BINDING: id}});
        Ok(self.api.act::<Volume>(Method::POST, id, "/metadata", body).await.map(drop)?)
    }

    /// The mark goes first: without its binding, a copy of the volume would have it too.
    pub(crate) async fn unmark_volumes(&self, all: &[Volume], owner: &str) -> Result<()> {
        for volume in owned(all, owner) {
            for key in [mark::KEY, BINDING] {
                let part = format!("/metadata/{key}");
                self.api.act::<Volume>(Method::DELETE, &volume.id, &part, Value::Null).await.tolerate(&[404])?;
            }
        }
        Ok(())
    }
}
