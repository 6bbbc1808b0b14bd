//! Glance images. One that Steading uploads belongs to its stack, and goes with the last server that was built from it.

use crate::api::{Service, Tolerate};
use crate::mark::{self, Marked, owned};
use crate::resources::Image;
use crate::survey::Kind;
use crate::wait::Wait;
use crate::{OpenStack, Result, lock};
use serde_json::json;
use steading_driver::{DriverError, Step};
use steading_images::{Cached, Format};
use steading_model::target::{self, Machine, image::Source};
use steading_model::{GIB, Size};

impl Image {
    /// The least that a disk must hold for it, in bytes.
    pub fn disk(&self) -> u64 {
        (self.min_disk * GIB).max(self.virtual_size).max(self.size)
    }
}

pub fn is_uploaded(machine: &Machine) -> bool {
    matches!(machine.image.as_ref().and_then(|it| it.source.as_ref()), Some(Source::Path(_) | Source::Url(_)))
}

/// The mark's part is the digest, so a stack's images are listed by a property that has only the stack.
const STACK: &str = "steading_stack";

impl OpenStack {
    /// The usable images that have this name or ID.
    pub(crate) async fn find_images(&self, name: &str) -> Result<Vec<Image>> {
        let looks_like_id = name.len() == 36 && name.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
        let by_id = if looks_like_id { self.api.get::<Image>(name).await? } else { None };
        let found = match by_id {
            Some(image) => vec![image],
            None => {
                self.api.list::<Image>(&[("name", name)]).await?.iter().filter(|it| it.name == name).cloned().collect()
            }
        };
        Ok(found.into_iter().filter(|image| image.status == "active").collect())
    }

    /// Brings the image of a machine that is to be built into the cache, and keeps its upload from being deleted
    /// meanwhile along with a machine that this one replaces.
    pub(crate) async fn stage_image(&self, step: &Step<'_>, machine: &Machine) -> Result<()> {
        let Some(image) = machine.image.as_ref().filter(|_| is_uploaded(machine)) else { return Ok(()) };
        if let Some(upload) = self.earlier_upload(step, image).await? {
            lock(&self.awaited_images).insert(step.object().id.clone(), upload.steading_mark);
            return Ok(());
        }
        let cached = step.fetch(&self.images, image).await?;
        if machine.server.as_ref().is_some_and(|it| it.boot_volume) {
            steading_driver::boot_disk_size(machine, cached.virtual_size)?;
        } else if (1..cached.virtual_size).contains(&machine.disk_size) && !machine.disk_size_is_minimum {
            let (disk, image) = (Size(machine.disk_size), Size(cached.virtual_size));
            return Err(DriverError::Failed(format!(
                "the flavor's disk of {disk} cannot hold the image, which is {image}"
            )));
        }
        lock(&self.awaited_images).insert(step.object().id.clone(), mark::text(&step.task().stack_id, &cached.digest));
        Ok(())
    }

    /// What Glance has of an image that this controller lacks, as a new leader does.
    async fn earlier_upload(&self, step: &Step<'_>, image: &target::Image) -> Result<Option<Image>> {
        let digest = if image.digest.is_empty() { &step.task().pinned_digest } else { &image.digest };
        if digest.is_empty() || self.images.get(digest).is_some() {
            return Ok(None);
        }
        Ok(self.stack_images(step).await?.into_iter().find(|it| it.status == "active" && it.part() == digest))
    }

    /// The ID of what the machine's boot disk is made from.
    pub(crate) async fn provide_image(&self, step: &Step<'_>, machine: &Machine) -> Result<String> {
        let pinned = machine.server.as_ref().map_or("", |it| &it.image_id);
        match machine.image.as_ref().map(|image| (image, &image.source)) {
            Some((image, Some(Source::Path(_) | Source::Url(_)))) => match self.earlier_upload(step, image).await? {
                Some(upload) => Ok(upload.id),
                None => self.upload_once(step, &step.fetch(&self.images, image).await?).await,
            },
            Some((_, Some(Source::Glance(_)))) if !pinned.is_empty() => Ok(pinned.into()),
            Some((_, Some(Source::Glance(name)))) => {
                let newest = self.find_images(name).await?.into_iter().max_by(|a, b| a.created_at.cmp(&b.created_at));
                newest.map(|it| it.id).ok_or_else(|| DriverError::Failed(format!("Glance has no active image {name}")))
            }
            _ => Err(DriverError::Failed("a server needs an image from Glance, a file or a URL".into())),
        }
    }

    async fn upload_once(&self, step: &Step<'_>, cached: &Cached) -> Result<String> {
        let stack = &step.task().stack_id;
        step.doing("uploading the image");
        let mut outcome = self.uploads_in_hand.lock(&format!("{stack} {}", cached.digest)).await;
        if let Some(outcome) = &*outcome {
            return outcome.clone();
        }
        let mut same = self.stack_images(step).await?;
        same.retain(|image| image.part() == cached.digest);
        if let Some(whole) = same.iter().find(|image| image.status == "active") {
            return outcome.insert(Ok(whole.id.clone())).clone();
        }
        for broken in same {
            self.api.delete::<Image>(&broken.id).await?;
        }
        let uploaded = step.superseded.run_until_cancelled(self.upload(step, cached)).await;
        outcome.insert(uploaded.ok_or_else(Step::overtaken)?).clone()
    }

    async fn upload(&self, step: &Step<'_>, cached: &Cached) -> Result<String> {
        let (stack, hash) = (&step.task().stack_id, cached.digest.rsplit(':').next().unwrap_or_default());
        let fields = json!({
            "name": format!("{}-{hash:.12}", step.object().stack),
            "disk_format": if cached.format == Format::Qcow2 { "qcow2" } else { "raw" },
            "container_format": "bare",
            "visibility": "private",
            "min_disk": cached.virtual_size.div_ceil(GIB),
            "steading_mark": mark::text(stack, &cached.digest),
            STACK: stack,
        });
        let id = self.api.create::<Image>(fields).await?.id;
        self.api.upload(Service::Image, &format!("images/{id}/file"), &cached.path, cached.file_size).await?;
        let mut wait = Wait::within(step, "Glance to store the image");
        loop {
            match self.api.get::<Image>(&id).await?.map_or("deleted".into(), |it| it.status).as_str() {
                "active" => return Ok(id),
                "saving" | "uploading" | "importing" => wait.pause().await?,
                status => return Err(DriverError::Failed(format!("the uploaded image is in state {status}"))),
            }
        }
    }

    /// Those that Steading has uploaded for the step's stack.
    pub(crate) async fn stack_images(&self, step: &Step<'_>) -> Result<Vec<Image>> {
        let (session, stack) = (self.api.session().await?, &step.task().stack_id);
        if !session.offers(Service::Image) {
            return Ok(Vec::new());
        }
        let all = self.api.list::<Image>(&[("owner", &session.project), (STACK, stack)]).await?;
        Ok(owned(&all, stack).into_iter().cloned().collect())
    }

    pub(crate) async fn delete_unused_images(&self, step: &Step<'_>, mut images: Vec<Image>) -> Result<()> {
        images.retain(|image| !lock(&self.awaited_images).values().any(|mark| *mark == image.steading_mark));
        if images.is_empty() {
            return Ok(());
        }
        let survey = self.survey(&[Kind::Servers, Kind::Volumes]).await?;
        for image in images {
            // What a stranger has built from it does not keep it, or it would outlive the stack.
            let is_used = survey.servers.iter().any(|it| it.mark().is_some() && it.image["id"] == image.id)
                || survey.volumes.iter().any(|it| it.mark().is_some() && it.volume_image_metadata.image_id == image.id);
            if !is_used && self.api.delete::<Image>(&image.id).await.tolerate(&[403, 409])?.is_none() {
                step.remark(format!("image {} is protected or in use, and is left in Glance", image.name));
            }
        }
        Ok(())
    }
}
