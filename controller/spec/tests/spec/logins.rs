//! clouds.yaml, secure.yaml and the `OS_*` variables.

use crate::folder::Folder;
use steading_model::target::CloudLogin;
use steading_spec::Environment;

const CLOUDS: &str = "clouds:
  lab:
    auth:
      auth_url: https://keystone.example.net/v3
      username: ann
      password: 0123
      project_name: home
      user_domain_name: People
    region_name: One
";

fn log_in(folder: &Folder, site: &str, variables: &[(&str, &str)]) -> Result<CloudLogin, String> {
    let mut loaded = folder.load(&format!("sites: {{one: {{openstack: {{{site}}}}}}}"));
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let environment = Environment { variables, folder: folder.0.path().into() };
    loaded.log_in(&environment).map_err(|problems| folder.show(&problems))?;
    Ok(loaded.spec.clouds["one"].login.clone().unwrap())
}

fn with_clouds(text: &str) -> Folder {
    Folder::new().with("clouds.yaml", text)
}

#[test]
fn an_entry_reads_the_same_from_windows_and_keeps_its_password_as_written() {
    let login = log_in(&with_clouds(CLOUDS), "cloud: lab", &[]).unwrap();
    assert_eq!([&login.password, &login.region, &login.interface], ["0123", "One", "public"]);
    assert_eq!(login.project_domain.clone().unwrap().id, "default");
    assert_eq!(log_in(&with_clouds(&format!("\u{feff}{}", CLOUDS.replace('\n', "\r\n"))), "", &[]).unwrap(), login);
    assert_eq!(log_in(&with_clouds(CLOUDS), "cloud: lab, region: Two", &[]).unwrap().region, "Two");
}

#[test]
fn the_profile_the_entry_secure_yaml_and_the_region_override_in_that_order() {
    let profile = "public-clouds: {acme: {auth: {auth_url: 'https://{region_name}.example.net'}, interface: admin, \
        regions: [a, {name: b, values: {block-storage-endpoint-override: 'https://cinder.example.net'}}]}}";
    let folder =
        with_clouds("clouds: {lab: {profile: acme, interface: InternalURL, auth: {application_credential_id: x}}}")
            .with("clouds-public.yml", profile)
            .with("secure.json", r#"{"clouds": {"lab": {"auth": {"application_credential_secret": "s"}}}}"#);
    let login = log_in(&folder, "cloud: lab, region: b", &[]).unwrap();
    assert_eq!([&login.auth_url, &login.interface], ["https://b.example.net", "internal"]);
    assert_eq!(
        [&login.application_credential_secret, &login.endpoints["block-storage"]],
        ["s", "https://cinder.example.net"]
    );
    assert_eq!(log_in(&folder, "cloud: lab", &[("OS_REGION_NAME", "b")]).unwrap().region, "a");
    assert!(log_in(&folder, "cloud: lab, region: c", &[]).unwrap_err().contains("has no region `c` (use `a` or `b`)"));
}

#[test]
fn files_are_found_by_variable_then_here_then_at_home() {
    let folder = Folder::new().with("other.yaml", CLOUDS.replace("ann", "named"));
    std::fs::create_dir_all(folder.0.path().join(".config/openstack")).unwrap();
    let folder = folder.with(".config/openstack/clouds.yaml", CLOUDS.replace("ann", "at-home"));
    let home = folder.0.path().to_str().unwrap().to_owned();
    let user = |folder: &Folder, file| {
        log_in(folder, "cloud: lab", &[("HOME", &home), ("OS_CLIENT_CONFIG_FILE", file)])
            .map(|it| it.user.unwrap().name)
    };
    assert_eq!(user(&folder, "").unwrap(), "at-home");
    let folder = folder.with("clouds.yaml", CLOUDS);
    assert_eq!([user(&folder, "").unwrap(), user(&folder, "other.yaml").unwrap()], ["ann", "named"]);
    assert!(user(&folder, "gone.yaml").unwrap_err().contains("OS_CLIENT_CONFIG_FILE"));
}

#[test]
fn variables_are_a_cloud_and_lend_their_password_only_to_that_cloud() {
    let openrc = [
        ("OS_AUTH_URL", "https://other.example.net"),
        ("OS_USERNAME", "bo"),
        ("OS_TENANT_ID", "p"),
        ("OS_PASSWORD", "pw"),
    ];
    let folder = with_clouds(&CLOUDS.replace("      password: 0123\n", ""));
    assert_eq!(log_in(&folder, "", &openrc).unwrap().project.unwrap().id, "p");
    assert!(log_in(&folder, "", &openrc[..3]).unwrap_err().contains("the environment has no OS_PASSWORD"));
    assert!(log_in(&folder, "cloud: lab", &openrc).unwrap_err().contains("has no `password`"));
    assert_eq!(log_in(&folder, "cloud: lab", &openrc[3..]).unwrap().password, "pw");
}

#[test]
fn certificates_are_read_unless_nothing_is_verified() {
    let folder = |keys: &str| {
        with_clouds(&format!("{CLOUDS}    {keys}")).with("a.pem", "-----BEGIN A").with("b.pem", "-----BEGIN B")
    };
    let login = log_in(&folder("cacert: a.pem\n    cert: a.pem\n    key: b.pem"), "", &[]).unwrap();
    assert_eq!([login.ca_certificates, login.client_identity], ["-----BEGIN A\n", "-----BEGIN A\n-----BEGIN B\n"]);
    assert!(log_in(&folder("verify: False\n    cacert: gone.pem"), "", &[]).unwrap().insecure);
    assert!(log_in(&folder("cacert: base.img"), "", &[]).unwrap_err().contains("not PEM"));
}

#[test]
fn a_mistake_has_its_place_and_shows_no_secret() {
    for (clouds, words) in [
        (CLOUDS.replace("0123", "*hunter2"), "clouds.yaml:6:"),
        (CLOUDS.replace("https://", "https://ann:hunter2@"), "cannot hold a user or password"),
        (format!("{CLOUDS}    auth_type: v3oidcpassword"), "logs in by `v3oidcpassword`"),
        (format!("{CLOUDS}    key: '-----BEGIN hunter2'"), "must be the path"),
        (CLOUDS.replace("lab:", "work:"), "no cloud named `lab` (write `cloud:` and `work`)"),
    ] {
        let errors = log_in(&with_clouds(&clouds), "cloud: lab", &[]).unwrap_err();
        assert!(
            errors.starts_with("spec.yaml:4:") && errors.contains(words) && !errors.contains("hunter2"),
            "{errors}"
        );
    }
}
