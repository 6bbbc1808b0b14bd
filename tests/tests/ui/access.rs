//! Who is refused: by the dashboard, and by the controller behind it.

use crate::browser::Browser;
use crate::start_dashboard;
use steading_tests::{Cluster, halting_spec, wait_until};

const OWN: &str = "http://127.0.0.1:8600";
const WEBSOCKET: &str = "-H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' \
                         -H 'Sec-WebSocket-Key: c3RlYWRpbmcgdGVzdGluZw=='";
const STOP: &str = r#"--json '{"action": "stop", "force": true}'"#;

lab_tests! {
    fn a_browser_is_led_in_without_the_key_on_its_command_line(host) {
        host.write("xdg-open", "#!/bin/sh\necho \"$@\" >opened\n");
        host.run("chmod +x xdg-open").ok();
        let _dashboard = host.start("env PATH=$PWD:$PATH steading ui");
        let opened = || std::fs::read_to_string(host.path("opened")).unwrap_or_default();
        wait_until("a browser is started", || opened().ends_with('\n'));
        assert!(!opened().contains("key="), "{}", opened());
        assert_eq!(host.run("stat -c %a $(<opened)").ok(), "600");
        let browser = Browser::open(&host, &format!("file://{}", opened().trim()));
        browser.wait_for_host("127.0.0.1");
        browser.wait_for("body", "There is one controller");
    }

    fn only_the_browser_that_used_the_key_gets_in_and_only_from_the_page_itself(host) {
        host.apply(&halting_spec("machines: {box: }"), "").exits(0);
        let (mut dashboard, url) = start_dashboard(&host, "--port 8600");
        host.steading("ui --no-open --port 8600").exits(1).says("cannot listen on 127.0.0.1:8600");
        assert_eq!(host.list("ss -Hltn sport = 8600 | awk '{print $4}'"), ["127.0.0.1:8600"]);

        // A websocket that is let in stays open, so curl is left once it has shown the status.
        let status = |options: &str| {
            host.run(&format!("head -1 <(curl -s --noproxy '*' -D - -o /dev/null {options} 2>&1) | cut -d' ' -f2")).ok()
        };
        let root = url.rsplit_once('/').unwrap().0;
        assert_eq!(status(&format!("{root}/?key=0")), "403");
        host.run(&format!("curl -fsi --noproxy '*' -c jar '{url}'"))
            .says("HttpOnly; SameSite=Strict")
            .says("default-src 'none'; script-src 'self'")
            .says("<title>Steading");
        host.run(&format!("curl -s --noproxy '*' '{url}'")).says("key has been used");

        let origin = format!("-H 'Origin: {OWN}'");
        for (path, options, welcome) in [
            ("/", "", "200"),
            ("/js/app.js", "", "200"),
            ("/api/live/overview", WEBSOCKET, "101"),
            ("/api/machines/s/box/console", WEBSOCKET, "101"),
            ("/api/machines/s/box", STOP, "200"),
        ] {
            for wrong in [
                origin.as_str(),
                "-b jar -H 'Origin: http://other.test'",
                "-b jar -H 'Origin: http://127.0.0.1:8601'",
                r#"-H "Cookie: $(awk '/steading/ {print $6 "=" $7}' jar)" -H 'Host: other.test:8600'"#,
            ] {
                assert_eq!(status(&format!("{options} {wrong} {root}{path}")), "403", "{path} {wrong}");
            }
            assert_eq!(host.steading("run list --json").json()["runs"].as_array().unwrap().len(), 1);
            assert_eq!(status(&format!("{options} -b jar {origin} {root}{path}")), welcome, "{path}");
        }
        assert_eq!(status(&format!("-b jar --path-as-is {root}/../Cargo.toml")), "404");
        // Outside the root the cookie is not sent, and so it reaches no other port's server.
        assert_eq!(status(&format!("-b jar {OWN}/")), "403");
        dashboard.signal("INT");
        dashboard.finish().exits(0);
    }

    fn a_viewer_sees_everything_but_consoles_and_can_change_nothing(home, desk) {
        let mut cluster = Cluster::found(&home, "");
        cluster.add_agent(&home);
        home.apply(&halting_spec("machines: {box: }"), "").exits(0);
        home.steading("machine snapshot box before").exits(0);
        cluster.log_in(&desk, "viewer");
        let (_dashboard, url) = start_dashboard(&desk, "");
        let browser = Browser::open(&desk, &url);
        browser.wait_for("header .user", "desk-user");
        browser.click(".machines", "s/box");
        browser.wait_for(".masthead", "A viewer can only look");
        browser.wait_for(".snapshots", "before");
        assert_eq!(browser.texts("main button:enabled"), [""; 0]);
        browser.screenshot("viewer");

        // The buttons are a courtesy. It is the controller that refuses.
        browser.evaluate("document.querySelectorAll('main button').forEach((button) => button.disabled = false)");
        browser.click(".console", "Attach");
        browser.wait_for(".console .caption", "may not do this; it takes an admin");
        browser.click(".masthead", "Stop");
        browser.click("dialog", "Stop");
        browser.wait_for(".banner", "may not do this; it takes an admin");
        assert_eq!(home.running(), ["s-box"]);
        assert_eq!(home.steading("run list --json").json()["runs"].as_array().unwrap().len(), 1);

        home.steading("identity revoke viewer/desk-user").exits(0);
        browser.wait_for(".banner", "revoked");
    }
}
