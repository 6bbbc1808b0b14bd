//! Faults of the network between hosts. A power cut undoes a host's share of them.

use crate::Host;

const SLOW_LINK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/slow-link");

impl Host<'_> {
    /// Packets are dropped as they arrive, so that their sender learns nothing.
    fn ignore(&self, other: &Host<'_>) {
        self.run(&format!(
            "nft 'add table ip lab; add chain ip lab arriving {{ type filter hook input priority 0; }}
                  add rule ip lab arriving iifname eth0 ip saddr {} drop'",
            other.address()
        ))
        .ok();
    }

    /// Loses all that passes between this host and the others, until both ends [`Self::reconnect`].
    pub fn cut_off_from(&self, others: &[&Host<'_>]) {
        for other in others.iter().filter(|other| other.name != self.name) {
            self.ignore(other);
            other.ignore(self);
        }
    }

    pub fn reconnect(&self) {
        self.run("nft 'add table ip lab; delete table ip lab'").ok();
    }

    /// Limits what this host sends, such as to `8mbit`. `None` lifts the limit.
    pub fn throttle(&self, rate: Option<&str>) {
        let discipline = rate.map_or("pfifo".into(), |rate| format!("tbf rate {rate} burst 128k latency 50ms"));
        self.run(&format!("tc qdisc replace dev eth0 root {discipline}")).ok();
    }

    /// Delays each direction of this host's link. A round trip between two such hosts meets the delay four times.
    pub fn slow_link(&self, milliseconds: u32, jitter: u32) {
        self.run(&format!("{SLOW_LINK} {milliseconds}+{jitter}")).ok();
    }
}
