//! Microversions, pages, retries, and what an error may say.

use super::cloud::{Cloud, Reply};
use crate::api::{Resource, Service};
use crate::mark::Marked;
use crate::resources::{Image, Port, Server, ServerGroup};
use futures::future::join_all;
use serde_json::json;

const PORTS: &str = "GET /neutron/v2.0/ports";
const CREATE_PORT: &str = "POST /neutron/v2.0/ports";

async fn ids<T: Resource + Marked>(cloud: &Cloud) -> Vec<String> {
    cloud.api().list::<T>(&[]).await.unwrap().iter().map(|it| it.id().to_owned()).collect()
}

#[tokio::test]
async fn the_microversion_is_the_newest_that_both_sides_know() {
    for (offered, asked) in [("2.104", Some("compute 2.64")), ("2.38", Some("compute 2.38")), ("", None)] {
        let cloud = Cloud::start(move |request| match request.line.as_str() {
            "GET /nova/v2.1/" => Reply::Json(200, json!({"version": {"version": offered}})),
            _ => Reply::Usual,
        })
        .await;
        ids::<Server>(&cloud).await;
        let headers = &cloud.requests("GET /nova/v2.1/p1/servers/detail")[0].headers;
        assert_eq!(headers.get("openstack-api-version").map(String::as_str), asked);
    }
}

#[tokio::test]
async fn pages_are_read_from_the_catalogs_endpoint_wherever_their_links_point() {
    let other = Cloud::start(|_| Reply::Usual).await;
    let link = format!("{}/v2.0/ports?marker=a", other.url());
    let cloud = Cloud::start(move |request| {
        let (first, second) = (json!([{"id": "a", "name": null}]), json!([{"id": "b"}]));
        Reply::Json(
            200,
            match request.line.split_once(' ').unwrap().1 {
                "/neutron/v2.0/ports?marker=a" => {
                    json!({"ports": second, "ports_links": [{"rel": "previous", "href": link}]})
                }
                path if path.contains("ports") => {
                    json!({"ports": first, "ports_links": [{"rel": "next", "href": link}]})
                }
                "/glance/v2/images" => json!({"images": first, "next": "/v2/images?marker=a"}),
                "/glance/v2/images?marker=a" => json!({"images": second}),
                "/nova/v2.1/p1/os-server-groups" => json!({"server_groups": first}),
                "/nova/v2.1/p1/os-server-groups?offset=1" => json!({"server_groups": second}),
                _ => return Reply::Usual,
            },
        )
    })
    .await;
    assert_eq!(
        [ids::<Port>(&cloud).await, ids::<Image>(&cloud).await, ids::<ServerGroup>(&cloud).await],
        [["a", "b"]; 3]
    );
    assert!(other.requests("").is_empty());
}

#[tokio::test]
async fn a_list_whose_marker_has_gone_is_begun_again() {
    let cloud = Cloud::start(|request| match (request.line.starts_with(PORTS), request.repeats) {
        _ if request.line.ends_with("marker=a") => Reply::Json(404, json!({})),
        (true, 0) => {
            Reply::Json(200, json!({"ports": [{"id": "a"}], "ports_links": [{"rel": "next", "href": "?marker=a"}]}))
        }
        (true, _) => Reply::Json(200, json!({"ports": [{"id": "b"}]})),
        _ => Reply::Usual,
    })
    .await;
    assert_eq!(ids::<Port>(&cloud).await, ["b"]);
}

#[tokio::test]
async fn callers_share_a_listing_but_never_one_that_began_before_they_asked() {
    let cloud = Cloud::start(|_| Reply::Usual).await;
    let api = cloud.api();
    for readings in [1, 2] {
        assert!(join_all([(); 20].map(|()| api.list::<Port>(&[]))).await.iter().all(Result::is_ok));
        assert_eq!(cloud.requests(PORTS).len(), readings);
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let other = Cloud::start(|_| Reply::Usual).await;
    let header = format!("location: {}/v2.0/ports", other.url());
    let script = move |request: &super::cloud::Request| match request.line.as_str() {
        PORTS => Reply::WithHeader(307, header.clone()),
        _ => Reply::Usual,
    };
    let error = Cloud::start(script).await.api().read(Service::Network, "ports").await.unwrap_err();
    assert!(error.message.contains("is not followed"), "{error:?}");
    assert!(other.requests("").is_empty());
}

#[tokio::test]
async fn a_read_outlasts_a_rate_limit_a_server_error_and_a_lost_reply() {
    let cloud = Cloud::start(|request| match (request.line.as_str(), request.repeats) {
        (PORTS, 0) => Reply::Lost,
        (PORTS, 1) => Reply::Json(503, json!({})),
        (PORTS, 2) => Reply::WithHeader(429, "retry-after: 0".into()),
        _ => Reply::Usual,
    })
    .await;
    cloud.api().read(Service::Network, "ports").await.unwrap();
    assert_eq!(cloud.requests(PORTS).len(), 4);
}

#[tokio::test]
async fn a_create_is_sent_again_only_if_it_was_certainly_not_carried_out() {
    let cloud = Cloud::start(|request| match (request.line.as_str(), request.repeats) {
        (CREATE_PORT, 0) => Reply::WithHeader(429, "retry-after: 0".into()),
        (CREATE_PORT, 1) => Reply::Lost,
        (CREATE_PORT, _) => Reply::Json(504, json!({})),
        _ => Reply::Usual,
    })
    .await;
    for sent in [2, 3] {
        assert!(cloud.api().create::<Port>(json!({})).await.unwrap_err().is_uncertain());
        assert_eq!(cloud.requests(CREATE_PORT).len(), sent);
    }
}

#[tokio::test]
async fn a_refusal_that_quotes_the_user_data_and_the_token_repeats_neither() {
    let cloud = Cloud::start(|request| match request.body["server"]["user_data"].as_str() {
        Some(data) => {
            let message = format!("Value: {data}. '{data}' is too long, {}", request.headers["x-auth-token"]);
            Reply::Json(400, json!({"badRequest": {"message": message}}))
        }
        None => Reply::Usual,
    })
    .await;
    let error = cloud.api().create::<Server>(json!({"user_data": "c2VjcmV0"})).await.unwrap_err();
    let expected = "Nova: Value: <hidden>. '<hidden>' is too long, <hidden> (400 to POST /nova/v2.1/p1/servers)";
    assert_eq!(error.message, expected);
}
