//! A run as it happens: a live line for each object on a terminal, and a line for each event in a pipe.

use super::plan::subject;
use super::printable;
use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use steading_model::state::{Action, Change, Run, Step};
use steading_model::target::{Outcome, Progress};
use steading_model::{NOT_ATTEMPTED, Size, natural_order};
use steading_proto::rpc::RunUpdate;

/// More would not fit a small terminal. The rest are counted, and get a line as these finish.
const LIVE_LINES: usize = 20;
const TICK: Duration = Duration::from_millis(200);
/// In a pipe, a download of unknown size gets a line for this many bytes.
const PLAIN_STEP: u64 = 64 << 20;

fn template(text: &str) -> ProgressStyle {
    ProgressStyle::with_template(text).expect("the templates are constants").progress_chars("=> ")
}

/// It is drawn only on a terminal.
pub fn transfer_bar(label: String, size: u64) -> ProgressBar {
    let style = template("{msg} [{bar:30}] {bytes} of {total_bytes}, {bytes_per_sec}");
    ProgressBar::new(size).with_style(style).with_message(label).with_finish(ProgressFinish::AndClear)
}

pub struct Board {
    began: Instant,
    screen: MultiProgress,
    lines: BTreeMap<String, ProgressBar>,
    footer: ProgressBar,
    /// The last thing printed about each object, by ID.
    printed: BTreeMap<String, String>,
}

impl Board {
    pub fn new() -> Self {
        let screen = MultiProgress::new();
        let footer = screen.add(ProgressBar::no_length().with_style(template("{pos} of {len} done, {elapsed}")));
        Self { began: Instant::now(), screen, lines: BTreeMap::new(), footer, printed: BTreeMap::new() }
    }

    pub fn remark(&self, text: &str) {
        self.screen.suspend(|| eprintln!("[{:5.1}s] {text}", self.began.elapsed().as_secs_f64()));
    }

    pub fn show(&mut self, picture: &RunUpdate) {
        let steps = picture.run.as_ref().map(in_order).unwrap_or_default();
        let width = steps.iter().map(|(change, _)| subject(change).len()).max().unwrap_or(0);
        for (change, step) in &steps {
            let title = format!("{:width$}", subject(change));
            if step.outcome() != Outcome::Pending {
                self.lines.remove(&change.id).inspect(|line| line.finish_and_clear());
                self.print_once(&change.id, format!("{title}  {}", ending(change, step)));
                continue;
            }
            let live = picture.progress.get(&change.id);
            let offline =
                picture.offline_hosts.contains(&change.host).then(|| format!("waiting for host {}", change.host));
            let doing = offline.or(live.map(|live| activity(live, self.screen.is_hidden()))).unwrap_or_default();
            if self.screen.is_hidden() {
                if !doing.is_empty() {
                    self.print_once(&change.id, format!("{title}  {doing}"));
                }
            } else if self.lines.len() < LIVE_LINES || self.lines.contains_key(&change.id) {
                let line = self.lines.entry(change.id.clone()).or_insert_with(|| {
                    let line = self.screen.insert_before(
                        &self.footer,
                        ProgressBar::no_length().with_style(template("{spinner:.cyan} {wide_msg}")),
                    );
                    line.enable_steady_tick(TICK);
                    line
                });
                line.set_message(format!("{title}  {}", if doing.is_empty() { "queued" } else { &doing }));
            }
        }
        self.footer.set_length(steps.len() as u64);
        self.footer.set_position(steps.iter().filter(|(_, step)| step.outcome() != Outcome::Pending).count() as u64);
    }

    fn print_once(&mut self, id: &str, text: String) {
        if self.printed.get(id) != Some(&text) {
            self.remark(&text);
            self.printed.insert(id.into(), text);
        }
    }

    pub fn finish(self) -> Duration {
        self.lines.values().chain([&self.footer]).for_each(ProgressBar::finish_and_clear);
        self.began.elapsed()
    }
}

pub fn in_order(run: &Run) -> Vec<(&Change, &Step)> {
    let steps = run.steps.values();
    let mut steps: Vec<_> = steps.filter_map(|step| Some((step.change.as_ref()?, step))).collect();
    steps.sort_by_cached_key(|(change, _)| {
        (
            ["pool", "network", "disk", "machine", "load_balancer", "cluster"]
                .iter()
                .position(|kind| *kind == change.kind),
            natural_order(&change.name),
        )
    });
    steps
}

fn activity(live: &Progress, coarse: bool) -> String {
    let (message, done, total) = (printable(&live.message), live.bytes_done, live.bytes_total);
    match (total, coarse) {
        (0, _) if done == 0 => message,
        (0, true) => format!("{message}: {}", Size(done - done % PLAIN_STEP)),
        (0, false) => format!("{message}: {}", Size(done)),
        (_, true) => format!("{message}: {}% of {}", done.min(total) * 10 / total * 10, Size(total)),
        (_, false) => {
            let filled = "=".repeat((done.min(total) * 20 / total) as usize);
            format!("{message} [{filled:20}] {} of {}", Size(done), Size(total))
        }
    }
}

fn ending(change: &Change, step: &Step) -> String {
    if step.outcome() == Outcome::Failed {
        let word =
            if step.message.starts_with(NOT_ATTEMPTED) { style(NOT_ATTEMPTED).dim() } else { style("failed").red() };
        return word.for_stderr().to_string();
    }
    let word = match change.action() {
        Action::Create if change.kind == "machine" => "ready",
        Action::Create => "created",
        Action::Update => "updated",
        Action::Delete => "deleted",
        Action::Adopt => "adopted",
        Action::Release => "released",
    };
    let remark = if step.message.is_empty() { String::new() } else { format!(" ({})", printable(&step.message)) };
    format!("{}{remark}", style(word).for_stderr().green())
}

/// The causes, without the failures that only follow from them.
pub fn failures(picture: &RunUpdate) {
    let is_cause = |step: &Step| step.outcome() == Outcome::Failed && !step.message.starts_with(NOT_ATTEMPTED);
    for (change, step) in
        picture.run.as_ref().map(in_order).unwrap_or_default().into_iter().filter(|(_, step)| is_cause(step))
    {
        super::error(&failure(change, &step.message, picture.consoles.get(&change.id)));
    }
}

pub fn failure(change: &Change, reason: &str, console: Option<&String>) -> String {
    let place = if change.host.is_empty() { String::new() } else { format!(" on {}", change.host) };
    let mut text = format!("{}{place}: {reason}", subject(change));
    if let Some(console) = console {
        text += "\n  The end of its console log:";
        text.extend(printable(console).lines().map(|line| format!("\n  | {line}")));
    }
    text
}
