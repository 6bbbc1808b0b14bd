//! When a simulated answer counts as the recorded one.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Value, json};

use super::text;

/// Numbers that depend on the moment or the machine. Only their type has to agree.
const MEASURED: &str = "pid pstart starttime endtime ctime uptime used used_fraction avail disk mem memhost cpu \
    version cgroup-mode priority tx-bytes tx-packets";
/// By these, the entries of a list in arbitrary order are sorted.
const IDENTIFYING: [&str; 8] = ["upid", "volid", "key", "iface", "id", "vmid", "storage", "name"];

pub struct Likeness {
    /// Matches what is made up anew in each run: MACs, UUIDs, digests and the numbers in a UPID.
    generated: Regex,
    /// Matches what says nothing: times, process ids, line numbers and addresses derived from a MAC.
    noise: Regex,
    /// Each generated value of the recording, with its counterpart.
    counterparts: BTreeMap<String, String>,
}

impl Default for Likeness {
    fn default() -> Self {
        let generated = "BC:24:11(:[0-9A-F]{2}){3}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{40}|\
            UPID:[a-z0-9]+(:[0-9A-F]{8}){3}";
        let noise =
            r"ctime=\d+|\.tmp\.\d+|AnyEvent.pm line \d+|^bc:24:11:.{8}$|^fe80::be24:11ff:.*|^([0-9A-F]{2}:){31}..$";
        Self {
            generated: Regex::new(generated).unwrap(),
            noise: Regex::new(noise).unwrap(),
            counterparts: BTreeMap::new(),
        }
    }
}

impl Likeness {
    /// A recorded request, with this run's generated values.
    pub fn translate(&self, request: &str) -> String {
        self.counterparts.iter().fold(request.to_owned(), |request, (recorded, ours)| {
            request.replace(recorded, ours).replace(&recorded.replace(':', "%3A"), &ours.replace(':', "%3A"))
        })
    }

    pub fn differences(&mut self, recorded: &Value, simulated: &Value) -> Vec<String> {
        let mut found = Vec::new();
        self.walk("", recorded, simulated, &mut found);
        found
    }

    fn walk(&mut self, path: &str, recorded: &Value, simulated: &Value, found: &mut Vec<String>) {
        let key = path.rsplit('/').next().unwrap_or_default();
        let alike = match (recorded, simulated) {
            (Value::Object(theirs), Value::Object(ours)) => {
                for key in theirs.keys().chain(ours.keys().filter(|key| !theirs.contains_key(*key))) {
                    let absent = json!("(absent)");
                    self.walk(
                        &format!("{path}/{key}"),
                        theirs.get(key).unwrap_or(&absent),
                        ours.get(key).unwrap_or(&absent),
                        found,
                    );
                }
                true
            }
            (Value::Array(theirs), Value::Array(ours)) if theirs.len() == ours.len() => {
                for (theirs, ours) in sorted(theirs).into_iter().zip(sorted(ours)) {
                    self.walk(&format!("{path}/{}", identity(theirs)), theirs, ours, found);
                }
                true
            }
            (Value::Number(_), Value::Number(_)) if MEASURED.split(' ').any(|name| name == key) => true,
            (Value::String(theirs), Value::String(ours)) if key == "content" => words(theirs) == words(ours),
            (Value::String(theirs), Value::String(ours)) => self.same_text(theirs, ours),
            _ => recorded == simulated,
        };
        if !alike {
            found.push(format!("{path}: recorded {recorded}, simulated {simulated}"));
        }
    }

    /// A generated value must change exactly when the recorded one did.
    fn same_text(&mut self, recorded: &str, simulated: &str) -> bool {
        let masked = |text| self.noise.replace_all(&self.generated.replace_all(text, "*"), "*").into_owned();
        let pairs = self.generated.find_iter(recorded).zip(self.generated.find_iter(simulated));
        // The recordings replace every secret with one UUID.
        let mut pairs =
            pairs.map(|(a, b)| (a.as_str(), b.as_str())).filter(|(theirs, _)| !theirs.starts_with("00000000-"));
        masked(recorded) == masked(simulated)
            && pairs.all(|(theirs, ours)| {
                let taken = self.counterparts.iter().any(|(other, counterpart)| other != theirs && counterpart == ours);
                !taken && self.counterparts.entry(theirs.to_owned()).or_insert(ours.to_owned()) == ours
            })
    }
}

fn words(list: &str) -> std::collections::BTreeSet<&str> {
    list.split(',').collect()
}

fn identity(entry: &Value) -> String {
    IDENTIFYING.iter().find_map(|key| entry.get(key)).map(Value::to_string).unwrap_or_default()
}

fn sorted(entries: &[Value]) -> Vec<&Value> {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|entry| identity(entry));
    entries
}

pub fn with_text_trimmed(response: &Value) -> Value {
    let mut response = response.clone();
    if let Some(body) = response.get_mut("text") {
        *body = text(body).trim_end().into();
    }
    response
}

/// Takes over from the recording what came from its machine, or from when pvestatd happened to run there.
pub fn allow_for_host(url: &str, recorded: &Value, response: &mut Value) {
    let Some(simulated) = response.pointer_mut("/json/data") else { return };
    if url == "/api2/json/nodes/pve1/status" {
        return keep_only_shape(recorded, simulated);
    }
    for ours in simulated.as_array_mut().into_iter().flatten() {
        let Some(theirs) = recorded.as_array().into_iter().flatten().find(|theirs| identity(theirs) == identity(ours))
        else {
            continue;
        };
        if theirs["status"] == "unknown" {
            // Not yet seen by pvestatd. The fields that do not come from it are still compared.
            ours.as_object_mut()
                .unwrap()
                .retain(|key, _| ["id", "vmid", "type", "node", "tags", "lock"].contains(&key.as_str()));
            ours["status"] = "unknown".into();
        }
        let seen_mid_clone = theirs["type"] == "qemu" && theirs["maxdisk"] == 0 && url.contains("resources");
        let loose: &[&str] = match () {
            () if seen_mid_clone => &["maxdisk", "maxcpu"],
            () if theirs["type"] == "node" => &["maxdisk"],
            () if theirs["volid"] == "shared:import/base.qcow2" => &["size"],
            () => &[],
        };
        for key in loose {
            ours.get_mut(key).into_iter().for_each(|ours| keep_only_shape(&theirs[key], ours));
        }
    }
}

fn keep_only_shape(recorded: &Value, simulated: &mut Value) {
    match (recorded, simulated) {
        (Value::Object(theirs), Value::Object(ours)) => {
            ours.iter_mut()
                .filter_map(|(key, ours)| Some((theirs.get(key)?, ours)))
                .for_each(|(a, b)| keep_only_shape(a, b));
        }
        (theirs, ours) if std::mem::discriminant(theirs) == std::mem::discriminant(ours) => *ours = theirs.clone(),
        _ => {}
    }
}
