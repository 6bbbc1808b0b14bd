//! Metrics and the example alerts, judged by Prometheus's own promtool.

use std::collections::BTreeSet;
use steading_tests::{Cluster, Host, halting_spec, wait_until};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus/alerts.yaml");
const RULE_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ui/alerts.test.yaml");
const PROMTOOL: &str = "$STEADING_TEST_IMAGES/promtool/promtool";
const SCRAPE: &str = "curl --silent --show-error --fail http://127.0.0.1:9420/metrics";
const ASKED: &str = "STEADING_METRICS=127.0.0.1:9420";

/// The words in a file that begin like this.
fn words(path: &str, beginning: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(path).unwrap();
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with(beginning) && *word != beginning).map(String::from).collect()
}

/// Returns the first scrape that has all these lines.
#[track_caller]
fn wait_for_samples(host: &Host<'_>, samples: &[&str]) -> String {
    let mut page = String::new();
    wait_until(&format!("the metrics have {samples:?}"), || {
        page = host.run(SCRAPE).ok();
        samples.iter().all(|sample| page.lines().any(|line| line.strip_prefix("steading_") == Some(sample)))
    });
    page
}

#[track_caller]
fn value(page: &str, series: &str) -> i64 {
    let found = page.lines().find_map(|line| line.strip_prefix("steading_")?.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
}

lab_tests! {
    fn promtool_accepts_the_metrics_and_every_alert_fires_on_metrics_that_exist(home) {
        let mut cluster = Cluster::found(&home, "");
        cluster.add_agent(&home);
        assert_eq!(home.list("ss -Hltnp | grep steading").len(), 1, "unasked, it listens only for its own clients");
        let restart = |variables: &str| {
            cluster.controller(&home).stop();
            cluster.controller(&home).start_with(variables);
            cluster.wait_for_host(&home, true);
        };
        restart(&format!("{ASKED} STEADING_METRICS_INTERVAL=1s"));
        let backup = r#"backup_timestamp_seconds{of="controllers",stack="",cluster=""}"#;
        assert_eq!(value(&home.run(SCRAPE).ok(), backup), 0);

        let began: i64 = home.run("date +%s").ok().parse().unwrap();
        home.apply(&halting_spec("machines: {web: {count: 3}}"), "").exits(0);
        home.virsh("destroy s-web-1");
        home.run("steading controller backup saved <<<passphrase").ok();
        let page = wait_for_samples(&home, &[
            "raft_leader 1",
            r#"host_online{host="home",site="home"} 1"#,
            r#"host_used_memory_bytes{host="home",site="home"} 67108864"#,
            r#"machines{stack="s",state="running"} 2"#,
            r#"machines{stack="s",state="stopped"} 1"#,
            r#"machines_drifted{stack="s"} 1"#,
            r#"run_state{stack="s",state="succeeded"} 1"#,
        ]);
        assert!(value(&page, backup) >= began);
        for holder in [r#"role="agent",name="home""#, r#"role="controller",name="home""#] {
            let expires = value(&page, &format!("certificate_expiry_timestamp_seconds{{{holder}}}"));
            assert!((364..=365).contains(&((expires - began) / 86_400)), "{page}");
        }
        assert!(!page.contains("web-"), "machines are too many for labels:\n{page}");

        home.run(&format!("{SCRAPE} | {PROMTOOL} check metrics")).ok();
        home.run(&format!("{PROMTOOL} check rules {RULES} && {PROMTOOL} test rules {RULE_TESTS}")).ok();
        assert_eq!(words(RULES, "Steading"), words(RULE_TESTS, "Steading"), "each alert is seen to fire");
        for metric in words(RULES, "steading_") {
            assert!(page.lines().any(|line| line.split([' ', '{']).next() == Some(&metric)), "no {metric} in:\n{page}");
        }

        // Between surveys, a scrape learns nothing from a host. Its link is known without asking.
        restart(&format!("{ASKED} STEADING_METRICS_INTERVAL=1h"));
        wait_until("a survey has been made", || home.run(SCRAPE).ok().contains("steading_survey_timestamp_seconds"));
        let machines = || home.list(&format!("{SCRAPE} | grep ^steading_machines"));
        let surveyed = machines();
        home.virsh("destroy s-web-0");
        assert_eq!(machines(), surveyed);
        cluster.agent(&home).stop();
        let later = wait_for_samples(&home, &[r#"host_online{host="home",site="home"} 0"#]);
        assert_eq!((machines(), value(&later, backup)), (surveyed, value(&page, backup)));
    }
}
