//! What goes wrong in a cloud.

use crate::talos::assert_kept_secret;
use serde_json::json;
use steading_tests::openstack::{Admin, REGIONS, spec};
use steading_tests::wait_until;

const CREATE_SERVER: &str = "POST /v2.1/servers ";
const SECRET: &str = "Xk4-only-for-the-guest";

fn stack(count: u32, flavor: &str) -> String {
    spec(&format!(
        "  inside: {{mode: private, ipv4: 10.9.0.0/24, router: Ext-Net}}
security_groups: {{web: [{{protocol: tcp, ports: 80, from: 0.0.0.0/0}}]}}
machines:
  web:
    count: {count}
    spread: host
    network: inside
    cloud_init: {{user_data: {{runcmd: [echo {SECRET}]}}}}
    openstack: {{flavor: {flavor}, security_groups: web, floating_ip: Ext-Net}}"
    ))
}

openstack_tests! {
    /// The suite's lab has pages of two, and tokens that last 30 seconds.
    fn a_token_that_ends_mid_run_pages_and_repeated_names_do_not_show(desk, project) {
        let stranger = "server create s-web-1 --flavor d2-2 --image talos --no-network --min 1 --max 1";
        project.client(&[stranger, stranger, &stranger.replace("web-1", "web-10"), "security group create s-web"]);
        wait_until("the strangers run", || project.servers(REGIONS[0]).iter().all(|it| it["status"] == "ACTIVE"));
        let before = project.contents(&REGIONS[..1]);

        project.hold(Some(CREATE_SERVER));
        desk.write("s.yaml", stack(3, "d2-2"));
        let apply = desk.start("steading apply s.yaml --yes");
        wait_until("a server is asked for", || project.requests(CREATE_SERVER) > 0);
        let logins = project.requests("POST /v3/auth/tokens");
        Admin::log_in().wait_until_expired();
        project.hold(None);
        let applied = apply.finish().exits(0);
        assert!(!applied.stderr.contains("authentication"), "{}", applied.stderr);
        assert!(project.requests("POST /v3/auth/tokens") > logins);
        desk.assert_settled(&stack(3, "d2-2"));
        assert_eq!(project.servers(REGIONS[0]).len(), 6);
        desk.steading("destroy s --yes").exits(0);
        assert_eq!(project.contents(&REGIONS[..1]), before);
    }

    fn a_server_in_error_shows_the_reason_and_no_secret_and_is_cleared_away(desk, project) {
        project.set_quotas(json!({"ram": -1}));
        let before = project.contents(&REGIONS[..1]);
        let failed = desk.apply(&stack(1, "too-big"), "").exits(3).says("No valid host");
        desk.write("printed", failed.stdout + &failed.stderr + &desk.steading("run show 1 --json").stdout);
        assert_kept_secret(desk, &[SECRET, &project.password]);
        desk.steading("destroy s --yes").exits(0);
        assert_eq!(project.contents(&REGIONS[..1]), before);
    }

    fn a_quota_refuses_the_plan_or_if_it_runs_out_later_fails_the_run(desk, project) {
        let before = project.contents(&REGIONS[..1]);
        desk.write("s.yaml", stack(2, "d2-2"));
        desk.steading("plan s.yaml --out plan").exits(0);
        project.set_quotas(json!({"instances": 1}));
        desk.steading("plan s.yaml").exits(1).says("quota");
        let failed = desk.steading("apply plan --yes").exits(3).says("Quota exceeded");
        desk.write("printed", failed.stdout + &failed.stderr);
        assert_kept_secret(desk, &[SECRET]);
        desk.steading("destroy s --yes").exits(0);
        assert_eq!(project.contents(&REGIONS[..1]), before);
    }
}
