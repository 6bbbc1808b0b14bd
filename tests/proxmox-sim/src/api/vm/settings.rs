//! The options in a create or a config write: their stored forms, and who may set them.

use std::collections::BTreeSet;

use crate::call::Call;
use crate::error::Result;
use crate::text::{self, family, properties};
use crate::vm::{Config, Drive, Nic, is_drive, is_option, is_unused};

/// The options among the parameters, as they will be stored.
pub fn from_request(call: &Call) -> Result<Config> {
    let mut settings: Config = call.params.clone().into_iter().filter(|(key, _)| is_option(key)).collect();
    settings.extend(call.get("cdrom").map(|file| ("ide2".to_owned(), format!("{file},media=cdrom"))));
    for (key, value) in &mut settings {
        match family(key) {
            "sshkeys" => {
                ensure!(text::percent_decode(value).lines().all(is_ssh_key), "SSH public key validation error")
            }
            "net" => *value = Nic::parse(value).to_string(),
            "vmgenid" if value == "1" => *value = text::random_uuid(),
            "tags" => {
                let tags: BTreeSet<_> = text::list(value).map(str::to_lowercase).collect();
                *value = Vec::from_iter(tags).join(";");
            }
            _ if is_drive(key) => *value = parse_drive(call, key, value)?.to_string(),
            _ => {}
        }
    }
    Ok(settings)
}

fn is_ssh_key(line: &str) -> bool {
    text::matches(r"\s*(#.*)?|(.* )?(ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/]{40,}=*( .*)?", line)
}

fn parse_drive(call: &Call, key: &str, value: &str) -> Result<Drive> {
    let mut drive = Drive::parse(value);
    if drive.get("import-from").is_some() {
        let empty = drive.to_allocate().is_some_and(|(_, size)| size == 0);
        ensure_parameter!(
            empty,
            key,
            "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>"
        );
    }
    if matches!(drive.file.as_str(), "none" | "cdrom") {
        drive.options.entry("media".to_owned()).or_insert("cdrom".to_owned());
    } else if drive.file.starts_with('/') && !drive.file.starts_with("/dev/") {
        let known = call.storages().flat_map(|storage| call.volumes(storage)).find(|volume| volume.path == drive.file);
        ensure_parameter!(known.is_some(), key, "unable to associate path '{}' to any storage", drive.file);
        drive.file = known.map(|volume| volume.id).unwrap_or_default();
    } else if drive.is_on_storage() && drive.to_allocate().is_none() && !drive.is_cloud_init() {
        let fits = call.volume(&drive.file)?.content != "iso" || drive.is_cdrom();
        ensure_parameter!(fits, key, "explicit 'media=cdrom' is required for iso images");
    }
    Ok(drive)
}

/// The checks that need only an option's name.
pub fn authorise_key(call: &Call, vmid: u32, key: &str) -> Result<()> {
    let privilege = match family(key) {
        _ if call.is_root() || is_drive(key) => return Ok(()),
        "unused" | "serial" | "usb" | "hostpci" | "virtiofs" | "tags" => return Ok(()),
        "cores" | "cpu" | "cpulimit" | "cpuunits" | "numa" | "smp" | "sockets" | "vcpus" => "VM.Config.CPU",
        "memory" | "balloon" | "shares" | "allow-ksm" => "VM.Config.Memory",
        "acpi" | "hotplug" | "kvm" | "machine" | "scsihw" | "smbios" | "tablet" | "vga" | "watchdog" | "audio"
        | "rng" => "VM.Config.HWType",
        "agent" | "autostart" | "bios" | "description" | "keyboard" | "localtime" | "migrate_downtime"
        | "migrate_speed" | "name" | "onboot" | "ostype" | "protection" | "reboot" | "startdate" | "tdf"
        | "template" => "VM.Config.Options",
        "startup" => return call.require_on_vm(vmid, "VM.Config.Options").and(call.require("/", "Sys.Modify")),
        "freeze" => "VM.PowerMgmt",
        "boot" | "bootdisk" | "vmstatestorage" => "VM.Config.Disk",
        "net" => "VM.Config.Network",
        "cicustom" | "cipassword" | "citype" | "ciuser" | "ciupgrade" | "nameserver" | "searchdomain" | "sshkeys"
        | "ipconfig" => "VM.Config.Cloudinit|VM.Config.Network",
        _ => fail!("only root can set '{key}' config"),
    };
    call.require_on_vm(vmid, privilege)
}

/// The checks made before anything is changed: on names, storages, volumes and bridges.
pub fn authorise(call: &Call, vmid: u32, settings: &Config) -> Result<()> {
    settings.keys().try_for_each(|key| authorise_key(call, vmid, key))?;
    for (key, value) in settings.iter().filter(|(key, _)| is_drive(key) || is_unused(key)) {
        let drive = Drive::parse(value);
        match drive.to_allocate() {
            _ if drive.file == "none" || drive.file.ends_with(":cloudinit") => {}
            _ if drive.file == "cdrom" => call.require("/", "Sys.Console")?,
            Some((storage, _)) if !drive.is_cdrom() => {
                call.require_on_storage(storage, "Datastore.AllocateSpace")?;
                call.storage_for_disks(storage)?;
            }
            _ if drive.file.starts_with('/') => require_root_for_paths(call)?,
            _ => {
                let volume = call.volume(&drive.file)?;
                call.require_volume(&volume, Some(vmid))?;
                ensure_parameter!(
                    matches!(volume.content, "images" | "iso"),
                    key,
                    "content type needs to be 'images' or 'iso'"
                );
            }
        }
        drive.get("import-from").map_or(Ok(()), |source| authorise_import(call, key, source))?;
    }
    authorise_bridges(call, settings)
}

fn require_root_for_paths(call: &Call) -> Result<()> {
    let line = call.version().pick(581, 651);
    ensure!(
        call.is_root(),
        "Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line {line}."
    );
    Ok(())
}

fn authorise_import(call: &Call, key: &str, source: &str) -> Result<()> {
    if source.starts_with('/') {
        return require_root_for_paths(call);
    }
    let volume = call.volume(source)?;
    let content = volume.content;
    let importable = matches!(content, "images" | "import");
    ensure_parameter!(importable, key, "{source} has wrong type '{content}' - needs to be 'images' or 'import'");
    match volume.owner {
        Some(owner) => call.require(&format!("/vms/{owner}"), "VM.Clone"),
        None => call.require_volume(&volume, None),
    }
}

pub fn authorise_bridges(call: &Call, config: &Config) -> Result<()> {
    for nic in config.iter().filter(|(key, _)| family(key) == "net").map(|(_, value)| Nic::parse(value)) {
        if let Some(bridge) = nic.get("bridge") {
            let tag = nic.get("tag").map(|tag| format!("/{tag}")).unwrap_or_default();
            call.require(&format!("/sdn/zones/localnetwork/{bridge}{tag}"), "SDN.Use")?;
        }
    }
    Ok(())
}

/// The checks on a device's old or new value, which a config write makes only as it comes to that option.
pub fn authorise_device(call: &Call, vmid: u32, key: &str, value: &str) -> Result<()> {
    let mapping = properties(value, "host").remove("mapping");
    let privilege = match (family(key), mapping) {
        _ if call.is_root() => return Ok(()),
        ("unused", _) => "VM.Config.Disk",
        _ if is_drive(key) => match Drive::parse(value) {
            drive if drive.is_cloud_init() => {
                call.require_on_vm(vmid, "VM.Config.Cloudinit").map(|()| "VM.Config.CDROM")?
            }
            drive if drive.is_cdrom() => "VM.Config.CDROM",
            _ => "VM.Config.Disk",
        },
        ("serial", _) if value != "socket" => fail!("only root can modify '{key}' config for real devices"),
        ("usb", None) if !value.contains("spice") => fail!("only root can set '{key}' config for real devices"),
        ("hostpci", None) => fail!("only root can set '{key}' config for non-mapped devices"),
        (kind @ ("usb" | "hostpci"), Some(id)) => {
            call.require(&format!("/mapping/{}/{id}", kind.trim_start_matches("host")), "Mapping.Use")?;
            "VM.Config.HWType"
        }
        ("serial" | "usb", _) => "VM.Config.HWType",
        ("tags", _) => "VM.Config.Options",
        _ => return Ok(()),
    };
    call.require_on_vm(vmid, privilege)
}
