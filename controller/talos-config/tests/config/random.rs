//! Makes patches from the schema's text: mostly well-formed, with few enough keys and values that they collide.

use std::collections::BTreeMap;

const WIREGUARD_KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const ODDITIES: [&str; 20] = [
    "null",
    "''",
    "0",
    "'0'",
    "-1",
    "010",
    "0x1F",
    "1.10",
    "2.0",
    "1e3",
    "1_000",
    "yes",
    "'on'",
    "'true'",
    "False",
    "[]",
    "{}",
    "[null]",
    "\"a: b\\n\\nc\\n\"",
    "{$patch: replace}",
];
const MAP_KEYS: [&str; 5] = ["cpu", "memory", "example.com/role", "defaults", "exemptions"];

pub struct Generator {
    state: u64,
    /// By name: the rest of its line, and its fields.
    schema: BTreeMap<&'static str, (&'static str, Vec<&'static str>)>,
    /// Paths and keys that earlier patches of this case took, which later ones like to take again.
    visited: Vec<&'static str>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let (mut schema, mut name) = (BTreeMap::<_, (_, Vec<_>)>::new(), "");
        for line in include_str!("../../src/typed/schema.txt").lines().filter(|line| !line.starts_with('#')) {
            if line.starts_with(' ') {
                schema.get_mut(name).unwrap().1.extend(line.split(',').map(str::trim));
            } else {
                let rest;
                (name, rest) = line.split_once(' ').unwrap_or((line, ""));
                schema.insert(name, (rest, Vec::new()));
            }
        }
        Self { state: seed, schema, visited: Vec::new() }
    }

    /// SplitMix64.
    pub fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    fn word(&mut self, words: &str) -> String {
        self.pick(&words.split(' ').collect::<Vec<_>>()).into()
    }

    fn several(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> String) -> Vec<String> {
        (0..=self.below(most)).map(|_| make(self)).collect()
    }

    pub fn patches(&mut self) -> Vec<String> {
        let kinds = self.schema.iter().filter(|(name, (rest, _))| rest.starts_with("document") && **name != "Main");
        let kinds: Vec<_> = kinds.map(|(name, _)| *name).collect();
        self.visited.clear();
        let (kind, style) = (self.pick(&kinds), self.below(10));
        self.several(3, |this| match style {
            0 if !this.one_in(3) => format!("[{}]", this.several(2, Self::operation).join(", ")),
            1..=3 if this.one_in(5) => format!("{}\n---\n{}", this.document(kind), this.main()),
            1..=3 => this.document(kind),
            _ => this.main(),
        })
    }

    fn main(&mut self) -> String {
        let part = self.pick(&["Machine", "Machine", "Cluster"]);
        format!("{}: {}", part.to_lowercase(), self.value(part, "", 0))
    }

    fn document(&mut self, kind: &'static str) -> String {
        let body = if self.one_in(15) { vec!["$patch: delete".into()] } else { self.entries(kind, 2) };
        format!("{{apiVersion: v1alpha1, kind: {kind}, {}}}", body.join(", "))
    }

    fn operation(&mut self) -> String {
        let paths = "/machine/certSANs/- /machine/certSANs/0 /machine/certSANs/-1 /machine/sysctls /machine/sysctls/a~1b \
                     /machine/install/disk /machine/install/wipe /machine/nodeLabels /machine/kubelet/extraArgs \
                     /machine/network/hostname /machine/features/kubePrism/port /cluster/extraManifests/- \
                     /machine/registries/mirrors /cluster/network/podSubnets/1 /cluster/network/dnsDomain /machine/env";
        let (op, path, from) =
            (self.word("add add add replace replace remove move copy test"), self.word(paths), self.word(paths));
        let value =
            self.pick(&["a", "a", "{a: 1.10}", "{a: true}", "{}", "7445", "false", "0644", "null", "yes", "/dev/vda"]);
        format!("{{op: {op}, path: {path}, from: {from}, value: {value}}}")
    }

    fn fields(&self, name: &str) -> Vec<&'static str> {
        let expand = |field: &&'static str| field.strip_prefix("..").map_or(vec![*field], |other| self.fields(other));
        self.schema[name].1.iter().flat_map(expand).collect()
    }

    fn entries(&mut self, name: &str, depth: usize) -> Vec<String> {
        let fields = self.fields(name);
        let mut chosen: Vec<_> = fields.iter().copied().filter(|field| self.visited.contains(field)).collect();
        chosen.retain(|_| !self.one_in(4));
        for field in &fields {
            let is_wanted = depth > 0 && (field.contains("needed") || field.contains('!') || *field == "interface");
            if is_wanted && !self.one_in(12) || depth > 0 && self.one_in(fields.len() / 2 + 1) {
                chosen.push(field);
            }
        }
        if chosen.is_empty() && !fields.is_empty() {
            // Structs have more to go wrong than scalars.
            let candidates = [self.pick(&fields), self.pick(&fields)];
            chosen.extend(candidates.iter().max_by_key(|field| field.contains(['*', '['])));
        }
        chosen.sort_unstable();
        chosen.dedup();
        self.visited.extend(&chosen);
        chosen.into_iter().map(|field| self.entry(field, depth)).collect()
    }

    fn entry(&mut self, field: &'static str, depth: usize) -> String {
        let words: Vec<_> = field.split(' ').collect();
        let of = words.get(1).filter(|word| !word.contains('=') && !["secret", "needed", "aside"].contains(word));
        let key = words[0].trim_end_matches('!');
        let form = words.iter().find_map(|word| word.strip_prefix("is=")).unwrap_or(key);
        format!("{key}: {}", self.value(of.unwrap_or(&"text"), form, depth + 1))
    }

    fn value(&mut self, of: &'static str, form: &str, depth: usize) -> String {
        let of = of.trim_start_matches('*');
        if depth > 0 && of != "cel" && self.one_in(30) {
            return self.pick(&ODDITIES).into();
        }
        if depth > 0 && self.one_in(40) {
            return "{$patch: delete}".into();
        }
        let inner = of.get(1..of.len() - 1).unwrap_or_default();
        match (of.as_bytes()[0], self.schema.get(of)) {
            (b'[', _) => {
                let item = |this: &mut Self| match this.value(inner, form, depth) {
                    item if item.len() > 2 && item.starts_with('{') && this.one_in(12) => {
                        item.replacen('{', "{$patch: delete, ", 1)
                    }
                    item => item,
                };
                format!("[{}]", self.several(2, item).join(", "))
            }
            (b'{', _) => {
                let first = self.below(MAP_KEYS.len());
                let keys = MAP_KEYS.iter().skip(first).take(1 + self.below(2));
                let entries: Vec<_> =
                    keys.map(|key| format!("{key}: {}", self.value(inner, form, depth + 1))).collect();
                format!("{{{}}}", entries.join(", "))
            }
            (_, Some((rest, _))) if rest.starts_with('=') => self.word(rest.trim_start_matches(['=', '-', ' '])),
            (_, Some(_)) => format!("{{{}}}", self.entries(of, depth).join(", ")),
            _ if form == "cgroupRankingExpression" => self.word("0.5 1.0"),
            _ if of == "cel" => self.word("true false"),
            _ if of == "any" => {
                let of =
                    if depth > 4 { "text" } else { self.pick(&["{any}", "{any}", "[any]", "text", "int", "bool"]) };
                self.value(of, "", depth + 1)
            }
            _ if of == "text" && self.schema.get(form).is_some_and(|(rest, _)| rest.starts_with('=')) => {
                self.word(self.schema[form].0.trim_start_matches(['=', '-', ' ']))
            }
            _ => self.scalar(if of == "text" { form } else { of }),
        }
    }

    fn scalar(&mut self, form: &str) -> String {
        self.word(match form {
            "bool" => "true false",
            "int" | "u8" | "u16" | "u32" | "u64" => "0 1 1 100 200 1400 5000",
            "mode" => "0o644 0644 420 0",
            "duration" => "90s 1h 1.5h 500ms 0s 2m3.25s -5s",
            "url" | "endpoint" | "urls" => {
                "https://example.com:6443 https://example.net/a?b=c udp://192.0.2.1:514/ 'tcp://[::1]:1' example.com"
            }
            "base64" => "YQ== YWJj",
            "hex" => "52:54:00:AB:cd:ef 0001",
            "ip" | "gateway" | "source" | "nameservers" => "192.0.2.1 192.0.2.2 2001:DB8:0::1",
            "prefix" | "subnet" | "address" | "network" | "filter" => {
                "192.0.2.1/24 198.51.100.0/24 2001:db8::/64 0.0.0.0/0"
            }
            "socket" | "host-port" => "192.0.2.1:51820 '[2001:db8::1]:80' example.com:80",
            "ports" => "80 443 400-500 22-22 50000",
            "table" => "main 100 unspec",
            "bytes" | "size" => "1GB 1500MB 10GiB 1000000 1234MB 2.5t",
            "share" => "20GB 100GiB 50% 1gb",
            "comparison" => "4GB '>=1TB'",
            "wireguard-key" => WIREGUARD_KEY,
            "taint" => "NoSchedule a:NoExecute",
            "name" => "none custom PodSecurity",
            "manifest" => "\"\\n\\na:\\n\" b",
            _ => "eth0 eth0 eth1 512 true",
        })
    }
}
