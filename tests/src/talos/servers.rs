//! Powers simulated nodes from the servers of an OpenStack project, with their user data.

use super::hypervisors::{Hypervisor, Vm};
use crate::openstack::{Admin, Project, REGIONS, Service};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use steading_talos_sim::{Machine, Release, Seed};

/// A listing costs Nova a tenth of a second.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// What the lab's own image, which is all zeros, stands for.
const STOCK_VERSION: &str = "v1.12.6";

/// Each with its region.
pub struct Servers(Arc<Mutex<Vec<(&'static str, Value)>>>);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn public_port(server: &Value) -> &Value {
    &server["addresses"]["Ext-Net"][0]
}

impl Servers {
    pub fn of(project: &Project) -> Self {
        let (servers, project) = (Arc::new(Mutex::new(Vec::new())), project.id.clone());
        let watched = Arc::downgrade(&servers);
        std::thread::spawn(move || {
            let mut admin = Admin::log_in();
            while let Some(known) = watched.upgrade() {
                let listed = REGIONS
                    .map(|region| Some(admin.servers(region, &project)?.into_iter().map(move |it| (region, it))));
                if listed.iter().all(Option::is_some) {
                    *known.lock().unwrap() = listed.into_iter().flatten().flatten().collect();
                }
                std::thread::sleep(LOOK_INTERVAL);
            }
        });
        Self(servers)
    }
}

impl Hypervisor for Servers {
    fn vms(&self) -> Vec<Vm> {
        let describe = |(_, server): &(_, Value)| Vm {
            name: text(&server["name"]).into(),
            identity: text(&server["id"]).into(),
            mac: text(&public_port(server)["OS-EXT-IPS-MAC:mac_addr"]).into(),
            run: (server["status"] == "ACTIVE" && !public_port(server).is_null()).then(String::new),
        };
        let servers = self.0.lock().unwrap();
        servers.iter().filter(|(_, server)| server["OS-EXT-SRV-ATTR:user_data"].is_string()).map(describe).collect()
    }

    fn machine(&self, vm: &Vm) -> Option<Machine> {
        let (region, server) = self.0.lock().unwrap().iter().find(|(_, it)| it["id"] == vm.identity)?.clone();
        let image = Service::Glance.url(region, &format!("v2/images/{}/file", text(&server["image"]["id"])));
        let disk = Admin::log_in().request("GET", &image, &Value::Null).stdout;
        let stock = Machine::of(STOCK_VERSION).release;
        let user_data = BASE64_STANDARD.decode(text(&server["OS-EXT-SRV-ATTR:user_data"])).ok()?;
        let seed = Seed {
            user_data: String::from_utf8(user_data).ok()?,
            meta_data: json!({"hostname": server["OS-EXT-SRV-ATTR:hostname"]}).to_string(),
            network_config: "{}".into(),
        };
        Some(Machine {
            release: Release::on_disk(&disk[..disk.len().min(Release::HEAD)]).unwrap_or(stock),
            seed: Some(seed),
            mac: vm.mac.clone(),
            lease: text(&public_port(&server)["addr"]).parse().ok(),
        })
    }

    fn halt(&self, vm: &Vm) {
        let region = self.0.lock().unwrap().iter().find(|(_, it)| it["id"] == vm.identity).map(|(region, _)| *region);
        if let Some(region) = region {
            let url = Service::Nova.url(region, &format!("v2.1/servers/{}/action", vm.identity));
            Admin::log_in().request("POST", &url, &json!({"os-stop": null}));
        }
    }
}
