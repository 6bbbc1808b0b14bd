//! The guest agent's endpoints.

use serde_json::{Value, json};

use crate::call::Call;
use crate::error::Result;

fn ask(call: &Call, command: &str) -> Result<Value> {
    let vm = call.vm(call.vmid()?)?;
    ensure!(vm.has_agent(), "No QEMU guest agent configured");
    let Some(process) = call.process(vm.id) else { fail!("VM {} is not running", vm.id) };
    call.ask_agent(&vm, &process, command)
}

pub fn ping(call: &Call) -> Result<Value> {
    Ok(json!({"result": ask(call, "ping")?}))
}

pub fn interfaces(call: &Call) -> Result<Value> {
    Ok(json!({"result": ask(call, "network-get-interfaces")?}))
}

pub fn read_file(call: &Call) -> Result<Value> {
    let content = ask(call, "file-read")?;
    Ok(json!({"bytes-read": content.as_str().map(str::len), "content": content}))
}
