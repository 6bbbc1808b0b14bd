//! The new host's part. The domain is defined, and fenced off, before any of its files is made: so they can be found
//! again, and nothing that was there before is ever taken for one of them.

use super::fence::{self, Fence};
use super::roles::{self, Role};
use super::{PLATFORM, crossing, files};
use crate::libvirt::connections::found;
use crate::libvirt::definition::{self, devices, devices_mut, is_q35, set_source, source};
use crate::libvirt::tree::{Element, element};
use crate::libvirt::xml::MARK_NAMESPACE;
use crate::libvirt::{Context, Fault, bases, domains, ignition, machines, media, pools, power, volumes};
use std::path::Path;
use steading_driver::DriverError;
use steading_model::target::{Machine, Object, Task};
use steading_proto::rpc::{Manifest, Part};
use virt::connect::Connect;
use virt::domain::{Domain, DomainState};

pub fn prepare(context: &Context, libvirt: &Connect, task: &Task, mut manifest: Manifest) -> Result<Manifest, Fault> {
    let object = task.object();
    let machine = object.machine().ok_or_else(|| Fault::failed("it is no machine"))?;
    let earlier = earlier_attempt(libvirt, object)?;
    if matches!(earlier, Some((_, Fence::Verified))) {
        return Ok(Manifest { landed: true, ..manifest });
    }
    machines::check(libvirt, machine, None)?;
    if manifest.platform != PLATFORM {
        return crossing::prepare(context, libvirt, task, machine, manifest, earlier.is_some());
    }
    let places = Places { libvirt, task, machine };
    let mut saved = places.settle(&manifest.definition)?;
    let is_live = !manifest.live_definition.is_empty();
    if is_live {
        manifest.live_definition = places.settle(&manifest.live_definition)?.to_string();
    } else {
        adapt(context, libvirt, &mut saved)?;
        places.add_bases(&mut saved, &mut manifest.parts)?;
    }
    let files = files::arriving(object, &saved);
    if earlier.is_none() {
        files
            .iter()
            .filter(|(role, _)| {
                role.is_disk() || matches!(role, Role::Seed | Role::Ignition) || (*role == Role::Tpm && !is_live)
            })
            .try_for_each(|it| check_free(libvirt, it))?;
    }
    if is_live { Fence::Awaited } else { Fence::Incomplete }.put_in(&mut saved, object);
    let domain = libvirt.define_domain_xml(&saved.to_string())?;
    power::pull_plug(&domain)?;
    if !is_live {
        return Ok(manifest);
    }

    for file in files.iter().filter(|(role, _)| role.is_disk()) {
        let part = manifest.parts.iter().find(|part| part.role == file.0.to_string());
        let size = part.ok_or_else(|| Fault::failed(format!("the size of the {} is not known", file.0)))?.size;
        files::in_pool(libvirt, file, |pool, name| {
            volumes::find(pool, name)?.map(|partial| partial.handle.delete(0)).transpose()?;
            volumes::ensure_disk(pool, name, size, None)
        })?;
    }
    Fence::Migrated.put_in(&mut saved, object);
    Ok(Manifest { definition: saved.to_string(), ..manifest })
}

/// The domain that this very move has defined. Any other with the machine's ID may be the only copy of something.
fn earlier_attempt(libvirt: &Connect, object: &Object) -> Result<Option<(Domain, Fence)>, Fault> {
    let Some((domain, description)) = domains::ours(libvirt, object)? else { return Ok(None) };
    let is_unused = !domain.state()?.0.is(DomainState::Running);
    match Fence::of(&definition::saved(&domain)?) {
        Some((fence @ (Fence::Incomplete | Fence::Awaited | Fence::Migrated | Fence::Verified), generation))
            if generation == object.generation && is_unused =>
        {
            Ok(Some((domain, fence)))
        }
        _ => Err(Fault::failed(format!("it has an earlier copy of the machine, the VM {}", description.name))),
    }
}

pub fn check_free(libvirt: &Connect, file: &(Role, String)) -> Result<(), Fault> {
    if files::in_pool(libvirt, file, volumes::find_afresh)?.is_none() {
        return Ok(());
    }
    Err(Fault::failed(format!(
        "it has a file {} already; if both hosts share that folder, give the machine another `storage`",
        file.1
    )))
}

struct Places<'a> {
    libvirt: &'a Connect,
    task: &'a Task,
    machine: &'a Machine,
}

impl Places<'_> {
    /// `old` is the file's path on the old host.
    fn path(&self, role: &Role, old: &str) -> Result<String, Fault> {
        let object = self.task.object();
        let extra = self.machine.extra_disks.iter().find(|disk| *role == Role::Disk(disk.name.clone()));
        // A base that is shared counts as whole once anything uses it, so a machine brings its own.
        let own = |label: &str| format!("{}-{}.{label}", bases::family(self.task), object.short_id());
        let name = match role {
            Role::Base(depth) => own(&format!("base-{depth}")),
            Role::Cdrom => own(media::label_of(old)),
            _ => definition::file_name(old).into(),
        };
        let pool = pools::open(self.libvirt, extra.map_or(self.machine.storage(), |disk| disk.storage()))?;
        Ok(format!("{}/{name}", pools::folder(&pool)?))
    }

    /// The old host's definition, with this host's paths.
    fn settle(&self, xml: &str) -> Result<Element, Fault> {
        let (object, mut definition) = (self.task.object(), Element::parse(xml)?);
        let is_mark = |child: &Element| child.declares(MARK_NAMESPACE) && child.attribute("", "id") == object.id;
        if definition.text_at("uuid") != object.id || !definition.make("metadata").elements().any(is_mark) {
            return Err(Fault::failed("it was sent the definition of another machine"));
        }
        roles::check_portable(object, &definition)?;
        check_needs(self.libvirt, &definition)?;
        for device in devices_mut(&mut definition) {
            if let Some(role) = Role::of(object, device) {
                set_source(device, &self.path(&role, &source(device))?);
            }
        }
        if let Some(old) = ignition::path_in(&definition, object) {
            ignition::set_path(&mut definition, object, &self.path(&Role::Ignition, &old)?);
        }
        definition.make("devices").remove("emulator");
        Ok(definition)
    }

    /// Names the bases in the boot disk's definition, and tells each overlay among the parts where its base is.
    fn add_bases(&self, saved: &mut Element, parts: &mut [Part]) -> Result<(), Fault> {
        let is_boot = |device: &&mut Element| Role::of(self.task.object(), device) == Some(Role::Boot);
        let Some(mut overlay) = devices_mut(saved).find(is_boot) else {
            return Err(Fault::failed("it has no boot disk"));
        };
        let mut role = Role::Boot;
        while let Some(base) = role.base().filter(|base| parts.iter().any(|part| part.role == base.to_string())) {
            let path = self.path(&base, "")?;
            parts.iter_mut().filter(|part| part.role == role.to_string()).for_each(|part| part.base = path.clone());
            // The format is never used, as the chain is left to the files' own headers on landing.
            let format = element("format").with("type", "qcow2");
            overlay.push(element("backingStore").with("type", "file").child(format));
            (overlay, role) = (overlay.make("backingStore"), base);
            overlay.set("source", "file", path);
        }
        Ok(())
    }
}

/// What libvirt would miss only when the machine starts, which is too late.
fn check_needs(libvirt: &Connect, definition: &Element) -> Result<(), Fault> {
    let lacks = |kind, name: String| Err(DriverError::Missing { kind, name }.into());
    let loader = definition.text_at("os/loader");
    if !loader.is_empty() && !Path::new(&loader).exists() {
        return lacks("firmware", loader);
    }
    for nic in devices(definition).filter(|device| device.is("interface") && definition::Part::of(device).is_none()) {
        let [network, bridge, link] = ["network", "bridge", "dev"].map(|name| nic.attribute("source", name));
        let device = if bridge.is_empty() { link } else { bridge };
        if !network.is_empty() && found(libvirt.lookup_network_by_name(&network))?.is_none() {
            return lacks("network", network);
        }
        if network.is_empty() && !Path::new("/sys/class/net").join(&device).exists() {
            return lacks("interface", device);
        }
    }
    Ok(())
}

/// A machine that is to start afresh can do with this host's accelerator and versions of the board.
fn adapt(context: &Context, libvirt: &Connect, saved: &mut Element) -> Result<(), Fault> {
    let kvm = context.acceleration.obstacle(libvirt)?.is_none();
    let (kind, own_cpu, other_cpu) =
        if kvm { ("kvm", "host-passthrough", "maximum") } else { ("qemu", "maximum", "host-passthrough") };
    if saved.attribute("", "type") != kind {
        saved.set("", "type", kind);
        if saved.attribute("cpu", "mode") == other_cpu {
            saved.set("cpu", "mode", own_cpu);
        }
    }
    let (capabilities, board) = (Element::parse(&libvirt.capabilities()?)?, saved.attribute("os/type", "machine"));
    if !capabilities.all("guest/arch/machine").iter().any(|known| known.text_at("") == board) {
        saved.set("os/type", "machine", if is_q35(saved) { "q35" } else { "pc" });
    }
    Ok(())
}

pub fn land(libvirt: &Connect, object: &Object) -> Result<(), Fault> {
    let (domain, _) = domains::existing(libvirt, object)?;
    let saved = definition::saved(&domain)?;
    match Fence::of(&saved).map(|(fence, _)| fence) {
        None | Some(Fence::Verified) => Ok(()),
        Some(Fence::Migrated) => {
            if domain.state()?.0.is(DomainState::Paused) {
                domain.resume()?;
            }
            fence::clear(&domain)
        }
        Some(Fence::Incomplete) => {
            // libvirt last saw the files as they were made: raw and empty.
            for file in roles::drives(object, &saved) {
                files::in_pool(libvirt, &file, |pool, _| Ok(pool.refresh(0)?))?;
            }
            fence::edit(&domain, |saved| {
                devices_mut(saved).for_each(|device| device.remove("backingStore"));
                Fence::Verified.put_in(saved, object);
            })
        }
        Some(_) => Err(DriverError::Missing { kind: "VM", name: object.platform_name.clone() }.into()),
    }
}
