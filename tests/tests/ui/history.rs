//! What is left of a run to look at: its timeline, its author, and its lines in the logs.

use serde_json::Value;
use steading_tests::{Cluster, Reach, halting_spec, wait_until};

fn texts<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

lab_tests! {
    fn a_timeline_has_its_critical_path_and_its_failure_and_outlives_the_leader(home, attic, barn) {
        let mut cluster = Cluster::of_three([&home, &attic, &barn], Reach::Listening);
        cluster.add_agent(&home);
        cluster.log_in(&attic, "admin");
        cluster.log_in(&barn, "viewer");
        attic.apply(&halting_spec("machines: {mute: {ready: ssh}, fine: }"), "--detach --timeout 1s").exits(0);
        attic.steading("run watch 1").exits(3);
        home.steading("machine stop fine --force").exits(0);

        let shown = home.steading("run show 1 --json").json();
        let steps = shown["steps"].as_array().unwrap();
        let mute = steps.iter().find(|step| step["change"]["name"] == "mute").unwrap();
        assert_eq!(texts(&mute["spans"], "activity"), ["checking", "preparing", "starting", "booting"]);
        let spans = mute["spans"].as_array().unwrap().iter();
        let times: Vec<_> = spans.flat_map(|span| ["began_ms", "ended_ms"].map(|key| span[key].as_i64().unwrap())).collect();
        assert!(times.is_sorted() && times[7] - times[6] >= 1000 && Some(times[7]) <= shown["duration_ms"].as_i64(), "{shown:#}");
        assert!(mute["outcome"] == "failed" && mute["console"].is_string(), "{shown:#}");
        // On a slow computer the other machine may be the last to start.
        let last = shown["critical_path"].as_array().unwrap().last().unwrap();
        assert_eq!(last["ended_ms"].as_i64(), steps.iter().filter_map(|step| step["ended_ms"].as_i64()).max());
        assert!(texts(&shown["critical_path"], "activity").contains(&"preparing"), "{shown:#}");
        home.steading("run show 1").exits(0).says("apply by attic-user").says("Critical path:")
            .says("failed: machine mute on home: gave up after waiting 1 s").says("The end of its console log");

        let for_viewer = barn.steading("run show 1 --json").json();
        assert!(for_viewer["steps"].as_array().unwrap().iter().all(|step| step["console"].is_null()));
        let former = cluster.leader();
        former.kill();
        cluster.leader();
        let after = barn.wait_for("the next leader answers", "run show 1", |_| true);
        assert_eq!(after, for_viewer);
        let runs = &barn.wait_for("it lists the runs", "run list", |list| list["stale"] == false)["runs"];
        assert_eq!((texts(runs, "command"), texts(runs, "author")[0]), (vec!["apply", "machine stop"], "attic-user"));
        assert!(texts(runs, "summary")[0].starts_with("create machines fine, mute; create "), "{runs}");

        // Back as a follower, it tells only of itself.
        former.start_with("STEADING_METRICS=127.0.0.1:9420");
        let mut page = String::new();
        wait_until("it has found the others", || {
            page = former.host.run("curl --silent --fail http://127.0.0.1:9420/metrics").ok();
            page.contains("\nsteading_raft_quorum 1")
        });
        assert_eq!(page.contains("steading_runs_begun"), page.contains("\nsteading_raft_leader 1"), "{page}");
    }

    fn one_run_can_be_followed_through_the_logs_of_the_controller_and_the_agent(home) {
        home.write("s.yaml", halting_spec("machines: {box: }"));
        home.run("export STEADING_LOG_FORMAT=json; steading apply s.yaml --yes; steading machine stop box --force").ok();
        let log = |daemon: &str| -> Vec<Value> {
            let text = std::fs::read_to_string(home.path(&format!("home/local/{daemon}.log"))).unwrap();
            let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            whole.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
        };
        let story = |daemon: &str| -> Vec<String> {
            let lines = log(daemon).into_iter().filter(|line| line["run"] == 2 && line["stack"] == "s");
            let mut told: Vec<_> = lines.map(|line| format!("{} {}", line["machine"], line["message"]).replace('"', "")).collect();
            told.sort();
            told
        };
        wait_until("the run's end is logged", || story("controller").contains(&"null run ended".into()));
        assert_eq!(story("controller"), ["box reached", "null run begun", "null run ended"]);
        assert_eq!(story("agent"), ["box reached"]);

        home.kill_local("agent");
        wait_until("the loss is logged", || log("controller").iter().any(|line| line["message"] == "agent disconnected"));
        home.steading("local stop").ok();
        assert!(log("controller").iter().all(|line| line["message"].as_str().unwrap().len() < 100), "{:#?}", log("controller"));
        home.run("STEADING_LOG_FORMAT=xml steading controller run --state-dir none").exits(1).says("`text` or `json`");
    }
}
