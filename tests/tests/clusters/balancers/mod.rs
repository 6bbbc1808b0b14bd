//! Real HAProxy and keepalived, in front of tiny guests.

mod failover;
mod load;
mod scaling;

use serde_json::Value;
use steading_tests::{Host, guest_image, tiny_spec, wait_until};

/// The machines of `lb` boot an image of this kind. `rest` has further machines, and the balancers.
fn spec(kind: &str, lb: &str, rest: &str) -> String {
    let machines = format!(
        "networks: {{lan: {{mode: nat, ipv4: 10.84.0.0/24}}}}\nmachines:\n  \
         lb: {{image: full, memory: 384MiB, disk: 2GiB, user: ops, ready: booted, {lb}}}\n{rest}"
    );
    tiny_spec(&machines).replace("images: {", &format!("images: {{full: {}, ", guest_image(kind)))
}

fn balancer(host: &Host<'_>) -> Value {
    host.steading("status --json").json()["load_balancers"][0].clone()
}

/// `status` does not wait long for a guest that a busy machine emulates.
#[track_caller]
fn await_status(host: &Host<'_>, state: &str, served_by: &str) {
    wait_until(&format!("the balancer is {state}"), || {
        let status = balancer(host);
        status["state"] == state && status["served_by"] == served_by
    });
}

#[track_caller]
fn as_root(host: &Host<'_>, machine: &str, script: &str) -> String {
    host.write("guest.sh", script);
    host.steading(&format!("ssh {machine} -- sudo sh -e <guest.sh")).ok()
}
