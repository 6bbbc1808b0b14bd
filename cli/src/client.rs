//! The connection to whichever controllers are in use.

use crate::home::Home;
use crate::local::Local;
use steading_proto::MAX_MESSAGE;
use steading_proto::identity::{Identity, Role};
use steading_proto::keyring::Keyring;
use steading_proto::link::Pace;
use steading_proto::rpc::control_client::ControlClient;
use tonic::transport::Channel;
use tonic::{Code, Status};

pub type Client = ControlClient<Channel>;

/// Starts the local controller and agent if they are in use and not running. A client never reconnects: call this again.
pub async fn connect() -> anyhow::Result<Client> {
    connect_at(Pace::Brisk).await
}

/// For calls that carry about this many bytes.
pub async fn connect_for(bytes: usize) -> anyhow::Result<Client> {
    const PASSES_QUICKLY: usize = 64 << 10;
    connect_at(if bytes < PASSES_QUICKLY { Pace::Brisk } else { Pace::Patient }).await
}

pub async fn connect_at(pace: Pace) -> anyhow::Result<Client> {
    let home = Home::find()?;
    let Some(keyring) = Keyring::open(home.context())? else { return Local::new(&home).connect().await };
    let mut client = over(keyring.connect(pace).await?);
    Local::new(&home).keep_agent_for(&keyring.credentials(), &mut client).await?;
    Ok(client)
}

/// Fails if the local controller is in use, and this computer cannot be its host.
pub async fn require_host(client: &mut Client) -> anyhow::Result<()> {
    let home = Home::find()?;
    if home.context().exists() { Ok(()) } else { Local::new(&home).require_agent(client).await }
}

pub fn over(channel: Channel) -> Client {
    ControlClient::new(channel).max_decoding_message_size(MAX_MESSAGE)
}

/// Whether a call failed because its connection was cut or its controller deposed, so that another may answer it.
pub fn is_lost(error: &anyhow::Error) -> bool {
    let lost = |status: &Status| std::error::Error::source(status).is_some() || status.code() == Code::Unavailable;
    error.downcast_ref::<Status>().is_some_and(lost)
}

/// The name and role under which commands are now given.
pub fn user() -> anyhow::Result<(String, Role)> {
    let login = Keyring::open(Home::find()?.context())?;
    let identity = login.and_then(|login| Identity::of_certificate(&login.credentials().certificate));
    Ok(identity.map_or_else(|| (user_name(), Role::Admin), |identity| (identity.name, identity.role)))
}

/// Who is typing, for the history of runs.
pub fn user_name() -> String {
    let name = ["USER", "LOGNAME"].iter().find_map(|variable| std::env::var(variable).ok());
    steading_model::name_from(name.as_deref().unwrap_or("admin"))
}
