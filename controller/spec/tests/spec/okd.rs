//! A cluster's `okd` keys.

use crate::folder::{Folder, machine};
use steading_model::spec::{Spec, cluster::Distribution};
use steading_model::target::Ready;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/specs");
const SPEC: &str = include_str!("../../../../tests/specs/libvirt-okd.yaml");

pub fn with_installers_files(folder: Folder) -> Folder {
    let names = ["bootstrap.ign", "master.ign", "worker.ign", "auth/kubeconfig"].map(|name| format!("install/{name}"));
    names.iter().fold(folder, |folder, name| folder.with(name, std::fs::read(format!("{FILES}/{name}")).unwrap()))
}

fn load_with(old: &str, new: &str) -> Result<Spec, String> {
    let folder = with_installers_files(Folder::new()).with("debian.qcow2", "");
    folder.load_whole(SPEC.replace(old, new), &[]).map(|loaded| loaded.spec).map_err(|problems| problems.to_string())
}

fn bootstrap(spec: &Spec) -> Option<&str> {
    let Some(Distribution::Okd(okd)) = &spec.clusters["okd"].distribution else { panic!("not OKD") };
    okd.bootstrap.as_deref()
}

#[test]
fn the_bootstrap_machine_is_one_machine_or_none_and_no_node_is_waited_for_by_its_host() {
    let spec = load_with("", "").unwrap();
    assert_eq!(bootstrap(&spec), Some("bootstrap"));
    assert_eq!(["bootstrap", "master-0"].map(|name| machine(&spec, name).ready()), [Ready::Started; 2]);
    let counted =
        |count: u32| load_with("ip: 192.168.126.5\n    mac: \"52:54:00:00:00:05\"", &format!("count: {count}"));
    assert_eq!(bootstrap(&counted(1).unwrap()), Some("bootstrap-0"));
    assert_eq!(bootstrap(&counted(0).unwrap()), None);
    assert!(counted(2).unwrap_err().contains("a cluster has one bootstrap machine"));
    assert!(load_with("bootstrap: bootstrap", "bootstrap: boot").unwrap_err().contains("is not a machine of the spec"));
}

#[test]
fn a_kubeconfig_that_is_written_in_the_spec_is_refused_and_not_quoted() {
    let problems = load_with("{file: install/auth/kubeconfig}", "hunter22").unwrap_err();
    assert!(problems.contains("`{secret: NAME}`") && !problems.contains("hunter22"), "{problems}");
    assert!(load_with("kubeconfig: {file: install/auth/kubeconfig}", "").unwrap_err().contains("needs a `kubeconfig`"));
}
