//! What `ssh` needs to log in to a machine.

use super::lookup;
use crate::seal::Label;
use crate::{Controller, guests, ssh};
use std::time::Duration;
use steading_model::state::command;
use steading_model::target::FirstBoot;
use steading_proto::rpc::{SshAccessRequest, SshLogin};
use tonic::Status;

/// An emulated guest takes seconds to make its first host key.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(60);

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
