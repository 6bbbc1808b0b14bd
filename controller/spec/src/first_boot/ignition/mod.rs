//! A machine's Ignition config: the user's, with a login, a host name and addresses added where that is safe.

mod additions;
mod config;
mod network;

pub(crate) use config::Config;

use super::template::Budget;
use super::{Renderer, as_written};
use crate::report::Mistake;
use crate::value;
use steading_model::spec::{Content, Machine, Mode};
use steading_model::target::{Flavour, Nic};

/// The key at fault, and what is wrong with it.
type Fault = (String, Mistake);

impl Renderer<'_> {
    pub(super) fn ignition(&self, content: &Content, machine: &Machine, user: &str) -> Result<String, Fault> {
        let in_config = |why: Mistake| ("ignition".to_owned(), as_written(why.within(self.title(content))));
        let filled = self.content(content, Some(machine)).map_err(|why| ("ignition".to_owned(), why))?;
        let config = match Config::parse(&filled.text) {
            Ok(config) => config,
            // A secret may be the whole config, or any part of a template's text.
            Err(_) if filled.has_stand_ins && !self.document(content.document).is_ok_and(value::is_map) => {
                return Ok(filled.text + "\n");
            }
            Err(why) => return Err(in_config(why)),
        };
        let nics = self.nics_to_set_up(machine);
        if let Some(why) = why_untouched(&config, machine) {
            self.check_needs_no_address(machine, &nics, why)?;
            return Ok(config.into_text());
        }
        let keys = self.keys(machine.ignition_ssh_keys, machine, &mut Budget::default());
        let keys = keys.map_err(|why| ("ssh_keys".to_owned(), why))?;
        let profiles = if config.sets_up_network() { Vec::new() } else { network::profiles(&nics)? };
        additions::add(config.json, &machine.hostname, (user, &keys), profiles).map_err(in_config)
    }

    /// Whether it is Steading that writes the machine's static addresses into its Ignition config.
    pub fn adds_addresses(&self, machine: &Machine) -> bool {
        let filled = machine.ignition.as_ref().and_then(|content| self.content(content, Some(machine)).ok());
        let config = filled.and_then(|filled| Config::parse(&filled.text).ok());
        config.is_some_and(|config| why_untouched(&config, machine).is_none() && !config.sets_up_network())
    }

    fn mode_of(&self, machine: &Machine, nic: &Nic) -> Option<Mode> {
        let own = machine.nics.iter().find(|own| own.name == nic.name)?;
        Some(self.spec.networks.get(&own.network)?.mode())
    }

    /// On a cloud's own networks that is the cloud's business.
    fn nics_to_set_up(&self, machine: &Machine) -> Vec<&Nic> {
        let is_server = machine.site.as_ref().is_some_and(|site| self.spec.clouds.contains_key(site));
        let nics = self.nics.get(&machine.name).into_iter().flatten();
        nics.filter(|nic| !is_server || self.mode_of(machine, nic) == Some(Mode::Private)).collect()
    }

    /// With a `mac` of the user's choice on a network of theirs, their DHCP server is taken to reserve the address.
    fn check_needs_no_address(&self, machine: &Machine, nics: &[&Nic], why: &str) -> Result<(), Fault> {
        for nic in nics.iter().filter(|nic| !nic.dhcp) {
            let Some(address) = nic.addresses.first() else { continue };
            let has_own_mac = machine.nics.iter().any(|own| own.name == nic.name && own.mac.is_some());
            let help = match self.mode_of(machine, nic) {
                Some(Mode::Nat | Mode::Private) => "turn the network's `dhcp` on",
                _ if has_own_mac => continue,
                _ => "give the machine a `mac`, and reserve the address for that on the network's DHCP server",
            };
            let message =
                format!("nothing can give {} to this machine: its config is passed on as it is, {why}", address.ip);
            return Err((nic.key("ip"), Mistake::new(message).help(help)));
        }
        Ok(())
    }
}

fn why_untouched(config: &Config, machine: &Machine) -> Option<&'static str> {
    let is_okd_node = machine.flavour == Some(Flavour::Okd.into());
    is_okd_node.then_some(config::INSTALLERS).or_else(|| config.why_untouched())
}
