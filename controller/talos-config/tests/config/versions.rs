use steading_talos_config::compatibility::*;
use steading_talos_config::*;

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

#[test]
fn versions_are_ordered_with_releases_after_their_candidates() {
    assert!(["1.9.6", "v1.10.0-alpha.2", "v1.10.0-alpha.10", "v1.10.0-rc.0", "v1.10.0"].map(version).is_sorted());
    for text in ["1.12", "latest", "v1.12.6-", "v1.12.6/..", "1.+2.3"] {
        assert!(text.parse::<Version>().is_err(), "{text}");
    }
}

#[test]
fn newer_nodes_run_the_newest_contract() {
    let contract = |text| Contract::for_talos(&version(text)).ok().map(|contract| contract.to_string());
    assert_eq!(["1.8.4", "1.9.0", "1.14.0"].map(contract), [None, Some("1.9".into()), Some("1.12".into())]);
    assert!(!Contract::NEWEST.runs_on(&version("1.11.6")));
}

#[test]
fn steps_that_are_too_big_say_where_to_go_first() {
    let help =
        |check: fn(&Version, &Version) -> Result<()>, one, other| check(&version(one), &version(other)).err()?.help;
    assert_eq!(help(check_kubernetes, "1.12.6", "1.35.9"), None);
    assert_eq!(help(check_kubernetes, "1.11.6", "1.35.0").unwrap(), "it runs 1.29 to 1.34");
    assert_eq!(help(check_talos_upgrade, "1.10.0", "1.12.6"), None);
    assert_eq!(help(check_talos_upgrade, "1.12.6", "1.11.0"), None);
    assert_eq!(help(check_talos_upgrade, "1.9.6", "1.12.6").unwrap(), "go to 1.11 first");
    assert_eq!(help(check_talos_upgrade, "1.12.0", "1.10.0").unwrap(), "go to 1.11 first");
    assert_eq!(help(check_kubernetes_upgrade, "1.33.1", "1.34.0"), None);
    assert_eq!(help(check_kubernetes_upgrade, "1.33.1", "1.35.0").unwrap(), "go to 1.34 first");
    assert!(help(check_kubernetes_upgrade, "1.34.0", "1.33.9").is_some());
}

#[test]
fn schematics_have_the_ids_that_the_public_factory_gives() {
    let arguments = Schematic { kernel_args: vec!["noapic".into(), "nolapic".into()], ..Schematic::default() };
    let agent = Schematic { extensions: vec!["siderolabs/qemu-guest-agent".into()], ..Schematic::default() };
    assert_eq!(Schematic::default().id(), "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba");
    assert_eq!(arguments.id(), "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c");
    assert_eq!(agent.id(), "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515");
}

#[test]
fn a_factory_names_images_and_installers() {
    let (factory, talos) = (Factory::parse("http://192.0.2.5:8080/").unwrap(), version("1.12.6"));
    assert_eq!(
        factory.image_url("ab", &talos, Platform::NoCloud, "arm64"),
        "http://192.0.2.5:8080/image/ab/v1.12.6/nocloud-arm64.raw.xz"
    );
    assert_eq!(factory.installer("ab", &talos, Platform::NoCloud), "192.0.2.5:8080/nocloud-installer/ab:v1.12.6");
    assert_eq!(Factory::parse("factory.talos.dev").unwrap(), Factory::public());
    assert!(Factory::parse("ftp://example.com").is_err());
}
