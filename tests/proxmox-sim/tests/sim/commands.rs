//! A node's tools, and the simulator as a program.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::lab::{Lab, MARK};
use crate::program::Program;

/// The exit code, stdout and stderr.
fn run(program: &Path, arguments: &str) -> (i32, String, String) {
    let output = Command::new(program).args(arguments.split(' ')).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn pvesh(lab: &Lab, arguments: &str) -> (i32, String, String) {
    run(&lab.sim.root("pve1").join("usr/bin/pvesh"), &format!("{arguments} --output-format json"))
}

#[test]
fn pvesh_imports_a_file_and_attaches_a_device_on_another_node() {
    let lab = Lab::with_template_on("nas");
    lab.clone_template(100, "target=pve2");
    lab.sim.add_host_disk("pve2", "/dev/disk/by-id/ata-X", 1 << 30).unwrap();
    let image = lab.sim.dir().join("image.raw");
    let write = "set /nodes/pve2/qemu/100/config";
    let disks = format!("--scsi1 local-lvm:0,import-from={} --scsi2 /dev/disk/by-id/ata-X", image.display());
    assert_eq!(pvesh(&lab, &format!("{write} {disks}")), (0, String::new(), String::new()));
    lab.assert_holds(100, "scsi1", MARK);
    assert_eq!(lab.option(100, "scsi2"), "/dev/disk/by-id/ata-X,size=1G");

    let (code, _, stderr) = pvesh(&lab, &format!("{write} --scsi3 local-lvm:0,import-from=/missing"));
    assert_eq!((code, stderr.as_str()), (255, "proxy handler failed: can't find file '/missing'\n"));
    assert_eq!((lab.sim.counters().of(100).commands, lab.sim.counters().total.api_calls), (2, 0));
}

#[test]
fn a_failed_worker_fails_qm_but_not_pvesh() {
    let lab = Lab::with_template_on("nas");
    let refusal = "you can't start a vm if it's a template\n";
    let (code, stdout, stderr) = pvesh(&lab, "create /nodes/pve1/qemu/9000/status/start");
    assert_eq!((code, stderr.as_str()), (0, refusal));
    assert!(stdout.starts_with("\"UPID:pve1:"));
    assert_eq!(run(&lab.sim.root("pve1").join("usr/sbin/qm"), "start 9000"), (255, String::new(), refusal.to_owned()));
}

#[test]
fn qm_takes_a_vm_through_its_life() {
    let lab = Lab::with_template_on("nas");
    let qm = |node, command: &str| {
        let output = lab.sim.run(node, &format!("qm {command}").split(' ').collect::<Vec<_>>());
        assert_eq!(output.code, 0, "{output:?}");
        output.stdout
    };
    for command in
        ["clone 9000 100", "set 100 --cores 2 --lock backup", "unlock 100", "start 100", "migrate 100 pve2 --online"]
    {
        qm("pve1", command);
    }
    assert!(qm("pve2", "config 100").contains("\ncores: 2\n"));
    qm("pve2", "stop 100");
    qm("pve2", "destroy 100 --purge");
    assert_eq!(lab.sim.vm(100), None);
}

#[test]
fn the_program_prints_each_environment_and_takes_faults() {
    let (dir, program) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_proxmox-sim")));
    let arguments =
        ["run", "--version", "8", "--nodes", "a1,a2", "--storage", "nas:nfs", "--time-scale", "0.01", "--dir"];
    let (_running, lines) = Program::start(Command::new(program).args(arguments).arg(dir.path()));
    let dir = dir.path();
    assert!(
        lines[1].starts_with(&format!("a2: STEADING_PROXMOX_ROOT={}/a2 STEADING_PROXMOX_URL=https://", dir.display()))
    );

    let control = |command| {
        let (code, stdout, stderr) = run(program, &format!("control --dir {} {command}", dir.display()));
        assert_eq!(code, 0, "{stderr}");
        serde_json::from_str::<Value>(&stdout).unwrap_or_default()
    };
    assert_eq!(control("on-request fail --nth 2 --text broken"), 0);
    let version = || run(&dir.join("a2/usr/bin/pvesh"), "get /version --output-format json");
    assert!(version().1.contains("8.4"));
    assert_eq!(version().2, "broken\n");
    assert_eq!(control("reached 0"), true);
    assert_eq!(control("counters")["total"]["commands"], 2);
    control("lose-quorum");
    assert!(std::fs::read_to_string(dir.join("a1/etc/pve/.members")).unwrap().contains("\"quorate\": 0"));
}
