//! What in a member's config follows from where it is.

use super::setup::Setup;
use crate::kubernetes::{reach, vip};
use std::net::{IpAddr, SocketAddr};
use steading_model::spec::{Machine, Spec};
use steading_model::target::Role;
use steading_talos_config::{CloudController, Platform};

const API_PORT: u16 = 6443;
const REGION_LABEL: &str = "topology.kubernetes.io/region";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Where a member is. Offline it may be in no site yet.
#[derive(Clone, Copy)]
pub(super) struct Place<'p> {
    pub site: &'p str,
    /// Set in OpenStack, and only there.
    pub region: Option<&'p str>,
    /// Its cluster has members in other sites too.
    pub is_one_of_several: bool,
    /// Its cluster knows it by the spec's `hostname` already.
    pub has_its_hostname: bool,
    pub is_adopted: bool,
}

pub(super) struct Seat {
    pub platform: Platform,
    pub hostname: String,
    pub endpoint: String,
    pub vip: Option<IpAddr>,
    pub peer_nic: usize,
    pub labels: Vec<(String, String)>,
    pub cloud_controller: CloudController,
    /// Its config says nothing of where it is but what its patches do.
    pub is_adopted: bool,
}

impl Seat {
    pub fn new(stack: &Spec, setup: &Setup<'_>, machine: &Machine, place: Place<'_>) -> Self {
        let cloud_controller = match (&setup.spec.cloud_controller, place.region) {
            (None, _) => CloudController::None,
            (Some(_), Some(_)) => CloudController::Manages,
            (Some(_), None) => CloudController::Elsewhere,
        };
        let is_managed = cloud_controller == CloudController::Manages;
        let vip = vip::all(setup.spec).find(|vip| vip.site.is_none_or(|site| site == place.site));
        // A control plane asks its own API server, and could not join by a VIP that only it would hold.
        let nearest = vip.filter(|vip| vip.site.is_some() && machine.role() == Role::Worker);
        // A cloud controller knows the availability zone, and sets the same region.
        let labels = [
            (REGION_LABEL, place.region.unwrap_or(place.site)),
            (ZONE_LABEL, if is_managed { "" } else { place.site }),
        ];
        let labels = labels
            .into_iter()
            .filter(|(_, value)| !value.is_empty() && (place.is_one_of_several || place.region.is_some()));
        Self {
            platform: if place.region.is_some() { Platform::OpenStack } else { Platform::NoCloud },
            // A cloud controller finds a node's server by the node's name.
            hostname: match is_managed && machine.hostname == machine.name && !place.has_its_hostname {
                true => format!("{}{}", stack.prefix, machine.name),
                false => machine.hostname.clone(),
            },
            endpoint: nearest
                .map_or(setup.endpoint.into(), |vip| format!("https://{}", SocketAddr::new(vip.address, API_PORT))),
            vip: vip.map(|vip| vip.address),
            peer_nic: reach::peer_nic(stack, machine),
            labels: labels.map(|(key, value)| (key.into(), label_value(value))).collect(),
            cloud_controller,
            is_adopted: place.is_adopted,
        }
    }
}

/// A cloud may call its regions anything.
fn label_value(text: &str) -> String {
    let safe: String =
        text.chars().map(|c| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' }).take(63).collect();
    safe.trim_matches(|c: char| !c.is_ascii_alphanumeric()).into()
}
