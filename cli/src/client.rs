//! The connection to whichever controller is in use.

use crate::home::Home;
use crate::local::Local;
use steading_proto::identity::CREDENTIALS;
use steading_proto::rpc::Credentials;
use steading_proto::rpc::control_client::ControlClient;
use steading_proto::{MAX_MESSAGE, link};
use tonic::transport::Channel;

pub type Client = ControlClient<Channel>;

/// Starts the local controller and agent if they are in use and not running. A client never reconnects: call this again.
pub async fn connect() -> anyhow::Result<Client> {
    let home = Home::find()?;
    match CREDENTIALS.read(&home.context())? {
        Some(credentials) => Ok(dial(&credentials).await?),
        None => Local::new(&home).connect().await,
    }
}

pub async fn dial(credentials: &Credentials) -> Result<Client, link::LinkError> {
    Ok(ControlClient::new(link::connect(credentials).await?).max_decoding_message_size(MAX_MESSAGE))
}

/// Who is typing, for the history of runs.
pub fn user_name() -> String {
    let name = ["USER", "LOGNAME"].iter().find_map(|variable| std::env::var(variable).ok());
    steading_model::name_from(name.as_deref().unwrap_or("admin"))
}
