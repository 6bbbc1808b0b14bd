//! Waiting for the cloud to finish what it has accepted.

use crate::Result;
use std::sync::LazyLock;
use std::time::Duration;
use steading_driver::{DriverError, Step};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Copying a large image to a hypervisor or a volume can take most of this.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(3200);
/// The pause is about this part of the time waited so far.
const PAUSE_DIVISOR: u32 = 25;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Wait {
    what: String,
    began: Instant,
    /// When the last pause ended.
    woke: Option<Instant>,
    interval_number: u128,
    superseded: CancellationToken,
}

impl Wait {
    /// `what` follows "waiting for".
    pub fn new(what: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            began: Instant::now(),
            woke: None,
            interval_number: 0,
            superseded: CancellationToken::new(),
        }
    }

    /// It shows in the step's progress, and gives way to a newer plan.
    pub fn within(step: &Step<'_>, what: impl Into<String>) -> Self {
        let wait = Self { superseded: step.superseded.clone(), ..Self::new(what) };
        step.doing(format!("waiting for {}", wait.what));
        wait
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// True once in each `interval`, and for all who wait in the same moment.
    pub fn is_next(&mut self, interval: Duration) -> bool {
        let now = EPOCH.elapsed().as_millis() / interval.as_millis();
        std::mem::replace(&mut self.interval_number, now) != now && self.elapsed() > interval
    }

    /// All who wait wake on one beat, and so share their listings. A cloud that is slow to answer is asked less often.
    pub async fn pause(&mut self) -> Result<()> {
        if self.elapsed() > PATIENCE {
            return Err(DriverError::Failed(format!(
                "gave up after waiting {} s for {}",
                PATIENCE.as_secs(),
                self.what
            )));
        }
        let mut beat = SHORTEST_PAUSE;
        let asking = self.woke.map_or(Duration::ZERO, |woke| woke.elapsed());
        while beat < LONGEST_PAUSE && (beat * 2 < self.elapsed() / PAUSE_DIVISOR || beat < asking * 2) {
            beat *= 2;
        }
        let into_beat = Duration::from_nanos((EPOCH.elapsed().as_nanos() % beat.as_nanos()) as u64);
        self.superseded.run_until_cancelled(sleep(beat - into_beat)).await.ok_or_else(Step::overtaken)?;
        self.woke = Some(Instant::now());
        Ok(())
    }
}
