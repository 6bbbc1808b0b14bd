//! The board and the firmware that a machine boots with.

use super::tree::{Element, element};
use super::{Fault, machines};
use steading_model::target::{Firmware, Machine, Object};
use virt::connect::Connect;

/// Before this, libvirt cannot read its own live XML back if a firmware feature is asked for.
const FEATURES_SINCE: u32 = 9_002_000;
/// In the file names of builds that enforce Secure Boot, or that are for confidential guests.
const SPECIAL_BUILDS: [&str; 6] = ["secboot", "secure", ".ms.", "snakeoil", "sev", "tdx"];

const NVRAM_FOLDER: &str = "/var/lib/libvirt/qemu/nvram";
/// It has a folder for each domain, by UUID.
pub const TPM_FOLDER: &str = "/var/lib/libvirt/swtpm";

/// libvirt would name the variable store after the domain, and a later machine may get that name. Secure Boot has its
/// own, which begins with the keys enrolled.
pub fn nvram_path(object: &Object, secure_boot: bool) -> String {
    format!("{NVRAM_FOLDER}/{}{}_VARS.fd", machines::stem(object), if secure_boot { ".secure" } else { "" })
}

/// Where libvirt keeps the variable store if the definition does not say.
pub fn default_nvram_path(domain_name: &str) -> String {
    format!("{NVRAM_FOLDER}/{domain_name}_VARS.fd")
}

/// `None` without UEFI.
pub fn nvram(definition: &Element) -> Option<String> {
    let named = Some(definition.text_at("os/nvram")).filter(|path| !path.is_empty());
    named.or_else(|| is_uefi(definition).then(|| default_nvram_path(&definition.text_at("name"))))
}

/// Whether a variable store is where libvirt and the tools on it put a domain's own.
pub fn is_in_nvram_folder(path: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(folder, _)| folder == NVRAM_FOLDER)
}

/// A machine keeps the board that it has, in that version, as long as that will do.
fn board(machine: &Machine, saved: Option<&Element>) -> String {
    let asked = match machine.machine_type.as_str() {
        "" if machine.secure_boot => "q35",
        asked => asked,
    };
    let will_do = |current: &String| match asked {
        _ if machine.ignores("machine_type") => true,
        "" => true,
        "pc" => current.starts_with("pc-i440fx"),
        "q35" => current.starts_with("pc-q35"),
        _ => false,
    };
    let kept = saved.map(|saved| saved.attribute("os/type", "machine")).filter(will_do);
    kept.unwrap_or_else(|| match asked {
        // i440FX starts sooner than Q35, and has room for 31 devices with no further controllers.
        "" if machine.firmware() == Firmware::Bios => "pc".into(),
        "" => "q35".into(),
        asked => asked.into(),
    })
}

/// Leaves the choice of a UEFI build to libvirt. That takes no call, and is enough for a comparison.
pub fn nominal(object: &Object, machine: &Machine, saved: Option<&Element>) -> Element {
    let board = element("type").with("arch", "x86_64").with("machine", board(machine, saved)).text("hvm");
    let os = element("os").child(board);
    if machine.firmware() == Firmware::Bios {
        return os;
    }
    os.with("firmware", "efi")
        .children(machine.secure_boot.then(|| element("loader").with("secure", "yes")))
        .child(element("nvram").text(nvram_path(object, machine.secure_boot)))
}

/// Unless told otherwise, libvirt prefers Secure Boot, which refuses unsigned images.
pub fn os(libvirt: &Connect, object: &Object, machine: &Machine, saved: Option<&Element>) -> Result<Element, Fault> {
    let os = nominal(object, machine, saved);
    if machine.firmware() == Firmware::Bios {
        return Ok(os);
    }
    if machine.secure_boot && !os.attribute("type", "machine").contains("q35") {
        return Err(Fault::failed("Secure Boot needs `machine_type: q35`"));
    }
    if libvirt.lib_version()? >= FEATURES_SINCE {
        let enabled = if machine.secure_boot { "yes" } else { "no" };
        let feature = |name| element("feature").with("name", name).with("enabled", enabled);
        return Ok(os.child(element("firmware").children(["enrolled-keys", "secure-boot"].map(feature))));
    }
    if machine.secure_boot {
        return Ok(os);
    }
    let mut loaders: Vec<_> = capabilities(libvirt)?.all("os/loader/value").iter().map(|it| it.text_at("")).collect();
    loaders.retain(|path| !SPECIAL_BUILDS.iter().any(|word| path.contains(word)));
    let plain =
        loaders.first().ok_or_else(|| Fault::failed("the host has no UEFI firmware; install the ovmf package"))?;
    Ok(os.with("firmware", "").child(element("loader").with("readonly", "yes").with("type", "pflash").text(plain)))
}

/// Of the board that has the most.
pub fn capabilities(libvirt: &Connect) -> Result<Element, Fault> {
    Element::parse(&libvirt.domain_capabilities(None, Some("x86_64"), Some("q35"), Some("qemu"), 0)?)
}

pub fn is_uefi(definition: &Element) -> bool {
    definition.attribute("os", "firmware") == "efi" || definition.attribute("os/loader", "type") == "pflash"
}
