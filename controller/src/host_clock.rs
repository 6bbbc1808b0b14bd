//! Putting a host's times on the leader's clock. A board with no battery may be years off.

use steading_model::target::Progress;
use steading_proto::rpc::Report;

/// A report that seems this much slower than the quickest so far means that one of the clocks has been set.
const JUMP_MS: i64 = 5000;

/// How far the leader's clock is ahead of one host's, as shown by the report that was quickest to arrive.
#[derive(Default)]
pub struct HostClock(Option<i64>);

impl HostClock {
    pub fn translate(&mut self, Report { mut progress, sent_ms }: Report, now_ms: i64) -> Vec<Progress> {
        let seen = now_ms.saturating_sub(sent_ms);
        let known = self.0.filter(|known| (0..JUMP_MS).contains(&seen.saturating_sub(*known)));
        let ahead = *self.0.insert(known.unwrap_or(seen));
        for span in progress.iter_mut().flat_map(|report| &mut report.spans) {
            span.began_ms = span.began_ms.saturating_add(ahead);
            if span.ended_ms != 0 {
                span.ended_ms = span.ended_ms.saturating_add(ahead);
            }
        }
        progress
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::Span;

    #[test]
    fn a_slow_report_does_not_move_a_span_but_a_clock_that_is_set_does() {
        let mut clock = HostClock::default();
        let mut translate = |began_ms, sent_ms, now_ms| {
            let spans = vec![Span { began_ms, ..Default::default() }];
            let report = Report { progress: vec![Progress { spans, ..Default::default() }], sent_ms };
            let span = clock.translate(report, now_ms)[0].spans[0];
            (span.began_ms, span.ended_ms)
        };
        assert_eq!(translate(100, 200, 90_210), (90_110, 0));
        assert_eq!(translate(100, 300, 91_000), (90_110, 0));
        assert_eq!(translate(100, 400, 90_402), (90_102, 0));
        assert_eq!(translate(100, 500, 700_500), (700_100, 0));
    }
}
