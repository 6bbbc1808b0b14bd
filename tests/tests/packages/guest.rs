//! A Debian guest with systemd and libvirt, which a lab host reaches on its own loopback.

use steading_tests::{Host, Outcome, Process, guest_image, wait_until};

const SSH_CONFIG: &str = "Host barn
    HostName 127.0.0.1
    Port 2222
    IdentityFile key
    IdentitiesOnly yes
    UserKnownHostsFile known_hosts
    StrictHostKeyChecking accept-new
    BatchMode yes
    ConnectTimeout 60
    ServerAliveInterval 20
    LogLevel ERROR
";

/// The folder that `tests/run` has filled, with the packages of two versions in `old` and `new`.
pub fn packages() -> String {
    guest_image("hypervisor").replace("hypervisor.qcow2", "packages")
}

pub struct Guest<'a> {
    pub host: &'a Host<'a>,
    _emulator: Process<'a>,
}

impl<'a> Guest<'a> {
    /// It has the packages in `/mnt`.
    pub fn boot(host: &'a Host<'a>) -> Self {
        host.write("ssh_config", SSH_CONFIG);
        host.write("ssh", format!("#!/bin/sh\nexec /usr/bin/ssh -F {} \"$@\"\n", host.path("ssh_config").display()));
        let (image, packages) = (guest_image("hypervisor"), packages());
        host.run(&format!(
            "chmod +x ssh; ssh-keygen -q -t ed25519 -N '' -f key
             qemu-img create -q -f qcow2 -F qcow2 -b {image} disk.qcow2
             truncate -s 1G packages.img; /usr/sbin/mkfs.ext4 -q -O ^has_journal -d {packages} packages.img"
        ))
        .ok();
        let emulator = host.start(
            "qemu-system-x86_64 -accel tcg -smp 2 -m 2048 -display none -serial file:console -device virtio-rng-pci \
             -drive file=disk.qcow2,if=virtio,cache=unsafe -drive file=packages.img,format=raw,if=virtio,readonly=on \
             -fw_cfg opt/keys,file=key.pub \
             -nic user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:2222-:22,hostfwd=tcp:127.0.0.1:7420-:7420",
        );
        let guest = Self { host, _emulator: emulator };
        guest.wait_for_boot(1);
        guest
    }

    pub fn reboot(&self) {
        self.run("sudo systemctl reboot");
        self.wait_for_boot(2);
    }

    fn console(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.host.path("console")).unwrap_or_default()).into()
    }

    /// QEMU accepts a forwarded connection that the guest cannot answer yet, so the console is asked first.
    fn wait_for_boot(&self, count: usize) {
        wait_until("the guest has booted", || self.console().matches("(automatic login)").count() >= count);
        wait_until("the guest answers SSH", || self.run("true").code == Some(0));
        self.run("sudo mount -r /dev/vdb /mnt").ok();
    }

    /// Runs a bash script as a user who may use sudo.
    pub fn run(&self, script: &str) -> Outcome {
        self.host.write("script", format!("{{\n{script}\n}} </dev/null\n"));
        self.host
            .run("./ssh -o ControlMaster=auto -o ControlPersist=60 -S master tester@barn bash -euo pipefail <script")
    }

    #[track_caller]
    pub fn apt(&self, arguments: &str) {
        self.run(&format!("sudo DEBIAN_FRONTEND=noninteractive apt-get -qq --yes {arguments}")).ok();
    }

    #[track_caller]
    pub fn property(&self, unit: &str, name: &str) -> String {
        self.run(&format!("systemctl show --value --property {name} {unit}")).ok()
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.run("sudo journalctl --lines 80 --unit 'steading*' --unit libvirtd");
            eprintln!("The console:\n{}\nThe journal:\n{}{}", self.console(), journal.stdout, journal.stderr);
        }
    }
}
