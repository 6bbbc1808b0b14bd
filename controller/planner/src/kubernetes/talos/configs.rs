//! Each member's Talos config: generated, and patched for its cluster, its role, its group and itself.

use super::seat::Seat;
use super::setup::Setup;
use crate::kubernetes::{origin, problem};
use std::collections::BTreeMap;
use std::rc::Rc;
use steading_model::spec::{Content, Machine, Problem};
use steading_model::target::{Bus, DiskOptions, FirstBoot, Nic, Role};
use steading_spec::Mistake;
use steading_spec::first_boot::{Renderer, as_written};
use steading_talos_config::{self as talos, Config, Node, Patch, Refusal};

pub(super) struct Rendered {
    pub config: Config,
    pub first_boot: FirstBoot,
    /// What Kubernetes and etcd know it by. A patch may have chosen it.
    pub hostname: String,
    /// What patches with secrets have set. The empty path stands for everything.
    pub secret_paths: Vec<String>,
    /// Offline: the patches that could not be applied without their secrets.
    pub left_out: Vec<String>,
}

struct Parsed {
    /// None if only a controller can read it.
    patch: Option<Patch>,
    has_secrets: bool,
    has_stand_ins: bool,
}

/// A patch, and whether it is one of the machine's `talos_patches`.
type Source<'c> = (&'c Content, bool);

pub(super) struct Configs<'c> {
    setup: &'c Setup<'c>,
    renderer: &'c Renderer<'c>,
    /// By document and file: the patches that are the same for every member.
    shared: BTreeMap<(u32, String), Result<Rc<Parsed>, Mistake>>,
    /// By host name: the members so far.
    named: BTreeMap<String, String>,
}

/// Where the guest finds its boot disk. Each platform has its own usual bus, and only SCSI and SATA can be SSDs.
pub(super) fn install_disk(options: &DiskOptions, is_proxmox: bool) -> &'static str {
    let is_virtio = if options.bus.is_some() { options.bus() == Bus::Virtio } else { !is_proxmox && !options.ssd() };
    if is_virtio { "/dev/vda" } else { "/dev/sda" }
}

impl<'c> Configs<'c> {
    pub fn new(setup: &'c Setup<'c>, renderer: &'c Renderer<'c>) -> Self {
        Self { setup, renderer, shared: BTreeMap::new(), named: BTreeMap::new() }
    }

    pub fn render(
        &mut self,
        machine: &Machine,
        seat: &Seat,
        nics: &[Nic],
        disk: &str,
        instance: &str,
    ) -> Result<Rendered, Problem> {
        let setup = self.setup;
        let (role, of_role) = match machine.role() {
            Role::ControlPlane => (talos::Role::ControlPlane, &setup.talos.control_plane_patches),
            Role::Worker => (talos::Role::Worker, &setup.talos.worker_patches),
        };
        let of_cluster = setup.talos.patches.iter().chain(of_role).map(|content| (content, false));
        let mut patches = Vec::new();
        for source in of_cluster.chain(machine.talos_patches.iter().map(|content| (content, true))) {
            let parsed = self.parse(source.0, machine).map_err(|mistake| self.blame(machine, Some(source), mistake))?;
            patches.push((source, parsed));
        }

        let seeded = machine.cloud_init.is_some();
        let node = Node {
            role,
            hostname: &seat.hostname,
            nics,
            peer_nic: seat.peer_nic,
            install_disk: disk,
            labels: &seat.labels,
            patches: &[],
            seeded,
            cloud_controller: seat.cloud_controller,
        };
        let (mut patches, mut left_out): (Vec<_>, Vec<_>) = patches.into_iter().partition(|(_, it)| it.patch.is_some());
        let config = loop {
            match self.patched(seat, &node, patches.iter().map(|(_, parsed)| &**parsed)) {
                Ok(config) => break config,
                // A stand-in may not have the form that its secret has.
                Err(Refusal { patch: Some(index), .. }) if patches[index].1.has_stand_ins => {
                    left_out.push(patches.remove(index));
                }
                Err(Refusal { patch, error }) => return Err(self.blame(machine, patch.map(|it| patches[it].0), error)),
            }
        };
        let hostname =
            config.hostname().and_then(|name| name.split('.').next()).unwrap_or(node.hostname).to_lowercase();
        let owner = self.named.entry(hostname.clone()).or_insert_with(|| machine.name.clone());
        if *owner != machine.name {
            let mistake = Mistake::new(format!("patches give {owner} and {} the same host name", machine.name));
            return Err(self.blame(
                machine,
                None,
                mistake.help("take it out of the patch; Steading sets each machine's `hostname`"),
            ));
        }
        let public = patches.iter().map(|(_, parsed)| &**parsed).filter(|parsed| !parsed.has_secrets);
        let secret_paths = match patches.iter().any(|(_, it)| it.has_secrets).then(|| self.patched(seat, &node, public))
        {
            Some(Ok(public)) => public.diff(&config).into_iter().map(|difference| difference.path).collect(),
            Some(Err(_)) => vec![String::new()],
            None => Vec::new(),
        };
        let left_out = left_out.into_iter().map(|((content, _), _)| origin(content).to_owned()).collect();
        Ok(Rendered {
            first_boot: talos::first_boot(&config, &node, instance),
            config,
            hostname,
            secret_paths,
            left_out,
        })
    }

    fn patched<'p>(
        &self,
        seat: &Seat,
        node: &Node<'_>,
        patches: impl Iterator<Item = &'p Parsed>,
    ) -> Result<Config, Refusal> {
        let setup = self.setup;
        let cluster = talos::Cluster {
            secrets: &setup.secrets,
            contract: setup.versions.contract,
            talos: &setup.versions.talos,
            kubernetes: &setup.versions.kubernetes,
            name: setup.name,
            endpoint: &seat.endpoint,
            vip: seat.vip,
            installer: &setup.installer(seat.platform),
            sans: if seat.is_adopted { &[] } else { &setup.sans },
            kubespan: setup.talos.kubespan,
        };
        let patches: Vec<_> = patches.filter_map(|parsed| parsed.patch.as_ref()).collect();
        // A VIP that its patches lack still needs a NIC.
        let holder = node.nics.get(node.peer_nic).map(|nic| Nic { mac: nic.mac.clone(), ..Default::default() });
        let as_found =
            Node { nics: holder.as_slice(), cloud_controller: node.cloud_controller, ..Node::as_found(node.role) };
        talos::render(&cluster, &Node { patches: &patches, ..if seat.is_adopted { as_found } else { *node } })
    }

    fn parse(&mut self, content: &Content, machine: &Machine) -> Result<Rc<Parsed>, Mistake> {
        let renderer = self.renderer;
        let parse = || {
            let filled = renderer.content(content, Some(machine))?;
            let patch = match Patch::parse(&renderer.title(content), &filled.text) {
                Err(_) if filled.has_stand_ins => None,
                patch => Some(patch?),
            };
            Ok(Rc::new(Parsed { patch, has_secrets: filled.has_secrets, has_stand_ins: filled.has_stand_ins }))
        };
        if renderer.varies(content) {
            return parse();
        }
        self.shared.entry((content.document, content.file.clone())).or_insert_with(parse).clone()
    }

    fn blame(&self, machine: &Machine, source: Option<Source<'_>>, mistake: Mistake) -> Problem {
        let mistake = as_written(mistake);
        match source {
            Some((content, true)) => Problem::new("machines", &machine.name, &content.key, mistake.message)
                .help(mistake.help.unwrap_or_default()),
            Some((content, false)) => problem(self.setup.name, &content.key, mistake),
            None => problem(self.setup.name, "talos", mistake),
        }
    }
}
