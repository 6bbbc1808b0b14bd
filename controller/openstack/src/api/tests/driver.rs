//! What real clouds do, and the lab's cannot be made to.

use super::cloud::{Cloud, Reply, Request};
use crate::{OpenStack, mark};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use steading_driver::{Driver, DriverError, Step};
use steading_images::Cache;
use steading_model::inventory::Query;
use steading_model::target::{self, Machine, Nic, Object, Reference, Task, nic::Attachment, object::Body};
use tempfile::TempDir;

const SERVER: &str = "GET /nova/v2.1/p1/servers/s1";
const ACTION: &str = "POST /nova/v2.1/p1/servers/s1/action";
const CREATE: &str = "POST /nova/v2.1/p1/servers";

fn driver(cloud: &Cloud) -> (OpenStack, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (OpenStack::new(&cloud.login(), Arc::new(Cache::open(folder.path()).unwrap())), folder)
}

/// The machine `web`, on the network `lan`.
fn task(tombstone: bool, security_groups: &[&str]) -> Task {
    let named = |name: &&str| Reference { platform_name: (*name).into(), id: String::new() };
    let server = target::Server { security_groups: security_groups.iter().map(named).collect(), ..Default::default() };
    let nics = vec![Nic { attachment: Some(Attachment::Network(named(&"lan"))), ..Default::default() }];
    let body = Some(Body::Machine(Machine { server: Some(server), nics, ..Default::default() }.into()));
    Task { object: Some(Object { id: "web".into(), tombstone, body, ..Default::default() }), ..Default::default() }
}

fn server(status: &str) -> Reply {
    Reply::Json(200, json!({"server": {"id": "s1", "status": status, "metadata": {mark::KEY: mark::text("web", "")}}}))
}

/// No server is listed, and `lan` has no port security.
fn project(request: &Request, ports: Value) -> Reply {
    let networks = json!([{"id": "n1", "name": "lan", "port_security_enabled": false}]);
    let lists = json!({"ports": ports, "networks": networks, "security_groups": [], "floatingips": []});
    if request.line.contains(" /neutron/") { Reply::Json(200, lists) } else { Reply::Usual }
}

fn attached_port() -> Value {
    json!([{"id": "p", "description": mark::text("web", "nic:"), "device_id": "s1", "device_owner": "compute:nova"}])
}

#[tokio::test]
async fn a_server_that_the_list_leaves_out_is_gone_only_if_nova_says_so() {
    for (status, machines) in [(500, None), (200, Some(1)), (404, Some(0))] {
        let cloud = Cloud::start(move |request| match request.line.as_str() {
            SERVER if status == 200 => server("ACTIVE"),
            SERVER => Reply::WithHeader(status, "retry-after: 0".into()),
            _ => project(request, attached_port()),
        })
        .await;
        let seen = driver(&cloud).0.observe(&Query::default(), &[]).await;
        assert_eq!(seen.ok().map(|seen| seen.machines.len()), machines, "{status}");
    }
}

#[tokio::test]
async fn a_soft_deleted_server_is_purged_only_with_its_machine() {
    let is_purged = AtomicBool::new(false);
    let cloud = Cloud::start(move |request| match request.line.as_str() {
        SERVER if is_purged.load(SeqCst) => Reply::Json(404, json!({})),
        SERVER => server("SOFT_DELETED"),
        ACTION => {
            is_purged.store(request.body.get("forceDelete").is_some(), SeqCst);
            Reply::Json(202, Value::Null)
        }
        _ => project(request, attached_port()),
    })
    .await;
    let (driver, _folder) = driver(&cloud);
    let sink = |_: &target::Progress| {};
    let steps = Step::for_each(&[task(false, &[]), task(true, &[])], &sink);
    let job = crate::machine::Job::new(&driver, &steps[0]).unwrap();
    let survey = driver.survey(&[crate::Kind::Servers, crate::Kind::Ports]).await.unwrap();
    assert!(job.remove(&survey).await.unwrap_err().to_string().contains("openstack server restore s1"));
    assert!(cloud.requests(ACTION).is_empty());

    driver.remove(&[&steps[1]]).await.unwrap().remove(0).unwrap();
    assert_eq!([ACTION, "DELETE /neutron/v2.0/ports/p"].map(|line| cloud.requests(line).len()), [1, 1]);
}

#[tokio::test]
async fn a_server_whose_groups_would_not_apply_is_not_built() {
    let cloud = Cloud::start(|request| project(request, json!([]))).await;
    let sink = |_: &target::Progress| {};
    let ensured = driver(&cloud).0.ensure(&Step::for_each(&[task(false, &["web"])], &sink)[0]).await;
    assert!(matches!(ensured, Err(DriverError::Failed(why)) if why.contains("port security")));
    assert!(cloud.requests(CREATE).is_empty());
}

#[tokio::test]
async fn a_new_leader_takes_the_upload_of_an_image_that_it_lacks() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let images = json!({"images": [{"id": "i1", "status": "active", "steading_mark": mark::text("stack", &digest)}]});
    let cloud = Cloud::start(move |request| match request.line.starts_with("GET /glance/") {
        true => Reply::Json(200, images.clone()),
        false => Reply::Usual,
    })
    .await;
    let source = Some(target::image::Source::Path("os.img".into()));
    let machine = Machine { image: Some(target::Image { source, digest }), ..Default::default() };
    let (sink, (driver, _folder)) = (|_: &target::Progress| {}, driver(&cloud));
    let steps = Step::for_each(&[Task { stack_id: "stack".into(), ..task(false, &[]) }], &sink);
    driver.stage_image(&steps[0], &machine).await.unwrap();
    assert_eq!(driver.provide_image(&steps[0], &machine).await.unwrap(), "i1");
}
