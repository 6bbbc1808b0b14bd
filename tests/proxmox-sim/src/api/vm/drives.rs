//! Turning a drive's description into a volume: allocating, importing and copying.

use crate::call::Call;
use crate::error::Result;
use crate::locks::Mode;
use crate::storage::image::Image;
use crate::storage::{Storage, Volume};
use crate::vm::{Drive, Vm, drives};

/// The volumes that an operation has made so far, which it frees if it fails.
pub type Made = Vec<Volume>;

/// The drive as it will be stored, with any volume that it asks for allocated.
pub fn realise(call: &Call, vm: &Vm, key: &str, mut drive: Drive, made: &mut Made) -> Result<Drive> {
    if matches!(drive.file.as_str(), "none" | "cdrom") {
        drive.options.remove("size");
        return Ok(drive);
    }
    if drive.is_cloud_init() {
        let mut all = [&vm.config, &vm.pending].into_iter().flat_map(drives);
        if let Some((other, _)) = all.find(|(other, drive)| other != key && drive.is_cloud_init()) {
            fail!("{key} - cloud-init drive is already attached at '{other}'");
        }
    }
    let volume = if let Some(storage) = drive.file.strip_suffix(":cloudinit") {
        let storage = call.storage(storage)?;
        let format = drive.get("format").unwrap_or(if storage.has_files() { "qcow2" } else { "raw" });
        let volume = call.allocate_cloud_init(&storage, vm.id, format)?;
        drive.options.insert("media".to_owned(), "cdrom".to_owned());
        made.push(volume.clone());
        volume
    } else if let Some((storage, size)) = drive.to_allocate() {
        let (storage, format) = (call.storage(storage)?, drive.get("format"));
        let (volume, size) = match drive.get("import-from") {
            Some(source) => import(call, vm.id, source, &storage, format, made)?,
            None => {
                let size = match key {
                    "efidisk0" => {
                        storage.round_up(if drive.get("efitype") == Some("4m") { 528 << 10 } else { 128 << 10 })
                    }
                    "tpmstate0" => 4 << 20,
                    _ => size,
                };
                let volume = call.allocate(&storage, vm.id, None, format.unwrap_or("raw"), size)?;
                made.push(volume.clone());
                (volume, size)
            }
        };
        drive.set_size(size);
        if vm.is_template() { call.make_base(volume)? } else { volume }
    } else {
        let size = if drive.is_on_storage() {
            call.volume(&drive.file)?.image().size()
        } else {
            call.host_file(&drive.file).and_then(|file| Some(file.metadata().ok()?.len()))
        };
        let Some(size) = size.filter(|&size| size > 0) else { fail!("volume {} does not exist", drive.file) };
        drive.set_size(size);
        return Ok(drive);
    };
    drive.file = volume.id;
    drive.options.retain(|option, _| option != "format" && option != "import-from");
    call.log(format!("{key}: successfully created disk '{drive}'"));
    Ok(drive)
}

fn import(
    call: &Call,
    vmid: u32,
    source: &str,
    to: &Storage,
    format: Option<&str>,
    made: &mut Made,
) -> Result<(Volume, u64)> {
    if source.starts_with('/') {
        // Source only.
        let Some(image) = call.host_file(source).map(|file| Image::detect(&file)) else {
            fail!("can't find file '{source}'")
        };
        ensure!(image.backing().is_none(), "backing file not allowed for untrusted image '{source}'!");
        let Some(size) = image.size().filter(|&size| size > 0) else { fail!("could not get file size of {source}") };
        let volume = call.allocate(to, vmid, None, format_on(call, to, format, "raw"), size)?;
        made.push(volume.clone());
        return call.copy(&image, &volume, image.format, false).map(|()| (volume, size));
    }
    let from = call.volume(source)?;
    ensure!(from.content != "import" || from.file.exists(), "failed to stat '{}'", from.path);
    let mut attempt = || {
        ensure!(from.file.exists(), "could not get size of {source}");
        let owner = from.owner.filter(|&owner| owner != vmid && call.node_of(owner).is_some());
        if let Some(owner) = owner {
            ensure!(call.vm(owner).is_ok(), "owner VM {owner} not on local node");
        }
        let _lock = owner.map(|owner| call.lock_vm_as(owner, Mode::Shared, 30.0)).transpose()?;
        call.log(format!("create full clone of drive ({source})"));
        let volume = duplicate(call, &from, vmid, to, format, made)?;
        volume.size().map(|size| (volume, size))
    };
    attempt().map_err(|error| error.prefixed(format!("cannot import from '{source}' - ")))
}

/// The asked format, or else the source's, if the storage supports it.
fn format_on<'a>(call: &Call, storage: &Storage, asked: Option<&'a str>, of_source: &'a str) -> &'a str {
    if let Some(format) = asked.filter(|format| !storage.supports(format)) {
        call.log(format!(
            "format '{format}' is not supported by the target storage '{}' - using 'raw' instead",
            storage.name
        ));
    }
    Some(asked.unwrap_or(of_source)).filter(|format| storage.supports(format)).unwrap_or("raw")
}

/// A full copy for `owner`. That of a cloud-init drive is blank.
pub fn duplicate(
    call: &Call,
    from: &Volume,
    owner: u32,
    to: &Storage,
    format: Option<&str>,
    made: &mut Made,
) -> Result<Volume> {
    let (format, blank) = (format_on(call, to, format, from.format), from.name.contains("-cloudinit"));
    let volume = if blank {
        call.allocate_cloud_init(to, owner, format)?
    } else {
        call.allocate(to, owner, None, format, from.size()?)?
    };
    made.push(volume.clone());
    call.log(format!("allocated target volume '{}'", volume.id));
    if !blank {
        let mirrored = from.owner.is_some_and(|vmid| call.cluster.state().process(vmid).is_some());
        call.copy(&from.image(), &volume, from.format, mirrored)?;
    }
    Ok(volume)
}

impl Drive {
    pub(super) fn moved_to(&self, volume: &Volume) -> Result<Self> {
        let mut drive = Self { file: volume.id.clone(), options: self.options.clone() };
        drive.options.remove("format");
        drive.set_size(volume.size()?);
        Ok(drive)
    }
}

/// The drive's volume, if its name says that it belongs to the VM.
pub fn owned_volume(call: &Call, vm: &Vm, drive: &Drive) -> Option<Volume> {
    call.volume(&drive.file).ok().filter(|volume| volume.owner == Some(vm.id) && !drive.is_removable())
}

/// What happens to a drive that leaves its slot: a disk of the VM's own becomes unused, a cloud-init drive is freed.
pub fn detach(call: &Call, vm: &mut Vm, drive: &Drive) {
    match owned_volume(call, vm, drive) {
        Some(volume) if drive.is_cloud_init() => call.discard([&volume]),
        Some(volume) => vm.add_unused(&volume.id),
        None => {}
    }
}

/// Frees the volume of a slot, if it is the VM's own.
pub fn deallocate(call: &Call, vm: &Vm, key: &str, drive: &Drive) -> Result<()> {
    let Some(volume) = owned_volume(call, vm, drive) else { return Ok(()) };
    call.require_on_storage(&volume.storage.name, "Datastore.AllocateSpace")?;
    ensure!(!vm.uses(&volume.id, key), "unable to delete '{}' - volume is still in use (snapshot?)", volume.id);
    call.free(&volume)
}
