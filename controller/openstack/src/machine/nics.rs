//! A port for each NIC. It is made before the server, so that it has its address and groups from the first moment.

use super::comparison::Fix;
use super::{Job, Wish, state};
use crate::Result;
use crate::api::{Method, Tolerate};
use crate::compare::{Mismatches, canonical, set};
use crate::mark::{self, Marked, owned};
use crate::resources::{AddressPair, FloatingIp, Network, Port, Server};
use crate::survey::{Survey, by_name, name_of};
use crate::wait::Wait;
use serde_json::{Value, json};
use steading_driver::DriverError;
use steading_model::target::{Nic, Reference, nic::Attachment};

const PART: &str = "nic:";
/// Follows the NIC's name in the mark of an adopted port that is not filtered like the server's others.
const OWN_FILTER: &str = " own-filter";

fn nic_name(port: &Port) -> Option<&str> {
    port.part().strip_prefix(PART)?.split(' ').next()
}

fn keeps_own_filter(port: &Port) -> bool {
    port.part().contains(OWN_FILTER)
}

/// `groups` are the IDs of its server's.
pub fn has_own_filter(survey: &Survey, port: &Port, groups: &[String]) -> bool {
    let is_open = survey.networks.iter().any(|it| it.id == port.network_id && it.port_security_enabled == Some(false));
    !is_open && (port.security_groups.is_empty() || set(&port.security_groups) != set(groups))
}

/// In the order of its NICs. Nova does not tell that, so the one that leads outside is taken for the first.
pub fn attached_ports<'a>(survey: &'a Survey, server: &str) -> Vec<&'a Port> {
    let is_attached = |port: &&Port| port.device_id == server && port.device_owner.starts_with("compute:");
    let is_outside = |port: &Port| survey.networks.iter().any(|it| it.id == port.network_id && it.is_external);
    let mut ports: Vec<_> = survey.ports.iter().filter(is_attached).collect();
    ports.sort_by_key(|&it| (survey.floating_ip_of(&it.id).is_none(), !is_outside(it), &it.created_at, &it.id));
    ports
}

/// For a port that has no mark to say so.
pub(super) fn could_be(survey: &Survey, port: &Port, nic: &Nic) -> bool {
    network_of(survey, nic).is_ok_and(|network| network.id == port.network_id)
        && (nic.mac.is_empty() || nic.mac.eq_ignore_ascii_case(&port.mac_address))
}

/// Of two, one that is attached is the real one.
pub fn port_of<'a>(ports: &'a [Port], owner: &str, nic: &Nic) -> Option<&'a Port> {
    let all = owned(ports, owner).into_iter().filter(|port| nic_name(port) == Some(&nic.name));
    all.min_by_key(|port| port.device_id.is_empty())
}

pub fn is_on_own_network(nic: &Nic) -> bool {
    matches!(&nic.attachment, Some(Attachment::Network(network)) if !network.id.is_empty())
}

fn network_of<'a>(survey: &'a Survey, nic: &Nic) -> Result<&'a Network> {
    match &nic.attachment {
        Some(Attachment::Network(network)) => survey.network(network),
        _ => Err(DriverError::Failed("a server's NIC must be on a network, not a bridge".into())),
    }
}

fn key(nic: &Nic) -> String {
    if nic.name.is_empty() { "network".into() } else { format!("extra_nics.{}", nic.name) }
}

/// Those that are `found` may have MACs of their own.
fn pairs(nic: &Nic, found: &[AddressPair]) -> Value {
    let pair = |address: &String| match found.iter().find(|it| canonical(&it.ip_address) == canonical(address)) {
        Some(found) => json!(found),
        None => json!({"ip_address": address}),
    };
    nic.address_pairs.iter().map(pair).collect()
}

fn fixed_ips(nic: &Nic) -> Value {
    nic.addresses.iter().map(|address| json!({"ip_address": address.ip})).collect()
}

impl<'a> Wish<'a> {
    fn port_name(&self, nic: &Nic) -> String {
        format!("{}-{}", self.object.platform_name, nic.name).trim_end_matches('-').into()
    }

    fn groups(&self) -> Vec<Reference> {
        let named = &self.server.security_groups;
        if named.is_empty() { vec![by_name("default")] } else { named.clone() }
    }

    fn group_ids(&self, survey: &Survey) -> Result<Vec<String>> {
        self.groups().iter().map(|group| Ok(survey.security_group(group)?.id.clone())).collect()
    }

    /// The part in the mark of a port that is taken as it is.
    pub(super) fn adopted_part(&self, survey: &Survey, port: &Port, nic: &Nic) -> String {
        let is_own = has_own_filter(survey, port, &self.group_ids(survey).unwrap_or_default());
        format!("{PART}{}{}", nic.name, if is_own { OWN_FILTER } else { "" })
    }

    /// An adopted port loses its mark when its owner writes a new description.
    fn mark_again(&self, survey: &Survey, server: Option<&Server>, nic: &Nic) -> Option<Fix<'a>> {
        let ports = attached_ports(survey, &server.filter(|it| it.is_adopted())?.id);
        let port = ports.into_iter().find(|port| port.mark().is_none() && could_be(survey, port, nic))?;
        let description = mark::after(&port.description, &self.object.id, &self.adopted_part(survey, port, nic));
        Some(Fix::EditPort(port.id.clone(), json!({"description": description})))
    }

    /// With no server, what must be done before one is made.
    pub(super) fn compare_nics(&self, survey: &Survey, server: Option<&Server>, mismatches: &mut Mismatches<Fix<'a>>) {
        // A guest with first-boot data sets up its NICs only when it starts.
        let needs_restart = self.machine.cloud_init || self.machine.ignition;
        let real: Vec<_> = self.machine.nics.iter().map(|nic| port_of(&survey.ports, &self.object.id, nic)).collect();
        for port in owned(&survey.ports, &self.object.id).into_iter().filter(|port| !real.contains(&Some(port))) {
            let key = key(&Nic { name: nic_name(port).unwrap_or_default().into(), ..Default::default() });
            let difference =
                mismatches.add(key, survey.network_name(&port.network_id), "", Fix::DeletePort(port.clone()));
            difference.needs_restart = needs_restart && !port.device_id.is_empty();
        }
        for (nic, port) in self.machine.nics.iter().zip(real) {
            let Some(port) = port else {
                match self.mark_again(survey, server, nic) {
                    Some(fix) => mismatches.add(key(nic), "a port with no mark", nic.device(), fix),
                    None => mismatches.add(key(nic), "", nic.device(), Fix::AddPort(nic)),
                };
                continue;
            };
            // A name that has come to mean two networks is no reason to take a port away.
            let network = survey.networks.iter().find(|it| it.id == port.network_id);
            let has_moved = network_of(survey, nic).is_ok_and(|wanted| wanted.id != port.network_id);
            let has_new_mac = !nic.mac.is_empty() && !nic.mac.eq_ignore_ascii_case(&port.mac_address);
            if has_moved || has_new_mac {
                let (key, found, wanted) = match has_moved {
                    true => ("network", survey.network_name(&port.network_id), nic.device()),
                    false => ("mac", port.mac_address.as_str(), nic.mac.as_str()),
                };
                mismatches.add(nic.key(key), found, wanted, Fix::ReplacePort(port.clone(), nic)).needs_restart =
                    needs_restart;
                continue;
            }
            let found: Vec<_> = port.addresses().into_iter().map(canonical).collect();
            if nic.addresses.iter().any(|address| !found.contains(&canonical(&address.ip))) {
                let (wanted, fix) = (set(nic.addresses.iter().map(|it| &it.ip)), Fix::Readdress(port.id.clone(), nic));
                mismatches.add(nic.key("ip"), set(found), wanted, fix).needs_restart = needs_restart;
            }
            if network.is_some_and(|network| network.port_security_enabled != Some(false)) {
                self.compare_filters(survey, nic, port, mismatches);
            }
            if server.is_some_and(|server| port.device_id != server.id) {
                mismatches.add(key(nic), "detached", nic.device(), Fix::AttachPort(port.clone()));
            }
        }
    }

    fn compare_filters(&self, survey: &Survey, nic: &Nic, port: &Port, mismatches: &mut Mismatches<Fix<'a>>) {
        const GROUPS: &str = "openstack.security_groups";
        let is_open = port.port_security_enabled == Some(false);
        if is_open && keeps_own_filter(port) {
            return;
        }
        let has_other_groups = self.group_ids(survey).map(set).ok() != Some(set(&port.security_groups));
        if is_open || (has_other_groups && !keeps_own_filter(port)) {
            let names = port.security_groups.iter().map(|id| name_of(&survey.security_groups, id));
            let found = if is_open { "port security off".into() } else { set(names) };
            let wanted = set(self.groups().into_iter().map(|group| group.platform_name));
            mismatches.add(GROUPS, found, wanted, Fix::Secure(port.clone()));
        }
        let found = set(port.allowed_address_pairs.iter().map(|pair| canonical(&pair.ip_address)));
        let fix =
            Fix::EditPort(port.id.clone(), json!({"allowed_address_pairs": pairs(nic, &port.allowed_address_pairs)}));
        mismatches.check(nic.key("address_pairs"), found, set(nic.address_pairs.iter().map(|it| canonical(it))), fix);
    }
}

impl Job<'_> {
    /// A server must not be built wide open when its spec says otherwise.
    pub(super) fn check_filtered(&self, survey: &Survey) -> Result<()> {
        let is_open = |nic| network_of(survey, nic).is_ok_and(|network| network.port_security_enabled == Some(false));
        if !self.wish.server.security_groups.is_empty() && self.wish.machine.nics.iter().all(is_open) {
            return Err(DriverError::Failed(
                "none of its networks has port security, so the cloud would apply none of its `security_groups`; turn \
                 that on with `openstack network set --enable-port-security`, or leave the key out"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Nor may one seem to be filtered that was adopted wide open.
    pub(super) fn check_groups_apply(&self, survey: &Survey) -> Result<()> {
        let is_exempt = |nic| port_of(&survey.ports, self.id(), nic).is_some_and(keeps_own_filter);
        if !self.wish.server.security_groups.is_empty() && self.wish.machine.nics.iter().all(is_exempt) {
            return Err(DriverError::Failed(
                "its ports were adopted with no security group, so `security_groups` would not apply; leave the key \
                 out, or forget the machine, give its ports their groups, and import it again"
                    .into(),
            ));
        }
        Ok(())
    }

    pub(super) async fn create_port(&self, survey: &Survey, nic: &Nic) -> Result<Port> {
        let network = network_of(survey, nic)?;
        let mut fields = json!({
            "name": self.wish.port_name(nic),
            "description": mark::text(self.id(), &format!("{PART}{}", nic.name)),
            "network_id": network.id,
        });
        // On another project's network, even naming one of these is refused.
        if !nic.addresses.is_empty() {
            fields["fixed_ips"] = fixed_ips(nic);
        }
        if !nic.mac.is_empty() {
            fields["mac_address"] = json!(nic.mac);
        }
        let (is_filtered, has_groups) =
            (network.port_security_enabled != Some(false), !self.wish.server.security_groups.is_empty());
        if is_filtered && !nic.address_pairs.is_empty() {
            fields["allowed_address_pairs"] = pairs(nic, &[]);
        }
        if is_filtered && has_groups {
            fields["security_groups"] = json!(self.wish.group_ids(survey)?);
        } else if has_groups {
            self.step
                .remark(format!("network {} has port security off, so no security group applies on it", network.name));
        }
        Ok(self.cloud.api.create(fields).await?)
    }

    /// Neutron does not let a port give up an address that a floating one leads to.
    pub(super) async fn readdress_port(&self, survey: &Survey, port: &str, nic: &Nic) -> Result<()> {
        let api = &self.cloud.api;
        let floating = owned(&survey.floating_ips, self.id()).into_iter().find(|it| it.port_id == port);
        if let Some(address) = floating {
            api.update::<FloatingIp>(&address.id, json!({"port_id": null})).await?;
        }
        let edited = api.update::<Port>(port, json!({"fixed_ips": fixed_ips(nic)})).await;
        if let Some(address) = floating {
            api.update::<FloatingIp>(&address.id, json!({"port_id": port})).await?;
        }
        Ok(edited?)
    }

    pub(super) async fn secure_port(&self, survey: &Survey, port: &Port) -> Result<()> {
        let mut fields = json!({"security_groups": self.wish.group_ids(survey)?});
        if port.port_security_enabled == Some(false) {
            fields["port_security_enabled"] = json!(true);
        }
        Ok(self.cloud.api.update::<Port>(&port.id, fields).await?)
    }

    /// Fails if a server has the port. One that has gone may have left its ID on it.
    pub(super) async fn check_free(&self, port: &Port) -> Result<()> {
        if port.device_id.is_empty() {
            return Ok(());
        }
        match self.cloud.api.get::<Server>(&port.device_id).await? {
            None => Ok(()),
            Some(user) if user.is_soft_deleted() && user.belongs_to(self.id()) && self.wish.object.tombstone => {
                self.await_deletion(&user).await
            }
            Some(user) if user.is_soft_deleted() => Err(DriverError::Failed(format!(
                "the cloud is keeping the deleted server {id} with port {}; `openstack server restore {id}` brings it \
                 back, and `openstack server delete --force {id}` lets it go",
                port.name,
                id = user.id,
            ))),
            Some(user) if user.belongs_to(self.id()) => {
                Err(DriverError::Unavailable("a second server has appeared".into()))
            }
            Some(user) => Err(DriverError::InUse {
                name: format!("port {}", port.name),
                user: format!("server {}, which does not bear this machine's mark", user.name),
            }),
        }
    }

    pub(super) async fn free_port(&self, port: &Port) -> Result<()> {
        self.check_free(port).await?;
        if !port.device_id.is_empty() {
            self.cloud.api.update::<Port>(&port.id, json!({"device_id": "", "device_owner": ""})).await?;
        }
        Ok(())
    }

    pub(super) async fn attach_port(&self, server: &Server, port: &Port) -> Result<()> {
        self.free_port(port).await?;
        let body = json!({"interfaceAttachment": {"port_id": port.id}});
        self.cloud.api.act::<Server>(Method::POST, &server.id, "/os-interface", body).await.map_err(state::refusal)?;
        Ok(())
    }

    pub(super) async fn delete_port(&self, server: Option<&Server>, port: &Port) -> Result<()> {
        let api = &self.cloud.api;
        match server.filter(|server| server.id == port.device_id) {
            None => self.check_free(port).await?,
            Some(server) => {
                let part = format!("/os-interface/{}", port.id);
                let sent = api.act::<Server>(Method::DELETE, &server.id, &part, Value::Null).await.tolerate(&[404]);
                sent.map_err(state::refusal)?;
                let mut wait = Wait::within(self.step, format!("port {} to be detached", port.name));
                while api.get::<Port>(&port.id).await?.is_some_and(|port| port.device_id == server.id) {
                    wait.pause().await?;
                }
            }
        }
        Ok(api.delete::<Port>(&port.id).await?)
    }
}
