//! Waiting for the cloud to finish what it has accepted.

use crate::Result;
use std::sync::LazyLock;
use std::time::Duration;
use steading_driver::{DriverError, Step};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Copying a large image to a hypervisor or a volume can take most of this.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(3200);
/// The pause is about this part of the time waited so far.
const PAUSE_DIVISOR: u32 = 25;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Wait {
    what: String,
    began: Instant,
    superseded: CancellationToken,
}

impl Wait {
    /// `what` follows "waiting for".
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), began: Instant::now(), superseded: CancellationToken::new() }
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

    /// True once in each `interval`, and for all who wait in the same moment. `last` starts as 0.
    pub fn is_next(&self, interval: Duration, last: &mut u128) -> bool {
        let now = EPOCH.elapsed().as_millis() / interval.as_millis();
        std::mem::replace(last, now) != now && self.elapsed() > interval
    }

    /// All who wait wake on one beat, and so share their listings.
    pub async fn pause(&self) -> Result<()> {
        if self.elapsed() > PATIENCE {
            return Err(DriverError::Failed(format!(
                "gave up after waiting {} s for {}",
                PATIENCE.as_secs(),
                self.what
            )));
        }
        let mut beat = SHORTEST_PAUSE;
        while beat < LONGEST_PAUSE && beat * 2 < self.elapsed() / PAUSE_DIVISOR {
            beat *= 2;
        }
        let into_beat = Duration::from_nanos((EPOCH.elapsed().as_nanos() % beat.as_nanos()) as u64);
        self.superseded.run_until_cancelled(sleep(beat - into_beat)).await.ok_or_else(Step::overtaken)
    }
}
