//! Whether anything grows with the number of applies. Each deletes one machine of thirty, and makes one with a new name.

use crate::fleet::{host, with_fleet};
use crate::footprint::{Footprint, MIB};
use steading_tests::setting;

const SAMPLES: u64 = 10;

#[test]
#[ignore = "needs root: run `tests/run bench`"]
fn many_applies() {
    with_fleet(3, |fleet| {
        println!("\n| Applies | Controller, MiB | Its database and log, MiB | Three agents, MiB | A journal, KiB |");
        println!("|{}", " ---: |".repeat(5));
        let (applies, mut samples) = (setting("BENCH_APPLIES", 10_000), Vec::new());
        for count in 1..=applies {
            fleet.apply("s", &format!("web: {{count: 29}}, job-{count}: {{}}")).ok();
            if count % applies.div_ceil(SAMPLES) != 0 {
                continue;
            }
            assert_eq!(fleet.machines(), 30);
            let controllers = || fleet.cluster.controllers.iter();
            let size = |path: std::path::PathBuf| path.metadata().unwrap().len() as f64;
            let sample @ [controller, database, agents, journal] = [
                controllers().map(|it| Footprint::of(it).resident).fold(0.0, f64::max),
                controllers().map(|it| size(it.host.path("controller/data/raft.redb")) / MIB).fold(0.0, f64::max),
                Footprint::of_this_process().resident,
                size(fleet.desk().path(&host(0)).join("journal")) / 1024.0,
            ];
            println!("| {count} | {controller:.1} | {database:.1} | {agents:.1} | {journal:.1} |");
            samples.push(sample);
        }
        let (first, last) = (samples[0], samples[samples.len() - 1]);
        let ratios: String = first.iter().zip(last).map(|(first, last)| format!(" {:.2} |", last / first)).collect();
        println!("| Last ÷ first; target 1 |{ratios}");
    });
}
