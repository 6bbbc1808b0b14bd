//! Three real controllers, and any number of real agents on simulated platforms, which all run in this process.

use crate::platform::Platform;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::process::Command;
use std::sync::Arc;
use steading_driver::Driver;
use steading_tests::{Cluster, Host, Lab, Outcome, Reach, program, wait_until};
use tokio::runtime::Runtime;

pub struct Fleet<'a> {
    pub cluster: Cluster<'a>,
    pub platforms: Vec<Arc<Platform>>,
    agents: Runtime,
}

/// The name of the host with this index.
pub fn host(index: usize) -> String {
    format!("host-{index}")
}

/// A spec whose machines go wherever there is room, and take their addresses from a range that all stacks share.
pub fn spec(name: &str, machines: &str) -> String {
    format!(
        "version: 1\nname: {name}\nimages: {{os: {{volume: {{pool: default, name: os.qcow2}}}}}}\n\
         networks: {{lan: {{mode: bridge, bridge: br0, ipv4: 198.18.0.0/15, range: 198.18.0.10-198.19.255.250}}}}\n\
         defaults: {{image: os, memory: 1GiB, ready: started}}\nmachines: {{{machines}}}\n"
    )
}

/// Does the work on a thread of its own, which is on the network of the agents and the user.
pub fn with_fleet<T: Send>(hosts: usize, work: impl FnOnce(&Fleet<'_>) -> T + Send) -> T {
    // As the controller's unit does.
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files }).unwrap();
    let lab = Lab::default();
    let [home, attic, barn, desk] = &["home", "attic", "barn", "desk"].map(|name| lab.bare_host(name));
    desk.on_network(|| {
        let mut cluster = Cluster::of_three([home, attic, barn], Reach::Listening);
        cluster.move_desk(desk);
        desk.write("input", "a passphrase, or a secret");
        let mut fleet = Fleet { cluster, platforms: Vec::new(), agents: Runtime::new().unwrap() };
        (0..hosts).for_each(|_| fleet.enrol());
        fleet.wait_for_agents();
        work(&fleet)
    })
}

impl Fleet<'_> {
    pub fn desk(&self) -> &Host<'_> {
        self.cluster.desk
    }

    /// With no shell around it, which would take longer than most commands.
    fn run(&self, name: &str, arguments: &str) -> Outcome {
        let mut command = Command::new(program(name));
        command.args(arguments.split(' ')).current_dir(self.desk().path(""));
        command.env("STEADING_HOME", self.desk().path("home")).stdin(File::open(self.desk().path("input")).unwrap());
        command.output().unwrap().into()
    }

    pub fn steading(&self, arguments: &str) -> Outcome {
        self.run("steading", arguments)
    }

    /// Saves the spec as `NAME.yaml`, and applies it.
    pub fn apply(&self, name: &str, machines: &str) -> Outcome {
        self.desk().write(&format!("{name}.yaml"), spec(name, machines));
        self.steading(&format!("apply {name}.yaml --yes --allow-destroy"))
    }

    fn enrol(&mut self) {
        let (name, token) = (host(self.platforms.len()), self.steading("token create agent").ok());
        self.run("steading-agent", &format!("join {token} --site hall --name {name} --state-dir {name}")).ok();
        let (folder, platform) = (self.desk().path(&name), Arc::<Platform>::default());
        self.platforms.push(platform.clone());
        self.agents.spawn(async move {
            let driver: Arc<dyn Driver> = platform;
            steading_agent::run_with(&folder, None, None, |_, _| Ok(driver), std::future::pending()).await.unwrap();
        });
    }

    /// Until a leader with a quorum has them all.
    pub fn wait_for_agents(&self) {
        wait_until("all agents are connected", || {
            let list = self.steading("host list --json").json_or_null();
            let online = list["hosts"].as_array().into_iter().flatten().filter(|host| host["online"] == true);
            list["stale"] == false && online.count() == self.platforms.len()
        });
    }

    /// On the platforms themselves.
    pub fn machines(&self) -> usize {
        self.platforms.iter().map(|platform| platform.vms().len()).sum()
    }
}
