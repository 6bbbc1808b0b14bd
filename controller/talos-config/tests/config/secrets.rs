use crate::lab::*;
use steading_talos_config::*;
use x509_parser::prelude::{FromDer, X509Certificate};

#[test]
fn a_bundle_follows_from_its_seed_and_survives_being_written() {
    let secrets = Secrets::generate(NOW, [1; 32]);
    assert_eq!(Secrets::generate(NOW, [1; 32]), secrets);
    assert_ne!(secrets.talos_ca().pkcs8_der(), Secrets::stand_in().talos_ca().pkcs8_der());
    assert_eq!(Secrets::parse(&secrets.to_yaml()).unwrap(), secrets);
    assert!(secrets.service_account_key_pem().starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
}

#[test]
fn keys_have_the_labels_that_old_nodes_need() {
    use base64::prelude::*;
    let config = base("1.9", Role::ControlPlane);
    let key = |path| pem::parse(BASE64_STANDARD.decode(config.text(path).unwrap()).unwrap()).unwrap();
    assert_eq!((key("machine.ca.key").tag(), key("machine.ca.key").contents().len()), ("ED25519 PRIVATE KEY", 48));
    for path in ["cluster.ca.key", "cluster.etcd.ca.key", "cluster.aggregatorCA.key"] {
        assert_eq!(key(path).tag(), "EC PRIVATE KEY");
    }
}

#[test]
fn only_a_control_plane_gets_the_keys() {
    assert_eq!(&base("1.12", Role::ControlPlane).secrets().unwrap(), Secrets::stand_in());
    let worker = base("1.12", Role::Worker);
    assert_eq!(worker.text("machine.ca.key").or(worker.text("cluster.ca.key")), None);
    assert!(worker.secrets().is_err());
}

#[test]
fn a_damaged_bundle_is_refused_by_its_key() {
    let config = base("1.12", Role::ControlPlane);
    let (text, key) = (Secrets::stand_in().to_yaml(), config.text("cluster.ca.key").unwrap());
    for (replacement, expected) in [
        ("''", "the secrets bundle lacks `certs.k8s.key`"),
        ("hunter2", "`certs.k8s.key` is not PEM in base64"),
        ("YQ==", "`certs.k8s`: the key is not an Ed25519, P-256 or RSA key in PEM"),
        (config.text("cluster.etcd.ca.key").unwrap(), "`certs.k8s`: the key does not belong to the certificate"),
    ] {
        assert_eq!(Secrets::parse(&text.replace(key, replacement)).unwrap_err().message, expected);
    }
}

#[test]
fn client_certificates_are_backdated_and_good_for_clients_only() {
    let secrets = Secrets::stand_in();
    for (credentials, subject) in [
        (secrets.talos_admin(NOW, [1; 32]).unwrap(), "O=os:admin"),
        (secrets.kubernetes_admin(NOW, [1; 32]).unwrap(), "O=system:masters, CN=admin"),
    ] {
        let (_, certificate) = X509Certificate::from_der(&credentials.certificate).unwrap();
        assert_eq!(certificate.subject().to_string(), subject);
        assert_eq!(certificate.validity().not_before.timestamp(), NOW - 24 * 3600);
        assert_eq!(certificate.validity().not_after.timestamp(), credentials.expires);
        let usage = certificate.extended_key_usage().unwrap().unwrap().value;
        assert!(usage.client_auth && !usage.server_auth);
        rcgen::KeyPair::try_from(credentials.key.as_slice()).unwrap();
    }
}

#[test]
fn debug_output_shows_no_secret() {
    let credentials = Secrets::stand_in().talos_admin(NOW, [1; 32]).unwrap();
    let merged = merge_talosconfig("", &talosconfig("demo", &[], &[], &credentials)).unwrap();
    let patch = Patch::parse("a.yaml", "machine: {token: hunter2}").unwrap();
    let config = base("1.12", Role::ControlPlane);
    assert_eq!(
        format!("{:?}", (Secrets::stand_in(), Secrets::stand_in().etcd_ca(), credentials, merged, patch, config)),
        "(Secrets { .. }, Authority { .. }, Credentials { expires: 1821536000, .. }, Merged { context: \"demo\", .. }, \
         Patch { name: \"a.yaml\", .. }, Config { role: ControlPlane, hostname: None, .. })"
    );
}
