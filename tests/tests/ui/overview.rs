//! The overview, as things go wrong and as they grow.

use crate::browser::{Browser, ENTER};
use crate::{MARKUP, start_dashboard};
use steading_tests::{Cluster, Reach, halting_spec, wait_until};

fn lan_spec(machines: &str) -> String {
    halting_spec(&format!("networks: {{lan: {{mode: existing}}}}\nmachines: {{{machines}}}"))
}

lab_tests! {
    fn drift_a_silent_site_and_a_lost_quorum_each_show_without_a_reload(home, barn) {
        let mut cluster = Cluster::found(&home, "");
        cluster.add_controller(&barn, Reach::Listening);
        cluster.wait_for_voters();
        for host in [&home, &barn] {
            host.start_foreign_network("lan", "10.40.0");
            cluster.add_agent(host);
        }
        home.apply(&lan_spec("db: {host: home, description: Orders}, web: {count: 2, host: barn}"), "").exits(0);
        let (mut dashboard, url) = start_dashboard(&home, "");
        let browser = Browser::open(&home, &url);
        browser.wait_for("h1", "Everything is all right");
        browser.wait_for(".host", "barn 2 machines Memory 64 MiB of");
        browser.wait_for(".quorum", "Losing site barn loses quorum");
        wait_until("the leader is marked", || {
            browser.texts(".controllers li:has(.leader) b") == [cluster.leader().host.name]
        });
        assert!(!browser.evaluate("location.href").to_string().contains("key"));
        browser.screenshot("overview");

        home.run(&format!("virsh desc s-db --live --config '{MARKUP}'")).ok();
        cluster.agent(&barn).kill();
        browser.wait_for(".verdict li", "Site barn is unreachable, so nothing is known of 2 machines");
        browser.wait_for(".machines tr", "s/web-1 unknown");
        browser.wait_for(".verdict li", &format!("s/db has drifted: description is {MARKUP}"));
        browser.screenshot("site-offline");
        browser.set_width(360);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
        browser.screenshot("narrow");
        browser.set_width(1360);
        cluster.agent(&barn).start();
        browser.wait_for("h1", "1 thing needs attention");
        browser.assert_sound();

        cluster.controller(&barn).kill();
        browser.wait_for(".banner", "There is no quorum");
        browser.wait_for("header .standing", "stale");
        browser.screenshot("stale");
        cluster.controller(&barn).start();
        browser.wait_for("header .standing", "live");
        dashboard.signal("TERM");
        browser.wait_for(".banner", "Out of date since");
    }

    fn one_of_a_thousand_machines_is_found_by_keyboard(host) {
        let mut cluster = Cluster::found(&host, "");
        host.start_foreign_network("lan", "10.40.0");
        cluster.add_agent(&host);
        // Their host is away by the time that they are to be made, so they cost nothing.
        let spec = lan_spec("node: {count: 1000, power: stopped, disk: 1MiB}");
        host.write("s.yaml", spec.replace("halt.img", "'http://127.0.0.1/never.img'"));
        host.steading("plan s.yaml --out plan").exits(0);
        cluster.agent(&host).stop();
        host.steading("apply plan --yes --detach").exits(0);

        let (_dashboard, url) = start_dashboard(&host, "");
        let browser = Browser::open(&host, &url);
        browser.click(".machines", "Show all 1,000 machines");
        browser.wait_for(".machines tbody tr:nth-child(1000)", "s/node-999");
        let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
        let light = background();
        browser.press("t");
        assert_ne!(background(), light);

        browser.press("/node-73");
        browser.wait_for(".machines tbody tr:nth-child(11):last-child", "s/node-739");
        browser.press(&format!("{ENTER}jjk{ENTER}"));
        browser.wait_for("h1", "s/node-730");
        browser.press("r");
        browser.click("main", "Run 1");
        browser.wait_for(".banner", "Work is waiting for host host");
        browser.assert_sound();
    }
}
