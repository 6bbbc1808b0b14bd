//! The Debian packages, under a real systemd. Emulating its guest is slow, so one test follows their whole life.

mod contents;
mod guest;
mod timings;

use guest::{Guest, packages};
use steading_tests::{Lab, Outcome, halting_spec, wait_until};

const CONTROLLER: &str = "steading-controller";
const AGENT: &str = "steading-agent";
const SEAT: &str = "--name home --listen 0.0.0.0:7420 --advertise 127.0.0.1:7420";
const STYLESHEET: &str = r#"<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:template match="node()|@*"><xsl:copy><xsl:apply-templates select="node()|@*"/></xsl:copy></xsl:template>
</xsl:stylesheet>"#;

#[test]
#[ignore = "needs root and the lab; run `tests/run packages`"]
fn the_services_outlast_reboots_and_upgrades_and_a_machine_outlasts_the_packages() {
    let lab = Lab::default();
    let laptop = lab.bare_host("laptop");
    let guest = Guest::boot(&laptop);

    set_up_the_controller(&guest, "old");
    add_host(&guest, "").exits(1).says("has no steading-agent yet");
    add_host(&guest, &format!("--package {}/old", packages())).exits(0).says("Host barn is online");
    assert_eq!(guest.run("sudo find /tmp -name token -o -name agent.deb").ok(), "");
    wait_for_services(&guest);

    guest.reboot();
    wait_for_services(&guest);

    make_a_machine(&guest);
    let machine = machine_process(&guest);
    upgrade(&guest);
    restart_on_trial(&guest);
    freeze_the_services(&guest);
    recover_from_a_backup(&guest);
    purge_the_agent(&guest);
    turn_to_proxmox_and_purge(&guest);
    assert_eq!(machine_process(&guest), machine);
}

fn add_host(guest: &Guest, options: &str) -> Outcome {
    guest.host.run(&format!("PATH=$PWD:$PATH steading host add tester@barn --site farm {options}"))
}

/// Its ID and the time at which it began.
fn machine_process(guest: &Guest) -> String {
    guest.run("cut -d' ' -f1,22 /proc/$(sudo cat /run/libvirt/qemu/s-a.pid)/stat").ok()
}

/// Returns their process IDs.
#[track_caller]
fn wait_for_services(guest: &Guest) -> [String; 2] {
    for unit in [CONTROLLER, AGENT] {
        wait_until(&format!("{unit} is ready"), || guest.property(unit, "ActiveState") == "active");
    }
    wait_until("the host is online", || {
        guest.host.run("steading host list --json").json_or_null()["hosts"][0]["online"] == true
    });
    [CONTROLLER, AGENT].map(|unit| guest.property(unit, "MainPID"))
}

fn wait_until_the_machine_is_seen(guest: &Guest) {
    wait_until("the machine is seen running", || {
        guest.host.run("steading status --json").json_or_null()["machines"][0]["state"] == "running"
    });
}

fn set_up_the_controller(guest: &Guest, folder: &str) {
    // apt would first take four checksums, which is slow here. `host add` uses it.
    guest.run(&format!("sudo dpkg --install /mnt/{folder}/steading_*.deb")).ok();
    assert_eq!(guest.property(CONTROLLER, "ActiveState"), "inactive");
    guest.run("echo 1 | steading secret set earlier").ok();

    guest.run(&format!("sudo steading controller init {SEAT}")).exits(0).says("It runs as the service");
    assert_eq!(guest.run(&format!("stat -c %U /proc/{}", guest.property(CONTROLLER, "MainPID"))).ok(), "steading");
    assert_eq!(guest.run("steading secret list; sudo steading secret list").ok(), "earlier\nearlier");
    assert_eq!(guest.run("find ~ ! -user tester").ok(), "");

    let token = guest.run("steading token create admin").ok();
    guest.host.run(&format!("steading login {token} --name laptop")).ok();
}

/// In a pool that is mounted under /home while the agent runs, and with a stylesheet, for which it starts a program.
fn make_a_machine(guest: &Guest) {
    guest.run("sudo mkdir /home/disk; sudo mount -t tmpfs -o mode=755 disk /home/disk").ok();
    // libvirt probes QEMU at the first such call, which is slow here.
    guest.run("sudo virsh domcapabilities").ok();
    guest.host.write("same.xsl", STYLESHEET);
    let spec = halting_spec("machines: {a: {libvirt: {xslt: {file: same.xsl}}}}");
    guest.host.apply(&spec.replace("/var/lib/libvirt/p", "/home/disk/p"), "").ok();

    let agents_view = format!("/proc/{}/root", guest.property(AGENT, "MainPID"));
    guest.run(&format!("sudo touch {agents_view}/home/disk/p/written; sudo rm /home/disk/p/written")).ok();
    guest.run(&format!("sudo touch {agents_view}/etc/written")).exits(1).says("Read-only");
}

fn upgrade(guest: &Guest) {
    let before = wait_for_services(guest);
    guest.run("sudo dpkg --install /mnt/new/steading_*.deb /mnt/new/steading-agent_*.deb").ok();
    assert_eq!(guest.run("dpkg-query -W -f '${Version} ' steading steading-agent").ok(), "2 2");
    assert!(wait_for_services(guest).iter().all(|process| !before.contains(process)));
    wait_until_the_machine_is_seen(guest);
}

/// With a hasty watchdog, and with the programs that moves need tried in the agent's sandbox.
fn restart_on_trial(guest: &Guest) {
    guest
        .run(&format!(
            "sudo mkdir -p /root/.ssh; sudo ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
             sudo cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
             cd /run/systemd/system; sudo mkdir steading-.service.d {AGENT}.service.d
             printf '%s\\n' [Service] WatchdogSec=15s | sudo tee steading-.service.d/hasty.conf
             printf '%s\\n' [Service] TimeoutStartSec=5min 'ExecStartPre=qemu-img create -f qcow2 /home/disk/tried 1M' \
                 'ExecStartPre=virsh -c qemu+ssh://127.0.0.1/system?no_tty=1&no_verify=1 uri' |
                 sudo tee {AGENT}.service.d/try.conf
             sudo systemctl daemon-reload; sudo systemctl restart {CONTROLLER} {AGENT}; sudo rm /home/disk/tried"
        ))
        .ok();
}

/// Each feeds the watchdog, and is replaced once it no longer does. That also ends the trial.
fn freeze_the_services(guest: &Guest) {
    for unit in [CONTROLLER, AGENT] {
        let fed = guest.property(unit, "WatchdogTimestampMonotonic");
        wait_until("it feeds the watchdog", || guest.property(unit, "WatchdogTimestampMonotonic") != fed);
    }
    let frozen = wait_for_services(guest);
    guest.run(&format!("sudo kill -STOP {}", frozen.join(" "))).ok();
    guest.run("sudo rm -r /run/systemd/system/steading-*.d; sudo systemctl daemon-reload").ok();
    for (unit, process) in [CONTROLLER, AGENT].into_iter().zip(frozen) {
        wait_until("it has been replaced", || guest.property(unit, "MainPID") != process);
        let journal = format!("sudo journalctl --unit {unit}");
        wait_until("the watchdog is named", || guest.run(&journal).ok().contains("Watchdog timeout"));
    }
    wait_for_services(guest);
}

fn recover_from_a_backup(guest: &Guest) {
    guest.host.run("steading backups schedule /var/tmp/lost --key backup.key").exits(1).says("ReadWritePaths");
    guest.host.run("steading backups schedule --key backup.key").ok();
    guest.run("sudo ls /var/backups/steading").exits(0).says("-controllers-");
    guest
        .run(&format!(
            "backup=/var/backups/steading/by-hand.age
             echo passphrase | sudo steading controller backup $backup
             sudo -u steading test -r $backup
             sudo systemctl stop {CONTROLLER}
             sudo rm -r /var/lib/steading/data /var/lib/steading/pid
             echo passphrase | sudo steading controller recover {SEAT} --from $backup"
        ))
        .exits(0)
        .says("It runs as the service");
    assert_eq!(guest.run("sudo find /var/lib/steading ! -user steading").ok(), "");
    wait_for_services(guest);
    wait_until("it resumes", || guest.host.run("steading controller resume").code == Some(0));
}

fn purge_the_agent(guest: &Guest) {
    // As on a host where they came with the agent.
    guest.run("sudo apt-mark auto libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils").ok();
    guest.apt("purge --autoremove steading-agent");
    assert_eq!(guest.property(AGENT, "ActiveState"), "inactive");
}

/// There is no Proxmox here. An agent and `host add` know a node by its pvesh, and the agent waits for the rest.
fn turn_to_proxmox_and_purge(guest: &Guest) {
    guest.run("sudo ln -s /bin/false /usr/bin/pvesh").ok();
    add_host(guest, &format!("--package {}/new", packages())).ok();
    assert_eq!(guest.property(AGENT, "KillMode"), "process");
    wait_for_services(guest);

    guest.apt("purge --autoremove steading steading-agent-proxmox");
    assert_eq!(guest.run("systemctl list-units --no-legend 'steading*'; find /etc/systemd -name 'steading*'").ok(), "");
    guest
        .run(
            "sudo ls /var/lib/steading/data/raft.redb /var/lib/steading-agent/journal /var/backups/steading/by-hand.age
             ls /usr/sbin/libvirtd /usr/bin/qemu-system-x86_64",
        )
        .ok();
}
