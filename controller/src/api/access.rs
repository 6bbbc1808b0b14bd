//! Streams that pass through the controller to a host: images, tunnels and consoles. And what `ssh` needs.

use super::lookup;
use crate::seal::Label;
use crate::{Controller, guests, ssh};
use futures::stream::BoxStream;
use std::time::Duration;
use steading_model::state::command;
use steading_model::target::FirstBoot;
use steading_proto::daemon::chain;
use steading_proto::rpc::{Chunk, Empty, ImageUpload, SshAccessRequest, SshLogin, TunnelEnd};
use steading_proto::streams::{bytes, header, until_error, with_header};
use tonic::{Request, Response, Status, Streaming};

/// An emulated guest takes seconds to make its first host key.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(60);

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

pub async fn ssh_login(controller: &Controller, request: SshAccessRequest) -> Result<SshLogin, Status> {
    let mut state = controller.store.read().await?;
    if request.forget_host_key {
        let (_, machine) = lookup::machine(&state, &request.machine)?;
        let forget = command::SetHostKey { stack: machine.stack.clone(), id: machine.id.clone(), key: String::new() };
        controller.store.write(command::Kind::SetHostKey(forget)).await?;
        state = controller.store.latest();
    }
    let failed = |error: anyhow::Error| {
        let status = if error.is::<ssh::OtherHostKey>() { Status::data_loss } else { Status::failed_precondition };
        status(format!("cannot reach {} by SSH: {error:#}", request.machine))
    };
    let (stack, machine) = lookup::machine(&state, &request.machine)?;
    if stack.facts_of(machine).ssh_host_key.is_empty() || request.check_host_key {
        let (stack, machine) = &guests::excerpt(stack, machine);
        drop(state);
        let first_contact =
            async { ssh::Session::open(controller, stack, machine).await?.record_host_key(controller, machine).await };
        tokio::time::timeout(HANDSHAKE_DEADLINE, first_contact)
            .await
            .unwrap_or_else(|_| Err(anyhow::anyhow!("it does not answer")))
            .map_err(failed)?;
        state = controller.store.latest();
    }
    let (stack, machine) = lookup::machine(&state, &request.machine)?;
    // An Ignition config that is passed on as it is has only the user's own keys, which ssh must then be free to try.
    let is_in_config = || {
        let label = Label::FirstBoot { machine_id: &machine.id };
        let stored = stack.target().first_boot.get(&machine.id);
        let opened = stored.and_then(|stored| controller.sealer.open_message::<FirstBoot>(label, &stored.sealed).ok());
        opened.is_some_and(|first_boot| first_boot.user_data.contains(stack.target().ssh_public_key.trim()))
    };
    let has_key = machine.machine().is_some_and(|machine| machine.cloud_init || machine.ignition && is_in_config());
    let (key_secret, private_key) = match has_key {
        true => (String::new(), ssh::private_key(controller, stack).map_err(failed)?),
        false => ssh::given_key(controller, machine).map_err(failed)?.unwrap_or_default(),
    };
    Ok(SshLogin {
        machine: format!("{}/{}", machine.stack, machine.name),
        user: ssh::user(stack, machine),
        private_key,
        key_secret,
        host_key: stack.facts_of(machine).ssh_host_key,
    })
}
