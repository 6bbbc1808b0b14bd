//! Real libvirt hosts, through `virsh` and QEMU's own tools.

use crate::platform::{Disk, Edit, HOSTS, Platform, Vm, write_image};
use roxmltree::{Document, Node};
use steading_tests::{Cluster, Host, Lab, Outcome};

const POOLS: &str = "/var/lib/libvirt/pools";

struct Libvirt<'a> {
    hosts: &'a [Host<'a>],
}

pub fn with_hosts(count: usize, test: fn(&dyn Platform)) {
    let lab = Lab::default();
    let hosts: Vec<_> = HOSTS[..count].iter().map(|name| lab.host(name)).collect();
    write_image(&hosts[0]);
    let mut cluster = Cluster::found(&hosts[0], "");
    for host in &hosts {
        host.run(&format!(
            "ip link add vmbr0 up type bridge
             for pool in first second; do
               mkdir -p {POOLS}/$pool; virsh \"pool-define-as $pool dir --target {POOLS}/$pool; pool-start $pool\"
             done"
        ))
        .ok();
        cluster.add_agent_at(host, "home");
    }
    test(&Libvirt { hosts: &hosts });
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(name))
}

/// A disk of a domain's XML.
struct Attached {
    file: String,
    target: String,
    /// QEMU's name for it, while it runs.
    device: Option<String>,
}

impl Libvirt<'_> {
    #[track_caller]
    fn host_of(&self, vm: &str) -> &Host<'_> {
        let hosts: Vec<_> =
            self.hosts.iter().filter(|host| host.defined().iter().any(|(name, _)| name == vm)).collect();
        assert_eq!(hosts.len(), 1, "hosts that have {vm}");
        hosts[0]
    }

    fn attached(&self, vm: &str, disk: &str) -> Option<Attached> {
        let xml = self.definition(vm);
        let document = Document::parse(&xml).unwrap();
        let mut disks =
            document.descendants().filter(|node| node.has_tag_name("disk") && node.attribute("device") == Some("disk"));
        let found =
            disks.find(|node| disk == "boot" || child(*node, "serial").and_then(|it| it.text()) == Some(disk))?;
        let attribute = |element, name| child(found, element).and_then(|it| it.attribute(name)).unwrap().to_owned();
        let backend = if attribute("target", "bus") == "virtio" { "/virtio-backend" } else { "" };
        let device = document
            .root_element()
            .attribute("id")
            .map(|_| format!("/machine/peripheral/{}{backend}", attribute("alias", "name")));
        Some(Attached { file: attribute("source", "file"), target: attribute("target", "dev"), device })
    }
}

impl Platform for Libvirt<'_> {
    fn desk(&self) -> &Host<'_> {
        &self.hosts[0]
    }

    fn migrates_live(&self) -> bool {
        false
    }

    fn renames_live(&self) -> bool {
        false
    }

    fn vm_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.hosts.iter().flat_map(|host| host.list("virsh list --all --name")).collect();
        names.sort();
        names
    }

    fn vm(&self, name: &str) -> Vm {
        let (host, xml) = (self.host_of(name), self.definition(name));
        let document = Document::parse(&xml).unwrap();
        let domain = document.root_element();
        let text = |name| child(domain, name).and_then(|it| it.text()).unwrap_or_default();
        let devices = || child(domain, "devices").unwrap().descendants();
        Vm {
            host: host.name.into(),
            identity: text("uuid").into(),
            process: domain.attribute("id").map(|id| format!("{id} on {}", host.name)),
            cpus: text("vcpu").parse().unwrap(),
            memory: text("memory").parse::<u64>().unwrap() * 1024,
            autostart: host.list("virsh list --all --autostart --name").contains(&name.into()),
            guest_agent: devices().any(|node| node.attribute("name") == Some("org.qemu.guest_agent.0")),
            serial_console: devices().any(|node| node.has_tag_name("console")),
            description: text("description").into(),
            macs: devices()
                .filter(|node| node.has_tag_name("mac"))
                .map(|mac| mac.attribute("address").unwrap().into())
                .collect(),
        }
    }

    fn definition(&self, vm: &str) -> String {
        self.host_of(vm).virsh(&format!("dumpxml {vm}"))
    }

    fn disk(&self, vm: &str, disk: &str) -> Option<Disk> {
        let Attached { file, target, .. } = self.attached(vm, disk)?;
        let facts = self.host_of(vm).virsh(&format!("domblkinfo {vm} {target}"));
        let size = facts.split_whitespace().nth(1).unwrap().parse().unwrap();
        Some(Disk { storage: file.rsplit('/').nth(1).unwrap().into(), size })
    }

    fn volumes(&self) -> Vec<String> {
        self.hosts
            .iter()
            .flat_map(|host| host.list(&format!("find {POOLS} -type f -printf '{}:%P\\n'", host.name)))
            .collect()
    }

    fn write(&self, vm: &str, disk: &str, byte: u8) {
        let Attached { file, device, .. } = self.attached(vm, disk).unwrap();
        let write = format!("write -P {byte} 2M 512");
        let monitor = |command| {
            format!("virsh qemu-monitor-command {vm} --hmp 'qemu-io -d {} \"{command}\"'", device.as_ref().unwrap())
        };
        let script = match device {
            Some(_) => format!("{}; {}", monitor(&*write), monitor("flush")),
            None => format!("qemu-io -f qcow2 -c '{write}' {file}"),
        };
        self.host_of(vm).run(&script).ok();
        assert_eq!(self.read(vm, disk), byte);
    }

    fn read(&self, vm: &str, disk: &str) -> u8 {
        let file = self.attached(vm, disk).unwrap().file;
        let dump = self.host_of(vm).run(&format!("qemu-io -rU -f qcow2 -c 'read -v 2M 1' {file}")).ok();
        u8::from_str_radix(dump.split_whitespace().nth(1).unwrap(), 16).unwrap()
    }

    fn edit(&self, vm: &str, edit: Edit) {
        self.host_of(vm).virsh(&match edit {
            Edit::PullPlug => format!("destroy {vm}"),
            Edit::NoAutostart => format!("autostart {vm} --disable"),
            Edit::Memory { mib } => format!("'setmaxmem {vm} {mib}M --config; setmem {vm} {mib}M --config'"),
            Edit::Delete => format!("undefine {vm} --remove-all-storage"),
        });
    }

    fn define_foreign(&self, name: &str) {
        self.desk().define_foreign(name, "");
    }

    fn clone_vm(&self, vm: &str, name: &str) {
        let copy =
            format!("s|<name>{vm}<|<name>{name}<|; /<uuid>/d; /<disk /,/<.disk>/d; /<interface /,/<.interface>/d");
        self.host_of(vm)
            .run(&format!("virsh dumpxml --inactive {vm} | sed '{copy}' >clone.xml; virsh define clone.xml"))
            .ok();
    }

    fn rename(&self, vm: &str, name: &str) {
        self.host_of(vm).virsh(&format!("domrename {vm} {name}"));
    }

    fn attach_foreign_disk(&self, vm: &str) -> String {
        let host = self.host_of(vm);
        host.virsh("vol-create-as second theirs.qcow2 1M --format qcow2");
        host.virsh(&format!("attach-disk {vm} {POOLS}/second/theirs.qcow2 vdx --subdriver qcow2 --persistent"));
        format!("{}:second/theirs.qcow2", host.name)
    }

    fn with_failing_start(&self, vm: &str, command: &dyn Fn() -> Outcome) -> Outcome {
        // libvirt starts no QEMU whose log it cannot open.
        let log = format!("/var/log/libvirt/qemu/{vm}.log");
        self.desk().run(&format!("mkdir {log}")).ok();
        let outcome = command();
        self.desk().run(&format!("rmdir {log}")).ok();
        outcome
    }
}
