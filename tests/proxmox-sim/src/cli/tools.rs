//! `pvesh`, `qm` and `pveum`, which act as `root@pam` itself. What they print around a worker is from the source.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::Output;
use crate::call::{Call, Params, ROOT, add_param};
use crate::cluster::{Cluster, held};
use crate::error::{Error, Result};
use crate::tasks::is_success;
use crate::{dispatch, text};

/// Perl's exit code after `die`.
const DIED: u8 = 255;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// The program under test: counted, and subject to faults.
    Client,
    /// The test itself.
    Hand,
}

struct Session {
    call: Call,
    caller: Caller,
    terminal: Arc<Mutex<Output>>,
    format: Option<String>,
}

pub fn run_tool(cluster: &Arc<Cluster>, node: &str, caller: Caller, command: &[String]) -> Output {
    let (words, mut params) = parse(command);
    let (terminal, format) = (Arc::<Mutex<Output>>::default(), params.remove("output-format"));
    params.remove("noproxy");
    let call = Call { params, terminal: Some(terminal.clone()), ..Call::new(cluster, node, ROOT) };
    let mut session = Session { call, caller, terminal, format };
    if caller == Caller::Client {
        // Perl takes this long to load.
        cluster.sleep(1.0);
    }
    let outcome = match words.as_slice() {
        _ if !cluster.state().online(node) => Err(Error::new(500, "ipcc_send_rec[1] failed: Connection refused")),
        ["pvesh", verb, path] => session.pvesh(verb, path),
        ["qm", verb, vmid, rest @ ..] => session.qm(verb, vmid, rest),
        ["pveum", words @ ..] => session.pveum(words),
        _ => unknown(&words),
    };
    let mut output = held(&session.terminal).clone();
    if let Err(error) = outcome {
        output.stderr += &format!("{error}\n");
        output.code = DIED;
    }
    output
}

fn unknown(words: &[&str]) -> Result<()> {
    fail!("ERROR: the simulator does not know the command '{}'", words.join(" "))
}

/// Words, and options as `--key value`, `--key=value` or a bare `--key`.
fn parse(arguments: &[String]) -> (Vec<&str>, Params) {
    let (mut words, mut params) = (Vec::new(), Params::new());
    let mut arguments = arguments.iter().peekable();
    while let Some(argument) = arguments.next() {
        let Some(option) = argument.strip_prefix("--").or(argument.strip_prefix('-')) else {
            words.push(argument.as_str());
            continue;
        };
        let (name, value) = option.split_once('=').unwrap_or_else(|| {
            (
                option,
                arguments.next_if(|next| !next.starts_with("--") && option != "noproxy").map_or("1", String::as_str),
            )
        });
        add_param(&mut params, name, value);
    }
    (words, params)
}

impl Session {
    fn request(&self, method: &str, path: &str) -> Result<Value> {
        let send = if self.caller == Caller::Client { dispatch::serve } else { dispatch::carry_out };
        Ok(send(&self.call, method, path)?["data"].take())
    }

    /// Tables are not simulated: without `--output-format`, a structure is indented JSON.
    fn print(&self, data: &Value) {
        held(&self.terminal).stdout += &match (data, self.format.as_deref()) {
            (Value::Null, _) => return,
            (_, Some("json")) => format!("{data}\n"),
            (Value::String(text), None) => format!("{text}\n"),
            _ => format!("{data:#}\n"),
        };
    }

    /// A worker that fails does not change the exit code.
    fn pvesh(&self, verb: &str, path: &str) -> Result<()> {
        let method = match verb {
            "get" => "GET",
            "create" => "POST",
            "set" => "PUT",
            "delete" => "DELETE",
            _ => return unknown(&["pvesh", verb]),
        };
        let node = path.trim_start_matches('/').strip_prefix("nodes/").and_then(|rest| rest.split('/').next());
        let remote = node.is_some_and(|node| node != self.call.node && self.call.cluster.has_node(node));
        let outcome = self.request(method, path);
        // Another node's output comes through SSH, and loses its line ends.
        let relayed =
            if remote { std::mem::take(&mut held(&self.terminal).stdout).replace('\n', "") } else { String::new() };
        match outcome {
            Err(error) if error.status == 501 => fail!("no '{verb}' handler for '{path}'"),
            Err(error) if remote => {
                fail!("proxy handler failed: {}", error.to_string().lines().last().unwrap_or_default())
            }
            Err(error) => return Err(error),
            Ok(data) if relayed.is_empty() || data.is_null() => self.print(&data),
            Ok(data) => self.print(&format!("{relayed}{data}").into()),
        }
        Ok(())
    }

    fn qm(&mut self, verb: &str, vmid: &str, rest: &[&str]) -> Result<()> {
        let (method, below, positional): (_, _, &[(&str, &str)]) = match (verb, rest) {
            ("create", []) => ("POST", "", &[("vmid", vmid)]),
            ("destroy", []) => ("DELETE", "", &[]),
            ("config", []) => ("GET", "config", &[]),
            ("set", []) => ("PUT", "config", &[]),
            ("unlock", []) => ("PUT", "config", &[("delete", "lock"), ("skiplock", "1")]),
            ("status", []) => ("GET", "status/current", &[]),
            ("start" | "stop" | "shutdown" | "reboot", []) => ("POST", &*format!("status/{verb}"), &[]),
            ("template", []) => ("POST", verb, &[]),
            ("clone", &[newid]) => ("POST", verb, &[("newid", newid)]),
            ("migrate", &[target]) => ("POST", verb, &[("target", target)]),
            ("snapshot", &[name]) => ("POST", verb, &[("snapname", name)]),
            ("resize", &[disk, size]) => ("PUT", verb, &[("disk", disk), ("size", size)]),
            _ => return unknown(&["qm", verb]),
        };
        positional.iter().for_each(|(name, value)| add_param(&mut self.call.params, name, value));
        let path = format!("/nodes/{}/qemu/{}/{below}", self.call.node, if verb == "create" { "" } else { vmid });
        let data = self.request(method, path.trim_end_matches('/'))?;

        let task = data.as_str().and_then(|upid| self.call.find_task(upid));
        let mut terminal = held(&self.terminal);
        match verb {
            "unlock" => terminal.stdout.clear(),
            "status" => terminal.stdout = format!("status: {}\n", data["status"].as_str().unwrap_or_default()),
            "config" => {
                for (key, value) in data.as_object().into_iter().flatten().filter(|(key, _)| *key != "digest") {
                    let value = value.as_str().map_or(value.to_string(), |text| text.replace('\n', "%0A"));
                    terminal.stdout += &format!("{key}: {value}\n");
                }
            }
            _ if task.and_then(|task| task.end()).is_some_and(|(status, _)| !is_success(&status)) => {
                terminal.code = DIED
            }
            _ => {}
        }
        Ok(())
    }

    fn pveum(&mut self, words: &[&str]) -> Result<()> {
        let (method, path, positional): (_, _, &[(&str, &str)]) = match *words {
            [noun @ ("user" | "role"), "list"] => ("GET", format!("/access/{noun}s"), &[]),
            [noun @ ("user" | "role"), "add", id] => {
                ("POST", format!("/access/{noun}s"), &[(&format!("{noun}id"), id)])
            }
            [noun @ ("user" | "role"), "delete", id] => ("DELETE", format!("/access/{noun}s/{id}"), &[]),
            ["role", "modify", id] => ("PUT", format!("/access/roles/{id}"), &[]),
            ["user", "token", "list", user] => ("GET", format!("/access/users/{user}/token"), &[]),
            ["user", "token", "add", user, id] => ("POST", format!("/access/users/{user}/token/{id}"), &[]),
            ["user", "token", "remove" | "delete", user, id] => {
                ("DELETE", format!("/access/users/{user}/token/{id}"), &[])
            }
            ["acl", "list"] => ("GET", "/access/acl".to_owned(), &[]),
            ["acl", "modify", path] => ("PUT", "/access/acl".to_owned(), &[("path", path)]),
            ["acl", "delete", path] => ("PUT", "/access/acl".to_owned(), &[("path", path), ("delete", "1")]),
            ["pool", "add", id] => ("POST", "/pools".to_owned(), &[("poolid", id)]),
            _ => return unknown(words),
        };
        // Options may be abbreviated, and these often are.
        let expand = |(name, value): (String, _)| {
            (if text::matches("user|role|token", &name) { name + "s" } else { name }, value)
        };
        self.call.params = std::mem::take(&mut self.call.params).into_iter().map(expand).collect();
        positional.iter().for_each(|(name, value)| add_param(&mut self.call.params, name, value));
        self.request(method, &path).map(|data| self.print(&data))
    }
}
