//! What benchmarks measure with, and the table that they print.

use crate::Host;
use std::time::Instant;

const ROUNDS: usize = 5;

pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

pub fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    seconds(work) * 1000.0
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

/// Two cells of a table: the target, and the figure's ratio to it.
pub fn against(figure: f64, target: Option<f64>) -> String {
    target.map_or(" | ".into(), |target| format!("{target} | {:.2}", figure / target))
}

/// The figures for one size of job: what was measured, the figure, and its target.
#[derive(Default)]
pub struct Timings(Vec<(String, f64, Option<f64>)>);

impl Timings {
    pub fn note(&mut self, what: &str, figure: f64, target: Option<f64>) {
        eprintln!("{what}: {figure:.1}");
        self.0.push((what.into(), figure, target));
    }

    /// Notes the median of the times that `round` gives, and returns the number of rounds.
    pub fn repeat(&mut self, what: &str, target: Option<f64>, round: impl FnMut(usize) -> f64) -> usize {
        self.note(what, median((1..=ROUNDS).map(round)), target);
        ROUNDS
    }

    /// For work that cannot be repeated.
    pub fn once<T>(&mut self, what: &str, work: impl FnOnce() -> T) {
        self.note(&format!("{what} *"), milliseconds(work), None);
    }

    /// Times one run of each `steading` command, with the shell around it.
    pub fn each_once(&mut self, host: &Host<'_>, commands: &[&str]) {
        for arguments in commands {
            self.once(&format!("`{arguments}`"), || host.steading(arguments).ok());
        }
    }

    /// The same, as a median.
    pub fn each(&mut self, host: &Host<'_>, commands: &[&str]) {
        for arguments in commands {
            self.repeat(&format!("`{arguments}`"), None, |_| milliseconds(|| host.steading(arguments).ok()));
        }
    }

    /// Measures each size, and prints a column for each. Targets are for the last.
    pub fn compare(unit: &str, sizes: &[usize], measure: impl Fn(usize) -> Self + Sync) {
        // Each on a thread of its own, as that may move to a lab's network.
        let on_thread = |size: &usize| std::thread::scope(|scope| scope.spawn(|| measure(*size)).join().unwrap());
        let columns: Vec<_> = sizes.iter().map(on_thread).collect();
        let heads: String = sizes.iter().map(|size| format!(" {size} {unit} |")).collect();
        println!("\n| Milliseconds |{heads} Target | Ratio |\n| --- |{}", " ---: |".repeat(sizes.len() + 2));
        for (index, (what, figure, target)) in columns.last().unwrap().0.iter().enumerate() {
            let figures: String = columns.iter().map(|column| format!(" {:.0} |", column.0[index].1)).collect();
            println!("| {what} |{figures} {} |", against(*figure, *target));
        }
    }
}
