//! Controllers and agents of different versions. One that withholds a capability stands in for an older one.

use crate::names;
use serde_json::json;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use steading_tests::{Cluster, Daemon, Host, halting_spec, wait_until};

const OLDER: &str = "STEADING_WITHHOLD=backups";
const SCHEDULE: &str = "backups schedule /var/lib/libvirt/backups --key key";

fn three_older<'a>(hosts: [&'a Host<'a>; 3]) -> Cluster<'a> {
    let mut cluster = Cluster { desk: hosts[0], controllers: Vec::new(), agents: Vec::new() };
    for host in hosts {
        let verb = if cluster.controllers.is_empty() { "init" } else { "join - <token" };
        if !cluster.controllers.is_empty() {
            cluster.invite("controller", host);
        }
        host.run(&format!("{OLDER} steading controller {verb} {}", host.as_controller())).ok();
        cluster.controllers.push(Daemon::controller(host));
        cluster.controller(host).start_with(OLDER);
    }
    cluster.wait_for_voters();
    cluster
}

/// Sets the flag however its scope ends.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

lab_tests! {
    fn controllers_are_upgraded_in_turn_under_load_and_what_is_new_waits_for_the_last(home, attic, barn) {
        let cluster = three_older([&home, &attic, &barn]);
        let (done, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
        let write = || {
            let (mut acknowledged, mut refused) = (Vec::new(), Vec::new());
            while !done.load(SeqCst) {
                // `token create` goes on with the next leader by itself. `secret set` says if it was cut off.
                let (round, token) = (rounds.load(SeqCst), home.steading("token create viewer"));
                refused.extend((token.code != Some(0)).then_some((round, token.stderr)));
                let name = format!("s{round}");
                acknowledged.extend((home.set_secret(&name).code == Some(0)).then_some(name));
                rounds.fetch_add(1, SeqCst);
            }
            (acknowledged, refused)
        };
        let await_writes = || {
            let since = rounds.load(SeqCst);
            wait_until("more has been written", || rounds.load(SeqCst) > since + 2);
        };
        let (acknowledged, refused) = std::thread::scope(|scope| {
            let (writer, ending) = (scope.spawn(write), Done(&done));
            for controller in &cluster.controllers {
                if controller.host.name == barn.name {
                    let lack = "controller barn runs Steading";
                    wait_until("the last is named", || home.steading(SCHEDULE).exits(1).stderr.contains(lack));
                    let doctor = || home.steading("doctor").stdout;
                    wait_until("doctor knows", || doctor().contains("lacks `backups`") || cluster.leader().host.name == barn.name);
                }
                controller.stop();
                await_writes();
                controller.start();
                cluster.wait_for_voters();
                await_writes();
            }
            drop(ending);
            writer.join().unwrap()
        });
        // One that arrives in the instant of a hand-over can be refused.
        assert!(refused.windows(2).all(|pair| pair[0].0 + 1 < pair[1].0), "{refused:?}");
        println!("{} rounds, {} secrets set, refused: {refused:?}", rounds.load(SeqCst), acknowledged.len());
        let stored = home.steading("secret list --json").json();
        assert!(acknowledged.len() >= 6 && acknowledged.iter().all(|name| names(&stored["secrets"]).contains(&&**name)));

        wait_until("backups are on", || home.steading(SCHEDULE).code == Some(0));
        cluster.controller(&barn).stop();
        barn.run(&format!("{OLDER} timeout 300 steading controller run --state-dir controller")).exits(1).says("lacks `backups`");
        cluster.controller(&barn).start();
        cluster.wait_for_voters();
    }

    fn an_older_agent_does_what_it_can_and_is_told_what_it_lacks(home) {
        let mut cluster = Cluster::found(&home, "");
        cluster.add_agent(&home);
        let restart_agent = |variables: &str| {
            cluster.agent(&home).stop();
            cluster.wait_for_host(&home, false);
            cluster.agent(&home).start_with(variables);
            cluster.wait_for_host(&home, true);
        };
        let spec = halting_spec("machines: {plain: , core: {ignition: {ignition: {version: 3.4.0}}}}");
        home.write("s.yaml", &spec);
        home.steading("plan s.yaml --out saved").exits(0);

        restart_agent("STEADING_WITHHOLD=ignition");
        let lack = "which lacks `ignition`";
        home.steading("doctor").exits(0).says(lack);
        home.steading("plan s.yaml").exits(1).says(lack).says("machine core");
        home.steading("apply saved --yes").exits(3).says(lack);
        assert_eq!(home.running(), ["s-plain"]);
        home.steading("machine stop plain --force").exits(0);

        restart_agent("");
        home.apply(&spec, "").exits(0);
        assert_eq!(home.running(), ["s-core"]);

        // While it is away, no plan can know what it lacks.
        let before = home.defined();
        cluster.agent(&home).stop();
        cluster.wait_for_host(&home, false);
        home.steading("machine replace core --force --yes --detach").exits(0);
        cluster.agent(&home).start_with("STEADING_WITHHOLD=ignition");
        wait_until("the run has ended", || home.steading("status --json").json()["runs"] == json!([]));
        home.steading("run show 4").says("not attempted, because host home runs").says(lack);
        assert_eq!((home.defined(), home.running()), (before.clone(), vec!["s-core".into()]));

        restart_agent("");
        home.apply(&spec, "--allow-destroy").exits(0);
        assert!(home.defined() != before && home.running() == ["s-core"]);
    }
}
