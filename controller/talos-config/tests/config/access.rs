use crate::lab::*;
use crate::tools::leaves;
use steading_talos_config::*;

const THEIR_KUBECONFIG: &str = "\
# Work clusters.
apiVersion: v1
clusters:
- cluster:
    server: https://work.example.com  # behind the VPN
  name: work
contexts:
- context: {cluster: work, user: me}
  name: work
current-context: work # usually
kind: Config
preferences: {}
users:
- name: me
  user:
    exec:
      args:
      - login
      command: sso
";

fn our_kubeconfig(seed: u8) -> String {
    kubeconfig("demo", ENDPOINT, &Secrets::stand_in().kubernetes_admin(NOW, [seed; 32]).unwrap())
}

fn our_talosconfig(seed: u8) -> String {
    talosconfig("demo", &["192.0.2.51".into()], &[], &Secrets::stand_in().talos_admin(NOW, [seed; 32]).unwrap())
}

fn lost_lines<'a>(before: &'a str, after: &str) -> Vec<&'a str> {
    before.lines().filter(|line| !after.lines().any(|kept| kept == *line)).collect()
}

#[test]
fn merging_into_nothing_gives_our_file() {
    assert_eq!(merge_kubeconfig("", &our_kubeconfig(1)).unwrap().text, our_kubeconfig(1));
    assert_eq!(merge_talosconfig("", &our_talosconfig(1)).unwrap().text, our_talosconfig(1));
}

#[test]
fn a_merge_keeps_every_line_and_comment_but_the_current_context() {
    let merged = merge_kubeconfig(THEIR_KUBECONFIG, &our_kubeconfig(1)).unwrap();
    assert_eq!(lost_lines(THEIR_KUBECONFIG, &merged.text), ["current-context: work # usually"]);
    assert!(merged.text.contains("current-context: admin@demo # usually\n"));
    assert_eq!(leaves(&merged.text)["0.clusters[1].cluster.server"], format!("'{ENDPOINT}'"));

    let theirs =
        "context: home\ncontexts:\n    # In the cellar.\n    home:\n        endpoints:\n            - 192.0.2.9";
    let merged = merge_talosconfig(theirs, &our_talosconfig(1)).unwrap();
    assert_eq!(lost_lines(theirs, &merged.text), ["context: home"]);
    assert_eq!(leaves(&merged.text)["0.contexts.demo.endpoints[0]"], "'192.0.2.51'");
}

#[test]
fn merging_again_renews_the_certificate_and_keeps_what_the_user_added() {
    let first = merge_kubeconfig(THEIR_KUBECONFIG, &our_kubeconfig(1)).unwrap().text;
    let first = first.replace("    user: admin@demo\n", "    user: admin@demo\n    namespace: mine\n");
    let second = merge_kubeconfig(&first, &our_kubeconfig(2)).unwrap();
    let lost: Vec<_> =
        lost_lines(&first, &second.text).iter().map(|line| line.split(':').next().unwrap().trim()).collect();
    assert_eq!(lost, ["client-certificate-data", "client-key-data"]);
    assert_eq!((second.context.as_str(), second.text.lines().count()), ("admin@demo", first.lines().count()));
}

#[test]
fn another_cluster_of_the_same_name_is_left_alone() {
    let theirs = THEIR_KUBECONFIG.replace("name: work", "name: demo");
    let merged = merge_kubeconfig(&theirs, &our_kubeconfig(1)).unwrap();
    assert_eq!((merged.context.as_str(), lost_lines(&theirs, &merged.text).len()), ("admin@demo-1", 1));
    assert_eq!(merge_kubeconfig(&merged.text, &our_kubeconfig(2)).unwrap().context, "admin@demo-1");
    assert_eq!(merge_talosconfig("contexts:\n  demo:\n    ca: YQ==\n", &our_talosconfig(1)).unwrap().context, "demo-1");
}

#[test]
fn json_is_merged_and_other_files_are_refused() {
    let theirs = r#"{"clusters": [{"name": "work", "cluster": {"insecure-skip-tls-verify": true}}], "users": null}"#;
    let merged = leaves(&merge_kubeconfig(theirs, &our_kubeconfig(1)).unwrap().text);
    assert_eq!(merged["0.clusters[0].cluster.insecure-skip-tls-verify"], "true");
    assert_eq!(merged["0.users[0].name"], "'admin@demo'");
    assert!(merge_talosconfig(THEIR_KUBECONFIG, &our_talosconfig(1)).is_err());
    assert!(merge_kubeconfig("some notes", &our_kubeconfig(1)).is_err());
}
