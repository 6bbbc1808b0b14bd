//! What `doctor` says of all that a link rests on: clocks, a certificate, its folder, and the way to each controller.

use super::{Dialled, LinkError, dial};
use crate::daemon::{chain, now};
use crate::rpc::{Credentials, Hello};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use steading_model::inventory::{Finding, Severity};
use steading_model::{MIB, Size};

/// In seconds. Clocks are read to the second, and one that is kept by NTP is never off by this much.
const MOST_SKEW: u64 = 10;
const HOUR: i64 = 3600;
const LOW_SPACE: u64 = 100 * MIB;

/// `theirs` was read at some time since `asked`, which is by our own clock.
pub fn clock(theirs: i64, asked: i64, ours: &str) -> Option<Finding> {
    let skew = theirs - theirs.clamp(asked, now().max(asked));
    let (seconds, side) = (skew.unsigned_abs(), if skew > 0 { "ahead of" } else { "behind" });
    (seconds > MOST_SKEW).then(|| {
        let help = "run `timedatectl set-ntp true` on both; tokens, certificates and etcd go by the time";
        Finding::new(Severity::Fault, format!("its clock is {seconds} s {side} {ours}"), help)
    })
}

/// One is renewed when half of its time has passed, so it is near its end only if that has long been failing.
pub fn certificate(credentials: &Credentials) -> Option<Finding> {
    let (left, second_half) = (credentials.expires - now(), credentials.expires - credentials.renew_at);
    let (message, help) = match left {
        _ if left > second_half / 2 => return None,
        ..=0 => ("has expired".into(), "check the clock; if it is right, enrol again with `steading token create`"),
        _ => {
            let hours = (left + HOUR - 1) / HOUR;
            let time = if hours > 48 { format!("{} days", hours / 24) } else { format!("{hours} h") };
            (
                format!("ends within {time}, and has not been renewed"),
                "it is renewed by itself once the controllers can be reached and have a quorum",
            )
        }
    };
    Some(Finding::new(Severity::Fault, format!("its certificate {message}"), help))
}

pub fn folder(path: &Path) -> Vec<Finding> {
    let (shown, mut findings) = (path.display(), Vec::new());
    let mut fault = |message: String, help: String| findings.push(Finding::new(Severity::Fault, message, help));
    if let Err(error) = tempfile::tempfile_in(path) {
        let help = "run this as the folder's owner, and check that its file system is neither full nor read-only";
        fault(format!("nothing can be written in {shown}: {}", error.kind()), help.into());
    }
    if let Ok(about) = fs::metadata(path) {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let entries: Vec<_> = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
        let is_open = |it: &fs::Metadata| it.mode() & 0o077 != 0;
        let holds_keys = |path: &Path| path.ends_with("data") || path.ends_with("credentials");
        if about.mode() & 0o022 != 0 || is_open(&about) && entries.iter().any(|it| holds_keys(&it.0) && is_open(&it.1))
        {
            fault(format!("other users can get at the keys in {shown}"), format!("`chmod -R go= {shown}`"));
        }
        let is_alien = |it: &fs::Metadata| about.uid() != 0 && it.uid() != about.uid();
        if let Some((alien, _)) = entries.iter().find(|(path, it)| is_alien(it) && !path.ends_with("lost+found")) {
            let help = format!("`chown -R --reference={shown} {shown}`");
            fault(format!("{} belongs to another user than its folder does", alien.display()), help);
        }
    }
    let free = rustix::fs::statvfs(path).map_or(u64::MAX, |about| about.f_bavail.saturating_mul(about.f_frsize));
    if free < LOW_SPACE {
        fault(format!("{shown} has only {} free", Size(free)), "make room; work stops when it is full".into());
    }
    findings
}

/// Dials each. One that is out of reach is a fault only if all are.
pub async fn controllers(credentials: &Credentials) -> Vec<Finding> {
    let asking = credentials.controllers.iter().map(|address| async move {
        let asked = now();
        let Dialled { greeting, .. } = dial(credentials, address, &Hello::default()).await?;
        Ok((address, clock(greeting.time, asked, "this computer's"), greeting.quorum))
    });
    let answers: Vec<Result<_, LinkError>> = futures::future::join_all(asking).await;
    let severity = if answers.iter().any(Result::is_ok) { Severity::Notice } else { Severity::Fault };
    let mut findings = Vec::new();
    for answer in answers {
        match answer {
            Ok((address, skew, quorum)) => {
                let subject = format!("the controller at {address}");
                findings.push(match quorum {
                    true => Finding::new(Severity::Ok, format!("{subject} can be reached from here"), ""),
                    false => Finding::new(Severity::Fault, format!("{subject} has no quorum"), "start the others"),
                });
                findings.extend(skew.map(|skew| about(&subject, skew)));
            }
            Err(error) => findings.push(Finding::new(severity, chain(&error), remedy(&error))),
        }
    }
    findings
}

pub fn about(subject: &str, finding: Finding) -> Finding {
    Finding { message: format!("{subject}: {}", finding.message), ..finding }
}

fn remedy(error: &LinkError) -> &'static str {
    let LinkError::Unreachable { cause, .. } = error else { return "" };
    match cause.kind() {
        ErrorKind::ConnectionRefused => "nothing listens there: `systemctl status steading-controller` shows why",
        ErrorKind::InvalidData => "another program or another set of controllers has that port, or a clock is far off",
        _ => "check the name, the route, and that firewalls and port forwards let that TCP port through",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_a_wrong_clock() {
        assert_eq!(clock(now() - 100, now() - 200, "ours"), None);
        let asked = now();
        assert_eq!(clock(asked - 100, asked, "ours").unwrap().message, "its clock is 100 s behind ours");
        assert!(clock(asked + HOUR, asked, "ours").unwrap().message.ends_with("s ahead of ours"));
    }

    #[test]
    fn a_certificate_is_reported_only_once_its_renewal_is_long_overdue() {
        let with_days_left = |days: i64| {
            let expires = now() + (days * 24 + 12) * HOUR;
            let credentials = Credentials { expires, renew_at: expires - 180 * 24 * HOUR, ..Default::default() };
            certificate(&credentials).map(|found| found.message)
        };
        assert_eq!([with_days_left(300), with_days_left(100)], [None, None]);
        assert_eq!(with_days_left(80).unwrap(), "its certificate ends within 80 days, and has not been renewed");
        assert_eq!(with_days_left(-1).unwrap(), "its certificate has expired");
    }
}
