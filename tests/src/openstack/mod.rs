//! A new project in the real OpenStack of `tests/lab/openstack`, which must be up in `STEADING_TEST_OPENSTACK`.

mod api;
mod relay;

pub use api::{Admin, REGIONS, Service};

use crate::{Host, Outcome, wait_until};
use api::{beside_lab, folder, keystone};
use relay::Relay;
use serde_json::{Value, json};
use std::sync::Arc;
use tempfile::TempDir;

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/openstack.d/lab_client.py");

/// A spec of stack `s`, whose machines are servers on Ext-Net in site `one`, which is RegionOne.
pub fn spec(rest: &str) -> String {
    format!(
        "version: 1\nname: s\nsites: {{one: {{openstack: {{cloud: lab, region: RegionOne}}}}}}\n\
         images: {{os: {{glance: talos}}}}\n\
         defaults: {{site: one, image: os, network: public, ready: started, openstack: {{flavor: d2-2}}}}\n\
         networks:\n  public: {{mode: existing, name: Ext-Net}}\n{rest}\n"
    )
}

/// Its one user has the member role. In `clouds.yaml` it is `lab`.
pub struct Project {
    pub id: String,
    pub password: String,
    name: String,
    user: String,
    home: TempDir,
    relay: Arc<Relay>,
}

impl Project {
    #[track_caller]
    pub fn for_hosts(hosts: &[&Host<'_>]) -> Self {
        let home = tempfile::Builder::new().prefix("test-").tempdir().unwrap();
        let name = home.path().file_name().unwrap().to_str().unwrap().to_owned();
        let (mut admin, keystone, password) = (Admin::log_in(), keystone(), format!("password-of-{name}"));
        let id_in = |made: &Value| made["id"].as_str().unwrap().to_owned();
        let id =
            id_in(&admin.call("POST", &format!("{keystone}/projects"), json!({"project": {"name": name}}))["project"]);
        let user = json!({"user": {"name": name, "password": password}});
        let user = id_in(&admin.call("POST", &format!("{keystone}/users"), user)["user"]);
        let role = id_in(&admin.call("GET", &format!("{keystone}/roles?name=member"), Value::Null)["roles"][0]);
        admin.call("PUT", &format!("{keystone}/projects/{id}/users/{user}/roles/{role}"), Value::Null);
        let project = Self { id, password, name, user, home, relay: Arc::default() };
        std::fs::write(project.home.path().join("clouds.yaml"), project.clouds_yaml()).unwrap();
        for host in hosts {
            project.relay.listen_on(host);
            host.write("clouds.yaml", project.clouds_yaml());
        }
        project
    }

    pub fn clouds_yaml(&self) -> String {
        let auth = json!({"username": self.name, "password": self.password, "project_name": self.name,
                          "user_domain_name": "Default", "project_domain_name": "Default"});
        Self::clouds_yaml_with("password", auth)
    }

    pub fn clouds_yaml_with(auth_type: &str, mut auth: Value) -> String {
        auth["auth_url"] = keystone().into();
        json!({"clouds": {"lab": {"auth_type": auth_type, "auth": auth, "regions": REGIONS}}}).to_string()
    }

    /// The old one's tokens end with it. The hosts' files are left as they are.
    #[track_caller]
    pub fn change_password(&mut self) {
        self.password = format!("new-{}", self.password.replace("-of-", "-for-"));
        let user = json!({"user": {"password": self.password}});
        Admin::log_in().call("PATCH", &format!("{}/users/{}", keystone(), self.user), user);
        std::fs::write(self.home.path().join("clouds.yaml"), self.clouds_yaml()).unwrap();
    }

    /// Nova's, in RegionOne, such as `{"instances": 2}`. A new project has the defaults: 10 servers and 20 cores.
    #[track_caller]
    pub fn set_quotas(&self, quotas: Value) {
        let url = Service::Nova.url(REGIONS[0], &format!("v2.1/os-quota-sets/{}", self.id));
        Admin::log_in().call("PUT", &url, json!({"quota_set": quotas}));
    }

    /// What each of these commands of the official client prints. It is slow to start, so give it many at once.
    #[track_caller]
    pub fn client(&self, commands: &[impl AsRef<str>]) -> Vec<String> {
        let mut python = beside_lab(&format!("{}/venv/bin/python", folder()));
        python.arg(CLIENT).args(commands.iter().map(AsRef::as_ref)).current_dir(self.home.path());
        python.env("HOME", self.home.path()).env("OS_CLOUD", "lab").env("PYTHONWARNINGS", "ignore");
        serde_json::from_value(Outcome::from(python.output().unwrap()).json()).unwrap()
    }

    /// The same for commands that take `--format`.
    #[track_caller]
    pub fn show<const N: usize>(&self, commands: [&str; N]) -> [Value; N] {
        let printed = self.client(&commands.map(|command| format!("{command} --format json")));
        std::array::from_fn(|index| serde_json::from_str(&printed[index]).unwrap())
    }

    /// A line for everything that the project has in those regions, as the official client lists it. Neutron makes the
    /// group `default` at the first look.
    #[track_caller]
    pub fn contents(&self, regions: &[&str]) -> Vec<String> {
        let lists = [
            "server list --no-name-lookup -c ID -c Name -c Status -c Networks",
            "server group list",
            "security group list",
            "security group rule list",
            "network list --internal",
            "port list -c ID -c Name -c 'Fixed IP Addresses'",
            "router list",
            "floating ip list",
            "volume list",
            "image list --private",
            "image list --shared",
        ];
        let in_region = |region| lists.map(|list| format!("--os-region-name {region} {list} --format value"));
        let printed = self.client(&regions.iter().flat_map(in_region).collect::<Vec<_>>());
        let mut lines: Vec<_> = printed.iter().flat_map(|list| list.lines()).map(String::from).collect();
        lines.sort();
        lines
    }

    /// Quick, and with user data, since it asks as the administrator. Sorted by name.
    #[track_caller]
    pub fn servers(&self, region: &str) -> Vec<Value> {
        let (mut admin, mut listed) = (Admin::log_in(), None);
        wait_until("the servers are listed", || {
            listed = admin.servers(region, &self.id);
            listed.is_some()
        });
        let mut servers = listed.unwrap();
        servers.sort_by_key(|server| server["name"].to_string());
        servers
    }

    /// For the hosts, until this is called with `true`.
    pub fn set_reachable(&self, is_reachable: bool) {
        self.relay.set(|switches| switches.is_cut = !is_reachable);
    }

    /// The hosts' requests that begin so, such as with `POST /v2.1/servers `, stay on their way until this is `None`.
    pub fn hold(&self, start: Option<&'static str>) {
        self.relay.set(|switches| switches.hold = start);
    }

    /// How many of the hosts' requests have begun so.
    pub fn requests(&self, start: &str) -> usize {
        self.relay.switches().requests.iter().filter(|line| line.starts_with(start)).count()
    }
}

impl Drop for Project {
    /// Servers would fill the lab's hypervisors. Whatever else a test leaves is in nobody's way.
    fn drop(&mut self) {
        self.relay.end();
        let mut admin = Admin::log_in();
        for region in REGIONS {
            for server in admin.servers(region, &self.id).unwrap_or_default() {
                let url = Service::Nova.url(region, &format!("v2.1/servers/{}", server["id"].as_str().unwrap()));
                admin.request("DELETE", &url, &Value::Null);
            }
        }
    }
}
