//! `destroy --yes` surveys the project for its plan, and would do so again a moment later in order to delete. Nova's
//! listing is the slowest of all, so the first survey may serve for both.

use crate::lock;
use crate::survey::{Kind, Survey};
use std::sync::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// What the removal of machines looks at.
pub const KINDS: [Kind; 4] = [Kind::Servers, Kind::Ports, Kind::FloatingIps, Kind::Volumes];
/// About as long as the listing itself takes, so that a mark is hardly older when it is acted on.
const LIFE: Duration = Duration::from_millis(500);

/// With when it ended, and [`crate::api::Api::writes`] from before it began.
#[derive(Default)]
pub struct LastLook(Mutex<Option<(Survey, Instant, u64)>>);

impl LastLook {
    pub fn keep(&self, survey: Survey, writes: u64) {
        *lock(&self.0) = Some((survey, Instant::now(), writes));
    }

    /// Once, and only if nothing that we did can have outdated it.
    pub fn take(&self, writes: u64) -> Option<Survey> {
        let (survey, ended, writes_before) = lock(&self.0).take()?;
        (ended.elapsed() < LIFE && writes == writes_before).then_some(survey)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_survey_serves_once_and_not_after_a_write_or_a_pause() {
        let look = LastLook::default();
        look.keep(Survey::default(), 4);
        assert!(look.take(4).is_some() && look.take(4).is_none());
        look.keep(Survey::default(), 4);
        assert!(look.take(5).is_none());
        look.keep(Survey::default(), 4);
        tokio::time::advance(LIFE).await;
        assert!(look.take(4).is_none());
    }
}
