//! Holds what we write to the real talosctl, kubectl and openssl.

use crate::lab::*;
use crate::tools::{Tools, leaves};
use std::path::{Path, PathBuf};
use steading_talos_config::*;

/// The files of STEADING_TEST_PATCHES, or else the shared samples.
fn samples() -> Vec<(String, String)> {
    let shared = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/talos/patches");
    let folder = std::env::var_os("STEADING_TEST_PATCHES").map_or_else(shared, PathBuf::from);
    let paths = folder.read_dir().expect("the samples are there").map(|entry| entry.unwrap().path());
    let patches = paths.filter(|path| path.extension().is_some_and(|extension| extension != "md"));
    let mut samples: Vec<_> =
        patches.map(|path| (path.display().to_string(), std::fs::read_to_string(path).unwrap())).collect();
    samples.sort();
    assert!(!samples.is_empty());
    samples
}

fn variants() -> impl Iterator<Item = (String, Role)> {
    Contract::ALL.into_iter().flat_map(|contract| ROLES.map(|role| (contract.to_string(), role)))
}

#[test]
#[ignore = "needs talosctl in STEADING_TEST_TOOLS"]
fn every_contract_and_role_is_generated_as_talosctl_does() {
    let tools = Tools::new();
    let sans = ["api.example.com".into(), "198.51.100.7".into()];
    for (contract, role) in variants() {
        let ours = base(&contract, role).to_yaml();
        assert_eq!(leaves(&ours), leaves(&tools.generate(&contract, role, "")), "{contract} {role:?}");
        tools.validate(&ours).unwrap();

        let ours = generate(&Cluster { sans: &sans, kubespan: true, ..cluster(&contract) }, role, "/dev/vda").unwrap();
        let theirs = tools.generate(&contract, role, &format!("--with-kubespan --additional-sans {}", sans.join(",")));
        assert_eq!(leaves(&ours.to_yaml()), leaves(&theirs), "{contract} {role:?}");
        assert_eq!(Config::parse(&theirs).unwrap(), ours);
    }
}

#[test]
#[ignore = "needs talosctl in STEADING_TEST_TOOLS, and ../shared"]
fn every_sample_gives_talosctls_config_or_both_refuse() {
    let (tools, nics) = (Tools::new(), [static_nic(), dhcp_nic()]);
    let mut disagreements = Vec::new();
    for (contract, role) in variants() {
        let (ours, theirs) = (base(&contract, role), tools.generate(&contract, role, ""));
        let cluster = Cluster { vip: "192.0.2.10".parse().ok(), ..cluster(&contract) };
        for (index, (name, text)) in samples().into_iter().enumerate() {
            // What Steading fills in must not change the verdict.
            let whole = rendered(&cluster, &Node { seeded: index % 2 == 0, ..node(role, &nics) }, &[&text]);
            let outcome = tools.compare(&ours, &theirs, &[text]).and_then(|is_valid| match whole {
                Ok(config) if is_valid => tools.validate(&config.to_yaml()).map(drop),
                Err(_) if !is_valid => Ok(()),
                whole => Err(format!("a node's whole config is {whole:?}")),
            });
            disagreements.extend(outcome.err().map(|how| format!("{name}, {contract} {role:?}: {how}")));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
#[ignore = "needs talosctl in STEADING_TEST_TOOLS"]
fn talosctls_bundle_is_read_and_written_back_and_issues_certificates() {
    let tools = Tools::new();
    tools.run("talosctl gen secrets -o theirs.yaml").unwrap();
    let secrets = Secrets::parse(&tools.read("theirs.yaml")).unwrap();
    assert_eq!(leaves(&secrets.to_yaml()), leaves(&tools.read("theirs.yaml")));
    verify_clients(&tools, &secrets);
}

#[test]
#[ignore = "needs talosctl in STEADING_TEST_TOOLS, and openssl"]
fn our_bundle_is_read_by_talosctl_and_openssl() {
    let (tools, secrets) = (Tools::new(), Secrets::generate(now(), [7; 32]));
    tools.write("secrets.yaml", &secrets.to_yaml());
    tools.write("config.yaml", &tools.generate("1.12", Role::ControlPlane, ""));
    tools.run("talosctl gen secrets --from-controlplane-config config.yaml -o back.yaml").unwrap();
    assert_eq!(Secrets::parse(&tools.read("back.yaml")).unwrap(), secrets);
    // talosctl signs a client certificate with our key.
    tools.run("talosctl gen config demo https://192.0.2.10:6443 --with-secrets secrets.yaml -t talosconfig").unwrap();

    tools.write("account.key", secrets.service_account_key_pem());
    assert!(tools.run("openssl rsa -in account.key -check -text -noout").unwrap().contains("2048 bit"));
    for authority in [secrets.talos_ca(), secrets.kubernetes_ca(), secrets.etcd_ca(), secrets.aggregator_ca()] {
        tools.write("ca.crt", &authority.certificate_pem());
        assert!(tools.run("openssl x509 -in ca.crt -text -noout").unwrap().contains("CA:TRUE"));
    }
    verify_clients(&tools, &secrets);
}

#[test]
#[ignore = "needs STEADING_TEST_TOOLS, and openssl"]
fn an_rsa_authority_such_as_kubeadms_issues_certificates() {
    use base64::prelude::*;
    let (tools, config) = (Tools::new(), base("1.12", Role::ControlPlane));
    tools.run("openssl genrsa -traditional -out key 2048").unwrap();
    tools.run("openssl req -x509 -key key -subj /CN=kubernetes -out crt").unwrap();
    let bundle = ["crt", "key"].iter().fold(Secrets::stand_in().to_yaml(), |bundle, part| {
        bundle.replace(config.text(&format!("cluster.ca.{part}")).unwrap(), &BASE64_STANDARD.encode(tools.read(part)))
    });
    verify_clients(&tools, &Secrets::parse(&bundle).unwrap());
}

fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

fn verify_clients(tools: &Tools, secrets: &Secrets) {
    for credentials in [secrets.talos_admin(now(), [1; 32]), secrets.kubernetes_admin(now(), [2; 32])] {
        let [ca, certificate, key] = credentials.unwrap().to_pem();
        tools.write("ca.crt", &ca);
        tools.write("client.crt", &certificate);
        tools.write("client.key", &key.replace("ED25519 ", ""));
        tools.run("openssl verify -purpose sslclient -CAfile ca.crt client.crt").unwrap();
        let public_key = tools.run("openssl pkey -in client.key -pubout").unwrap();
        assert_eq!(tools.run("openssl x509 -in client.crt -pubkey -noout").unwrap(), public_key);
    }
}

#[test]
#[ignore = "needs talosctl and kubectl in STEADING_TEST_TOOLS"]
fn talosctl_and_kubectl_read_our_contexts_merged_into_their_own_files() {
    let (tools, secrets) = (Tools::new(), Secrets::stand_in());
    tools.run("talosctl gen config theirs https://192.0.2.99:6443 --with-secrets secrets.yaml -t talosconfig").unwrap();
    let ours = talosconfig("demo", &["192.0.2.51".into()], &[], &secrets.talos_admin(NOW, [1; 32]).unwrap());
    tools.write("talosconfig", &merge_talosconfig(&tools.read("talosconfig"), &ours).unwrap().text);
    let info = tools.run("talosctl --talosconfig talosconfig config info").unwrap();
    assert!(["demo", "192.0.2.51", "os:admin"].iter().all(|part| info.contains(part)), "{info}");
    assert!(tools.run("talosctl --talosconfig talosconfig config contexts").unwrap().contains("theirs"));

    let kubectl = |line: &str| tools.run(&format!("kubectl --kubeconfig kubeconfig config {line}")).unwrap();
    kubectl("set-cluster theirs --server https://192.0.2.99");
    let ours = kubeconfig("demo", ENDPOINT, &secrets.kubernetes_admin(NOW, [2; 32]).unwrap());
    tools.write("kubeconfig", &merge_kubeconfig(&tools.read("kubeconfig"), &ours).unwrap().text);
    assert_eq!(kubectl("get-clusters").lines().count(), 3);
    assert_eq!(leaves(&kubectl("view --minify --raw")), leaves(&ours));
}
