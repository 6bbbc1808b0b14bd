//! `steading forward` beside `ssh -L`, from a desk that has the controller to a port behind a host.

use crate::{median, rounds};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use steading_tests::{Cluster, Host, Lab, halting_spec, wait_until};

const SSHD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/sshd");
const MACHINE: &str = "10.41.0.10";
const PORT: u16 = 9000;
/// Until TCP and the windows above it have opened.
const WARM_UP: Duration = Duration::from_millis(1500);
const MEASURE: Duration = Duration::from_secs(2);
const LINK_DELAY_MS: u32 = 75;

fn pour(mut stream: &TcpStream) {
    let block = vec![0x5a; 256 << 10];
    while stream.write_all(&block).is_ok() {}
}

/// In MiB a second.
fn drain(mut stream: &TcpStream) -> f64 {
    let mut buffer = vec![0; 256 << 10];
    let mut read_for = |span| {
        let (start, mut bytes) = (Instant::now(), 0);
        while start.elapsed() < span {
            bytes += Some(stream.read(&mut buffer).unwrap()).filter(|read| *read > 0).expect("the tunnel has closed");
        }
        bytes as f64 / f64::from(1 << 20) / start.elapsed().as_secs_f64()
    };
    read_for(WARM_UP);
    read_for(MEASURE)
}

/// The test holds both ends, so the receiving one counts.
fn throughput(desk: &Host<'_>, local_port: u16, far: &TcpListener, is_inbound: bool) -> f64 {
    let mut near = None;
    wait_until("the tunnel listens", || {
        near = desk.on_network(|| TcpStream::connect(("127.0.0.1", local_port)).ok());
        near.is_some()
    });
    let (near, far) = (near.unwrap(), far.accept().unwrap().0);
    let (sender, receiver) = if is_inbound { (&near, &far) } else { (&far, &near) };
    std::thread::scope(|scope| {
        scope.spawn(|| pour(sender));
        let rate = drain(receiver);
        sender.shutdown(std::net::Shutdown::Both).unwrap();
        rate
    })
}

#[test]
#[ignore = "a benchmark that needs root and libvirt: run `tests/run bench`"]
fn a_tunnel_carries_bulk_data() {
    let lab = Lab::default();
    let (desk, host) = (lab.bare_host("desk"), lab.host("host"));
    let mut cluster = Cluster::found(&desk, "");
    cluster.add_agent(&host);
    let machine = format!("networks: {{n: {{ipv4: 10.41.0.0/24}}}}\nmachines: {{box: {{ip: {MACHINE}}}}}");
    desk.apply(&halting_spec(&machine), "").ok();
    // An emulated guest would be the narrowest point of either tunnel, so the host answers in its place.
    host.run(&format!("ip address add {MACHINE}/32 dev lo")).ok();
    let far = host.on_network(|| TcpListener::bind((MACHINE, PORT)).unwrap());

    let public_key = desk.run("ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub").ok();
    host.start(&format!("{SSHD} 2222 '{public_key}'")).wait_for_line(&["listening"]);
    let _ssh = desk.start(&format!(
        "ssh -F none -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=known -N -p 2222 \
         -L 127.0.0.1:9001:{MACHINE}:{PORT} daemon@{}",
        host.address()
    ));
    let _forward = desk.start(&format!("steading forward box 9002:{PORT}"));

    println!("\nA tunnel's throughput in MiB/s; the target is that of `ssh -L`.");
    let compare = |link: &str| {
        for (is_inbound, way) in [(false, "from"), (true, "to")] {
            let [ssh, ours] =
                [9001, 9002].map(|port| median((0..rounds()).map(|_| throughput(&desk, port, &far, is_inbound))));
            println!("{link}, {way} the machine: {ours:.1}, ssh {ssh:.1}, so {:.2}x", ours / ssh);
        }
    };
    compare("a fast link");
    desk.slow_link(LINK_DELAY_MS, 0);
    compare("a round trip of 150 ms");
}
