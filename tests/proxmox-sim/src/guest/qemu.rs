//! A real, emulated QEMU built from a VM's config. It boots with SeaBIOS, and is not told of hot-plugged devices.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use base64::Engine;
use serde_json::{Value, json};

use super::cloud_init;
use crate::call::Call;
use crate::cluster::held;
use crate::error::Result;
use crate::node_files::write_script;
use crate::storage::image::Image;
use crate::text::{indexed, percent_decode, properties};
use crate::vm::{Drive, Vm, drives};

pub struct Qemu {
    child: Arc<Mutex<Child>>,
    /// The sockets are this path with an extension.
    stem: PathBuf,
    /// The agent's channel serves one client at a time.
    agent_turn: Mutex<()>,
}

impl Qemu {
    pub fn start(call: &Call, vm: &Vm, sockets: &Path) -> Result<Self> {
        ensure!(vm.get("bios") != Some("ovmf"), "the simulator cannot boot a real guest with UEFI");
        let stem = sockets.join(vm.id.to_string());
        let log = stem.with_extension("log");
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "qemu-system-x86_64"]).args(arguments(call, vm, &stem)?);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(std::fs::File::create(&log)?);

        // QEMU dies with the thread that spawned it, so that thread stays until QEMU has gone.
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let spawned = command.spawn().map(|child| Arc::new(Mutex::new(child)));
            let child = spawned.as_ref().ok().cloned();
            let _ = sender.send(spawned);
            while child.as_deref().is_some_and(is_running) {
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        let child = receiver.recv().map_err(std::io::Error::other)??;
        let qemu = Self { child, stem, agent_turn: Mutex::default() };
        let settled = || !qemu.is_running() || qemu.monitor("query-status", json!({})).is_ok();
        if !call.wait_for(Duration::from_secs(60), settled).inspect_err(|_| qemu.kill())? || !qemu.is_running() {
            qemu.kill();
            std::fs::read_to_string(log)?.lines().for_each(|line| call.log(line));
            fail!("start failed: QEMU exited with code 1");
        }
        Ok(qemu)
    }

    pub fn is_running(&self) -> bool {
        is_running(&self.child)
    }

    pub fn kill(&self) {
        // Quitting lets QEMU write out what it has cached of its images.
        if self.is_running() && self.monitor("quit", json!({})).is_err() {
            let _ = held(&self.child).kill();
        }
        while self.is_running() {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn power_down(&self, through_agent: bool) -> Result<()> {
        let _turn = held(&self.agent_turn);
        match through_agent.then(|| self.agent()) {
            Some(Ok(mut agent)) => agent.send("guest-shutdown", json!({})),
            _ => self.monitor("system_powerdown", json!({})).map(drop),
        }
    }

    pub fn monitor(&self, command: &str, arguments: Value) -> Result<Value> {
        let mut monitor = Channel::open(&self.stem.with_extension("qmp"), 30)?;
        monitor.ask("qmp_capabilities", json!({}))?;
        monitor.ask(command, arguments)
    }

    pub fn ask_agent(&self, command: &str) -> Result<Value> {
        let _turn = held(&self.agent_turn);
        self.agent()?.ask(&format!("guest-{command}"), json!({})).map_err(|error| error.prefixed("Agent error: "))
    }

    pub fn read_file(&self, path: &str) -> Result<Value> {
        let _turn = held(&self.agent_turn);
        let mut agent = self.agent()?;
        let mut ask = |command, arguments| agent.ask(command, arguments).map_err(|e| e.prefixed("Agent error: "));
        let handle = ask("guest-file-open", json!({"path": path}))?;
        let read = ask("guest-file-read", json!({"handle": handle, "count": 1 << 20}));
        ask("guest-file-close", json!({"handle": handle}))?;
        let bytes = base64::prelude::BASE64_STANDARD.decode(read?["buf-b64"].as_str().unwrap_or_default());
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into())
    }

    /// A channel on which the agent has just answered, past any answers to earlier clients.
    fn agent(&self) -> Result<Channel> {
        let synchronise = || {
            let (mut agent, id) = (Channel::open(&self.stem.with_extension("qga"), 3)?, fastrand::u32(..));
            agent.send("guest-sync", json!({"id": id}))?;
            while agent.receive()?["return"] != id {}
            agent.0.get_ref().set_read_timeout(Some(Duration::from_secs(30)))?;
            Result::Ok(agent)
        };
        synchronise().or_else(|_| fail!("QEMU guest agent is not running"))
    }
}

fn is_running(child: &Mutex<Child>) -> bool {
    matches!(held(child).try_wait(), Ok(None))
}

/// A connection to the monitor or the guest agent, which speak alike.
struct Channel(BufReader<UnixStream>);

impl Channel {
    fn open(socket: &Path, patience_seconds: u64) -> Result<Self> {
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(Duration::from_secs(patience_seconds)))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn send(&mut self, command: &str, arguments: Value) -> Result<()> {
        let line = format!("{}\n", json!({"execute": command, "arguments": arguments}));
        Ok(self.0.get_mut().write_all(line.as_bytes())?)
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = Vec::new();
        ensure!(self.0.read_until(b'\n', &mut line)? > 0, "client closed connection");
        Ok(serde_json::from_slice(&line).unwrap_or_default())
    }

    fn ask(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.send(command, arguments)?;
        loop {
            let message = self.receive()?;
            if let Some(answer) = message.get("return") {
                return Ok(answer.clone());
            } else if let Some(problem) = message["error"]["desc"].as_str() {
                fail!("{problem}");
            }
        }
    }
}

/// Pairs of an option and its value.
type Arguments = Vec<(&'static str, String)>;

fn arguments(call: &Call, vm: &Vm, stem: &Path) -> Result<Vec<String>> {
    let socket = |id: &str| format!("socket,id={id},path={}.{id},server=on,wait=off", stem.display());
    let q35 = vm.get("machine").is_some_and(|machine| machine.contains("q35"));
    let mut all: Arguments = vec![
        ("-machine", format!("{},accel=tcg", if q35 { "q35" } else { "pc" })),
        ("-smp", vm.cpus().to_string()),
        ("-m", vm.memory_mib().to_string()),
        ("-display", "none".into()),
        ("-chardev", socket("qmp")),
        ("-mon", "chardev=qmp,mode=control".into()),
        ("-boot", "strict=on".into()),
        // Whichever controller the config names, guests see the same disks on this one.
        ("-device", "virtio-scsi-pci,id=scsihw0".into()),
    ];
    if let Some(uuid) = properties(vm.get("smbios1").unwrap_or_default(), "").get("uuid") {
        all.push(("-smbios", format!("type=1,uuid={uuid}")));
    }
    if vm.get("serial0") == Some("socket") {
        all.extend([("-chardev", socket("serial0")), ("-device", "isa-serial,chardev=serial0".into())]);
    }
    if vm.has_agent() {
        all.extend([("-chardev", socket("qga")), ("-device", "virtio-serial".into())]);
        all.push(("-device", "virtserialport,chardev=qga,name=org.qemu.guest_agent.0".into()));
    }
    if vm.config.keys().any(|key| key.starts_with("sata")) {
        all.push(("-device", "ahci,id=ahci0".into()));
    }

    let order = if vm.get("boot").is_some() { vm.boot_devices() } else { vm.default_boot_devices() };
    let boot = |key: &str| order.iter().position(|k| k == key).map(|n| format!(",bootindex={}", 100 + n));
    for (key, drive) in drives(&vm.config) {
        let Some(device) = drive_device(&key, &drive, q35) else { continue };
        all.push(("-drive", format!("if=none,id=drive-{key}{}", medium(call, vm, &drive)?)));
        all.push(("-device", format!("{device},drive=drive-{key}{}", boot(&key).unwrap_or_default())));
    }
    for (index, nic) in vm.nics() {
        let (key, tag) = (format!("net{index}"), nic.get("tag").map(|tag| format!("v{tag}")).unwrap_or_default());
        let bridge = format!("{}{tag}", nic.get("bridge").unwrap_or_default());
        let exists =
            Command::new("ip").args(["link", "show", "dev", &bridge]).output().is_ok_and(|o| o.status.success());
        if exists && call.cluster.options.bridges.iter().any(|known| Some(known.as_str()) == nic.get("bridge")) {
            let script = stem.with_extension(&key);
            write_script(&script, &format!("exec ip link set \"$1\" master '{bridge}' up"))?;
            let (name, script) = (format!("tap{}i{index}", vm.id), script.display());
            all.push(("-netdev", format!("tap,id={key},ifname={name},script={script},downscript=no")));
        } else {
            all.push(("-netdev", format!("hubport,id={key},hubid={index}")));
        }
        let model = if nic.model == "virtio" { "virtio-net-pci" } else { &nic.model };
        all.push(("-device", format!("{model},netdev={key},mac={}{}", nic.mac, boot(&key).unwrap_or_default())));
    }
    let pairs = all.into_iter().flat_map(|(option, value)| [option.to_owned(), value]);
    Ok(pairs.chain(["-nodefaults".to_owned()]).collect())
}

fn drive_device(key: &str, drive: &Drive, q35: bool) -> Option<String> {
    let kind = if drive.is_cdrom() { "cd" } else { "hd" };
    let device = match indexed(key)? {
        ("ide", n) if q35 => format!("ide-{kind},bus=ide.{n}"),
        ("ide", n) => format!("ide-{kind},bus=ide.{},unit={}", n / 2, n % 2),
        ("sata", n) => format!("ide-{kind},bus=ahci0.{n}"),
        ("scsi", n) => format!("scsi-{kind},bus=scsihw0.0,scsi-id=0,lun={n}"),
        ("virtio", _) => "virtio-blk-pci".to_owned(),
        _ => return None,
    };
    let serial = drive.get("serial").map(|serial| format!(",serial={}", percent_decode(serial)));
    Some(device + &serial.unwrap_or_default())
}

fn medium(call: &Call, vm: &Vm, drive: &Drive) -> Result<String> {
    let media = if drive.is_cdrom() { ",media=cdrom,readonly=on" } else { "" };
    let image = if drive.is_on_storage() {
        let volume = call.volume(&drive.file)?;
        if drive.is_cloud_init() {
            cloud_init::write(call, vm, &volume)?;
        }
        volume.image()
    } else {
        let file = Some(&drive.file).filter(|path| path.starts_with('/')).and_then(|path| call.host_file(path));
        let Some(file) = file else { return Ok(media.to_owned()) };
        Image { file, format: "raw" }
    };
    Ok(format!(",file={},format={}{media}", image.file.display(), image.format))
}
