//! Make-believe guests.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use steading_proxmox_sim::Guest;

use crate::lab::{Lab, wait_until};

const BOOT_FINISHED: &str = "/var/lib/cloud/instance/boot-finished";

fn running_vm() -> Lab {
    let lab = Lab::with_template_on("nas");
    lab.clone_template(100, "");
    lab.act("PUT", 100, "config", "agent=1 serial0=socket");
    lab.act("POST", 100, "status/start", "");
    lab
}

#[test]
fn a_make_believe_guest_does_as_it_is_told() {
    let lab = running_vm();
    lab.sim.set_guest(100, Guest { agent_after: None, ..Guest::default() });
    assert_eq!(lab.refusal("POST", 100, "agent/ping", ""), "QEMU guest agent is not running");

    lab.sim.set_guest(
        100,
        Guest { boot_finished_after: None, addresses: vec!["192.0.2.7/24".into()], ..Guest::default() },
    );
    wait_until("the agent", || lab.attempt("POST", 100, "agent/ping", "").is_ok());
    let interfaces = lab.act("GET", 100, "agent/network-get-interfaces", "");
    assert_eq!(interfaces["result"][1]["ip-addresses"][0]["ip-address"], "192.0.2.7");
    assert!(lab.refusal("GET", 100, "agent/file-read", &format!("file={BOOT_FINISHED}")).contains("No such file"));

    lab.act("POST", 100, "status/shutdown", "");
    assert_eq!(lab.refusal("POST", 100, "agent/ping", ""), "VM 100 is not running");
}

#[test]
fn the_serial_socket_serves_one_client_at_a_time() {
    let lab = running_vm();
    let connect = || UnixStream::connect(lab.sim.root("pve1").join("var/run/qemu-server/100.serial0")).unwrap();
    let (mut first, mut second, mut byte) = (connect(), connect(), [0]);
    second.write_all(b"2").unwrap();
    first.write_all(b"1").unwrap();
    first.read_exact(&mut byte).unwrap();
    assert_eq!(&byte, b"1");
    second.set_nonblocking(true).unwrap();
    assert_eq!(second.read(&mut byte).unwrap_err().kind(), ErrorKind::WouldBlock);

    drop(first);
    second.set_nonblocking(false).unwrap();
    second.read_exact(&mut byte).unwrap();
    assert_eq!(&byte, b"2");
    lab.act("POST", 100, "status/stop", "");
    assert_eq!(second.read(&mut byte).unwrap(), 0);
}
