//! Listing, following and cancelling tasks.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{merged, present};
use crate::call::Call;
use crate::error::{Error, Result};
use crate::tasks::{Task, is_success};

fn describe(task: &Task) -> Value {
    let (user, token) = task.who.split_once('!').map_or((task.who.as_str(), None), |(user, token)| (user, Some(token)));
    present(json!({
        "upid": task.upid(), "node": task.node, "pid": task.pid, "pstart": task.pstart, "starttime": task.started,
        "type": task.kind, "id": task.id, "user": user, "tokenid": token,
    }))
}

/// A user owns the tasks of its tokens, but a token only its own.
fn is_own(call: &Call, task: &Task) -> bool {
    task.who == call.who || task.who.split('!').next() == Some(&call.who)
}

fn find(call: &Call, privilege_of_others: &str) -> Result<Arc<Task>> {
    let task = call.find_task(call.need("upid")?).filter(|task| task.node == call.node);
    let task = task.ok_or_else(|| Error::parameter("upid", "no such task"))?;
    if !is_own(call, &task) {
        call.require(&format!("/nodes/{}", call.node), privilege_of_others)?;
    }
    Ok(task)
}

fn page(call: &Call, items: Vec<Value>) -> Value {
    let limit = Some(call.number("limit").unwrap_or(50)).filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    let data: Vec<_> = items.iter().skip(call.number("start").unwrap_or(0)).take(limit).collect();
    json!({"total": items.len(), "data": data})
}

pub fn list(call: &Call) -> Result<Value> {
    let audits = call.may(&format!("/nodes/{}", call.node), "Sys.Audit");
    let source = call.get("source").unwrap_or("archive");
    let wanted = |task: &&Arc<Task>| {
        task.node == call.node
            && (audits || is_own(call, task))
            && call.get("vmid").is_none_or(|vmid| vmid == task.id)
            && call.get("typefilter").is_none_or(|kind| kind == task.kind)
            && call.get("userfilter").is_none_or(|part| task.who.to_lowercase().contains(&part.to_lowercase()))
            && call.number("since").is_none_or(|since| task.started >= since)
            && call.number("until").is_none_or(|until| task.started <= until)
    };
    let entry = |task: &Arc<Task>| match task.end() {
        None if source != "archive" => {
            let running = json!({"status": "RUNNING", "saved": "0", "user": task.who, "tokenid": null});
            Some(present(merged(describe(task), running)))
        }
        Some((status, time)) if source != "active" && !(call.flag("errors") && is_success(&status)) => {
            Some(merged(describe(task), json!({"status": status, "endtime": time})))
        }
        _ => None,
    };
    let tasks = call.cluster.state().tasks.clone();
    Ok(page(call, tasks.iter().rev().filter(wanted).filter_map(entry).collect()))
}

pub fn status(call: &Call) -> Result<Value> {
    let task = find(call, "Sys.Audit")?;
    let state =
        task.end().map_or(json!({"status": "running"}), |(exit, _)| json!({"status": "stopped", "exitstatus": exit}));
    Ok(merged(describe(&task), state))
}

pub fn log(call: &Call) -> Result<Value> {
    let mut lines = find(call, "Sys.Audit")?.report().log;
    if lines.is_empty() {
        // Source only.
        lines.push("no content".to_owned());
    }
    Ok(page(call, lines.iter().zip(1..).map(|(line, number)| json!({"n": number, "t": line})).collect()))
}

pub fn cancel(call: &Call) -> Result<Value> {
    let task = find(call, "Sys.Modify")?;
    task.cancel();
    call.wait_for(call.cluster.scaled(5.0), || task.end().is_some()).map(|_| Value::Null)
}
