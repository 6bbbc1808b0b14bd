//! The part of a printed spec that adopts a running Talos cluster.
//!
//! An adopted member's config is what talosctl generates and the patches, with nothing of Steading's added. So the
//! patches are the edits from the one to the other, and `sharing` says which of them new members get too.

mod release;
mod sharing;

use release::Release;
use sharing::Shares;
use std::net::IpAddr;
use steading_model::is_cloud;
use steading_model::target::{Machine, Object, nic::Attachment};
use steading_spec::import::{Cluster, Import, Map, Yaml, map, print, tidy_name};
use steading_talos_config::{self as talos, Config, Contract, Edit, Patch, Patches, Role, Secrets};

/// What a Talos member cannot have. Its image is the factory's, which follows the cluster's version.
const NOT_FOR_MEMBERS: [&str; 7] =
    ["user", "ssh_keys", "ssh_private_key", "cloud_init", "first_boot", "ready", "image"];

pub struct Node {
    /// The ID of its machine's description.
    pub machine: String,
    pub address: String,
    /// The YAML that it was last given.
    pub config: String,
    pub seen: Seen,
}

/// What is known of a node besides its config.
#[derive(Default)]
pub struct Seen {
    pub version: Option<String>,
    pub hostname: Option<String>,
    /// The ID of the one that it runs.
    pub schematic: Option<String>,
    /// As the node lists them.
    pub extensions: Vec<String>,
    /// The YAML of those that it may run.
    pub schematics: Vec<String>,
}

#[derive(Default)]
pub struct Added {
    /// Each name and value that the spec needs to be stored.
    pub secrets: Vec<(String, String)>,
    pub remarks: Vec<String>,
}

struct Member<'m> {
    node: &'m Node,
    vm: Object,
    config: Config,
}

impl Member<'_> {
    fn machine(&self) -> Option<&Machine> {
        self.vm.machine()
    }

    fn fault(&self, why: impl std::fmt::Display) -> String {
        format!("{}: {why}", self.vm.platform_name)
    }
}

/// Without a `bundle`, the secrets are those in a control plane's config. An error quotes none, and adds nothing.
pub fn add(import: &mut Import, bundle: Option<&str>, nodes: &[Node]) -> Result<Added, String> {
    let members = members(import, nodes)?;
    let first = members.iter().find(|it| it.config.role() == Role::ControlPlane);
    let first = first.ok_or("none of its nodes is a control plane")?;
    let secrets = bundle.map_or_else(|| first.config.secrets(), Secrets::parse).map_err(|why| why.message)?;
    let name = tidy_name(first.config.text("cluster.clusterName").unwrap_or("talos"));
    let mut added = Added::default();
    let release = Release::of(&members, first, &mut added.remarks)?;
    let address = endpoint(&first.config).ok_or_else(|| first.fault("its config has no HTTPS endpoint"))?;
    let (url, installers) = (format!("https://{address}"), [false, true].map(|is_cloud| release.installer(is_cloud)));
    let settings = |contract, member: &Member<'_>| talos::Cluster {
        secrets: &secrets,
        contract,
        talos: &release.talos,
        kubernetes: &release.kubernetes,
        name: &name,
        endpoint: &url,
        vip: None,
        installer: &installers[usize::from(is_cloud(&member.vm.host))],
        sans: &[],
        kubespan: false,
    };

    let mut attempts = Vec::new();
    for contract in Contract::ALL.into_iter().rev().filter(|contract| contract.runs_on(&release.talos)) {
        let edits = members.iter().map(|member| {
            let base = talos::generate(&settings(contract, member), member.config.role(), talos::USUAL_DISK);
            base.map(|base| base.edits_to(&member.config)).map_err(|why| member.fault(why.message))
        });
        attempts.push((contract, edits.collect::<Result<Vec<_>, _>>()?));
    }
    let best = attempts.into_iter().min_by_key(|(_, edits)| edits.iter().map(Vec::len).sum::<usize>());
    let (contract, edits) = best.ok_or_else(|| format!("Talos {} is not supported", release.talos))?;
    let shares = Shares::of(&members, edits);
    for (member, own) in members.iter().zip(&shares.own) {
        let role = member.config.role();
        let made = render(&settings(contract, member), role, &[&shares.all, shares.of_role(role), own]);
        if let Some(difference) = made.map_err(|why| member.fault(why))?.diff(&member.config).first() {
            return Err(member.fault(format!("no patch gives the `{}` of its config", difference.path)));
        }
    }
    for (role, noun) in [(Role::ControlPlane, "control plane"), (Role::Worker, "worker")] {
        if let Err(why) = render(&settings(contract, first), role, &[&shares.all, shares.of_role(role)]) {
            added.remarks.push(format!("a new {noun} of cluster {name} will need patches of its own: {why}"));
        }
    }

    let stem = tidy_name(&format!("{:.20}-{name:.20}-talos", import.stack));
    let mut keys = release.keys(contract);
    keys.insert("secrets".into(), added.secret(stem.clone(), secrets.to_yaml()));
    for (key, edits) in [
        ("patches", &shares.all),
        ("control_plane_patches", &shares.control_planes),
        ("worker_patches", &shares.workers),
    ] {
        keys.extend(added.patches(format!("{stem}-{key:.13}").replace('_', "-"), edits).map(|it| (key.into(), it)));
    }
    for (index, (member, own)) in members.iter().zip(&shares.own).enumerate() {
        let hints = &mut import.hints.entry(member.node.machine.clone()).or_default().keys;
        hints.retain(|key, _| !NOT_FOR_MEMBERS.contains(&key.as_str()));
        whereabouts(member, hints, &mut added.remarks);
        hints.extend(added.patches(format!("{stem}-node-{index}"), own).map(|it| ("talos_patches".into(), it)));
    }
    let with = |role| members.iter().filter(move |member| member.config.role() == role);
    let is_held = |vip: &IpAddr| with(Role::ControlPlane).all(|it| it.config.has_vip(*vip) && !is_cloud(&it.vm.host));
    let vip = address.strip_suffix(":6443").and_then(|host| host.trim_matches(['[', ']']).parse().ok()).filter(is_held);
    let endpoint = vip.map_or(("address", address.as_str().into()), |vip| ("vip", vip.to_string().into()));
    import.clusters.push(Cluster {
        name: name.clone(),
        control_plane: with(Role::ControlPlane).map(|it| it.node.machine.clone()).collect(),
        workers: with(Role::Worker).map(|it| it.node.machine.clone()).collect(),
        keys: map([("adopt", true.into()), ("endpoint", map([endpoint]).into()), ("talos", keys.into())]),
    });
    Ok(added)
}

fn members<'n>(import: &Import, nodes: &'n [Node]) -> Result<Vec<Member<'n>>, String> {
    let taken = print(import).adopted;
    let member = |node: &'n Node| {
        let mut vms = import.descriptions.iter().map(|it| it.object()).filter(|vm| taken.contains_key(&vm.id));
        let vm = vms.find(|vm| vm.id == node.machine);
        let vm = vm.ok_or_else(|| format!("the VM of its node {} cannot be imported", node.address))?;
        let config = Config::parse(&node.config).map_err(|why| format!("{}: {}", vm.platform_name, why.message))?;
        let member = Member { node, vm: vm.clone(), config };
        match member.machine().is_some_and(|machine| machine.secure_boot) {
            true => Err(member.fault("it has Secure Boot, and an upgrade would give it an unsigned Talos")),
            false => Ok(member),
        }
    };
    nodes.iter().map(member).collect()
}

/// `HOST:PORT`.
fn endpoint(config: &Config) -> Option<String> {
    let address = config.endpoint()?.strip_prefix("https://")?.split('/').next()?.rsplit('@').next()?.to_lowercase();
    Some(if address.contains(':') && !address.ends_with(']') { address } else { format!("{address}:443") })
}

/// As the planner will.
fn render(cluster: &talos::Cluster<'_>, role: Role, layers: &[&[Edit]]) -> Result<Config, String> {
    let texts = layers.iter().map(|edits| Patches::of(edits)).flat_map(|it| it.open.into_iter().chain(it.secret));
    let patches = texts.map(|text| Patch::parse("its config", &text)).collect::<Result<Vec<_>, _>>();
    let patches = patches.map_err(|why| why.message)?;
    let patches: Vec<_> = patches.iter().collect();
    let node = talos::Node { patches: &patches, ..talos::Node::as_found(role) };
    talos::render(cluster, &node).map_err(|refusal| refusal.error.message)
}

/// The name and the address by which the cluster's step finds it.
fn whereabouts(member: &Member<'_>, hints: &mut Map, remarks: &mut Vec<String>) {
    match (member.config.hostname(), &member.node.seen.hostname) {
        (Some(_), _) => {}
        (None, Some(name)) => drop(hints.insert("hostname".into(), name.split('.').next().unwrap_or(name).into())),
        (None, None) => remarks.push(member.fault("if its Node has another name, give it that as `hostname`")),
    }
    let nic = member.machine().and_then(|machine| machine.nics.first()).filter(|nic| nic.addresses.is_empty());
    let (Some(nic), Ok(address)) = (nic, member.node.address.parse::<IpAddr>()) else { return };
    if is_cloud(&member.vm.host) || hints.contains_key("ip") {
        return;
    }
    let ip = match (member.config.fixed_address(address), matches!(nic.attachment, Some(Attachment::Bridge(_)))) {
        (Some(fixed), true) => fixed.to_string(),
        (Some(_), false) => address.to_string(),
        (None, true) => {
            remarks.push(member.fault(format!(
                "it is looked for at {address}, which its config does not fix; put the real prefix length in its `ip` \
                 before replacing it"
            )));
            ipnet::IpNet::from(address).to_string()
        }
        // Its host knows the lease.
        (None, false) => return,
    };
    hints.insert("ip".into(), ip.into());
}

impl Added {
    fn secret(&mut self, name: String, value: String) -> Yaml {
        let reference = map([("secret", name.as_str().into())]);
        self.secrets.push((name, value));
        reference.into()
    }

    fn patches(&mut self, name: String, edits: &[Edit]) -> Option<Yaml> {
        let Patches { open, secret } = Patches::of(edits);
        let patches = open.into_iter().map(Yaml::from).chain(secret.map(|text| self.secret(tidy_name(&name), text)));
        Some(Yaml::List(patches.collect())).filter(|_| !edits.is_empty())
    }
}
