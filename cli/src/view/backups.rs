//! Scheduled backups.

use super::{one_line, table};
use jiff::SignedDuration;
use serde_json::{Value, json};
use steading_proto::rpc::{Backups, backups::Series};

pub fn json(backups: &Backups) -> Value {
    let schedule = backups.schedule.as_ref().map(
        |it| json!({"folder": it.folder, "every_seconds": it.every_seconds, "keep": it.keep, "keys": it.recipients}),
    );
    let text = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let series = backups.series.iter().map(|it| {
        json!({
            "cluster": text(&it.cluster),
            "file": text(&it.file),
            "taken": jiff::Timestamp::from_second(it.taken).ok().filter(|_| it.taken > 0).map(|time| time.to_string()),
            "count": it.count,
            "failure": text(&it.failure),
            "pending": it.pending,
        })
    });
    json!({"schedule": schedule, "controller": backups.controller, "series": series.collect::<Value>()})
}

fn subject(series: &Series) -> String {
    if series.cluster.is_empty() { "the controllers".into() } else { format!("cluster {}", series.cluster) }
}

pub fn text(backups: &Backups) -> String {
    let Some(schedule) = &backups.schedule else {
        return "No backups are scheduled. `steading backups schedule --key FILE` begins them.\n".into();
    };
    let every = SignedDuration::from_secs(schedule.every_seconds.cast_signed());
    let row = |series: &Series| {
        let newest = if series.pending { "being taken".into() } else { series.file.clone() };
        [subject(series), series.count.to_string(), newest]
    };
    format!(
        "Every {every:#} to {} on controller {}, keeping {}.\n{}{}",
        one_line(&schedule.folder),
        backups.controller,
        schedule.keep,
        table(["BACKUP OF", "KEPT", "NEWEST"], backups.series.iter().map(row)),
        failures(backups)
    )
}

pub fn failures(backups: &Backups) -> String {
    let failed = backups.series.iter().filter(|series| !series.failure.is_empty());
    let line = |it: &Series| {
        format!("The backup of {} has failed on {}: {}\n", subject(it), backups.controller, one_line(&it.failure))
    };
    failed.map(line).collect()
}
