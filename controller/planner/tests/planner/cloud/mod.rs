//! Sites that are OpenStack regions.

mod clusters;
mod networks;
mod servers;
mod sites;
mod stories;

use crate::lab::{Lab, storage};
use steading_model::inventory::{Flavor, GlanceImage, Group, Inventory, Network, Region, Storage};
use steading_model::target::{CloudLogin, Object, Server};
use steading_model::{GIB, MIB, cloud_host};

pub const ONE: &str = "lab/one";

pub fn login() -> CloudLogin {
    CloudLogin { auth_url: "https://keystone.example.net/v3".into(), password: "hunter2".into(), ..Default::default() }
}

/// A spec with the site `one`, whose machines are on the network `public`. `rest` may declare others.
pub fn cloud(machines: &str, rest: &str) -> String {
    let networks = if rest.contains("networks:") { "" } else { "networks: {public: {mode: existing, name: Ext-Net}}" };
    format!(
        "images: {{os: {{glance: debian}}, file: os.img}}\n\
         sites: {{one: {{openstack: {{cloud: lab}}}}, two: {{openstack: {{cloud: lab}}}}}}\n\
         {networks}\n{rest}\nmachines: {{{machines}}}"
    )
}

/// The one machine `web`.
pub fn web(settings: &str) -> String {
    cloud(&format!("web: {{site: one, {settings}}}"), "")
}

pub fn region() -> Lab {
    Lab::default().with_cloud("one")
}

pub fn applied(body: &str) -> Lab {
    let mut lab = region();
    lab.apply(body);
    lab
}

pub fn image(id: &str, name: &str, created: i64) -> GlanceImage {
    GlanceImage { id: id.into(), name: name.into(), created, ..Default::default() }
}

pub fn group(id: &str, name: &str) -> Group {
    Group { id: id.into(), platform_name: name.into(), differences: Vec::new() }
}

pub fn network(id: &str, name: &str, gateway: &str) -> Network {
    Network {
        id: id.into(),
        platform_name: name.into(),
        active: true,
        gateways: vec![gateway.into()],
        ..Default::default()
    }
}

impl Lab {
    /// It has three flavors, the image `debian`, volumes, and another project's external network `Ext-Net`.
    pub fn with_cloud(mut self, site: &str) -> Self {
        let flavor = |name: &str, cpus, memory: u64, disk: u64| Flavor {
            id: format!("id-{name}"),
            name: name.into(),
            cpus,
            memory: memory * MIB,
            disk: disk * GIB,
        };
        let region = Region {
            project_id: "p1".into(),
            name: site.to_uppercase(),
            services: [("volumev3".into(), "https://cinder.example.net".into())].into(),
            security_groups: vec![group("id-default", "default")],
            flavors: vec![flavor("d2-8", 4, 8000, 50), flavor("d2-2", 1, 2000, 25), flavor("r2-30", 2, 30_000, 50)],
            images: vec![image("image-1", "debian", 1), image("image-talos", "talos", 1)],
            availability_zones: vec!["nova".into()],
            ..Default::default()
        };
        let inventory = Inventory {
            networks: vec![Network { external: true, foreign: true, ..network("id-ext", "Ext-Net", "203.0.113.1/24") }],
            storages: vec![Storage { usual: true, ..storage("", "classic", "") }, storage("", "fast", "")],
            region: Some(region),
            ..Default::default()
        };
        self.inventories.insert(cloud_host("lab", site), Ok(inventory));
        self
    }

    pub fn region(&mut self) -> &mut Region {
        self.host(ONE).region.as_mut().unwrap()
    }

    pub fn server(&self, name: &str) -> Server {
        self.machine(name).server.unwrap()
    }
}

/// Where the cloud lists things of the object's kind, if it is a group.
pub fn groups_like<'i>(object: &Object, seen: &'i mut Inventory) -> Option<&'i mut Vec<Group>> {
    let region = seen.region.as_mut()?;
    match object.kind() {
        "security_group" => Some(&mut region.security_groups),
        "server_group" => Some(&mut region.server_groups),
        _ => None,
    }
}
