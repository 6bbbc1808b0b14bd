//! The failover benchmark of `tests/run bench`: three controllers with default settings, and a user on a fourth host.
//! It prints its figures beside their targets, and asserts no times.

use std::fs::File;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};
use steading_tests::timings::median;
use steading_tests::{Cluster, Daemon, Host, Lab, Reach, program, setting, wait_until};

const HOSTS: [&str; 4] = ["home", "attic", "barn", "desk"];
/// A round trip crosses two links twice. wirefilter delays by less than it is told, so `ping` measures it.
const LINK_DELAY_MS: u32 = 52;
const LINK_JITTER_MS: u32 = 15;
/// Lets a controller that has just come back settle in.
const REST: Duration = Duration::from_secs(2);
const GIVE_UP: Duration = Duration::from_secs(120);

/// One `secret set`, with no shell around it. The thread must be on the desk's network.
fn write(desk: &Host<'_>) -> bool {
    let mut command = Command::new(program("steading"));
    command.args(["secret", "set", "probe"]).env("STEADING_HOME", desk.path("home"));
    command.stdin(File::open(desk.path("value")).unwrap()).output().unwrap().status.success()
}

/// The longest time between two acknowledgements, for a user who writes without a pause while `fault` happens.
fn longest_gap(desk: &Host<'_>, fault: impl FnOnce() + Send) -> Duration {
    scope(|scope| {
        let fault = scope.spawn(|| {
            sleep(Duration::from_millis(300));
            fault();
        });
        desk.on_network(|| {
            let (mut last, mut longest, mut after_fault) = (Instant::now(), Duration::ZERO, 0);
            while after_fault < 3 {
                let begun_after_fault = fault.is_finished();
                if write(desk) {
                    longest = longest.max(last.elapsed());
                    last = Instant::now();
                    after_fault += usize::from(begun_after_fault);
                }
                assert!(last.elapsed() < GIVE_UP, "writes have not resumed");
            }
            longest
        })
    })
}

/// From the start of `fault` to an acknowledgement, for a user who has no command in flight and begins after it.
fn first_write(desk: &Host<'_>, fault: impl FnOnce()) -> Duration {
    let start = Instant::now();
    fault();
    desk.on_network(|| {
        while !write(desk) {
            assert!(start.elapsed() < GIVE_UP, "writes have not resumed");
        }
    });
    start.elapsed()
}

#[test]
#[ignore = "needs root and libvirt: run `tests/run bench`"]
fn time_until_writes_resume() {
    let lab = Lab::default();
    let hosts = HOSTS.map(|name| lab.host(name));
    let [home, attic, barn, desk] = &hosts;
    let mut cluster = Cluster::of_three([home, attic, barn], Reach::Listening);
    cluster.move_desk(desk);
    desk.write("value", "value");

    let measure = |what: &str, time: &dyn Fn(&Daemon<'_>) -> Duration, mend: &dyn Fn(&Daemon<'_>)| {
        let round = |_| {
            cluster.wait_for_voters();
            sleep(REST);
            let leader = cluster.leader();
            let time = time(leader);
            mend(leader);
            time
        };
        let times: Vec<_> = (0..setting("BENCH_FAILOVERS", 9)).map(round).collect();
        let median = median(times.iter().map(Duration::as_secs_f64));
        println!("{what:46} median {median:6.3} s of {times:.2?}");
    };
    let silence = |leader: &Daemon<'_>| leader.host.cut_off_from(&hosts.each_ref());
    let reconnect = |_: &Daemon<'_>| hosts.iter().for_each(Host::reconnect);
    let restart = |leader: &Daemon<'_>| leader.start();
    println!("\nTime without an acknowledged write");
    measure("no fault", &|_| longest_gap(desk, || {}), &|_| {});
    measure("leader killed (target 1.5 s)", &|leader| longest_gap(desk, || leader.kill()), &restart);
    measure("leader stopped (target 0.2 s)", &|leader| longest_gap(desk, || leader.stop()), &restart);
    measure(
        "leader silent, before a command (target 5 s)",
        &|leader| first_write(desk, || silence(leader)),
        &reconnect,
    );
    measure(
        "leader silent, during a command (target 5 s)",
        &|leader| longest_gap(desk, || silence(leader)),
        &reconnect,
    );
}

#[test]
#[ignore = "needs root and libvirt: run `tests/run bench`"]
fn elections_on_slow_links() {
    let lab = Lab::default();
    let [home, attic, barn] = &["home", "attic", "barn"].map(|name| lab.host(name));
    for host in [home, attic, barn] {
        host.slow_link(LINK_DELAY_MS, LINK_JITTER_MS);
    }
    for host in [attic, barn] {
        wait_until("the links carry packets", || home.run(&format!("ping -c1 -W1 {}", host.name)).code == Some(0));
    }
    let cluster = Cluster::of_three([home, attic, barn], Reach::Hidden);
    let term = || {
        home.wait_for("a quorum answers", "controller list", |list| list["stale"] == false)["term"].as_u64().unwrap()
    };

    let (first_term, seconds) = (term(), setting("BENCH_SECONDS", 600));
    let ping = attic.start(&format!("ping -q -w {seconds} home"));
    let (start, mut writes, mut failures) = (Instant::now(), 0, 0);
    while start.elapsed().as_secs() < seconds {
        writes += 1;
        failures += usize::from(cluster.desk.set_secret("probe").code != Some(0));
        sleep(Duration::from_secs(1));
    }
    println!("\n{} elections in {seconds} s; target none. {failures} of {writes} writes failed", term() - first_term);
    println!("{}", ping.finish().ok().lines().last().unwrap());
}
