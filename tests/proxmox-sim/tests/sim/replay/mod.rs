//! Replays the recorded exchanges of each version, in order, on one cluster.
//!
//! Each step is matched, or sets the scene, or is skipped for a stated reason; `--nocapture` lists them. Matched means
//! the same status, reason phrase, content type, body and final task status. Task logs are not compared.

mod compare;
mod scene;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use steading_proxmox_sim::{Fault, Health, LockGuard, Simulator, Stage, TaskFault, Version, reference_folder};

use crate::client::Client;
use crate::lab::wait_until;
use compare::Likeness;

#[test]
#[ignore = "needs the recordings in ../shared/proxmox"]
fn version_8_answers_as_recorded() {
    assert_eq!(replay(Version::V8), Tally { matched: 319, scene: 11, skipped: 42 });
}

#[test]
#[ignore = "needs the recordings in ../shared/proxmox"]
fn version_9_answers_as_recorded() {
    assert_eq!(replay(Version::V9), Tally { matched: 319, scene: 11, skipped: 42 });
}

#[derive(Debug, Default, PartialEq)]
struct Tally {
    matched: usize,
    scene: usize,
    skipped: usize,
}

enum Verdict {
    Compared,
    Scene,
    Skipped(&'static str),
}

/// A task that the recording had not yet seen end.
struct OpenTask {
    label: String,
    recorded: Value,
    upid: Value,
    client: Client,
    /// What keeps it running until then, so that no overlap depends on timing.
    hold: Option<Fault>,
}

struct Replay {
    sim: Simulator,
    secrets: BTreeMap<String, String>,
    likeness: Likeness,
    open: Vec<OpenTask>,
    locks: Vec<LockGuard>,
    /// Holds the first of two racing clones until the second is accepted.
    gate: Option<Fault>,
    /// Holds a task that was still running when its recording ended.
    unfinished: Option<Fault>,
    /// When the last start of this recording was.
    started_at: Option<f64>,
    label: String,
    differences: Vec<String>,
}

fn replay(version: Version) -> Tally {
    let folder = reference_folder().join(format!("transcripts/pve{}", version.major()));
    let mut files: Vec<_> = folder.read_dir().expect("the recordings").map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut replay = Replay {
        sim: scene::recorded_cluster(version),
        secrets: BTreeMap::new(),
        likeness: Likeness::default(),
        open: Vec::new(),
        locks: Vec::new(),
        gate: None,
        unfinished: None,
        started_at: None,
        label: String::new(),
        differences: Vec::new(),
    };
    let mut tally = Tally::default();
    for file in files {
        let recording: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let steps = recording["steps"].as_array().unwrap();
        for (index, step) in steps.iter().enumerate() {
            replay.settle_until(time_of(step));
            replay.label = format!("{} step {index} ({})", file.file_stem().unwrap().display(), text(&step["note"]));
            let is_request = step.get("request").is_some();
            match if is_request { replay.request(step, &steps[index + 1..]) } else { replay.event(step) } {
                Verdict::Compared => tally.matched += 1,
                Verdict::Scene => tally.scene += 1,
                Verdict::Skipped(reason) => {
                    println!("pve{} skipped {}: {reason}", version.major(), replay.label);
                    tally.skipped += 1;
                }
            }
        }
        replay.settle_until(f64::MAX);
        replay.started_at = None;
        replay.unfinished.take().inspect(Fault::release);
        replay.sim.set_health("pve2", Health::Up);
    }
    assert!(replay.differences.is_empty(), "{}", replay.differences.join("\n"));
    tally
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A write that waited for a clone takes effect when it is answered. The clone was seen to end a few polls later.
fn time_of(step: &Value) -> f64 {
    let waited = step["request"]["method"] == "PUT" && step["response"]["status"] == 200;
    let wait =
        step["seconds"].as_f64().filter(|&seconds| waited && seconds > 2.0).map_or(0.0, |seconds| seconds + 0.15);
    step["t"].as_f64().unwrap_or(0.0) + wait
}

impl Replay {
    fn compare(&mut self, label: &str, recorded: &Value, simulated: &Value) {
        let differences = self.likeness.differences(recorded, simulated);
        self.differences.extend(differences.iter().map(|difference| format!("{label}: {difference}")));
    }

    fn request(&mut self, step: &Value, later: &[Value]) -> Verdict {
        let (request, recorded) = (&step["request"], &step["response"]);
        if let Some(reason) = scene::reason_to_skip(request) {
            self.stand_in_for(step);
            return Verdict::Skipped(reason);
        }
        self.prepare_for(step, later);
        let token = step["as"]
            .as_str()
            .map(|id| format!("{id}={}", if step["note"] == "wrong secret" { "wrong" } else { &self.secrets[id] }));
        let client = Client::new(&self.sim, text(&step["via"]), token);
        let (url, body) =
            (self.likeness.translate(text(&request["url"])), self.likeness.translate(text(&request["body"])));
        let mut headers = match step["note"] == "chunked request body" {
            true => "Connection: close\r\nTransfer-Encoding: chunked\r\n".to_owned(),
            false => format!("Connection: close\r\nContent-Length: {}\r\n", body.len()),
        };
        headers.extend(request["content_type"].as_str().map(|kind| format!("Content-Type: {kind}\r\n")));

        // The recordings limit bandwidth wherever something has to happen during a copy.
        let kind = text(&step["task"]["final_status"]["type"]);
        let slow = body.contains("bwlimit=") && !kind.is_empty();
        let (wins_race, loses_race) = (scene::wins_race(step, later), scene::loses_race(step));
        let hold = (slow && !loses_race).then(|| self.sim.on_task(kind, Stage::Copying, TaskFault::Hold));
        let gate = (wins_race || loses_race).then(|| self.sim.on_task(kind, Stage::Begun, TaskFault::Hold));

        let response = client.exchange(text(&request["method"]), &url, &headers, &body).unwrap();
        let mut simulated =
            json!({"status": response.status, "reason": response.reason, "content_type": response.content_type});
        match recorded.get("json") {
            Some(_) => simulated["json"] = response.json(),
            None => simulated["text"] = response.text.as_str().into(),
        }
        let recorded = compare::with_text_trimmed(recorded);
        compare::allow_for_host(&url, &recorded["json"]["data"], &mut simulated);
        self.compare(&self.label.clone(), &recorded, &simulated);

        if !kind.is_empty() && response.status == 200 {
            gate.iter().chain(&hold).take(1).for_each(|fault| wait_until(&self.label, || fault.reached()));
            let (label, recorded) = (self.label.clone(), step["task"].clone());
            self.open.push(OpenTask { label, recorded, upid: response.data(), client, hold });
            self.after_fork(gate, loses_race);
        }
        Verdict::Compared
    }

    /// Both clones of a race pass the early checks. Then the first takes the lock, and the second meets it.
    fn after_fork(&mut self, gate: Option<Fault>, loses_race: bool) {
        match gate {
            Some(gate) if loses_race => {
                self.gate.take().unwrap().release();
                wait_until("the winner's copy", || self.open[0].hold.as_ref().unwrap().reached());
                gate.release();
                self.settle(1);
            }
            gate => self.gate = gate,
        }
    }

    /// Ends the tasks that the recording had seen end by then. Those that failed go first, while their cause lasts.
    fn settle_until(&mut self, time: f64) {
        let due = |task: &OpenTask| task.recorded["seen_stopped_at_t"].as_f64().unwrap() <= time + 0.011;
        while let Some(index) =
            (0..self.open.len()).filter(|&i| due(&self.open[i])).min_by_key(|&i| self.open[i].hold.is_some())
        {
            self.settle(index);
        }
    }

    fn settle(&mut self, index: usize) {
        let task = self.open.remove(index);
        task.hold.inspect(Fault::release);
        self.compare(&task.label, &task.recorded["final_status"], &task.client.follow(&task.upid));
    }
}
