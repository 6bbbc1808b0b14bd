//! The names that an OKD cluster gives a NAT network. No guest boots, so no apply with the cluster is waited for.

use steading_tests::{Host, halting_spec, wait_until};

const KUBECONFIG: &str = r#"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=admin -keyout key -out certificate
cat >kubeconfig <<END
current-context: admin
contexts: [{name: admin, context: {cluster: okd, user: admin}}]
clusters: [{name: okd, cluster: {server: "https://api.okd.test:6443", certificate-authority-data: "$(base64 -w0 certificate)"}}]
users: [{name: admin, user: {client-certificate-data: "$(base64 -w0 certificate)", client-key-data: "$(base64 -w0 key)"}}]
END"#;

fn spec(has_cluster: bool) -> String {
    let plain =
        "networks: {okd: {ipv4: 10.30.0.0/24, domain: okd.test, dns: 127.0.0.1}}\nmachines:\n  lb: {ip: 10.30.0.9}\n";
    let cluster = "  bootstrap: &node {ignition: {ignition: {version: 3.2.0}}}\n  master: *node\n\
        clusters: {okd: {okd: {kubeconfig: {file: kubeconfig}, bootstrap: bootstrap}, \
        endpoint: {address: 10.30.0.9}, control_plane: master}}";
    halting_spec(&[plain, if has_cluster { cluster } else { "" }].concat())
}

/// The last word of the answer.
fn ask(host: &Host<'_>, question: &str) -> String {
    host.run(&format!("host -W 1 {question} 10.30.0.1 | tail -1 | awk '{{print $NF}}' || :")).ok()
}

lab_tests! {
    fn exact_and_wildcard_names_are_answered_and_no_running_guest_loses_its_link(host) {
        host.run(KUBECONFIG).exits(0);
        host.converge(&spec(false));
        host.virsh("net-update s-okd add dns-host \"<host ip='10.30.0.7'><hostname>by-hand</hostname></host>\" --live --config");
        host.apply(&spec(true), "--detach").exits(1).says("*.apps.okd.test").says("would cut off the VM s-lb");

        host.steading("machine stop lb --force").exits(0);
        host.apply(&spec(true), "--detach").exits(0).says("network okd is restarted");
        wait_until("the nodes run", || host.running() == ["s-bootstrap", "s-master"]);
        for name in ["api", "api-int", "console.apps", "a.b.apps", "lb"] {
            assert_eq!(ask(&host, &format!("-t A {name}.okd.test")), "10.30.0.9", "{name}");
        }
        assert_eq!(ask(&host, "10.30.0.9"), "lb.okd.test.");
        assert_eq!(ask(&host, &ask(&host, "-t A master.okd.test")), "master.okd.test.");

        host.steading("run cancel $(steading run list --json | grep -oP '\"id\": *\\K[0-9]+' | sort -n | tail -1)").exits(0);
        host.steading("machine start lb").exits(0);
        let bridge = || host.list("cat /sys/class/net/virbr-*/ifindex");
        let before = bridge();
        host.apply(&spec(false), "--allow-destroy").exits(0).says("until it is next started");
        assert_eq!((bridge(), host.list("ls /sys/class/net/virbr-*/brif").len()), (before, 1));
        assert_eq!(["api", "lb", "by-hand"].map(|name| ask(&host, &format!("-t A {name}.okd.test"))), ["3(NXDOMAIN)", "10.30.0.9", "10.30.0.7"]);
        assert!(!host.virsh("net-dumpxml s-okd --inactive").contains("apps"));
    }
}
