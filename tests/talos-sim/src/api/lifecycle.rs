//! The services that upgrade a node from Talos 1.13.

use steading_talos_api::common::ContainerdInstance;
use steading_talos_api::machine::{
    ImageServicePullProgress, ImageServicePullRequest, ImageServicePullResponse, LifecycleServiceInstallProgress,
    LifecycleServiceUpgradeRequest, LifecycleServiceUpgradeResponse, image_service_pull_response::Response as Pull,
    image_service_server::ImageService, lifecycle_service_install_progress::Response as Progress,
    lifecycle_service_server::LifecycleService,
};
use tonic::{Request, Status};

use super::{Items, Reply, stream};
use crate::shutdown::install;
use crate::simulator::System;

/// An image is there only for the containerd and namespace that pulled it.
fn key(containerd: Option<ContainerdInstance>, image: &str) -> Result<String, Status> {
    let place =
        containerd.filter(|it| it.namespace != 0).ok_or_else(|| Status::invalid_argument("invalid namespace"))?;
    Ok(format!("{} {} {image}", place.driver, place.namespace))
}

#[tonic::async_trait]
impl ImageService for System {
    type PullStream = Items<ImageServicePullResponse>;

    async fn pull(&self, request: Request<ImageServicePullRequest>) -> Reply<Self::PullStream> {
        let ImageServicePullRequest { containerd, image_ref } = request.into_inner();
        let key = key(containerd, &image_ref)?;
        self.sim.spend(|delays| delays.image).await;
        if image_ref.contains("installer") && self.sim.factory.installer(&image_ref).is_none() {
            return Err(Status::not_found(format!("error pulling image: {image_ref}: not found")));
        }
        self.edit(|node| node.boot.pulled.insert(key))?;
        let items = [Pull::PullProgress(ImageServicePullProgress { layer_id: "layer".into() }), Pull::Name(image_ref)];
        stream(items.map(|item| ImageServicePullResponse { response: Some(item) }).into())
    }
}

#[tonic::async_trait]
impl LifecycleService for System {
    type UpgradeStream = Items<LifecycleServiceUpgradeResponse>;

    async fn upgrade(&self, request: Request<LifecycleServiceUpgradeRequest>) -> Reply<Self::UpgradeStream> {
        let LifecycleServiceUpgradeRequest { containerd, source } = request.into_inner();
        let image = source.ok_or_else(|| Status::invalid_argument("installer image name is required"))?.image_name;
        let key = key(containerd, &image)?;
        let is_pulled = self.read(|_, node| node.boot.pulled.contains(&key))?;
        let release = self.sim.factory.installer(&image).filter(|_| is_pulled);
        let release = release.ok_or_else(|| Status::internal(format!("upgrade failed: image {image:?}: not found")))?;
        let items = match install(self, release).await {
            Ok(()) => [Progress::Message("installation complete".into()), Progress::ExitCode(0)],
            Err(error) => [Progress::Message(error.to_string()), Progress::ExitCode(1)],
        };
        let progress = items.map(|item| Some(LifecycleServiceInstallProgress { response: Some(item) }));
        stream(progress.map(|progress| LifecycleServiceUpgradeResponse { progress }).into())
    }
}
