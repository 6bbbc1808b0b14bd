//! The board and the firmware that a machine boots with.

use super::Fault;
use super::xml::{self, Element, element};
use steading_model::target::Firmware;
use virt::connect::Connect;

/// Before this, libvirt cannot read its own live XML back if a firmware feature is asked for.
const FEATURES_SINCE: u32 = 9_002_000;
/// In the file names of builds that enforce Secure Boot, or that are for confidential guests.
const SPECIAL_BUILDS: [&str; 6] = ["secboot", "secure", ".ms.", "snakeoil", "sev", "tdx"];

/// UEFI is without Secure Boot, which libvirt would otherwise prefer, and which refuses unsigned images.
pub fn os(libvirt: &Connect, firmware: Firmware, kvm: bool) -> Result<Element, Fault> {
    let on_board =
        |board| element("os").child(element("type").with("arch", "x86_64").with("machine", board).text("hvm"));
    if firmware == Firmware::Bios {
        // i440FX starts sooner than Q35, and has room for 31 devices with no further controllers.
        return Ok(on_board("pc"));
    }
    if libvirt.lib_version()? >= FEATURES_SINCE {
        let no_secure_boot = element("feature").with("name", "secure-boot").with("enabled", "no");
        return Ok(on_board("q35").with("firmware", "efi").child(element("firmware").child(no_secure_boot)));
    }
    let capabilities =
        libvirt.domain_capabilities(None, Some("x86_64"), Some("q35"), Some(if kvm { "kvm" } else { "qemu" }), 0)?;
    let plain = xml::read(&capabilities, |root| {
        let mut loaders = xml::select(root, "os/loader/value").into_iter().filter_map(|value| value.text());
        loaders.find(|path| !SPECIAL_BUILDS.iter().any(|word| path.contains(word))).map(String::from)
    })?;
    let loader = plain.ok_or_else(|| Fault::failed("the host has no UEFI firmware; install the ovmf package"))?;
    Ok(on_board("q35").child(element("loader").with("readonly", "yes").with("type", "pflash").text(loader)))
}
