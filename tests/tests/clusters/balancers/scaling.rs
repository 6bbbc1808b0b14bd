//! One HAProxy, whose members come and go.

use super::load::{Connection, members, under_load};
use super::{as_root, balancer, spec};
use serde_json::json;
use steading_tests::{Host, wait_until};

const FRONT: &str = "10.84.0.5:80";

fn with_members(count: usize) -> String {
    spec(&format!(
        "  lb: {{image: balancer, memory: 192MiB, ip: 10.84.0.5}}\n  web: {{count: {count}}}
load_balancers:\n  front: {{runs_on: lb, drain: 10m, ports: {{80: {{members: web, port: 7}}}}}}"
    ))
}

fn await_members(host: &Host<'_>, expected: &str) {
    wait_until(&format!("traffic reaches {expected} alone"), || members(host, FRONT) == expected);
}

fn connection_to(host: &Host<'_>, member: &str) -> Connection {
    (0..20).map(|_| Connection::open(host, FRONT).unwrap()).find(|it| it.member == member).unwrap()
}

cluster_tests! {
    fn members_come_and_go_without_a_dropped_connection(lab) {
        let host = &lab.host("a");
        host.converge(&with_members(3));
        await_members(host, "web-0 web-1 web-2");
        wait_until("status shows every member up", || {
            balancer(host)["ports"] == json!([{"port": 80, "members": {"web-0": "up", "web-1": "up", "web-2": "up"}}])
        });
        wait_until("its table does too", || host.steading("status").ok().contains("80: 3 of 3 up"));
        as_root(host, "lb", "grep -q stock /etc/haproxy/haproxy.cfg.before-steading; echo '# mine' >>/etc/haproxy/haproxy.cfg");

        let mut lasting = ["web-0", "web-1"].map(|member| connection_to(host, member));
        under_load(host, FRONT, || {
            host.converge(&with_members(5));
            await_members(host, "web-0 web-1 web-2 web-3 web-4");

            // A member gets no new connections, and stays until its old ones have ended, whoever leads.
            let mut last = connection_to(host, "web-2");
            host.apply(&with_members(2), "--allow-destroy --detach").exits(0);
            // One that HAProxy has not checked since a reload lets the next go first, so the order is not fixed.
            wait_until("web-2 gets no new connections", || !members(host, FRONT).contains("web-2"));
            host.kill_local("controller");
            wait_until("the run says what it waits for", || balancer(host)["note"].to_string().contains("connections to web-2 to end: 1 left"));
            last.echo().unwrap();
            assert!(host.running().contains(&"s-web-2".into()));
            drop(last);
            host.steading("run watch").exits(0);
            assert_eq!(members(host, FRONT), "web-0 web-1");
        });
        host.assert_settled(&with_members(2));
        lasting.iter_mut().for_each(|connection| connection.echo().unwrap());
        drop(lasting);
        as_root(host, "lb", "grep -qx '# mine' /etc/haproxy/haproxy.cfg.before-steading.1; ! grep web-2 /etc/haproxy/haproxy.cfg");

        under_load(host, FRONT, || {
            host.converge(&with_members(2).replace("count: 2", "count: 2, memory: 160MiB"));
            assert_eq!(members(host, FRONT), "web-0 web-1");
            host.steading("machine stop web-0").exits(0);
            host.steading("machine start web-0").exits(0);
            host.steading("machine replace web-1 --yes").exits(0);
            await_members(host, "web-0 web-1");
        });

        // A port that something else has, and then a balancer that cannot be reached.
        let clashing = with_members(2).replace("count: 2", "count: 2, memory: 160MiB").replace("ports: {", "ports: {81: web, ");
        as_root(host, "lb", "nc -ll -p 81 -e true >/dev/null 2>&1 & until netstat -ltn | grep -q :81; do sleep 1; done");
        host.apply(&clashing, "").exits(3).says("something else listens on port 81");
        assert_eq!(members(host, FRONT), "web-0 web-1");
        as_root(host, "lb", "if grep :81 /etc/haproxy/haproxy.cfg; then exit 1; fi; kill $(cat /var/run/dropbear.pid)");
        host.apply(&with_members(1), "--allow-destroy --timeout 10s --detach").exits(0);
        host.steading("run watch").exits(3).says("load balancer front").says("gave up");
        assert_eq!(host.running(), ["s-lb", "s-web-0", "s-web-1"]);
        assert_eq!(balancer(host)["state"], "unknown");
        host.steading("destroy s --yes").exits(0);
        assert_eq!(host.defined(), []);
    }
}
