//! Who is refused, on every call of every service, by a real controller on loopback.

use std::time::Duration;
use steading_controller::{Layout, Origin, Seat};
use steading_proto::keyring::{self, EnrolError};
use steading_proto::link::{self, LinkError, versions};
use steading_proto::rpc::control_client::ControlClient;
use steading_proto::rpc::{Credentials, Empty, EnrolRequest, Hello, Text, Token};
use tempfile::TempDir;
use tonic::transport::Channel;
use tonic::{Code, Request};
use tonic_prost::ProstCodec;

const CONTROLLER: &str = include_str!("../../proto/steading/v1/controller.proto");
const PEER: &str = include_str!("../../proto/steading/v1/peer.proto");
const FOR_VIEWERS: [&str; 12] = [
    "WatchRun",
    "WatchChanges",
    "ListRuns",
    "Status",
    "ListHosts",
    "Diagnose",
    "ListSecrets",
    "ListIdentities",
    "GetRun",
    "ListBackups",
    "ShowMachine",
    "ClusterHealth",
];

struct Running {
    admin: Credentials,
    _directory: TempDir,
}

impl Running {
    async fn start(certificate_lifetime: Duration) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().to_owned();
        let seat =
            Seat { name: "one".into(), site: "home".into(), listen: Some(([127, 0, 0, 1], 0).into()), advertise: None };
        let admin =
            steading_controller::found(&path, seat, "root", Origin::Nothing { certificate_lifetime }).await.unwrap();
        let address = Layout(&path).address();
        tokio::spawn(async move { steading_controller::run(&path, None, None, std::future::pending::<()>()).await });
        while !address.exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Self {
            admin: Credentials { controllers: vec![std::fs::read_to_string(address).unwrap()], ..admin },
            _directory: directory,
        }
    }

    async fn lasting() -> Self {
        Self::start(Duration::from_secs(86_400)).await
    }

    async fn control(&self) -> ControlClient<Channel> {
        ControlClient::new(connect(&self.admin).await.unwrap())
    }

    async fn token(&self, role: &str) -> Token {
        self.control().await.invite(Text { text: role.into() }).await.unwrap().into_inner()
    }

    async fn enrolled(&self, role: &str) -> Credentials {
        enrol(self.token(role).await, "someone").await.unwrap()
    }
}

async fn enrol(token: Token, name: &str) -> Result<Credentials, EnrolError> {
    let request = EnrolRequest { name: name.into(), site: "home".into(), ..Default::default() };
    keyring::enrol(token, None, request).await.map(|(credentials, _)| credentials)
}

async fn connect(credentials: &Credentials) -> Result<Channel, LinkError> {
    link::dial_any(credentials, &Hello::default()).await?.connection.into_channel().await
}

/// The calls of a service, read from its definition so that none is ever missed, that are not turned away at the door.
async fn open_calls(channel: &Channel, file: &str, service: &str) -> Vec<String> {
    let definition = file.split(&format!("service {service} {{")).nth(1).unwrap().split('}').next().unwrap();
    let calls: Vec<_> =
        definition.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next()).collect();
    assert!(!calls.is_empty());
    let mut open = Vec::new();
    for call in calls {
        let mut client = tonic::client::Grpc::new(channel.clone());
        client.ready().await.unwrap();
        let path = format!("/steading.rpc.v1.{service}/{call}").parse().unwrap();
        // It returns with the headers, and some streams never end.
        let answer = client.server_streaming(Request::new(Empty {}), path, ProstCodec::<Empty, Empty>::default()).await;
        let refused = [Code::Unauthenticated, Code::PermissionDenied, Code::Unimplemented];
        if !answer.is_err_and(|status| refused.contains(&status.code())) {
            open.push(call.to_owned());
        }
    }
    open
}

async fn all_open_calls(credentials: &Credentials) -> Vec<String> {
    let channel = connect(credentials).await.unwrap();
    let mut open = Vec::new();
    for (file, service) in [(CONTROLLER, "Enrolment"), (CONTROLLER, "Control"), (PEER, "Peer"), (PEER, "Colleague")] {
        open.extend(open_calls(&channel, file, service).await);
    }
    open
}

#[tokio::test(flavor = "multi_thread")]
async fn each_role_can_make_only_its_own_calls() {
    let running = Running::lasting().await;
    let nobody = Credentials { certificate: Vec::new(), key: Vec::new(), ..running.admin.clone() };
    assert_eq!(all_open_calls(&nobody).await, [""; 0]);
    assert_eq!(all_open_calls(&running.enrolled("agent").await).await, ["Renew"]);
    assert_eq!(all_open_calls(&running.enrolled("viewer").await).await, [&["Renew"][..], &FOR_VIEWERS].concat());
    let admin = all_open_calls(&running.admin).await;
    assert!(admin.contains(&"TakeBackup".into()) && !admin.contains(&"Append".into()), "{admin:?}");
    assert!(admin.contains(&"Describe".into()) && admin.contains(&"TakeKeys".into()), "{admin:?}");
    let controller = connect(&running.enrolled("controller").await).await.unwrap();
    assert_eq!(open_calls(&controller, CONTROLLER, "Control").await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_controller_can_speak_for_someone_else_and_only_an_agent_for_a_host() {
    let running = Running::lasting().await;
    let viewer = running.enrolled("viewer").await;
    let posing = Hello { on_behalf_of: Some(running.admin.certificate.clone()), ..Default::default() };
    let channel = link::dial_any(&viewer, &posing).await.unwrap().connection.into_channel().await.unwrap();
    assert_eq!(open_calls(&channel, CONTROLLER, "Control").await, FOR_VIEWERS);

    // An agent's connection would be called on; this one is closed with nothing said.
    running.enrolled("agent").await;
    let mut connection =
        link::dial_any(&viewer, &Hello { ticket: Some(0), ..Default::default() }).await.unwrap().connection;
    assert!(tokio::io::AsyncReadExt::read_u8(&mut connection).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_strangers_ca_is_refused_in_both_directions() {
    let (ours, theirs) = (Running::lasting().await, Running::lasting().await);
    let their_admin = Credentials { controllers: ours.admin.controllers.clone(), ..theirs.admin.clone() };
    let trusting_us = Credentials { ca_certificate: ours.admin.ca_certificate.clone(), ..their_admin.clone() };
    for credentials in [their_admin, trusting_us] {
        assert!(matches!(connect(&credentials).await, Err(LinkError::Unreachable { .. })));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn revoking_an_identity_cuts_its_connection_and_refuses_the_next() {
    let running = Running::lasting().await;
    for role in ["admin", "viewer", "agent"] {
        let credentials = running.enrolled(role).await;
        let connection = link::dial_any(&credentials, &Hello::default()).await.unwrap().connection;
        let (closed, _channel) = (connection.closed(), connection.into_channel().await.unwrap());
        running.control().await.revoke(Text { text: format!("{role}/someone") }).await.unwrap();
        closed.cancelled().await;
        assert!(connect(&credentials).await.unwrap_err().to_string().contains("has been revoked"));
    }
    let last = running.control().await.revoke(Text { text: "admin/root".into() }).await.unwrap_err();
    assert_eq!(last.message(), "admin/root is the last admin");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_works_once_and_a_name_belongs_to_one_key() {
    let running = Running::lasting().await;
    let token = running.token("agent").await;
    enrol(token.clone(), "a").await.unwrap();
    assert!(enrol(token, "b").await.unwrap_err().to_string().contains("has been used"));
    assert!(enrol(running.token("agent").await, "a").await.unwrap_err().to_string().contains("enrolled already"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_certificate_is_refused() {
    let running = Running::start(Duration::from_secs(2)).await;
    // The controller renews its own; this copy of the admin's is never renewed.
    while !matches!(connect(&running.admin).await, Err(LinkError::Expired)) {
        assert!(steading_proto::daemon::now() < running.admin.expires + 60, "it is still accepted");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spec_or_a_log_entry_with_a_field_of_a_later_version_is_refused() {
    #[derive(prost::Message)]
    struct Later {
        #[prost(bool, tag = "999")]
        is_set: bool,
    }
    let running = Running::lasting().await;
    let controller = running.enrolled("controller").await;
    for (credentials, call) in [(&running.admin, "Control/Plan"), (&controller, "Peer/Append")] {
        let mut client = tonic::client::Grpc::new(connect(credentials).await.unwrap());
        client.ready().await.unwrap();
        let (request, path) =
            (versions::pack(Later { is_set: true }), format!("/steading.rpc.v1.{call}").parse().unwrap());
        let refusal = client.unary(request, path, ProstCodec::<Later, Empty>::default()).await.unwrap_err();
        assert!(refusal.message().contains("from a later version"), "{refusal}");
    }
}
