//! The console benchmark of `tests/run bench`: how long a keystroke takes to come back from a guest, through a controller
//! and an agent on one host, at rest and while an image is sent. It prints its figures, and asserts no times.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use steading_tests::{Cluster, Host, Lab, halting_spec, program, setting, tiny_spec, wait_until};

const TARGET_MS: u32 = 20;
const KEYS_AT_REST: usize = 200;
/// A very fast typist.
const BETWEEN_KEYS: Duration = Duration::from_millis(20);

struct Console(Child);

impl Console {
    /// Leaves the guest's kernel to echo each key, so that no shell's work is timed.
    fn attach(host: &Host<'_>, machine: &str) -> Self {
        let mut command = Command::new(program("steading"));
        command.args(["console", machine]).env("STEADING_HOME", host.path("home"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut console = Self(host.on_network(|| command.spawn().unwrap()));
        console.exchange(b"stty -icanon; echo $((6 * 7))x; cat >/dev/null\n", b"42x\r\n");
        console
    }

    fn exchange(&mut self, typed: &[u8], awaited: &[u8]) {
        self.0.stdin.as_mut().unwrap().write_all(typed).unwrap();
        let mut shown = Vec::new();
        while !shown.ends_with(awaited) {
            let mut byte = [0];
            self.0.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
            shown.extend(byte);
        }
    }

    fn time_a_key(&mut self) -> Duration {
        sleep(BETWEEN_KEYS);
        let start = Instant::now();
        self.exchange(b"k", b"k");
        start.elapsed()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn report(case: &str, mut times: Vec<Duration>) {
    assert!(!times.is_empty(), "no key was typed {case}; raise BENCH_IMAGE_MIB");
    times.sort_unstable();
    let [median, p99, worst] = [50, 99, 100].map(|rank| times[(times.len() - 1) * rank / 100].as_secs_f64() * 1000.0);
    let keys = times.len();
    println!("{case}: median {median:.1} ms, 99th percentile {p99:.1} ms, worst {worst:.1} ms, of {keys} keys");
}

#[test]
#[ignore = "a benchmark that needs root and libvirt: run `tests/run bench`"]
fn a_keystroke_comes_back_while_an_image_is_sent() {
    let lab = Lab::default();
    let host = lab.host("host");
    let mut cluster = Cluster::found(&host, "");
    cluster.add_agent(&host);
    host.apply(&tiny_spec("machines: {box: }"), "").exits(0);
    let size = setting("BENCH_IMAGE_MIB", 2048);
    host.run(&format!("head -c {size}M /dev/urandom >>halt.img; sync")).ok();
    host.write("big.yaml", halting_spec("machines: {big: {disk: null}}").replace("name: s", "name: big"));

    let mut console = Console::attach(&host, "box");
    println!("\nA keystroke's round trip; the target is {TARGET_MS} ms.");
    report("at rest", (0..KEYS_AT_REST).map(|_| console.time_a_key()).collect());

    let is_arriving = || fs::read_dir(host.path("agent/images/partial")).unwrap().next().is_some();
    let apply = host.start("steading apply big.yaml --yes --detach");
    wait_until("the image begins to arrive", is_arriving);
    let start = Instant::now();
    let times = std::iter::from_fn(|| is_arriving().then(|| console.time_a_key())).collect();
    report(&format!("while {size} MiB are sent at {:.0} MiB/s", size as f64 / start.elapsed().as_secs_f64()), times);
    apply.finish().exits(0);
}
