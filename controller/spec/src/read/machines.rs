//! Merges each machine's layers, and checks the settings against each other.
//!
//! No message names the machine that it is about, so a group's shared mistake is reported once.

use super::disks::TakenDevices;
use super::documents::DocumentId;
use super::groups::Draft;
use super::members::Roster;
use super::networks::Networks;
use super::nics::{ONE_EACH, Wiring};
use super::openstack::Server;
use super::proxmox::{Proxmox, Startup, TakenVmids};
use super::settings::{Merge, Setting, Settings};
use super::spread::Spreading;
use super::{Reader, content, ignition};
use crate::defaults;
use crate::first_boot::login;
use crate::keys::FirstBoot;
use crate::places::Origin;
use crate::report::{Mistake, Span};
use std::collections::{HashMap, HashSet};
use steading_model::spec::{Addressing, CloudInit, Machine, Nic};
use steading_model::target::{Flavour, Ready, Role};

#[derive(Default)]
pub struct Machines {
    pub list: Vec<Machine>,
    pub origins: HashMap<String, Origin>,
}

/// A machine with its layers merged.
pub struct Merged {
    pub draft: Draft,
    pub origin: Origin,
    pub settings: Settings,
    /// None if a mistake leaves it open.
    pub first_boot: Option<FirstBoot>,
    /// Set on a cluster's member.
    pub role: Option<Role>,
    pub flavour: Option<Flavour>,
}

impl Merged {
    fn new(draft: Draft, roster: &Roster) -> Self {
        let mut settings = Settings::default();
        draft.layers.iter().for_each(|layer| settings.merge(&layer.settings));
        let (role, flavour) = roster.seat_of(&draft.name).unzip();
        if role.is_none() && roster.is_open && settings.image.is_absent() {
            settings.image = Setting::Invalid;
        }
        let origin = Origin::of(draft.layers.iter().map(|layer| layer.node.clone()).collect());
        let first_boot = match (&settings.first_boot, &settings.image) {
            _ if flavour != Some(Flavour::Talos) && ignition::is_chosen(&origin) => Some(FirstBoot::Ignition),
            (Setting::Given(first_boot), _) => Some(*first_boot),
            (Setting::Invalid, _) | (_, Setting::Invalid) => None,
            (_, Setting::Given(_)) => Some(FirstBoot::CloudInit),
            _ if flavour == Some(Flavour::Talos) => {
                Some(if settings.cdrom.is_absent() { FirstBoot::CloudInit } else { FirstBoot::None })
            }
            // With no disk either, it is the image that is missing.
            _ => has_disk_size(&settings).then_some(FirstBoot::None),
        };
        Self { draft, origin, settings, first_boot, role, flavour }
    }

    pub fn runs_talos(&self) -> bool {
        self.flavour == Some(Flavour::Talos)
    }

    /// Whether it is the machine's entry of `each` that gives a key.
    pub fn has_own(&self, path: &str) -> bool {
        self.origin.written(path).is_some_and(|(layer, _)| layer > self.draft.inherited)
    }

    /// A missing key is reported at the group, so that it is reported once.
    pub fn span_of_omission(&self) -> Span {
        self.origin.layers[self.draft.inherited].span
    }
}

/// Counts a size that was written with a mistake, and that of a VM that is there already.
fn has_disk_size(settings: &Settings) -> bool {
    !settings.adopt.is_absent()
        || settings.disk.is_invalid()
        || settings.disk.given().is_some_and(|disk| !disk.size.is_absent())
}

impl Reader<'_> {
    pub(super) fn resolve_machines(&mut self, drafts: Vec<Draft>, networks: &Networks, roster: &Roster) -> Machines {
        let mut machines = Machines::default();
        let mut wiring = Wiring::new(networks);
        let mut spreading = Spreading::default();
        let mut hostnames = HashMap::new();
        let (mut vmids, mut devices) = (TakenVmids::new(), TakenDevices::default());
        let mut checked_logins = HashSet::new();
        let mut inherited_images = Vec::new();
        for mut merged in drafts.into_iter().map(|draft| Merged::new(draft, roster)) {
            let name = &merged.draft.name;
            if !merged.draft.is_stand_in && machines.origins.contains_key(name) {
                let mistake = Mistake::new(format!("there is a machine named `{name}` already"));
                self.report
                    .add(merged.origin.span(), mistake.help("machines need different names, even across groups"));
                continue;
            }
            let nics = self.nics(&merged, &mut wiring);
            let user_data = self.user_data(&merged);
            if let Some(user_data) = user_data.filter(|id| checked_logins.insert((*id, merged.settings.user.value()))) {
                self.check_login(&merged, user_data);
            }
            let mut machine = self.machine(&merged, nics, user_data);
            self.add_ignition(&merged, networks, &mut machine);
            self.check_membership(&merged, &machine, roster);
            (machine.talos_patches, merged.origin.patches) = self.talos_patches(&merged);
            let is_inherited = merged.origin.written("image").is_some_and(|(layer, _)| layer < merged.draft.inherited);
            let image = machine.image.clone().filter(|_| is_inherited && merged.runs_talos());
            inherited_images.extend(image.map(|image| (image, merged.span_of_omission())));
            if merged.draft.is_stand_in {
                continue;
            }
            let owner = hostnames.entry(machine.hostname.clone()).or_insert_with(|| name.clone());
            if owner != name {
                let mistake = Mistake::new(format!("`{}` is already the host name of `{owner}`", machine.hostname));
                self.report.add(merged.origin.locate("hostname"), mistake.help(ONE_EACH));
            }
            self.take_vmid(&merged, &mut vmids);
            self.check_adoptions(&merged, &machine);
            for disk in &machine.host_disks {
                let span = merged.origin.locate(&format!("extra_disks.{}.device", disk.name));
                self.report.check(span, devices.take(&machine, disk));
            }
            spreading.check(&merged, &machine, networks, self.report);
            machines.list.push(machine);
            machines.origins.insert(merged.draft.name, merged.origin);
        }
        wiring.check_room(self.report);
        self.check_renames(&machines);
        self.check_members_images(&machines, &inherited_images);
        machines
    }

    fn machine(&mut self, merged: &Merged, nics: Vec<Nic>, user_data: Option<DocumentId>) -> Machine {
        let Merged { draft, settings, first_boot, role, .. } = merged;
        self.check_boot_disk(merged);
        let cloud_init = (*first_boot == Some(FirstBoot::CloudInit) && !draft.is_stand_in).then(|| CloudInit {
            ssh_keys: settings.ssh_keys.value().filter(|_| !merged.runs_talos()).map(|id| self.documents.publish(id)),
            user_data: user_data.map(|id| self.documents.publish(id)),
        });
        let disk = settings.disk.value().unwrap_or_default();
        let (extra_disks, host_disks) = self.extra_disks(merged);
        let machine = Machine {
            name: draft.name.clone(),
            group: draft.group.clone(),
            hostname: settings.hostname.value().unwrap_or_else(|| draft.name.clone()),
            host: settings.host.value(),
            site: settings.site.value(),
            spread: settings.spread.value().unwrap_or_default().into(),
            image: settings.image.value(),
            cpus: settings.cpus.value(),
            memory: settings.memory.value(),
            disk_size: disk.size.value(),
            storage: disk.storage.value().or_else(|| settings.storage.value()),
            disk_options: self.disk_options(merged, "disk", &disk),
            extra_disks,
            host_disks,
            cloud_init,
            ready: self.ready(merged, &nics).into(),
            nics,
            autostart: settings.autostart.value().unwrap_or(true),
            guest_agent: settings.guest_agent.value().unwrap_or(true),
            protect: settings.protect.value().unwrap_or(false),
            user: settings.user.value().filter(|_| !merged.runs_talos()),
            role: role.map(Into::into),
            flavour: merged.flavour.map(Into::into),
            description: settings.description.value().unwrap_or_default(),
            tags: settings.tags.value().unwrap_or_default(),
            startup: settings.startup.given().and_then(Startup::to_spec),
            stopped: settings.stopped.value().unwrap_or(false),
            manual_restart: settings.manual_restart.value().unwrap_or(false),
            ignore: settings.ignore.value().unwrap_or_default(),
            proxmox: settings.proxmox.given().and_then(Proxmox::to_spec),
            openstack: settings.openstack.given().map(Server::to_spec),
            xslt: settings.libvirt.given().and_then(|libvirt| libvirt.xslt.value()).unwrap_or_default().to_string(),
            renamed_from: self.old_name(merged),
            adopt: settings.adopt.value(),
            ssh_key_secret: settings.ssh_key_secret.value().unwrap_or_default(),
            vm_name: settings.vm_name.value(),
            keep_disk: disk.keep.value(),
            ..Machine::default()
        };
        self.equip(merged, machine)
    }

    fn check_boot_disk(&mut self, merged: &Merged) {
        if !merged.runs_talos() && merged.settings.image.is_absent() && !has_disk_size(&merged.settings) {
            let mistake = Mistake::new("a machine needs an `image`, or a `disk` size for a blank disk");
            self.report.add(merged.span_of_omission(), mistake.help("add `image: NAME`, with a name from `images`"));
        }
    }

    fn ready(&mut self, merged: &Merged, nics: &[Nic]) -> Ready {
        if merged.runs_talos() {
            return Ready::Started;
        }
        let has_no_first_boot = merged.first_boot == Some(FirstBoot::None);
        let default = if has_no_first_boot { Ready::Started } else { Ready::Booted };
        let ready = merged.settings.ready.value().unwrap_or(default);
        let mistake = match ready {
            Ready::Booted if has_no_first_boot => {
                Mistake::new(format!("`ready: booted` waits for cloud-init, but {}", why_no_first_boot(merged)))
                    .help("use `started`, `address` or `ssh`")
            }
            Ready::Address | Ready::Ssh if nics.iter().all(|nic| nic.addressing() == Addressing::None) => {
                Mistake::new(format!("`ready: {ready}` needs an address, but every NIC has `ip: none`"))
                    .help("use `ready: started`")
            }
            _ => return ready,
        };
        self.report.add(merged.origin.locate("ready"), mistake);
        ready
    }

    fn user_data(&mut self, merged: &Merged) -> Option<DocumentId> {
        if merged.runs_talos() || merged.first_boot == Some(FirstBoot::Ignition) {
            return None;
        }
        if merged.first_boot == Some(FirstBoot::None) {
            self.check_nothing_is_ignored(merged);
            return None;
        }
        let mut result: Option<content::CloudInit> = None;
        for layer in &merged.draft.layers {
            result = match (result, &layer.cloud_init) {
                (lower, Setting::Inherit) => lower,
                (Some(mut lower), Setting::Given(upper)) if lower.is_inline_map && upper.is_inline_map => {
                    let span = merged.origin.locate("cloud_init");
                    lower.document = self.documents.overlay(lower.document, upper.document, span, self.report)?;
                    Some(lower)
                }
                (_, upper) => upper.value(),
            };
        }
        result.map(|cloud_init| cloud_init.document)
    }

    /// A machine may opt out of first-boot data that it inherits, but not be given some that it cannot use.
    fn check_nothing_is_ignored(&mut self, merged: &Merged) {
        let opted_out_at = merged.origin.written("first_boot").map_or(0, |(layer, _)| layer);
        for key in ["cloud_init", "ssh_keys"] {
            let Some((layer, node)) = merged.origin.written(key) else { continue };
            if !node.is_null() && layer >= opted_out_at.max(merged.draft.inherited) {
                let mistake = Mistake::new(format!("`{key}` would have no effect, as {}", why_no_first_boot(merged)));
                self.report.add(node.span, mistake.help("remove it, or set `first_boot: cloud_init`"));
            }
        }
    }

    fn check_login(&mut self, merged: &Merged, user_data: DocumentId) {
        if merged.settings.user.is_invalid() {
            return;
        }
        let user = merged.settings.user.given().map_or(defaults::USER, String::as_str);
        if let Err((key, mistake)) = login::check(self.documents.get(user_data), user) {
            self.report.add(merged.origin.locate(&format!("cloud_init.{key}")), mistake);
        }
    }
}

fn why_no_first_boot(merged: &Merged) -> &'static str {
    if merged.settings.first_boot.is_absent() {
        "a machine with no `image` gets no first-boot data"
    } else {
        "`first_boot` is `none`"
    }
}
