//! Turns the tree into a spec.
//!
//! Throughout, a function that returns `None` has reported why, or has met something that was reported before.

mod addresses;
mod adoption;
mod balancers;
mod clusters;
mod content;
mod disks;
mod documents;
mod fields;
mod groups;
mod hardware;
mod ignition;
mod images;
mod k0s;
mod libvirt;
mod machines;
mod members;
pub(crate) mod names;
mod networks;
mod nics;
mod okd;
mod openstack;
mod patches;
mod pools;
mod private;
mod proxmox;
pub(crate) mod scalars;
mod security;
mod servers;
mod settings;
mod spread;
mod subnets;
mod talos;
mod upkeep;

use crate::keys;
use crate::places::Places;
use crate::report::{Mistake, Quoted, Report, Span};
use crate::vars::Vars;
use crate::yaml::Node;
use documents::Documents;
use names::Declared;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use steading_model::spec::{Cloud, Spec};
use steading_model::target::image::Source;

/// What reading any part of a spec needs.
struct Reader<'a> {
    report: &'a mut Report,
    /// What paths are relative to.
    folder: &'a Path,
    /// Empty if it could not be read.
    prefix: String,
    images: Declared,
    /// Of the images that were read without a mistake.
    image_sources: HashMap<String, Source>,
    networks: Declared,
    /// By site.
    clouds: BTreeMap<String, Cloud>,
    documents: Documents,
    adopters: adoption::Adopters,
}

/// The spec is complete only if nothing was reported.
pub fn spec(
    root: &Node,
    source: &str,
    folder: &Path,
    overrides: &[(String, String)],
    report: &mut Report,
) -> Option<(Spec, Places)> {
    if root.is_null() {
        report.add(Span::default(), Mistake::new("the spec is empty").help("`steading init` writes one to start from"));
        return None;
    }
    let mut reader = Reader {
        report,
        folder,
        prefix: String::new(),
        images: Declared::default(),
        image_sources: HashMap::new(),
        networks: Declared::default(),
        clouds: BTreeMap::new(),
        documents: Documents::default(),
        adopters: HashMap::new(),
    };
    let written = reader.fields(root, &keys::SPEC)?;
    let mut vars = Vars::declare(source, written.get("vars"), overrides, reader.report);
    let top =
        written.with_values(|key, node| if key == "vars" { node.clone() } else { vars.fill(node, reader.report) });

    reader.require(&top, "version", version);
    let name = reader.require(&top, "name", names::name).unwrap_or_default();
    reader.prefix = match top.get("prefix") {
        Some(node) => reader.scalar(node, names::prefix).unwrap_or_default(),
        None => format!("{name}-"),
    };
    let repair_drift = reader.optional(&top, "drift", |text| scalars::word(text, keys::DRIFTS)).flatten();
    let images = reader.read_images(top.get("images"));
    let pools = reader.read_pools(top.get("pools"));
    let networks = reader.read_networks(top.get("networks"));
    let (security_groups, adopted_security_groups) = reader.read_security_groups(top.get("security_groups"));
    let drafts = reader.read_groups(&top);
    let (clusters, roster) = reader.read_clusters(&top, &drafts);
    let machines = reader.resolve_machines(drafts, &networks, &roster);

    let mut spec = Spec {
        name,
        prefix: reader.prefix.clone(),
        vars: vars.to_map(),
        images,
        pools,
        networks: networks.into_spec(&machines.list),
        machines: machines.list,
        documents: std::mem::take(&mut reader.documents).into_published(),
        repair_drift: repair_drift.unwrap_or(false),
        clusters,
        clouds: reader.clouds.clone(),
        security_groups,
        adopted_security_groups,
        ..Default::default()
    };
    spec.load_balancers = reader.read_load_balancers(&top, &roster, &spec);
    if report.is_empty() {
        servers::settle(&mut spec, &machines.origins, report);
    }
    Some((spec, Places { root: root.clone(), machines: machines.origins }))
}

fn version(text: &str) -> Result<(), Mistake> {
    if text == "1" {
        return Ok(());
    }
    Err(Mistake::new(format!("version {} is not known", Quoted(text))).help("this Steading reads `version: 1`"))
}
