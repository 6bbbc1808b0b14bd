//! Streams that pass through the controller to a host: images, tunnels and consoles. And what `ssh` needs.

use crate::{Controller, ssh};
use std::time::Duration;
use steading_model::state::{Stack, State, command};
use steading_model::target::Object;
use steading_proto::rpc::{Chunk, Empty, ImageUpload, SshAccessRequest, SshLogin, TunnelEnd};
use steading_proto::streams::{header, until_error, with_header};
use tonic::{Request, Response, Status, Streaming};

/// An emulated guest takes seconds to make its first host key.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(60);

/// `name` is `STACK/NAME`, or `NAME` where that is unique.
pub fn find<'a>(state: &'a State, name: &str) -> Result<(&'a Stack, &'a Object), Status> {
    let (stack_name, machine) = name.split_once('/').map_or((None, name), |(stack, machine)| (Some(stack), machine));
    let stacks = state.stacks.iter().filter(|(name, _)| stack_name.is_none_or(|wanted| wanted == *name));
    let matches = stacks.filter_map(|(_, stack)| {
        let named =
            stack.target().objects.values().filter(|object| object.machine().is_some() && object.name == machine);
        Some((stack, named.min_by_key(|object| object.tombstone)?))
    });
    match matches.collect::<Vec<_>>().as_slice() {
        [] => Err(Status::not_found(format!("there is no machine named `{name}`; `steading status` shows them"))),
        [only] => Ok(*only),
        several => {
            let names: Vec<_> = several.iter().map(|(_, object)| format!("{}/{machine}", object.stack)).collect();
            Err(Status::invalid_argument(format!(
                "several stacks have a machine named `{name}`: say {}",
                names.join(" or ")
            )))
        }
    }
}

pub async fn put_image(controller: &Controller, request: Request<Streaming<Chunk>>) -> Result<Response<Empty>, Status> {
    let upload: ImageUpload = header(&request)?;
    let mut agent = controller.links.dedicated(&upload.host).await?;
    agent.put_image(with_header(&upload, until_error(request.into_inner()))).await.map(|_| Response::new(Empty {}))
}

pub async fn tunnel(controller: &Controller, request: Request<Streaming<Chunk>>) -> Result<Streaming<Chunk>, Status> {
    let end: TunnelEnd = header(&request)?;
    let state = controller.store.read().await?;
    let (_, machine) = find(&state, &end.machine)?;
    let mut agent = controller.links.dedicated(&machine.host).await?;
    let end = TunnelEnd { machine: machine.id.clone(), ..end };
    Ok(agent.tunnel(with_header(&end, until_error(request.into_inner()))).await?.into_inner())
}

pub async fn ssh_login(controller: &Controller, request: SshAccessRequest) -> Result<SshLogin, Status> {
    let mut state = controller.store.read().await?;
    if request.forget_host_key {
        let (_, machine) = find(&state, &request.machine)?;
        let forget = command::SetHostKey { stack: machine.stack.clone(), id: machine.id.clone(), key: String::new() };
        controller.store.write(command::Kind::SetHostKey(forget)).await?;
        state = controller.store.latest();
    }
    let failed = |error: anyhow::Error| {
        let status = if error.is::<ssh::OtherHostKey>() { Status::data_loss } else { Status::failed_precondition };
        status(format!("cannot reach {} by SSH: {error:#}", request.machine))
    };
    let (stack, machine) = find(&state, &request.machine)?;
    if stack.facts_of(machine).ssh_host_key.is_empty() || request.check_host_key {
        let first_contact =
            async { ssh::Session::open(controller, stack, machine).await?.record_host_key(controller, machine).await };
        tokio::time::timeout(HANDSHAKE_DEADLINE, first_contact)
            .await
            .unwrap_or_else(|_| Err(anyhow::anyhow!("it does not answer")))
            .map_err(failed)?;
        state = controller.store.latest();
    }
    let (stack, machine) = find(&state, &request.machine)?;
    let has_key = machine.machine().is_some_and(|machine| machine.cloud_init);
    Ok(SshLogin {
        machine: format!("{}/{}", machine.stack, machine.name),
        user: ssh::user(stack, machine),
        private_key: if has_key { ssh::private_key(controller, stack).map_err(failed)? } else { String::new() },
        host_key: stack.facts_of(machine).ssh_host_key,
    })
}
