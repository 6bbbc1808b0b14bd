use crate::{Daemon, Host, Outcome, wait_until};
use serde_json::Value;

const PORT: u16 = 7420;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Listening,
    /// It only dials out, as behind CGNAT.
    Hidden,
}

/// Replicated controllers and their agents. Each, and its site, is named after its host.
pub struct Cluster<'a> {
    /// Where the admin types.
    pub desk: &'a Host<'a>,
    pub controllers: Vec<Daemon<'a>>,
    pub agents: Vec<Daemon<'a>>,
}

impl<'a> Cluster<'a> {
    /// Starts the first controller, on the host that is also the desk. `options` are for `controller init`.
    #[track_caller]
    pub fn found(host: &'a Host<'a>, options: &str) -> Self {
        host.run(&format!("steading controller init {} --site {} {options}", host.as_controller(), host.name)).ok();
        Self::start(host)
    }

    /// Starts a controller that has been set up, on the host that is also the desk.
    #[track_caller]
    pub fn start(host: &'a Host<'a>) -> Self {
        let cluster = Self { desk: host, controllers: vec![Daemon::controller(host)], agents: Vec::new() };
        cluster.controllers[0].start();
        cluster.leader();
        cluster
    }

    /// Three voters, of which the first two listen.
    #[track_caller]
    pub fn of_three([first, second, third]: [&'a Host<'a>; 3], reach_of_third: Reach) -> Self {
        let mut cluster = Self::found(first, "");
        cluster.add_controller(second, Reach::Listening);
        cluster.add_controller(third, reach_of_third);
        cluster.wait_for_voters();
        cluster
    }

    /// Leaves a new token in the host's file `token`.
    #[track_caller]
    pub fn invite(&self, role: &str, host: &Host<'_>) {
        host.write("token", self.desk.run(&format!("steading token create {role}")).ok());
    }

    #[track_caller]
    pub fn add_controller(&mut self, host: &'a Host<'a>, reach: Reach) {
        self.invite("controller", host);
        let options = match reach {
            Reach::Listening => host.as_controller(),
            Reach::Hidden => format!("--name {} --state-dir controller", host.name),
        };
        host.run(&format!("steading controller join - {options} --site {} <token", host.name)).ok();
        self.controllers.push(Daemon::controller(host));
        self.controller(host).start();
    }

    #[track_caller]
    pub fn add_agent(&mut self, host: &'a Host<'a>) {
        self.add_agent_at(host, host.name);
    }

    /// Also enrols a stopped agent again.
    #[track_caller]
    pub fn add_agent_at(&mut self, host: &'a Host<'a>, site: &str) {
        self.invite("agent", host);
        host.run(&format!("steading-agent join - --site {site} --state-dir agent <token")).ok();
        self.agents.retain(|agent| agent.host.name != host.name);
        self.agents.push(Daemon::agent(host));
        self.agent(host).start();
        self.wait_for_host(host, true);
    }

    /// Logs the host's user in, as `ROLE/HOST-user`.
    #[track_caller]
    pub fn log_in(&self, host: &Host<'_>, role: &str) {
        self.invite(role, host);
        host.run(&format!("steading login - --name {}-user <token", host.name)).ok();
    }

    #[track_caller]
    pub fn move_desk(&mut self, desk: &'a Host<'a>) {
        self.log_in(desk, "admin");
        self.desk = desk;
    }

    #[track_caller]
    pub fn controller(&self, host: &Host<'_>) -> &Daemon<'a> {
        self.controllers.iter().find(|daemon| daemon.host.name == host.name).unwrap()
    }

    #[track_caller]
    pub fn agent(&self, host: &Host<'_>) -> &Daemon<'a> {
        self.agents.iter().find(|daemon| daemon.host.name == host.name).unwrap()
    }

    /// Waits until a quorum has one.
    #[track_caller]
    pub fn leader(&self) -> &Daemon<'a> {
        let mut leader = None;
        self.desk.wait_for("there is a leader", "controller list", |list| {
            let mut members = list["controllers"].as_array().into_iter().flatten();
            let name = members.find(|member| member["leader"] == true).map(|member| &member["name"]);
            leader = self.controllers.iter().find(|daemon| name.is_some_and(|name| name == daemon.host.name));
            leader.is_some() && list["stale"] == false
        });
        leader.unwrap()
    }

    /// Until the controllers that were added are all online and vote, and there are no others.
    #[track_caller]
    pub fn wait_for_voters(&self) {
        self.desk.wait_for("all controllers vote", "controller list", |list| {
            let members = list["controllers"].as_array().map_or(&[][..], Vec::as_slice);
            list["stale"] == false
                && members.len() == self.controllers.len()
                && members.iter().all(|member| member["voter"] == true && member["online"] == true)
        });
    }

    #[track_caller]
    pub fn wait_for_host(&self, host: &Host<'_>, online: bool) {
        let what = format!("host {} is {}", host.name, if online { "online" } else { "offline" });
        self.desk.wait_for(&what, "status", |status| {
            let mut hosts = status["hosts"].as_array().into_iter().flatten();
            status["stale"] == false && hosts.any(|seen| seen["name"] == host.name && seen["online"] == online)
        });
    }

    /// Sets a secret, as often as it takes to have that acknowledged.
    #[track_caller]
    pub fn wait_for_write(&self, name: &str) {
        wait_until(&format!("secret {name} is set"), || self.desk.set_secret(name).code == Some(0));
    }

    pub fn restart_migrating_agent(&self, host: &Host<'_>) {
        self.agent(host).kill();
        self.agent(host).start_with(&format!("STEADING_MIGRATION_URI=qemu+tcp://{}/system", host.name));
    }

    pub fn allow_migration(&self, hosts: [&Host<'_>; 2]) {
        for host in hosts {
            let connections = || self.controllers[0].log().matches("agent connected").count();
            let before = connections();
            self.restart_migrating_agent(host);
            wait_until("the agent is back", || connections() > before);
        }
    }
}

impl Host<'_> {
    /// The options that make a listening controller of this host.
    pub fn as_controller(&self) -> String {
        format!("--name {} --listen {}:{PORT} --state-dir controller", self.name, self.address())
    }

    pub fn set_secret(&self, name: &str) -> Outcome {
        self.run(&format!("steading secret set {name} <<<value"))
    }

    /// Repeats `steading COMMAND --json` until it succeeds with an answer that meets the condition.
    #[track_caller]
    pub fn wait_for(&self, what: &str, command: &str, mut condition: impl FnMut(&Value) -> bool) -> Value {
        let mut last = (String::new(), Value::Null);
        wait_until(what, || {
            let outcome = self.run(&format!("steading {command} --json"));
            let (complaint, answer) = (outcome.stderr.clone(), outcome.json_or_null());
            let met = !answer.is_null() && condition(&answer);
            let seen = (complaint, answer);
            // Shown only if the test fails.
            if !met && seen != last {
                println!("waiting until {what}: {} {}", seen.0.trim(), seen.1);
            }
            last = seen;
            met
        });
        last.1
    }
}
