//! Keystone, the catalog and TLS.

use super::cloud::{Cloud, LOGIN, PASSWORD, Reply};
use crate::api::{Api, Service};
use futures::future::join_all;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use steading_model::target::{CloudLogin, cloud_login::Named};

async fn refusal(login: CloudLogin) -> String {
    let error = Api::new(login).session().await.err().expect("it logged in");
    assert!(!error.is_passing(), "{error:?}");
    error.message
}

#[tokio::test]
async fn a_password_is_scoped_and_an_application_credential_is_not() {
    let cloud = Cloud::start(|_| Reply::Usual).await;
    let application_credential = Some(Named { id: "c1".into(), ..Default::default() });
    for login in [cloud.login(), CloudLogin { application_credential, ..cloud.login() }] {
        Api::new(login).session().await.unwrap();
    }
    let [password, credential] = [0, 1].map(|index| cloud.requests(LOGIN)[index].body["auth"].clone());
    assert_eq!(password["scope"], json!({"project": {"name": "ours", "domain": {"id": "default"}}}));
    let proof = json!({"methods": ["application_credential"], "application_credential": {"id": "c1", "secret": ""}});
    assert_eq!(credential, json!({"identity": proof}));
}

#[tokio::test]
async fn endpoints_go_by_region_and_interface_unless_they_are_given() {
    let cloud = Cloud::start(|_| Reply::Usual).await;
    let neutron =
        async |login| Api::new(login).session().await.unwrap().root(Service::Network).unwrap().path().to_owned();
    assert_eq!(neutron(cloud.login()).await, "/neutron/v2.0");
    assert_eq!(neutron(CloudLogin { region: "Two".into(), ..cloud.login() }).await, "/two/neutron/v2.0");
    assert_eq!(neutron(CloudLogin { interface: "internal".into(), ..cloud.login() }).await, "/inside/neutron/v2.0");
    let endpoints = [("network".into(), format!("{}/own/v2.0/", cloud.url()))].into();
    assert_eq!(neutron(CloudLogin { endpoints, ..cloud.login() }).await, "/own/v2.0");

    let in_region = |region: &str| refusal(CloudLogin { region: region.into(), ..cloud.login() });
    assert_eq!(in_region("Three").await, "the cloud has no region Three, only One, Two");
    assert_eq!(in_region("").await, "the cloud has several regions, so name one: One, Two");
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_and_never_shown() {
    let cloud = Cloud::start(|request| Reply::Json(401, json!({"error": {"message": request.body.to_string()}}))).await;
    let api = cloud.api();
    for result in join_all([(); 5].map(|()| api.read(Service::Network, "ports"))).await {
        let message = result.unwrap_err().message;
        assert!(message.contains("does not accept the login") && !message.contains(PASSWORD), "{message}");
    }
    assert_eq!(cloud.requests(LOGIN).len(), 1);
}

#[tokio::test]
async fn a_token_that_is_refused_is_replaced_once_for_all_callers() {
    let cloud = Cloud::start(|request| match request.headers.get("x-auth-token") {
        Some(token) if token == "token-0" => Reply::Json(401, json!({})),
        _ => Reply::Usual,
    })
    .await;
    let api = cloud.api();
    assert!(join_all([(); 5].map(|()| api.read(Service::Network, "ports"))).await.iter().all(Result::is_ok));
    assert_eq!(cloud.requests(LOGIN).len(), 2);
}

#[tokio::test]
async fn a_token_is_renewed_halfway_through_its_life_whatever_the_clouds_clock_says() {
    let cloud = Cloud::start(|_| Reply::Usual).await;
    let api = cloud.api();
    for (minutes_later, token) in [(0, "token-0"), (20, "token-0"), (11, "token-1")] {
        tokio::time::pause();
        tokio::time::advance(Duration::from_mins(minutes_later)).await;
        tokio::time::resume();
        assert_eq!(api.session().await.unwrap().token, token);
    }
}

#[tokio::test]
async fn a_private_authority_and_a_client_certificate_are_used() {
    #[allow(deprecated, reason = "it is the provider that the client uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "private");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let tls = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap())
        .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    let cloud = Cloud::with_tls(Some(tls.unwrap()), |_| Reply::Usual).await;

    let known = CloudLogin { client_identity: certificate.pem() + &key.serialize_pem(), ..cloud.login() };
    assert!(refusal(known.clone()).await.contains("is not trusted"));
    assert!(refusal(CloudLogin { ca_certificates: "junk".into(), ..known.clone() }).await.contains("no PEM"));
    assert!(Api::new(CloudLogin { ca_certificates: authority.pem(), ..cloud.login() }).session().await.is_err());
    assert!(cloud.requests(LOGIN).is_empty());
    for login in
        [CloudLogin { ca_certificates: authority.pem(), ..known.clone() }, CloudLogin { insecure: true, ..known }]
    {
        Api::new(login).read(Service::Network, "ports").await.unwrap();
    }
}
