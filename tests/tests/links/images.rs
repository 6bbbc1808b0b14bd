//! One image for ten machines on three hosts, beside `curl` and `sha256sum` on each.

use crate::{add_lan, median, rounds, seconds, time_steading};
use std::thread::scope;
use steading_tests::{Cluster, Host, Lab, setting, wait_until};

const PORT: u16 = 8000;

fn number(host: &Host<'_>, script: &str) -> u64 {
    host.run(script).ok().parse().unwrap()
}

/// Every other 16 MiB are zeros. It differs each time, so that no cache has it. Returns its checksum.
fn publish(desk: &Host<'_>, mebibytes: u64) -> String {
    let stripes = mebibytes / 32;
    desk.run(&format!(
        "cp halt.img disk.raw; truncate -s {mebibytes}M disk.raw
         for ((stripe = 0; stripe < {stripes}; stripe++)); do
           dd if=/dev/urandom of=disk.raw bs=1M count=16 seek=$((32 * stripe + 1)) conv=notrunc status=none
         done
         sync; sha256sum disk.raw | cut -c-64"
    ))
    .ok()
}

fn time_floor(hosts: &[Host<'_>], url: &str, checksum: &str) -> f64 {
    let fetch = format!("curl --silent {url} | tee floor.raw | sha256sum | grep {checksum}");
    let time = seconds(|| scope(|scope| hosts.iter().for_each(|host| drop(scope.spawn(|| host.run(&fetch).ok())))));
    hosts.iter().for_each(|host| drop(host.run("rm floor.raw; sync").ok()));
    time
}

#[test]
#[ignore = "a benchmark that needs root and libvirt: run `tests/run bench`"]
fn an_image_reaches_three_hosts() {
    let lab = Lab::default();
    let (desk, hosts) = (lab.bare_host("desk"), ["a", "b", "c"].map(|name| lab.host(name)));
    let mut cluster = Cluster::found(&desk, "");
    for host in &hosts {
        add_lan(host);
        cluster.add_agent(host);
    }
    let url = format!("http://{}:{PORT}/disk.raw", desk.address());
    let _server = desk.start(&format!("/usr/bin/python3 -m http.server {PORT} 2>>requests"));
    wait_until("the server listens", || desk.run(&format!("curl --silent --head {url}")).code == Some(0));

    println!("\nAn image that is half zeros, for ten machines on three hosts; the target is 1.2 times the floor.");
    let largest = setting("BENCH_IMAGE_MIB", 2048);
    for mebibytes in [largest / 10, largest] {
        let (mut ours, mut floor, mut traces) = (Vec::new(), Vec::new(), String::new());
        for _ in 0..rounds() {
            let checksum = publish(&desk, mebibytes);
            floor.push(time_floor(&hosts, &url, &checksum));
            desk.write("requests", "");
            desk.write(
                "s.yaml",
                format!(
                    "version: 1\nname: s\nimages: {{disk: {{source: '{url}', checksum: 'sha256:{checksum}'}}}}\n\
                     networks: {{lan: {{mode: existing}}}}\npools: {{p: {{path: /var/lib/libvirt/p}}}}\n\
                     defaults: {{image: disk, storage: p, memory: 32MiB, power: stopped}}\n\
                     machines: {{a: {{count: 4, host: a}}, b: {{count: 3, host: b}}, c: {{count: 3, host: c}}}}"
                ),
            );
            ours.push(time_steading(&desk, "apply s.yaml --yes"));
            traces = format!(
                "fetched {} times; takes {} MiB in a pool; the agent's peak is {} MiB",
                number(&desk, "grep -c GET requests"),
                number(&hosts[0], "du -m /var/lib/libvirt/p/*.base.* | cut -f1"),
                number(&hosts[0], "awk '/VmHWM/ { print $2 }' /proc/$(<agent.pid)/status") >> 10,
            );
            desk.steading("destroy s --yes").ok();
            hosts.iter().for_each(|host| drop(host.run("rm -f agent/images/images/*; sync").ok()));
        }
        let (ours, floor) = (median(ours), median(floor));
        println!("{mebibytes} MiB: {ours:.2} s, floor {floor:.2} s, so {:.2}x; {traces}", ours / floor);
    }
}
