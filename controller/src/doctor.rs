//! What `steading doctor` is told: each controller and each host examines itself, and the leader gathers that.

use crate::founding::Layout;
use crate::store::StoreError;
use crate::{Controller, backups, clouds, membership, versions};
use futures::future::join_all;
use std::sync::Arc;
use std::time::Duration;
use steading_model::inventory::{Finding, Severity};
use steading_model::state::State;
use steading_proto::daemon::now;
use steading_proto::link::checkup::{self, about};
use steading_proto::rpc::colleague_client::ColleagueClient;
use steading_proto::rpc::colleague_server::{Colleague, ColleagueServer};
use steading_proto::rpc::{Build, Empty, Findings};
use tokio::time::timeout;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

const DEADLINE: Duration = Duration::from_secs(10);
const START_CONTROLLER: &str = "check that it is running there (`systemctl status steading-controller`), and its port";

fn fault(message: impl Into<String>, help: &str) -> Finding {
    Finding::new(Severity::Fault, message, help)
}

pub async fn diagnose(controller: &Controller) -> Findings {
    let (state, stale) = controller.store.glance().await;
    let answers = format!("controller {} answers at {}", controller.name, controller.address);
    let mut findings = vec![Finding::new(Severity::Ok, answers, "")];
    let (controllers, hosts) = tokio::join!(controllers(controller, &state), async {
        if stale { Vec::new() } else { hosts(controller, &state).await }
    });
    findings.extend(controllers);
    if stale {
        let help = "bring a controller back, or see `steading controller recover`";
        findings.push(fault(StoreError::NoQuorum.to_string(), help));
    } else {
        findings.extend(backups(controller, &state).into_iter().chain(hosts));
    }
    Findings { findings, time: now() }
}

/// What another has said of itself in answer to a question that was sent at `asked`, and how it differs from us.
fn heard(subject: &str, answer: Findings, asked: i64, build: Option<Arc<Build>>) -> Vec<Finding> {
    let own = Build::own();
    let other = build.filter(|build| **build != *own).map(|build| {
        let described = build.shortfall(own.capabilities.iter().map(String::as_str));
        let described = described.unwrap_or_else(|| format!("Steading {}", build.version));
        let help = "upgrade whichever is older; until then, only what needs the newer is refused";
        Finding::new(Severity::Notice, format!("it runs {described}, and the leader {}", own.version), help)
    });
    let clock = checkup::clock(answer.time, asked, "the leader's");
    answer.findings.into_iter().chain(clock).chain(other).map(|finding| about(subject, finding)).collect()
}

async fn controllers(controller: &Controller, state: &State) -> Vec<Finding> {
    let online: Vec<_> = membership::roll(controller, state).0.into_iter().filter(|it| it.online).collect();
    let ask = async |name: &String, build| {
        let (subject, asked) = (format!("controller {name}"), now());
        let answer = if *name == controller.name {
            Some(own_findings(controller).await)
        } else if online.iter().any(|it| it.name == *name) {
            ask_colleague(controller, state.controllers[name].node_id).await
        } else {
            None
        };
        match answer {
            Some(answer) => heard(&subject, answer, asked, build),
            None => vec![fault(format!("{subject} does not answer"), START_CONTROLLER)],
        }
    };
    let asking: Vec<_> = versions::builds(controller, state).map(|(name, build)| ask(name, build)).collect();
    join_all(asking).await.concat()
}

async fn ask_colleague(controller: &Controller, node_id: u64) -> Option<Findings> {
    let mut colleague = ColleagueClient::new(controller.store.peers.channel(node_id)?);
    Some(timeout(2 * DEADLINE, colleague.diagnose(Empty {})).await.ok()?.ok()?.into_inner())
}

async fn own_findings(controller: &Controller) -> Findings {
    let directory = controller.directory.clone();
    let folders = move || [checkup::folder(&directory), checkup::folder(&Layout(&directory).data())];
    // The folder inside says nothing new while the outer one is at fault.
    let folders = tokio::task::spawn_blocking(folders).await.unwrap_or_default();
    let mut findings = folders.into_iter().find(|found| !found.is_empty()).unwrap_or_default();
    findings.extend(checkup::certificate(&controller.credentials()));
    // One that does not listen hands the lead on at once.
    let schedule = controller.store.latest().backup_schedule.clone().filter(|_| !controller.address.is_empty());
    if let Some(schedule) = schedule {
        let obstacle = timeout(DEADLINE, backups::obstacle(schedule)).await;
        let obstacle = obstacle.unwrap_or_else(|_| Some("the backups' folder does not answer".into()));
        findings.extend(obstacle.map(|why| fault(why, "it writes the backups there whenever it leads")));
    }
    Findings { findings, time: now() }
}

fn backups(controller: &Controller, state: &State) -> Vec<Finding> {
    if state.backup_schedule.is_none() && !state.stacks.is_empty() {
        return vec![Finding::new(
            Severity::Notice,
            "no backups are scheduled",
            "`steading backups schedule --key FILE`",
        )];
    }
    let series = backups::overview(controller, state).series.into_iter().map(|series| {
        let of =
            if series.cluster.is_empty() { "the controllers".into() } else { format!("cluster {}", series.cluster) };
        match series {
            _ if series.pending => Finding::new(Severity::Notice, format!("a backup of {of} is being taken"), ""),
            _ if series.failure.is_empty() => {
                Finding::new(Severity::Ok, format!("the newest backup of {of} is {}", series.file), "")
            }
            _ => fault(
                format!("the backup of {of} has failed: {}", series.failure),
                "it is tried again within five minutes, or at once by `steading backups schedule`",
            ),
        }
    });
    series.collect()
}

async fn hosts(controller: &Controller, state: &State) -> Vec<Finding> {
    let clouds: Vec<_> = state.all_stacks().flat_map(clouds::of).collect();
    if state.hosts.is_empty() && clouds.is_empty() {
        return vec![fault("no host is enrolled", "`steading token create agent` and `steading-agent join` add one")];
    }
    let by_host = state.hosts.keys().chain(&clouds).map(|host| async move {
        let (kind, help) = match steading_model::is_cloud(host) {
            true => ("cloud", "check that the leader can reach the `auth_url` and the URLs of its catalog"),
            false => ("host", "`steading-agent doctor`, as root on that host, shows why"),
        };
        let (subject, asked) = (format!("{kind} {host}"), now());
        match controller.links.call(host, |mut agent| async move { agent.diagnose(Empty {}).await }).await {
            Ok(answer) => heard(&subject, answer, asked, controller.links.build(host)),
            Err(status) => vec![about(&subject, fault(status.message(), help))],
        }
    });
    join_all(by_host).await.concat()
}

struct Service(Arc<Controller>);

/// All that a controller serves to the others.
pub fn peer_routes(controller: &Arc<Controller>) -> Routes {
    controller.store.peer_routes().add_service(ColleagueServer::new(Service(controller.clone())))
}

#[tonic::async_trait]
impl Colleague for Service {
    async fn diagnose(&self, _: Request<Empty>) -> Result<Response<Findings>, Status> {
        Ok(Response::new(own_findings(&self.0).await))
    }
}
