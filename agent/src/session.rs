//! The connections that the agent opens and then serves.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use steading_model::inventory::Finding;
use steading_proto::daemon::{chain, now};
use steading_proto::keyring::Keyring;
use steading_proto::link::{CONTROL_TICKET, Connection, Dialled, LinkError, Pace, checkup};
use steading_proto::rpc::{Greeting, Hello};
use steading_worker::{Uplink, Worker};
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Dialling loopback costs nothing, and a command is waiting.
const LOCAL_PAUSE: Duration = Duration::from_millis(100);
/// How long a local agent with nothing to do outlives its controller.
const LOCAL_LINGER: Duration = Duration::from_secs(10);

/// The clock may jump, as it does after a suspend.
const LONGEST_SLEEP: i64 = 600;

pub struct Session {
    pub keyring: Keyring,
    /// The state folder.
    pub directory: PathBuf,
    /// Where a local controller, whose port changes with each start, writes its address.
    pub address_file: Option<PathBuf>,
}

#[async_trait::async_trait]
impl Uplink for Session {
    fn add_addresses(&self, addresses: Vec<String>) {
        self.keyring.add_addresses(addresses);
    }

    fn examine(&self) -> Vec<Finding> {
        checkup::folder(&self.directory).into_iter().chain(checkup::certificate(&self.keyring.credentials())).collect()
    }

    /// Only a leader with a quorum is of any use to an agent.
    async fn dial(&self, ticket: u64) -> Result<Connection, LinkError> {
        self.follow_local_controller();
        let Dialled { connection, greeting, address } =
            self.keyring.dial(&Hello { ticket: Some(ticket), ..Default::default() }).await?;
        if greeting.quorum {
            Ok(connection)
        } else {
            let greeting = Greeting { refusal: "it has no quorum".into(), ..greeting }.into();
            Err(LinkError::Refused { address, greeting })
        }
    }
}

impl Session {
    fn follow_local_controller(&self) {
        if let Some(path) = &self.address_file {
            self.keyring.point_at(std::fs::read_to_string(path).into_iter().collect());
        }
    }

    /// Connections that are open stay so, and the next shows the new certificate.
    pub async fn keep_certified(&self) {
        loop {
            let until_due = (self.keyring.credentials().renew_at - now()).clamp(2, LONGEST_SLEEP);
            sleep(Duration::from_secs(until_due.unsigned_abs())).await;
            if self.keyring.credentials().is_due() {
                // Why it cannot connect is logged by the session.
                let _ = self.keyring.connect(Pace::Brisk).await;
            }
        }
    }

    /// Returns only in a local agent, once its controller has gone and its work is done.
    pub async fn keep_connected(&self, worker: &Arc<Worker>) {
        let local = self.address_file.is_some();
        let (mut pause, mut alone_since, mut complaint) = (FIRST_PAUSE, Instant::now(), String::new());
        loop {
            let began = Instant::now();
            let session = async {
                let connection = self.dial(CONTROL_TICKET).await?;
                tracing::info!("connected to the controller");
                connection.serve(steading_worker::routes(worker.clone())).await
            };
            match session.await.map_err(|error| chain(&error)) {
                Ok(()) => {
                    tracing::info!("the connection to the controller has closed");
                    complaint.clear();
                    // A controller that hangs up at once is refusing us, and is not to be hammered.
                    if began.elapsed() > LONGEST_PAUSE {
                        (pause, alone_since) = (FIRST_PAUSE, Instant::now());
                    }
                }
                Err(error) if error != complaint => {
                    tracing::warn!("{error}");
                    complaint = error;
                }
                Err(_) => {}
            }
            if local && alone_since.elapsed() > LOCAL_LINGER && worker.journal.unfinished().is_empty() {
                return;
            }
            sleep(pause).await;
            pause = (2 * pause).min(if local { LOCAL_PAUSE } else { LONGEST_PAUSE });
        }
    }
}
