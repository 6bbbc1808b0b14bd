//! A real guest under the simulator, in a network namespace of its own.

#[path = "sim/program.rs"]
mod program;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;

use program::{Program, wait_until};
use serde_json::Value;
use steading_proxmox_sim::{Message, send};

const BOOT_FINISHED: &str = "/var/lib/cloud/instance/boot-finished";

#[test]
#[ignore = "needs root, QEMU, and the images that `tests/run` builds, in STEADING_TEST_IMAGES"]
fn a_real_guest_runs_cloud_init_on_its_vlans_bridge() {
    let images = std::env::var("STEADING_TEST_IMAGES").expect("STEADING_TEST_IMAGES");
    let (dir, image) = (tempfile::tempdir().unwrap(), format!("{images}/cloud.qcow2"));
    let network = "ip link set lo up && ip link add vmbr1v13 up type bridge && exec \"$@\"";
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-c", network, "sh", env!("CARGO_BIN_EXE_proxmox-sim"), "run", "--real-guests"]);
    let (running, _) = Program::start(command.arg("--dir").arg(dir.path()).arg("--template").arg(image));
    let tool = |line: &str| {
        let command = line.split(' ').map(str::to_owned).collect();
        send(dir.path(), &Message::Tool { node: "pve1".to_owned(), command }).unwrap()
    };
    for line in [
        "qm clone 9000 100 --name real",
        "qm set 100 --agent 1 --serial0 socket --ciupgrade 0 --ipconfig0 ip=192.0.2.7/24",
        "qm set 100 --scsi1 local-lvm:1,serial=data",
        "qm set 100 --net0 virtio=BC:24:11:00:00:07,bridge=vmbr1,tag=13",
        "qm start 100",
        "qm resize 100 scsi1 2G",
    ] {
        let output = tool(line);
        assert_eq!(output.code, 0, "{line}: {output:?}");
    }
    let agent = |question: &str| tool(&format!("pvesh get /nodes/pve1/qemu/100/agent/{question} --output-format json"));
    wait_until("cloud-init", || agent(&format!("file-read --file {BOOT_FINISHED}")).code == 0);
    let interfaces: Value = serde_json::from_str(&agent("network-get-interfaces").stdout).unwrap();
    assert_eq!(interfaces["result"][1]["hardware-address"], "bc:24:11:00:00:07");
    assert_eq!(interfaces["result"][1]["ip-addresses"][0]["ip-address"], "192.0.2.7");
    let pid = running.0.id().to_string();
    let ports = Command::new("nsenter").args(["-n", "-t", &pid, "ip", "link", "show", "master", "vmbr1v13"]).output();
    assert!(String::from_utf8_lossy(&ports.unwrap().stdout).contains("tap100i0"));

    let mut console = UnixStream::connect(dir.path().join("pve1/var/run/qemu-server/100.serial0")).unwrap();
    wait_until("a shell", || {
        console.write_all(b"echo $(hostname) $(lsblk -dno SIZE /dev/disk/by-id/*_data) >/run/seen\n").unwrap();
        agent("file-read --file /run/seen").stdout.contains("real 2G")
    });
    assert_eq!(tool("qm shutdown 100 --timeout 300").code, 0);
    assert_eq!(tool("qm status 100").stdout, "status: stopped\n");
}
