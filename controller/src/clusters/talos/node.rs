//! Single calls to a node.

use super::Talos;
use super::connection::{Trouble, within};
use crate::clusters::dial::BRIEF;
use crate::clusters::distribution::{Etcd, Vitals};
use crate::clusters::member::Member;
use crate::clusters::redact::redact;
use crate::clusters::wait::{Fault, Result};
use futures::TryStreamExt;
use prost::Message;
use std::time::Duration;
use steading_talos_api::cosi::{Resource, state_client::StateClient};
use steading_talos_api::machine::apply_configuration_request::Mode;
use steading_talos_api::machine::machine_service_client::MachineServiceClient;
use steading_talos_api::machine::{ApplyConfigurationRequest, ReadRequest, ServiceInfo};
use steading_talos_api::resources::{ACTIVE, Kind, MACHINE, MACHINE_CONFIG, MACHINE_STATUS, NODENAME, NODENAMES};
use steading_talos_api::{BOOT_ID_PATH, MAX_MESSAGE, MachineConfigSpec, MachineStatusSpec, Stage};
use steading_talos_config::{Config, Schematic};
use tokio::time::Instant;
use tonic::Status;
use tonic::transport::Channel;

/// For a call that changes something, and does not wait for the change to take.
pub const ORDER: Duration = Duration::from_secs(60);

const TAKING: &str = "is taking its config";
/// Anyone on the way to a cloud could pose as the node, and a config holds the cluster's keys.
const NEVER_ADMITTED: &str = "is in maintenance mode, and a server in a cloud gets its config only as user data; check that its image is Talos for OpenStack, and `steading machine replace` it";
pub const LINKS: Kind = Kind { namespace: "network", name: "LinkStatuses.net.talos.dev" };

pub fn machine(channel: Channel) -> MachineServiceClient<Channel> {
    MachineServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE)
}

/// A unary call of the machine service. It gives the node's own message.
macro_rules! ask {
    ($talos:expr, $member:expr, $limit:expr, $method:ident($request:expr)) => {{
        let request = $request;
        $talos.call($member, $limit, move |channel| async move {
            let answer = $crate::clusters::talos::node::machine(channel).$method(request).await?;
            Ok(answer.into_inner().messages.pop().unwrap_or_default())
        })
    }};
}
pub(super) use ask;

pub async fn resource(channel: Channel, kind: Kind, id: &str) -> Result<Resource, Status> {
    let mut client = StateClient::new(channel).max_decoding_message_size(MAX_MESSAGE);
    Ok(client.get(kind.get(id)).await?.into_inner().resource.unwrap_or_default())
}

pub async fn spec<M: Message + Default>(channel: Channel, kind: Kind, id: &str) -> Result<M, Status> {
    let bytes = resource(channel, kind, id).await?.spec.unwrap_or_default().proto_spec;
    M::decode(bytes.as_slice()).map_err(|_| Status::data_loss(format!("its {} cannot be read", kind.name)))
}

pub async fn list(channel: Channel, kind: Kind) -> Result<Vec<String>, Status> {
    let listed = StateClient::new(channel).max_decoding_message_size(MAX_MESSAGE).list(kind.list()).await?.into_inner();
    listed.map_ok(|item| item.resource.and_then(|it| it.spec).unwrap_or_default().yaml_spec).try_collect().await
}

/// A field of a resource, by the keys that lead to it.
pub fn field(yaml: &str, keys: &[&str]) -> Option<String> {
    let root = steading_yaml::parse_content(yaml).ok()?;
    keys.iter().try_fold(&root, |node, key| node.get(key))?.as_str().map(String::from)
}

/// The ID of its schematic. An image that is not a factory's has none, and is as good as the empty one.
pub fn schematic_of(extensions: &[String]) -> String {
    let found = extensions.iter().find(|yaml| field(yaml, &["metadata", "name"]).as_deref() == Some("schematic"));
    found.and_then(|yaml| field(yaml, &["metadata", "version"])).unwrap_or_else(|| Schematic::default().id())
}

/// What Kubernetes knows it by.
pub async fn node_name(channel: Channel) -> Result<String, Status> {
    let yaml = resource(channel, NODENAMES, NODENAME).await?.spec.unwrap_or_default().yaml_spec;
    field(&yaml, &["nodename"]).ok_or_else(|| Status::data_loss("its name cannot be read"))
}

/// Whether a node that lists these links can be the member. It proves nothing, but tells a clash of addresses.
fn may_be(member: &Member, links: &[String]) -> bool {
    let mac = member.object.machine().and_then(|machine| machine.nics.first()).map_or("", |nic| &nic.mac);
    links.is_empty() || links.iter().any(|link| link.contains(mac))
}

async fn boot_id(channel: Channel) -> Result<String, Status> {
    let chunks = machine(channel).read(ReadRequest { path: BOOT_ID_PATH.into() }).await?.into_inner();
    Ok(String::from_utf8_lossy(&chunks.map_ok(|data| data.bytes).try_concat().await?).trim().into())
}

pub async fn service(channel: Channel, id: &str) -> Result<Option<ServiceInfo>, Status> {
    let lists = machine(channel).service_list(()).await?.into_inner().messages;
    Ok(lists.into_iter().flat_map(|list| list.services).find(|service| service.id == id))
}

fn vitals(member: &Member, status: MachineStatusSpec, etcd: Option<ServiceInfo>, boot_id: String) -> Vitals {
    let (stage, service) = (status.stage(), etcd.unwrap_or_default());
    let has_run = service.events.iter().flat_map(|log| &log.events).any(|event| event.state == "Running");
    let etcd = match service.state.as_str() {
        "Running" if service.health.is_some_and(|health| health.healthy) => Etcd::Healthy,
        "" | "Initialized" | "Waiting" | "Preparing" => Etcd::Waiting,
        // It gives up after half an hour of finding nothing to join, and can still be bootstrapped.
        "Failed" if !has_run => Etcd::Waiting,
        _ => Etcd::Unhealthy,
    };
    let is_going_down = [
        Stage::MachineStageRebooting,
        Stage::MachineStageShuttingDown,
        Stage::MachineStageResetting,
        Stage::MachineStageUpgrading,
    ]
    .contains(&stage);
    let stage_problem = (stage != Stage::MachineStageRunning).then(|| {
        format!("is {}", stage.as_str_name().trim_start_matches("MACHINE_STAGE_").to_lowercase().replace('_', " "))
    });
    let etcd_problem = match etcd {
        Etcd::Waiting if member.is_control_plane() => Some("has not started etcd".into()),
        Etcd::Unhealthy => Some("has an etcd that is not healthy".into()),
        Etcd::Waiting | Etcd::Healthy => None,
    };
    let unmet = status.status.unwrap_or_default().unmet_conditions;
    let (network, unmet): (Vec<_>, Vec<_>) = unmet.into_iter().partition(|condition| condition.name == "nodeReady");
    let unmet = unmet.into_iter().map(|condition| format!("is not ready ({}: {})", condition.name, condition.reason));
    // The most telling comes first.
    let problems = match is_going_down {
        true => stage_problem.into_iter().collect(),
        false => etcd_problem.into_iter().chain(unmet).chain(stage_problem).collect(),
    };
    Vitals { problems, awaits_network: !network.is_empty(), is_going_down, boot_id, etcd, ..Default::default() }
}

/// Talos quotes the config in what it says about it.
async fn send_config(channel: Channel, yaml: &str, mode: Mode, dry_run: bool) -> Result<(), Status> {
    let request = ApplyConfigurationRequest { data: yaml.into(), mode: mode.into(), dry_run, ..Default::default() };
    let hide = |status: Status| match std::error::Error::source(&status) {
        Some(_) => status,
        None => Status::new(status.code(), redact(status.message(), yaml)),
    };
    machine(channel).apply_configuration(request).await.map(drop).map_err(hide)
}

impl Talos<'_> {
    pub(super) async fn look(&self, member: &Member) -> Result<Vitals, Trouble> {
        let look = |channel: Channel| async move {
            let etcd =
                async { if member.is_control_plane() { service(channel.clone(), "etcd").await } else { Ok(None) } };
            let (status, etcd, boot_id) =
                tokio::try_join!(spec(channel.clone(), MACHINE_STATUS, MACHINE), etcd, boot_id(channel.clone()))?;
            Ok(vitals(member, status, etcd, boot_id))
        };
        self.call(member, BRIEF, look).await
    }

    /// Gives a node in maintenance mode its config. The fault says what it is doing then.
    pub(super) async fn admit(&self, member: &Member, unverified: Channel) -> Fault {
        let admitted = async {
            if steading_model::is_cloud(&member.host) {
                return Ok(NEVER_ADMITTED);
            }
            // It stays in maintenance mode for a moment after it has taken one.
            if self.admitted.get(member).is_some_and(|sent| sent.elapsed() < ORDER) {
                return Ok(TAKING);
            }
            let status: MachineStatusSpec = within(BRIEF, spec(unverified.clone(), MACHINE_STATUS, MACHINE)).await?;
            let first_boot = self.cluster.first_boot(member)?;
            let Some(first_boot) = first_boot.filter(|_| status.stage() == Stage::MachineStageMaintenance) else {
                return Ok("has no config yet");
            };
            if !may_be(member, &within(BRIEF, list(unverified.clone(), LINKS)).await.unwrap_or_default()) {
                return Ok("does not answer: another machine in maintenance mode has its address");
            }
            match within(ORDER, send_config(unverified, &first_boot.user_data, Mode::Auto, false)).await {
                // It is busy with the one that it has just been given.
                Err(busy) if busy.has_code(tonic::Code::FailedPrecondition) => Err(busy.into()),
                Err(Trouble::Refused(status)) => {
                    Err(Fault::Failed(format!("refuses its config: {}", status.message())))
                }
                Err(trouble) => Err(trouble.into()),
                Ok(()) => {
                    self.admitted.keep(member, Instant::now());
                    Ok(TAKING)
                }
            }
        };
        admitted.await.map_or_else(|fault| fault, |doing| Fault::NotYet(doing.into()))
    }

    pub(super) async fn config(&self, member: &Member) -> Result<Config> {
        let stored: MachineConfigSpec =
            self.call(member, BRIEF, |channel| spec(channel, MACHINE_CONFIG, ACTIVE)).await?;
        let config = Config::parse(&String::from_utf8_lossy(&stored.yaml_marshalled));
        config.map_err(|error| Fault::Failed(format!("has a config that cannot be read: {error}")))
    }

    pub(super) async fn apply(
        &self,
        member: &Member,
        config: &Config,
        mode: Mode,
        dry_run: bool,
    ) -> Result<(), Trouble> {
        let yaml = config.to_yaml();
        self.call(member, ORDER, |channel| send_config(channel, &yaml, mode, dry_run)).await
    }

    /// The YAML of each resource of a kind.
    pub(super) async fn list(&self, member: &Member, kind: Kind) -> Result<Vec<String>, Trouble> {
        self.call(member, BRIEF, |channel| list(channel, kind)).await
    }
}
