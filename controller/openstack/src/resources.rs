//! The cloud's things, with the fields that matter here.

use crate::api::{Resource, Service};
use crate::mark::{self, Described, Mark, Marked};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The fields of a part of an answer. Any may be left out.
macro_rules! record {
    ($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? }) => {
        #[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type),*
        }
    };
}

macro_rules! resource {
    ($name:ident, $service:ident, $path:literal, $one:literal, $many:literal $(, $constant:ident: $kind:ty = $value:expr)*) => {
        impl Resource for $name {
            const SERVICE: Service = Service::$service;
            const PATH: &str = $path;
            const ONE: &str = $one;
            const MANY: &str = $many;
            $(const $constant: $kind = $value;)*
        }
    };
}

/// A thing of Neutron's or Octavia's, whose mark ends its description.
macro_rules! described {
    ($name:ident, $service:ident, $path:literal, $one:literal, $many:literal { $($field:ident: $type:ty),* $(,)? } $($by_id:ident)?) => {
        record!($name { id: String, name: String, description: String, created_at: String, project_id: String, $($field: $type),* });
        resource!($name, $service, $path, $one, $many, FIELDS: &[&str] = match Service::$service {
            Service::Network => &["id", "name", "description", "created_at", "project_id", $(stringify!($field)),*],
            _ => &[],
        });
        marked!($name, created_at, |it| mark::parse(mark::split(&it.description).1) $(, $by_id)?);
    };
}

macro_rules! marked {
    ($name:ident, $created:ident, |$it:ident| $mark:expr $(, $by_id:ident)?) => {
        impl Marked for $name {
            $(const $by_id: bool = true;)?

            fn id(&self) -> &str {
                &self.id
            }
            fn name(&self) -> &str {
                &self.name
            }
            fn created(&self) -> &str {
                &self.$created
            }
            fn mark(&self) -> Option<Mark<'_>> {
                let $it = self;
                $mark.filter(|mark| !Self::GOES_BY_ID || mark.is_valid_on(&self.id))
            }
        }
    };
}

macro_rules! markable {
    ($($name:ident),*) => {
        $(impl Described for $name {
            fn description(&self) -> &str {
                &self.description
            }
        })*
    };
}

markable!(Network, Subnet, Port, Router, SecurityGroup, Balancer);

record!(Link { id: String });

record!(Network {
    id: String,
    name: String,
    description: String,
    created_at: String,
    project_id: String,
    admin_state_up: bool,
    shared: bool,
    port_security_enabled: Option<bool>,
    #[serde(rename = "router:external")]
    is_external: bool,
});
resource!(Network, Network, "networks", "network", "networks", FIELDS: &[&str] = &[
    "id", "name", "description", "created_at", "project_id", "admin_state_up", "port_security_enabled", "router:external",
    "shared",
]);
marked!(Network, created_at, |it| mark::parse(mark::split(&it.description).1), GOES_BY_ID);

described!(Subnet, Network, "subnets", "subnet", "subnets" {
    network_id: String,
    cidr: String,
    gateway_ip: String,
    enable_dhcp: bool,
    dns_nameservers: Vec<String>,
    host_routes: Vec<HostRoute>,
});
record!(HostRoute { destination: String, nexthop: String });

described!(Port, Network, "ports", "port", "ports" {
    network_id: String,
    mac_address: String,
    device_id: String,
    device_owner: String,
    fixed_ips: Vec<FixedIp>,
    security_groups: Vec<String>,
    allowed_address_pairs: Vec<AddressPair>,
    port_security_enabled: Option<bool>,
});
record!(FixedIp { subnet_id: String, ip_address: String });
record!(AddressPair { ip_address: String, mac_address: String });

impl Port {
    /// IPv4 first.
    pub fn addresses(&self) -> Vec<&str> {
        let mut addresses: Vec<_> = self.fixed_ips.iter().map(|it| it.ip_address.as_str()).collect();
        addresses.sort_by_key(|address| address.contains(':'));
        addresses
    }
}

described!(Router, Network, "routers", "router", "routers" { external_gateway_info: Gateway, routes: Vec<HostRoute> });
record!(Gateway { network_id: String });

described!(FloatingIp, Network, "floatingips", "floatingip", "floatingips" {
    floating_ip_address: String,
    floating_network_id: String,
    port_id: String,
    fixed_ip_address: String,
});

impl Described for FloatingIp {
    fn description(&self) -> &str {
        &self.description
    }

    /// Some releases take an update that names no port for one that detaches it.
    fn with_description(&self, description: &str) -> Value {
        match self.port_id.as_str() {
            "" => json!({"description": description, "port_id": null}),
            port => json!({"description": description, "port_id": port, "fixed_ip_address": self.fixed_ip_address}),
        }
    }
}

described!(SecurityGroup, Network, "security-groups", "security_group", "security_groups" {
    security_group_rules: Vec<Rule>,
} GOES_BY_ID);
record!(Rule {
    id: String,
    direction: String,
    ethertype: String,
    // A name, or a number in either form.
    protocol: Value,
    port_range_min: Option<u32>,
    port_range_max: Option<u32>,
    remote_ip_prefix: String,
    remote_group_id: String,
    remote_address_group_id: String,
});
resource!(Rule, Network, "security-group-rules", "security_group_rule", "security_group_rules");

record!(Server {
    id: String,
    name: String,
    created: String,
    status: String,
    description: String,
    tags: Vec<String>,
    metadata: BTreeMap<String, String>,
    flavor: ServerFlavor,
    // An empty string if it boots from a volume.
    image: Value,
    fault: Fault,
    key_name: String,
    locked: bool,
    // `True`, or empty.
    config_drive: Value,
    // Empty until it has been given a hypervisor.
    #[serde(rename = "hostId")]
    host: String,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: String,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task: String,
    #[serde(rename = "OS-SRV-USG:launched_at")]
    launched: String,
    #[serde(rename = "os-extended-volumes:volumes_attached")]
    volumes: Vec<ServerVolume>,
});
resource!(Server, Compute, "servers", "server", "servers", DETAIL: &str = "/detail");
marked!(Server, created, |it| { mark::parse(it.metadata.get(mark::KEY)?).filter(|mark| mark.is_valid_on(&it.id)) });
// Before microversion 2.47 it has the ID, and since then the rest.
record!(ServerFlavor { id: String, original_name: String, vcpus: u32, ram: u64, disk: u64 });
record!(Fault { message: String });
record!(ServerVolume { id: String, delete_on_termination: Option<bool> });

// Far cheaper for Nova to list than whole servers.
record!(ServerName { id: String, name: String });
resource!(ServerName, Compute, "servers", "server", "servers");

// Before microversion 2.64 it has `policies`.
record!(ServerGroup { id: String, name: String, policy: String, policies: Vec<String>, rules: Value, members: Vec<String> });
resource!(ServerGroup, Compute, "os-server-groups", "server_group", "server_groups", PAGES_BY_OFFSET: bool = true);
marked!(ServerGroup, id, |it| mark::parse(mark::split(&it.name).1), GOES_BY_ID);

record!(Flavor {
    id: String,
    name: String,
    vcpus: u32,
    ram: u64,
    disk: u64,
    #[serde(rename = "OS-FLV-DISABLED:disabled")]
    is_disabled: bool,
});
resource!(Flavor, Compute, "flavors", "flavor", "flavors", DETAIL: &str = "/detail");

record!(Image {
    id: String,
    name: String,
    status: String,
    owner: String,
    created_at: String,
    min_disk: u64,
    min_ram: u64,
    size: u64,
    virtual_size: u64,
    steading_mark: String,
});
resource!(Image, Image, "images", "", "images");
marked!(Image, created_at, |it| mark::parse(&it.steading_mark));

record!(Volume {
    id: String,
    name: String,
    created_at: String,
    status: String,
    size: u64,
    volume_type: String,
    bootable: String,
    metadata: BTreeMap<String, String>,
    volume_image_metadata: ImageOrigin,
    attachments: Vec<Attachment>,
});
resource!(Volume, Volume, "volumes", "volume", "volumes", DETAIL: &str = "/detail");
/// Holds the volume's own ID. One that is restored from a backup has the mark of the original, but another ID.
pub const BINDING: &str = "steading:volume";
marked!(Volume, created_at, |it| {
    mark::parse(it.metadata.get(mark::KEY)?).filter(|_| it.metadata.get(BINDING).is_none_or(|id| *id == it.id))
});
record!(ImageOrigin { image_id: String });
record!(Attachment { server_id: String, device: String });

record!(VolumeType { id: String, name: String });
resource!(VolumeType, Volume, "types", "volume_type", "volume_types");

described!(Balancer, Balancer, "lbaas/loadbalancers", "loadbalancer", "loadbalancers" {
    provisioning_status: String,
    vip_address: String,
    vip_port_id: String,
    vip_subnet_id: String,
    vip_network_id: String,
    listeners: Vec<Link>,
    pools: Vec<Link>,
});
record!(Listener { id: String, protocol: String, protocol_port: u32, default_pool_id: String });
resource!(Listener, Balancer, "lbaas/listeners", "listener", "listeners");
record!(Pool { id: String, healthmonitor_id: String });
resource!(Pool, Balancer, "lbaas/pools", "pool", "pools");
record!(Monitor { id: String, r#type: String, url_path: String });
resource!(Monitor, Balancer, "lbaas/healthmonitors", "healthmonitor", "healthmonitors");
record!(Member { address: String, protocol_port: u32, provisioning_status: String });
resource!(Member, Balancer, "lbaas/pools", "member", "members");
