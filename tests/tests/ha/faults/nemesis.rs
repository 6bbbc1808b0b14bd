//! The faults, and how each is mended.

use super::dice::Dice;
use steading_tests::{Cluster, Host, SmallDisk};

/// The status that a shell reports after SIGKILL.
const KILLED: i32 = 137;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    KillController,
    StopController,
    PauseController,
    KillAgent,
    PauseAgent,
    CutPower,
    RestartLibvirtd,
    IsolateSite,
    /// Between two sites, which both still reach the third.
    CutLink,
    FillDisk,
}

const KINDS: [Kind; 10] = {
    use Kind::*;
    [
        KillController,
        StopController,
        PauseController,
        KillAgent,
        PauseAgent,
        CutPower,
        RestartLibvirtd,
        IsolateSite,
        CutLink,
        FillDisk,
    ]
};

/// Deals every kind once before any comes again, so that a short run meets them all.
#[derive(Default)]
pub struct Deck(Vec<Kind>);

impl Deck {
    pub fn draw(&mut self, dice: &mut Dice) -> Kind {
        if self.0.is_empty() {
            self.0 = KINDS.into();
        }
        self.0.swap_remove(dice.below(self.0.len() as u64) as usize)
    }
}

pub struct Nemesis<'a> {
    pub cluster: &'a Cluster<'a>,
    pub sites: &'a [&'a Host<'a>],
    /// Of each site's controller.
    pub disks: &'a [SmallDisk],
    /// How often a full disk has ended a controller.
    pub disk_failures: usize,
}

impl Nemesis<'_> {
    pub fn inflict(&self, kind: Kind, site: usize) {
        let host = self.sites[site];
        let (controller, agent) = (self.cluster.controller(host), self.cluster.agent(host));
        match kind {
            Kind::KillController => controller.kill(),
            Kind::StopController => controller.stop(),
            Kind::PauseController => controller.signal("STOP"),
            Kind::KillAgent => agent.kill(),
            Kind::PauseAgent => agent.signal("STOP"),
            Kind::CutPower => host.cut_power(),
            Kind::RestartLibvirtd => {
                host.run("pid=$(</run/libvirtd.pid); kill -KILL $pid; while [[ -e /proc/$pid ]]; do sleep 0.01; done")
                    .ok();
            }
            Kind::IsolateSite => host.cut_off_from(&[self.sites, &[self.cluster.desk]].concat()),
            Kind::CutLink => host.cut_off_from(&[self.sites[(site + 1) % self.sites.len()]]),
            Kind::FillDisk => {
                self.disks[site].fill();
                // Small writes fit into pages that the store already has.
                for _ in (0..4).take_while(|_| controller.exit_code().is_none()) {
                    self.cluster.desk.run("head -c 400K /dev/urandom | base64 | steading secret set ballast");
                }
            }
        }
    }

    pub fn mend(&mut self, kind: Kind, site: usize) {
        let host = self.sites[site];
        let (controller, agent) = (self.cluster.controller(host), self.cluster.agent(host));
        match kind {
            Kind::KillController | Kind::StopController => controller.start(),
            Kind::PauseController => controller.signal("CONT"),
            Kind::KillAgent => agent.start(),
            Kind::PauseAgent => agent.signal("CONT"),
            Kind::CutPower => {
                host.power_on();
                controller.start();
                agent.start();
            }
            Kind::RestartLibvirtd => _ = host.run("libvirtd --daemon --listen").ok(),
            Kind::IsolateSite | Kind::CutLink => {
                self.sites.iter().chain([&self.cluster.desk]).for_each(|host| host.reconnect())
            }
            Kind::FillDisk => {
                // One that is still running may be about to end, so it is restarted as well.
                match controller.kill_if_running() {
                    1 => self.disk_failures += 1,
                    code => assert_eq!(code, KILLED, "a full disk should end a controller with an error"),
                }
                self.disks[site].make_room();
                controller.start();
            }
        }
    }
}
