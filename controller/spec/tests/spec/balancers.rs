//! The `load_balancers` section.

use crate::folder::{errors, load};
use steading_model::target::Check;

const MACHINES: &str = "defaults: {image: base}\nmachines: {lb: {count: 2}, one: , web: {count: 2}, none: {count: 0}, bare: {first_boot: none}}\n";

#[test]
fn ports_have_a_short_form_and_a_long_one() {
    let spec = load(&format!(
        "{MACHINES}load_balancers:
  a: {{runs_on: one, drain: 2m, ports: {{443: [web-1, web, none], 80: {{members: web-0, port: 8080, check: readyz}}, 81: none}}}}"
    ));
    let balancer = &spec.load_balancers["a"];
    let ports = balancer.listeners.iter().map(|it| (it.port, it.to_port, it.members.join(" "), it.check));
    let expected =
        [(80, 8080, "web-0", Some(Check::Readyz.into())), (81, 81, "", None), (443, 443, "web-0 web-1", None)];
    assert_eq!(Vec::from_iter(ports), expected.map(|(port, to, members, check)| (port, to, members.into(), check)));
    assert_eq!((balancer.runs_on.join(" ").as_str(), balancer.drain_seconds), ("one", Some(120)));
}

#[test]
fn each_mistake_is_named_and_nothing_else_is_said() {
    let cluster = |endpoint: &str| {
        format!(
            "{{runs_on: one, ports: {{80: web}}}}}}\nclusters: {{k: {{k0s: {{version: v1.34.1+k0s.0}}, control_plane: web, endpoint: {endpoint}}}"
        )
    };
    for (balancer, words) in [
        ("{runs_on: one}", "a load balancer needs `ports`"),
        ("{runs_on: one, ports: {http: web}}", "`http`"),
        ("{runs_on: one, ports: {65536: web}}", "65535"),
        ("{runs_on: one, ports: {80: webs}}", "`webs` is not a group or a machine"),
        ("{runs_on: one, ports: {80: {port: 81}}}", "port 80 needs `members`"),
        ("{runs_on: one, ports: {80: {members: web, check: ping}}}", "`ping`"),
        ("{runs_on: one, ports: {22: web}}", "port 22 is where Steading logs in"),
        ("{runs_on: one, ports: {80: one}}", "HAProxy would take port 80 on `one`"),
        ("{runs_on: one, network: default, ports: {80: web}}", "`network` is only for Octavia"),
        ("{runs_on: one, openstack: {floating_ip: public}, ports: {80: web}}", "`openstack` is only for Octavia"),
        ("{runs_on: one, router_id: 3, ports: {80: web}}", "no effect without a `vip`"),
        ("{runs_on: lb, ports: {80: web}}", "needs a `vip`"),
        ("{runs_on: none, ports: {80: web}}", "`runs_on` names no machine"),
        ("{runs_on: bare, ports: {80: web}}", "gives `bare` no login"),
        ("{ports: {80: web}}", "needs `runs_on`"),
        ("{runs_on: one, ports: {80: web}}, b: {runs_on: one, ports: {81: web}}", "runs load balancer `a` already"),
        (&cluster("{load_balancer: b}"), "`b` is not a load balancer of the spec"),
        (&cluster("{load_balancer: a}"), "does not lead to port 6443 of the control planes"),
        (&cluster("{load_balancer: a, address: x.example}"), "only one of"),
    ] {
        let said = errors(&format!("{MACHINES}load_balancers: {{a: {balancer}}}"));
        assert!(said.contains(words) && said.matches("spec.yaml:").count() == 1, "{balancer}:\n{said}");
    }
}
