//! A machine's Ignition config: a volume beside its boot disk, which QEMU offers the guest as a firmware file.
//!
//! It is named in `<sysinfo>` and not on QEMU's command line, so libvirt labels it for AppArmor and SELinux.

use super::job::Job;
use super::tree::{Element, element};
use super::{Fault, machines, media, pools, volumes};
use steading_model::target::{Machine, Object};
use virt::connect::Connect;
use virt::storage_pool::StoragePool;

/// Where Fedora CoreOS looks, and where Flatcar does.
const KEYS: [&str; 2] = ["opt/com.coreos/config", "opt/org.flatcar-linux/config"];

pub fn volume_name(machine: &Object) -> String {
    format!("{}.ign", machines::stem(machine))
}

/// `None` if the machine's first-boot data is of another kind.
pub fn config<'j>(job: &'j Job, machine: &Machine) -> Option<&'j str> {
    job.task.first_boot.as_ref().filter(|_| machine.ignition).map(|first_boot| first_boot.user_data.as_str())
}

pub fn sysinfo(path: &str) -> Element {
    let entries = KEYS.map(|key| element("entry").with("name", key).with("file", path));
    element("sysinfo").with("type", "fwcfg").children(entries)
}

fn is_ours(entry: &Element, machine: &Object) -> bool {
    super::definition::file_name(&entry.attribute("", "file")) == volume_name(machine)
}

/// The path that a definition has for the machine's config.
pub fn path_in(definition: &Element, machine: &Object) -> Option<String> {
    let entry = definition.all("sysinfo/entry").into_iter().find(|entry| is_ours(entry, machine))?;
    Some(entry.attribute("", "file"))
}

pub fn set_path(definition: &mut Element, machine: &Object, path: &str) {
    let entries = definition.elements_mut().filter(|child| child.is("sysinfo")).flat_map(Element::elements_mut);
    entries.filter(|entry| is_ours(entry, machine)).for_each(|entry| entry.set("", "file", path));
}

pub fn write(libvirt: &Connect, pool: &StoragePool, machine: &Object, config: &str) -> Result<(), Fault> {
    volumes::replace(libvirt, pool, &volume_name(machine), |stream| volumes::send(stream, config.as_bytes()))
}

/// Brings the config to the machine's pool, and makes it again if it is lost: QEMU does not start without it.
/// QEMU reads it only as it starts, so a running machine does not mind.
pub fn follow(libvirt: &Connect, job: &Job, machine: &Machine, saved: &mut Element) -> Result<(), Fault> {
    let object = job.object();
    let Some(old_path) = path_in(saved, object) else { return Ok(()) };
    let old = volumes::at(libvirt, &old_path)?.filter(|volume| volume.size > 0);
    if old.is_some() && machine.ignores("storage") {
        return Ok(());
    }
    let pool = pools::open(libvirt, machine.storage())?;
    let path = format!("{}/{}", pools::folder(&pool)?, volume_name(object));
    match (old, config(job, machine)) {
        (Some(_), _) if old_path == path => return Ok(()),
        (Some(old), _) => media::replace_by_copy(&old, &pool)?,
        (None, Some(config)) => write(libvirt, &pool, object, config)?,
        (None, None) => {
            let sysinfos = saved.elements_mut().filter(|child| child.is("sysinfo"));
            sysinfos.for_each(|sysinfo| sysinfo.remove_if(|entry| is_ours(entry, object)));
        }
    }
    set_path(saved, object, &path);
    Ok(())
}
