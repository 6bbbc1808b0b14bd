//! The commands that need no controller, run as a user runs them.

use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use tempfile::TempDir;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_steading"));
        command.args(arguments.split(' ')).current_dir(&self.0).env("STEADING_HOME", self.0.path().join("home"));
        let output = command.env_remove("CLICOLOR_FORCE").output().unwrap();
        assert!(!self.0.path().join("home/local").exists(), "`{arguments}` started a controller");
        output
    }

    #[track_caller]
    fn result(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn refusal(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    }
}

const SPEC: &str = "\
version: 1
name: lab
vars: {workers: 2}
images: {base: 'https://example.net/base.qcow2'}
networks: {lab: {ipv4: 10.1.0.0/24, ipv6: 'fd00:1::/64', domain: lab.test}}
machines:
  worker:
    count: ${workers}
    image: base
    memory: 4 gb
    cloud_init: {password: {secret: root}, runcmd: [date]}
";

fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|file| file.unwrap().path())
}

#[test]
fn every_example_is_valid_and_never_overwrites_a_spec() {
    for file in files_in("examples") {
        let (example, folder) = (file.file_stem().unwrap().to_str().unwrap(), Folder::new().with("tiny.qcow2", [0, 1]));
        // What `okd` needs from its installer.
        std::os::unix::fs::symlink(Path::new(ROOT).join("tests/specs/install"), folder.0.path().join("install"))
            .unwrap();
        // That one is for `deploy/quickstart`, and not offered by `init`.
        if example == "quickstart" {
            std::fs::copy(&file, folder.0.path().join("steading.yaml")).unwrap();
        } else {
            folder.result(&format!("init {example}"));
        }
        assert!(folder.result("validate steading.yaml").contains("is valid"));
        assert!(folder.refusal("init").contains("here already"));
    }
}

#[test]
fn every_whole_spec_in_the_docs_is_valid() {
    let pages = files_in("docs").chain(files_in("")).filter(|file| file.extension().is_some_and(|it| it == "md"));
    let text: String = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let specs: Vec<_> = blocks.filter(|block| block.lines().any(|line| line.starts_with("version:"))).collect();
    assert!(specs.len() >= 4);
    for spec in specs {
        Folder::new().with("s.yaml", spec).result("validate s.yaml");
    }
}

#[test]
fn validate_prints_the_resolved_machines_however_the_file_was_saved() {
    let folder =
        Folder::new().with("s.yaml", SPEC).with("windows.yaml", format!("\u{feff}{}", SPEC.replace('\n', "\r\n")));
    let printed = folder.result("validate s.yaml --json --var workers=3");
    assert_eq!(folder.result("validate windows.yaml --json --var workers=3"), printed);
    let machines = serde_json::from_str::<Value>(&printed).unwrap()["machines"].take();
    assert_eq!(machines.as_array().unwrap().len(), 3);
    assert_eq!(
        [&machines[2]["name"], &machines[2]["cpus"], &machines[2]["memory"]],
        [&json!("worker-2"), &json!(1), &json!(4u64 << 30)]
    );
}

#[test]
fn validate_prints_the_keys_of_appliances() {
    let spec = include_str!("../../controller/spec/tests/fixtures/appliances.yaml");
    let printed = Folder::new().with("s.yaml", spec).result("validate s.yaml --json");
    let machines = serde_json::from_str::<Value>(&printed).unwrap()["machines"].take();
    let [router, nas, media] = [0, 1, 2].map(|index| &machines[index]);
    assert_eq!(
        json!([router["boot_order"], router["startup"], router["restart"], router["nics"][1]["mtu"]]),
        json!([["disk", "cdrom"], {"order": 1, "delay": 30}, "manual", 1492])
    );
    assert_eq!(
        json!([nas["extra_disks"][0]["options"]["bus"], nas["extra_disks"][1]["device"], nas["cpu_type"]]),
        json!(["scsi", "/dev/disk/by-id/ata-EXAMPLE", null])
    );
    assert_eq!(json!([media["power"], media["devices"][1]]), json!(["stopped", {"name": "stick", "usb": "10c4:ea60"}]));
}

#[test]
fn one_pass_shows_every_mistake_at_its_line() {
    let folder = Folder::new()
        .with("s.yaml", SPEC.replace("memory: 4 gb", "memory: 4\n    cpu: 2").replace("image: base", "image: bsae"));
    insta::assert_snapshot!(folder.refusal("apply s.yaml --yes"));
    let errors =
        serde_json::from_slice::<Value>(&folder.run("validate s.yaml --json").stdout).unwrap()["errors"].take();
    assert_eq!(errors.as_array().unwrap().iter().map(|error| error["line"].clone()).collect::<Vec<_>>(), [9, 10, 11]);
}

#[test]
fn validate_finds_a_full_subnet_and_a_wrong_checksum() {
    let folder = Folder::new().with("s.yaml", SPEC).with("base.img", [0, 1]);
    assert!(folder.refusal("validate s.yaml --var workers=300").contains("10.1.0.0/24"));
    let image = format!("{{source: base.img, checksum: 'sha256:{}'}}", "0".repeat(64));
    let folder = folder.with("s.yaml", SPEC.replace("'https://example.net/base.qcow2'", &image));
    assert!(folder.refusal("validate s.yaml").contains("does not have this checksum"));
}

#[test]
fn render_shows_first_boot_data_with_stand_ins() {
    let folder = Folder::new().with("s.yaml", SPEC);
    insta::assert_snapshot!(
        folder.result("render s.yaml worker-1") + &folder.result("render s.yaml lab/worker-1 --part network-config")
    );
    assert!(folder.refusal("render s.yaml worker").contains("worker-0, worker-1"));
}

#[test]
fn the_schema_and_completions_are_printed() {
    let folder = Folder::new();
    assert!(serde_json::from_str::<Value>(&folder.result("schema")).unwrap()["properties"]["machines"].is_object());
    assert!(folder.result("completions bash").contains("--allow-destroy"));
}
