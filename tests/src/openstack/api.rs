//! The lab's APIs as its administrator, for what a project's member can neither do nor see.

use crate::{Outcome, from_runner, wait_until};
use serde_json::{Value, json};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::Duration;

pub const REGIONS: [&str; 2] = ["RegionOne", "RegionTwo"];

/// Each is the last digit of its port.
#[derive(Clone, Copy)]
pub enum Service {
    Nova = 1,
    Neutron = 2,
    Glance = 3,
    Cinder = 5,
    Octavia = 6,
}

pub fn folder() -> String {
    from_runner("STEADING_TEST_OPENSTACK")
}

/// Keystone's. The others follow from it.
pub static PORT: LazyLock<u16> = LazyLock::new(|| {
    let clouds = std::fs::read_to_string(format!("{}/run/clouds.yaml", folder())).expect("the OpenStack lab is not up");
    clouds.split("127.0.0.1:").nth(1).and_then(|rest| rest.split('/').next()?.parse().ok()).unwrap()
});

pub fn keystone() -> String {
    format!("http://127.0.0.1:{}/v3", *PORT)
}

impl Service {
    pub fn port(self, region: &str) -> u16 {
        *PORT + 10 * (1 + REGIONS.iter().position(|it| *it == region).unwrap() as u16) + self as u16
    }

    pub fn url(self, region: &str, path: &str) -> String {
        format!("http://127.0.0.1:{}/{path}", self.port(region))
    }
}

/// That of the lab's loopback. A test's own thread may have moved to a host's.
pub fn lab_network() -> String {
    format!("/proc/{}/ns/net", std::os::unix::process::parent_id())
}

pub fn beside_lab(program: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net={}", lab_network())).arg(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

fn curl(method: &str, url: &str, body: &Value) -> Command {
    let mut curl = beside_lab("curl");
    curl.args(["--silent", "--show-error", "--fail-with-body", "--max-time", "120", "--request", method, url]);
    if !body.is_null() {
        curl.args(["--json", &body.to_string()]);
    }
    curl
}

fn is_unauthorized(curl: &Output) -> bool {
    String::from_utf8_lossy(&curl.stderr).contains("error: 401")
}

/// Its token may last only 30 seconds.
pub struct Admin(String);

impl Admin {
    #[track_caller]
    pub fn log_in() -> Self {
        let project = json!({"name": "admin", "domain": {"id": "default"}});
        let user = json!({"name": "admin", "domain": {"id": "default"}, "password": "lab-password"});
        let identity = json!({"methods": ["password"], "password": {"user": user}});
        let auth = json!({"auth": {"identity": identity, "scope": {"project": project}}});
        let mut curl = curl("POST", &format!("{}/auth/tokens", keystone()), &auth);
        curl.args(["--output", "/dev/null", "--write-out", "%header{x-subject-token}"]);
        Self(Outcome::from(curl.output().unwrap()).ok())
    }

    /// Every token that was issued before this one has then expired too.
    #[track_caller]
    pub fn wait_until_expired(self) {
        wait_until("a token has expired, as it soon does with LAB_TOKEN_TTL=30", || {
            std::thread::sleep(Duration::from_secs(1));
            is_unauthorized(&self.send("GET", &format!("{}/auth/projects", keystone()), &Value::Null))
        });
    }

    fn send(&self, method: &str, url: &str, body: &Value) -> Output {
        let headers =
            ["--header", &format!("X-Auth-Token: {}", self.0), "--header", "OpenStack-API-Version: compute 2.64"];
        curl(method, url, body).args(headers).output().unwrap()
    }

    pub fn request(&mut self, method: &str, url: &str, body: &Value) -> Output {
        let output = self.send(method, url, body);
        if !is_unauthorized(&output) {
            return output;
        }
        *self = Self::log_in();
        self.send(method, url, body)
    }

    /// Null for an empty answer.
    #[track_caller]
    pub fn call(&mut self, method: &str, url: &str, body: Value) -> Value {
        serde_json::from_str(&Outcome::from(self.request(method, url, &body)).ok()).unwrap_or_default()
    }

    /// With their user data. `None` if a page could not be had, as when its marker has just been deleted.
    pub fn servers(&mut self, region: &str, project: &str) -> Option<Vec<Value>> {
        let mut next =
            Some(Service::Nova.url(region, &format!("v2.1/servers/detail?all_tenants=1&project_id={project}")));
        let mut servers = Vec::new();
        while let Some(url) = next {
            let page: Value = serde_json::from_slice(&self.request("GET", &url, &Value::Null).stdout).ok()?;
            servers.extend(page["servers"].as_array()?.iter().cloned());
            next = page["servers_links"][0]["href"].as_str().map(String::from);
        }
        Some(servers)
    }
}
