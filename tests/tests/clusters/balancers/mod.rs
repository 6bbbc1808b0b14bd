//! Real HAProxy and keepalived, in front of tiny guests.

mod failover;
mod load;
mod scaling;
mod timings;

use serde_json::Value;
use steading_tests::{Host, guest_image, tiny_spec, wait_until};

/// `rest` has the machines, which may boot any of the lab's images, and the balancers.
fn spec(rest: &str) -> String {
    let images = ["balancer", "cloud", "openrc"].map(|kind| format!("{kind}: {}, ", guest_image(kind))).concat();
    let rest = format!("networks: {{lan: {{mode: nat, ipv4: 10.84.0.0/24}}}}\nmachines:\n{rest}");
    tiny_spec(&rest).replace("images: {", &format!("images: {{{images}"))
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
    host.steading(&format!("ssh {machine} -- '$(command -v sudo) sh -e' <guest.sh")).ok()
}
