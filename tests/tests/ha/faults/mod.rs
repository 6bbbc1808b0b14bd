//! The seeded fault test. `STEADING_FAULTS` says how many, and `STEADING_SEED` which: a seed repeats the faults and
//! their order, though not how they fall among the clients' commands.

mod client;
mod dice;
mod history;
mod history_tests;
mod nemesis;
mod operator;

use crate::{add_lan, names};
use client::Client;
use dice::Dice;
use history::Event;
use nemesis::{Deck, Kind, Nemesis};
use operator::{Operator, census, stack_spec};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};
use steading_tests::{Cluster, Host, Lab, Reach, SmallDisk, setting, wait_until};

const SITES: [&str; 3] = ["home", "attic", "barn"];
/// Leaves the controllers some of the CPU time.
const CLIENT_PAUSE: Duration = Duration::from_millis(150);

/// Tells the workers to stop, also when a thread panics.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// A VM whose name and disk look as if they were the first stack's.
fn add_stranger(host: &Host<'_>) {
    host.run("mkdir /var/lib/libvirt/s0 && head -c 1M /dev/urandom >/var/lib/libvirt/s0/s0-db.img").ok();
    host.define_foreign(
        "s0-db",
        "<disk type='file'><source file='/var/lib/libvirt/s0/s0-db.img'/><target dev='vda'/></disk>",
    );
}

fn foreign_things(host: &Host<'_>) -> String {
    host.run("virsh dumpxml s0-db; virsh net-dumpxml --inactive lan; sha256sum /var/lib/libvirt/s0/s0-db.img").ok()
}

/// One fault, or two at once on different sites. Returns how many.
fn strike(nemesis: &mut Nemesis<'_>, deck: &mut Deck, dice: &mut Dice, start: Instant) -> u64 {
    let cluster = nemesis.cluster;
    let leader = cluster.leader().host.name;
    let leader = SITES.iter().position(|site| *site == leader).unwrap();
    let first = (leader + dice.pick(&[0, 0, 1, 2])) % SITES.len();
    let mut faults = vec![(deck.draw(dice), first)];
    if dice.below(4) == 0 {
        faults.push((deck.draw(dice), (first + dice.pick(&[1, 2])) % SITES.len()));
    }
    // A host that is off can have no other fault inflicted or mended.
    faults.sort_by_key(|(kind, _)| *kind == Kind::CutPower);
    for &(kind, site) in &faults {
        println!("{:7.1?} {kind:?} at {}, while {} leads", start.elapsed(), SITES[site], SITES[leader]);
        nemesis.inflict(kind, site);
    }
    sleep(Duration::from_millis(200 + dice.below(1500)));
    if faults.len() == 1 {
        cluster.wait_for_write("during-one-fault");
    }
    for &(kind, site) in faults.iter().rev() {
        nemesis.mend(kind, site);
    }
    for daemon in cluster.controllers.iter().chain(&cluster.agents) {
        assert_eq!(daemon.exit_code(), None, "a daemon on {} has ended by itself", daemon.host.name);
    }
    faults.len() as u64
}

#[test]
#[ignore = "needs root and libvirt: run `tests/run ha`"]
fn nothing_is_lost_doubled_or_reordered_whatever_breaks() {
    let (wanted, seed) = (setting("STEADING_FAULTS", 15), setting("STEADING_SEED", 1));
    println!("STEADING_SEED={seed} STEADING_FAULTS={wanted}");
    let lab = Lab::default();
    let disks = SITES.map(|site| SmallDisk::new(&lab, site));
    let (hosts, desk) = (SITES.map(|site| lab.host(site)), lab.host("desk"));
    let sites = hosts.each_ref();
    for (host, disk) in sites.iter().zip(&disks) {
        disk.hold(host, "controller");
        add_lan(host);
        add_stranger(host);
    }
    let foreign = sites.map(foreign_things);
    let mut cluster = Cluster::of_three(sites, Reach::Hidden);
    cluster.move_desk(&desk);
    sites[1..].iter().for_each(|host| cluster.log_in(host, "admin"));
    sites.iter().for_each(|host| cluster.add_agent(host));
    let lasting = stack_spec("lasting", "web: {count: 3, spread: site}");
    desk.apply(&lasting, "").exits(0);
    let lasting_machines = census(&sites, "lasting-");

    let (start, mut dice) = (Instant::now(), Dice::new(seed));
    let (faults, finished) = (&AtomicU64::new(0), &AtomicBool::new(false));
    let mut clients = sites.map(|host| Client::new(host, start));
    let mut operator = Operator::new(&desk, &sites);
    let mut nemesis = Nemesis { cluster: &cluster, sites: &sites, disks: &disks, disk_failures: 0 };
    scope(|scope| {
        for client in &mut clients {
            let mut dice = dice.fork();
            scope.spawn(move || {
                let _finish = Finish(finished);
                while !finished.load(Relaxed) {
                    client.act(&mut dice, faults.load(Relaxed));
                    sleep(CLIENT_PAUSE);
                }
            });
        }
        scope.spawn(|| {
            let _finish = Finish(finished);
            while !finished.load(Relaxed) {
                operator.act();
                sleep(CLIENT_PAUSE);
            }
        });
        let (_finish, mut deck) = (Finish(finished), Deck::default());
        while faults.load(Relaxed) < wanted && !finished.load(Relaxed) {
            faults.fetch_add(strike(&mut nemesis, &mut deck, &mut dice, start), Relaxed);
        }
    });
    let duration = start.elapsed();

    // Everything converges: the last stack lives out its life, and only the lasting one is left.
    cluster.wait_for_voters();
    sites.iter().for_each(|host| cluster.wait_for_host(host, true));
    wait_until("the last stack is destroyed", || {
        operator.act();
        operator.is_between_stacks()
    });
    assert_eq!(census(&sites, "lasting-"), lasting_machines);
    assert_eq!(desk.plan(&lasting), [""; 0]);
    for (host, foreign) in sites.iter().zip(foreign) {
        assert_eq!((host.running().len(), host.defined().len()), (1, 2), "{:?}", host.defined());
        assert_eq!(host.list("virsh pool-list --all --name"), ["lasting-p"]);
        assert_eq!(host.list("find /var/lib/libvirt/s[0-9]* -type f"), ["/var/lib/libvirt/s0/s0-db.img"]);
        assert_eq!(foreign_things(host), foreign);
    }
    for daemon in cluster.controllers.iter().chain(&cluster.agents) {
        let log = daemon.log();
        assert_eq!(log.lines().find(|line| line.contains("panicked")), None, "on {}", daemon.host.name);
    }

    wait_until("a last read is fresh", || matches!(clients[0].list(), Some(Event::Listed(_))));
    let secrets = desk.wait_for("a read is fresh", "secret list", |list| list["stale"] == false);
    let secrets = names(&secrets["secrets"]);
    let written_once: Vec<_> = clients.iter().flat_map(|client| &client.acknowledged).collect();
    for name in &written_once {
        assert!(secrets.contains(&name.as_str()), "{name} was acknowledged, and is lost");
    }
    let history: Vec<_> = clients.iter().flat_map(|client| client.history.clone()).collect();
    if let Err(violation) = history::check(&history) {
        panic!("{} is not linearizable:\n{}", violation.name, violation.evidence.join("\n"));
    }

    let count = |wanted: fn(&Event) -> bool| history.iter().filter(|operation| wanted(&operation.event)).count();
    let writes = written_once.len() + count(|event| matches!(event, Event::Set(_) | Event::Removed(_)));
    let reads = count(|event| matches!(event, Event::Listed(_) | Event::Missing(_)));
    assert!(writes > 0 && reads > 0, "the clients got nothing done");
    println!(
        "{} faults in {duration:.0?}, in which a full disk ended {} controllers; {} leaders\n\
         {writes} acknowledged writes, {} unacknowledged, {reads} fresh reads, {} stale\n\
         {} applies and destroys done in {} attempts",
        faults.load(Relaxed),
        nemesis.disk_failures,
        cluster.controllers.iter().map(|daemon| daemon.log().matches("leading").count()).sum::<usize>(),
        count(|event| matches!(event, Event::MaybeSet(_) | Event::MaybeRemoved(_))),
        count(|event| matches!(event, Event::ListedStale(_))),
        operator.steps,
        operator.attempts,
    );
}
