//! A spec that is edited at random.

use std::collections::BTreeMap;

/// SplitMix64, so that a seed means the same story for ever.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Each row is one thing to be said of a machine. `INDEX` is its number.
const CHOICES: &[&[&str]] = &[
    &["network: lan", "network: lan", "network: nat", "network: lan, ip: 192.168.1.1INDEX"],
    &["", "host: a", "host: b"],
    &["", "storage: fast", "storage: default"],
    &["", "cpus: 2", "cpus: 3", "user: ann", "tags: x"],
    &["", "extra_disks: {data: 1GiB}", "extra_disks: {data: 2GiB}", "extra_disks: {data: {size: 1GiB, keep: false}}"],
    &["", "", "restart: manual", "power: stopped"],
    &["", "", "renamed_from: mINDEX"],
];

#[derive(Clone, Debug, Default)]
pub struct Wishes {
    other_folder: bool,
    other_prefix: bool,
    machines: BTreeMap<usize, Vec<&'static str>>,
}

impl Wishes {
    pub fn edited(mut self, dice: &mut Dice) -> Self {
        let index = dice.below(4);
        match (dice.below(20), self.machines.get_mut(&index)) {
            (0, _) => self.other_folder ^= true,
            (1, _) => self.other_prefix ^= true,
            (2..=4, _) => drop(self.machines.remove(&index)),
            (5..=17, Some(settings)) => {
                let row = dice.below(CHOICES.len());
                settings[row] = dice.pick(CHOICES[row]);
            }
            _ => drop(self.machines.insert(index, CHOICES.iter().map(|row| dice.pick(row)).collect())),
        }
        self
    }

    pub fn text(&self) -> String {
        let folder = if self.other_folder { "other" } else { "fast" };
        let prefix = if self.other_prefix { "x-" } else { "lab-" };
        let lan = "{mode: bridge, bridge: br0, ipv4: 192.168.1.0/24, range: 192.168.1.11-192.168.1.30}";
        let machine = |(index, settings): (&usize, &Vec<&str>)| {
            let name = if settings.iter().any(|it| it.starts_with("renamed")) { "r" } else { "m" };
            let settings: Vec<_> = settings.iter().copied().filter(|it| !it.is_empty()).collect();
            format!("{name}INDEX: {{{}}}", settings.join(", ")).replace("INDEX", &index.to_string())
        };
        let each: Vec<_> = self.machines.iter().map(machine).collect();
        let group = if each.is_empty() { "count: 0".into() } else { format!("each: {{{}}}", each.join(", ")) };
        format!(
            "prefix: {prefix}\npools: {{fast: {{path: /srv/{folder}}}}}\nnetworks: {{nat: {{}}, lan: {lan}}}\n\
             machines: {{web: {{network: lan, {group}}}}}"
        )
    }
}
