//! Streams that pass through the controller to a host: images, tunnels and consoles.

use super::lookup;
use crate::{Controller, guests};
use futures::stream::BoxStream;
use steading_proto::daemon::chain;
use steading_proto::rpc::{Chunk, Empty, ImageUpload, TunnelEnd};
use steading_proto::streams::{bytes, header, until_error, with_header};
use tonic::{Request, Response, Status, Streaming};

pub async fn put_image(controller: &Controller, request: Request<Streaming<Chunk>>) -> Result<Response<Empty>, Status> {
    let upload: ImageUpload = header(&request)?;
    if steading_model::is_cloud(&upload.host) {
        let received = controller.clouds.images.receive(&upload.digest, bytes(request.into_inner())).await;
        return received.map(|_| Response::new(Empty {})).map_err(|error| Status::failed_precondition(chain(&error)));
    }
    let mut agent = controller.links.dedicated(&upload.host).await?;
    agent.put_image(with_header(&upload, until_error(request.into_inner()))).await.map(|_| Response::new(Empty {}))
}

pub async fn tunnel(
    controller: &Controller,
    request: Request<Streaming<Chunk>>,
) -> Result<BoxStream<'static, Result<Chunk, Status>>, Status> {
    // Whether there is a visitor is not the client's to say.
    let TunnelEnd { machine, port, visitor: _ } = header(&request)?;
    let state = controller.store.read().await?;
    let (stack, machine) = lookup::machine(&state, &machine)?;
    let tunnel = match port.map(u16::try_from) {
        Some(Ok(port)) => guests::connect(controller, stack, machine, port).await?,
        Some(Err(_)) => return Err(Status::invalid_argument("that is not a port")),
        None => guests::console(controller, &state, stack, machine).await?,
    };
    Ok(tunnel.splice(request.into_inner()))
}
