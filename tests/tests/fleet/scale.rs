//! Every command, a failover and the controllers' memory, in fleets of one, ten and a hundred times a size. Each has
//! twenty machines for each host, in ten large stacks that are spread over all hosts, and a small stack of three.

use crate::fleet::{Fleet, spec, with_fleet};
use crate::footprint::Footprint;
use steading_tests::timings::{Timings, milliseconds};
use steading_tests::{Host, setting, wait_until};

const STACKS: usize = 10;
const MACHINES_PER_HOST: usize = 20;

struct Bench<'a> {
    fleet: &'a Fleet<'a>,
    timings: Timings,
}

fn machines(count: usize, description: usize) -> String {
    format!("web: {{count: {}}}, one: {{description: edit {description}}}", count - 1)
}

impl Bench<'_> {
    fn once(&mut self, arguments: &str, remark: &str) {
        self.timings.once(&format!("`{arguments}`{remark}"), || self.fleet.steading(arguments).ok());
    }

    fn command(&mut self, arguments: &str, remark: &str, target: Option<f64>) {
        let fleet = self.fleet;
        self.timings
            .repeat(&format!("`{arguments}`{remark}"), target, |_| milliseconds(|| fleet.steading(arguments).ok()));
    }

    /// A stack's life, short of its end.
    fn stack(&mut self, name: &str, size: usize, target: Option<f64>) {
        let (fleet, file, before) = (self.fleet, format!("{name}.yaml"), self.fleet.machines());
        fleet.desk().write(&file, spec(name, &machines(size, 0)));
        self.command(&format!("validate {file}"), "", None);
        self.command(&format!("render {file} one"), "", None);
        self.command(&format!("plan {file}"), ", all new", target);
        self.once(&format!("apply {file} --yes"), ", all new");
        assert_eq!(fleet.machines(), before + size);
        let run = &fleet.steading("run list --json").json()["runs"];
        let run = run.as_array().unwrap().iter().map(|run| run["id"].as_u64().unwrap()).max().unwrap();
        let show = format!("run show {run}");
        self.timings.repeat("`run show` of that", None, |_| milliseconds(|| fleet.steading(&show).ok()));

        fleet.steading(&format!("plan {file}")).says("no changes");
        self.command(&format!("plan {file}"), ", no changes", target);
        self.command(&format!("status {name}"), "", target);
        let edits = self.timings.repeat(&format!("`apply {file}`, one edited"), None, |round| {
            milliseconds(|| fleet.apply(name, &machines(size, round)).exits(0).says("description"))
        });
        self.timings.repeat(&format!("`apply {file}`, one added"), None, |round| {
            milliseconds(|| fleet.apply(name, &machines(size + round, edits)).ok())
        });
        self.command(&format!("machine show {name}/one"), "", None);
        for (timed, before) in [("stop", "start"), ("start", "stop")] {
            self.timings.repeat(&format!("`machine {timed} {name}/one`"), None, |_| {
                fleet.steading(&format!("machine {before} {name}/one --yes")).ok();
                milliseconds(|| fleet.steading(&format!("machine {timed} {name}/one --yes")).ok())
            });
        }
        self.once(&format!("ssh-config {name}"), ", fetching host keys");
        self.command(&format!("ssh-config {name}"), "", None);
    }

    fn memory(&mut self, when: &str) {
        let cluster = &self.fleet.cluster;
        let peak = cluster.controllers.iter().map(|it| Footprint::of(it).peak).fold(0.0, f64::max);
        self.timings.note(
            &format!("Leader's memory {when}, MiB"),
            Footprint::of(cluster.leader()).resident,
            Some(250.0),
        );
        self.timings.note(&format!("Any controller's peak {when}, MiB"), peak, Some(250.0));
    }

    fn failovers(&mut self) {
        let (fleet, cluster) = (self.fleet, &self.fleet.cluster);
        let leader = cluster.leader();
        let all_back = |fault: &dyn Fn()| milliseconds(|| (fault(), fleet.wait_for_agents()));
        self.timings.note("All agents are back, leader killed", all_back(&|| leader.kill()), Some(10_000.0));
        leader.start();
        cluster.wait_for_voters();

        let hosts: Vec<_> = cluster.controllers.iter().map(|it| it.host).chain([cluster.desk]).collect();
        let leader = cluster.leader();
        let election = milliseconds(|| {
            leader.host.cut_off_from(&hosts);
            wait_until("another leads", || cluster.leader().host.name != leader.host.name);
        });
        self.timings.note("Another leads, leader cut off", election, None);
        self.timings.note("All agents are back after that", all_back(&|| ()), Some(10_000.0));
        hosts.into_iter().for_each(Host::reconnect);
        cluster.wait_for_voters();
    }
}

fn measure(fleet: &Fleet<'_>) -> Timings {
    // One SSH server answers for every machine.
    fleet
        .desk()
        .run("ip route add local 198.18.0.0/15 dev lo; dropbearkey -t ed25519 -f key; dropbear -r $PWD/key -P $PWD/pid -sw &>/dev/null")
        .ok();
    let (mut bench, size) =
        (Bench { fleet, timings: Timings::default() }, fleet.platforms.len() * MACHINES_PER_HOST / STACKS);
    for index in 1..STACKS {
        fleet.apply(&format!("other-{index}"), &machines(size, 0)).ok();
    }
    bench.stack("large", size, Some(200.0));
    bench.stack("small", 3, None);
    for command in ["status", "host list", "run list", "secret set probe", "secret list"] {
        bench.command(command, "", None);
    }
    bench.once("controller backup backup.age", "");
    bench.memory("before failovers");
    bench.failovers();
    bench.once("destroy small --yes", "");
    bench.once("destroy large --yes", "");
    assert_eq!(fleet.machines(), (STACKS - 1) * size);
    bench.memory("at the end");
    bench.timings
}

#[test]
#[ignore = "needs root: run `tests/run bench`"]
fn commands_failovers_and_memory() {
    let largest = setting("BENCH_HOSTS", 500) as usize;
    let sizes: Vec<_> = [100, 10, 1].map(|part| largest / part).into_iter().filter(|hosts| *hosts > 0).collect();
    let sizes = &sizes[sizes.len().saturating_sub(setting("BENCH_FLEETS", 3) as usize)..];
    Timings::compare("hosts", sizes, |hosts| with_fleet(hosts, measure));
}
