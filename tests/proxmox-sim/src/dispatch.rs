//! A request's way to its handler: faults, counting, proxying, privileges and the schema.

use serde_json::{Value, json};

use crate::api;
use crate::call::{Call, Params};
use crate::cluster::{Health, held};
use crate::counters::Request;
use crate::error::{Error, Result};
use crate::faults::RequestFault;

/// The parameters in a path, if it fits a template such as `/nodes/{node}/qemu`.
pub fn fit(template: &str, path: &str) -> Option<Params> {
    let mut segments = path.split('/').filter(|segment| !segment.is_empty());
    let mut params = Params::new();
    for expected in template.split('/').skip(1) {
        let mut segment = segments.next()?.to_owned();
        if expected == "{volume}" {
            segments.by_ref().for_each(|more| segment = format!("{segment}/{more}"));
        }
        match expected.strip_prefix('{') {
            Some(name) => drop(params.insert(name.trim_end_matches('}').to_owned(), segment)),
            None if expected == segment => {}
            None => return None,
        }
    }
    segments.next().is_none().then_some(params)
}

/// Answers a client, with the whole JSON body.
pub fn serve(call: &Call, method: &str, path: &str) -> Result<Value> {
    let cluster = &call.cluster;
    let mut request = Request {
        via: call.node.clone(),
        command: call.terminal.is_some(),
        poll: path.contains("/agent/") || (method == "GET" && path.contains("/tasks/")),
        method: method.to_owned(),
        path: path.to_owned(),
        params: call.params.clone(),
        status: 200,
        error: None,
    };
    let subject = subject(call, path);
    held(&cluster.records).counters.count(subject, |counts| match &request {
        Request { command: true, .. } => counts.commands += 1,
        Request { poll: true, .. } => counts.polls += 1,
        _ => counts.api_calls += 1,
    });

    let run = || carry_out(call, method, path);
    let outcome = match cluster.faults.due_for(&request) {
        None => run(),
        Some((RequestFault::Hold, fault)) => fault.hold(call).and_then(|()| run()),
        Some((RequestFault::HoldAnswer, fault)) => {
            let outcome = run();
            fault.hold(call).and(outcome)
        }
        Some((RequestFault::Fail(status, text), fault)) => {
            fault.strike();
            Err(Error::new(status, text))
        }
        Some((RequestFault::DropAnswer, fault)) => {
            let _lost = run();
            fault.strike();
            Err(Error::new(596, "Connection timed out"))
        }
    };

    if let Err(error) = &outcome {
        (request.status, request.error) = (error.status, Some(error.to_string()));
    }
    held(&cluster.records).requests.push(request.clone());
    let hook = held(&cluster.faults.hook).clone();
    hook.inspect(|hook| hook(&request));
    outcome
}

/// Like [`serve`], but unseen by faults and counters.
pub fn carry_out(call: &Call, method: &str, path: &str) -> Result<Value> {
    let schema = call.cluster.schema.as_ref();
    let Some((route, in_path)) = api::find(method, path) else {
        let official = schema.is_some_and(|schema| schema.has(method, path));
        let lack = if official { "not simulated" } else { "not implemented" };
        let error = Error::new(501, format!("Method '{method} {path}' {lack}"));
        record_violation(call, method, path, &error);
        return Err(error);
    };
    let mut call = match in_path.get("node") {
        Some(node) => forward(call, node)?,
        None => call.clone(),
    };
    call.params.extend(in_path);

    let conformance = schema.map_or(Ok(()), |schema| schema.check(method, path, &mut call));
    if let Err(error) = &conformance {
        record_violation(&call, method, path, error);
    }
    route.authorise(&call)?;
    conformance?;
    let answer = (route.handler)(&call)?;
    Ok(if route.is_paged() { answer } else { json!({"data": answer}) })
}

pub fn record_violation(call: &Call, method: &str, path: &str, error: &Error) {
    held(&call.cluster.records).violations.push(format!("{method} {path}: {error}"));
}

fn forward(call: &Call, node: &str) -> Result<Call> {
    if node == call.node || node == "localhost" {
        return Ok(call.clone());
    }
    ensure!(
        call.cluster.has_node(node),
        "hostname lookup '{node}' failed - failed to get address info for: {node}: Temporary failure in name resolution"
    );
    let health = call.cluster.state().health(node);
    let (seconds, status, text) = match health {
        Health::Down => (10.0, 595, "No route to host"),
        // Commands go through SSH, and need no pveproxy.
        _ if call.terminal.is_some() => return Ok(call.on(node)),
        Health::Up => return Ok(call.on(node)),
        Health::ProxyStopped => (0.0, 595, "Connection refused"),
        Health::ProxyFrozen => (30.0, 596, "Connection timed out"),
    };
    call.cluster.sleep(seconds);
    Err(Error::new(status, text))
}

/// The VM for which a request counts.
fn subject(call: &Call, path: &str) -> Option<u32> {
    let after = |marker: &str| path.split_once(marker).and_then(|(_, rest)| rest.split('/').next());
    call.number("newid")
        .or_else(|| after("/qemu/")?.parse().ok())
        .or_else(|| call.find_task(after("/tasks/")?)?.subject)
        .or_else(|| call.number("vmid"))
}
