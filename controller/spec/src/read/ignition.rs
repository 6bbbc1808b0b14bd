//! A machine's `ignition`, and what it means for the machine's other keys.

use super::Reader;
use super::machines::Merged;
use super::networks::Networks;
use super::patches::Document;
use crate::first_boot::ignition::Config;
use crate::keys::FirstBoot;
use crate::places::Origin;
use crate::report::Mistake;
use crate::value;
use crate::yaml::Node;
use steading_model::spec::{Addressing, Machine, Mode};
use steading_model::target::{Flavour, Ready};

/// The account that Fedora CoreOS and Flatcar come with.
const USER: &str = "core";
/// The keys that ask for other first-boot data, or for none.
const RIVALS: [&str; 2] = ["cloud_init", "first_boot"];

#[derive(Clone)]
pub struct Ignition {
    document: Document,
    /// These two are known here only of text, and not of a template or a secret.
    is_installers: bool,
    why_untouched: Option<&'static str>,
}

fn layer_of(origin: &Origin, key: &str) -> Option<usize> {
    origin.written(key).filter(|(_, node)| !node.is_null()).map(|(layer, _)| layer)
}

/// Of `ignition` and its rivals, the one in the highest layer counts.
pub fn is_chosen(origin: &Origin) -> bool {
    layer_of(origin, "ignition").is_some_and(|own| RIVALS.iter().all(|key| layer_of(origin, key) <= Some(own)))
}

impl Reader<'_> {
    pub(super) fn ignition(&mut self, node: &Node) -> Option<Ignition> {
        let document = self.document(node)?;
        let config = value::as_str(self.documents.get(document.id)).and_then(|text| Config::parse(text).ok());
        let is_installers = config.as_ref().is_some_and(Config::is_installers);
        Some(Ignition { document, is_installers, why_untouched: config.and_then(|config| config.why_untouched()) })
    }

    pub(super) fn add_ignition(&mut self, merged: &Merged, networks: &Networks, machine: &mut Machine) {
        if let Some(node) = merged.own("ignition").filter(|_| merged.runs_talos()) {
            let mistake = Mistake::new("`ignition` is not for a member of a Talos cluster");
            self.report.add(node.span, mistake.help("remove it; `talos_patches` changes a member's config"));
        }
        let settings = &merged.settings;
        let Some(ignition) = settings.ignition.given().filter(|_| merged.first_boot == Some(FirstBoot::Ignition))
        else {
            return;
        };
        for key in
            RIVALS.into_iter().filter(|key| layer_of(&merged.origin, key) == layer_of(&merged.origin, "ignition"))
        {
            let mistake = Mistake::new(format!("`{key}` and `ignition` cannot both be given"));
            self.report.add(merged.origin.locate(key), mistake.help("keep the one that the image reads"));
        }
        if let Some((node, why)) = merged.own("ssh_keys").zip(ignition.why_untouched) {
            let mistake =
                Mistake::new(format!("`ssh_keys` would have no effect: the config is passed on as it is, {why}"));
            let help =
                if ignition.is_installers { "use `sshKey` in install-config.yaml" } else { "put them in the config" };
            self.report.add(node.span, mistake.help(help));
        }
        if merged.draft.is_stand_in {
            return;
        }
        machine.ignition = Some(self.publish(&ignition.document, "ignition".into()));
        machine.ignition_ssh_keys = settings.ssh_keys.value().map(|id| self.documents.publish(id));

        let is_installers = ignition.is_installers || merged.flavour == Some(Flavour::Okd);
        let is_untouched = is_installers || ignition.why_untouched.is_some();
        let user = machine.user.take().filter(|_| !is_untouched || merged.own("user").is_some());
        machine.user = Some(user.unwrap_or_else(|| USER.into()));
        // Ignition has ended before the SSH server starts. An OpenShift node gets that far only once its cluster does.
        machine.set_ready(match settings.ready.value() {
            Some(ready) => ready.min(Ready::Ssh),
            None if !is_installers && is_findable(machine, networks) => Ready::Ssh,
            None => Ready::Started,
        });
    }
}

/// Fedora CoreOS has no guest agent to tell an address that somebody else's DHCP server gave it.
fn is_findable(machine: &Machine, networks: &Networks) -> bool {
    machine.nics.first().filter(|nic| nic.addressing() != Addressing::None).is_some_and(|nic| {
        let allocates = networks.by_name.get(&nic.network).is_some_and(|network| {
            let has_range = nic.addressing() == Addressing::Auto && network.ipv4.range.is_some();
            has_range || matches!(network.mode, Mode::Nat | Mode::Private)
        });
        allocates || !nic.addresses.is_empty()
    })
}
