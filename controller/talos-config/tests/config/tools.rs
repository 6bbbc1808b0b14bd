//! Runs talosctl and the other tools in a folder of their own, and compares their results with ours.

use crate::lab::{self, patched};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use steading_talos_config::*;
use steading_yaml::{Kind, Node, Style};
use tempfile::TempDir;

pub struct Tools {
    folder: TempDir,
}

impl Tools {
    pub fn new() -> Self {
        let tools = Self { folder: TempDir::new().unwrap() };
        tools.write("secrets.yaml", &Secrets::stand_in().to_yaml());
        tools
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// Gives the standard output, or on failure the standard error. `line` is split at spaces.
    pub fn run(&self, line: &str) -> Result<String, String> {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap();
        let tools = PathBuf::from(std::env::var_os("STEADING_TEST_TOOLS").expect("STEADING_TEST_TOOLS is set"));
        let program = Some(tools.join(name)).filter(|path| path.exists()).unwrap_or(name.into());
        let output =
            Command::new(program).args(words).current_dir(&self.folder).env("HOME", self.folder.path()).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    pub fn generate(&self, contract: &str, role: Role, options: &str) -> String {
        let role = if role == Role::ControlPlane { "controlplane" } else { "worker" };
        self.run(&format!(
            "talosctl gen config demo {} --with-secrets secrets.yaml --talos-version v{contract} -t {role} -o - \
             --kubernetes-version 1.32.4 --install-disk /dev/vda --install-image {} {options}",
            lab::ENDPOINT,
            lab::INSTALLER,
        ))
        .unwrap()
    }

    pub fn validate(&self, config: &str) -> Result<String, String> {
        self.write("config.yaml", config);
        self.run("talosctl validate -m metal -c config.yaml")
    }

    fn patch(&self, base: &str, patches: &[String]) -> Result<String, String> {
        self.write("base.yaml", base);
        let mut line = String::from("talosctl machineconfig patch base.yaml");
        for (index, patch) in patches.iter().enumerate() {
            self.write(&format!("{index}.yaml"), patch);
            line.push_str(&format!(" -p @{index}.yaml"));
        }
        self.run(&line)
    }

    /// Whether the patches give a valid config. The error says how we disagree with talosctl.
    pub fn compare(&self, our_base: &Config, their_base: &str, patches: &[String]) -> Result<bool, String> {
        let (ours, theirs) = match (patched(our_base, patches), self.patch(their_base, patches)) {
            (Err(_), Err(_)) => return Ok(false),
            // talosctl writes the deletion of a missing document into the config, where a second one cancels it.
            (Err(error), _) if error.message.contains("there is no document") => return Ok(false),
            // talosctl lets a null into some lists, where a node would trip over it.
            (Err(error), _) if error.message.contains("without empty items") => return Ok(false),
            (Ok(ours), Ok(theirs)) => (ours, theirs),
            // Some mistakes get past talosctl's patching, into a config that it cannot load.
            (Err(error), Ok(theirs)) => {
                return self.validate(&theirs).map_or(Ok(false), |_| Err(format!("only we refuse: {error}")));
            }
            (Ok(ours), Err(error)) => {
                return ours
                    .validate(Mode::Metal)
                    .map_or(Ok(false), |()| Err(format!("only talosctl refuses: {error}")));
            }
        };
        let (text, verdict) = (ours.to_yaml(), ours.validate(Mode::Metal));
        let (our_leaves, their_leaves) = (leaves(&text), leaves(&theirs));
        let differing = |one: &Leaves, other: &Leaves| {
            one.iter()
                .filter(|(path, leaf)| other.get(*path) != Some(leaf))
                .map(|pair| format!("{pair:?}"))
                .collect::<Vec<_>>()
        };
        let is_same = our_leaves == their_leaves;
        match (verdict, self.validate(if is_same { &text } else { &theirs })) {
            (Err(_), Err(_)) if is_same || theirs.contains("Protocol(0)") => Ok(false),
            _ if !is_same => Err(format!(
                "we have {:?}, talosctl {:?}",
                differing(&our_leaves, &their_leaves),
                differing(&their_leaves, &our_leaves)
            )),
            (Ok(()), Ok(_)) => Ok(true),
            (ours, theirs) => Err(format!("our verdict is {ours:?}, talosctl's {theirs:?}")),
        }
    }
}

pub type Leaves = BTreeMap<String, String>;

/// Every scalar and empty collection by its path, read without the crate under test.
pub fn leaves(text: &str) -> Leaves {
    fn walk(node: &Node, path: String, leaves: &mut Leaves) {
        let leaf = match &node.kind {
            Kind::List(items) if !items.is_empty() => {
                return items
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| walk(item, format!("{path}[{index}]"), leaves));
            }
            Kind::Map(map) if !map.is_empty() => {
                return map.iter().for_each(|(key, entry)| walk(&entry.value, format!("{path}.{key}"), leaves));
            }
            Kind::List(_) => "[]".into(),
            Kind::Map(_) => "{}".into(),
            Kind::Scalar(text, Style::Plain)
                if steading_yaml::is_literal(text) && !["on", "off"].contains(&&**text) =>
            {
                text.parse().map_or(text.to_string(), |number: f64| number.to_string())
            }
            Kind::Scalar(text, _) => format!("'{text}'"),
            Kind::Null | Kind::Invalid => "null".into(),
        };
        leaves.insert(path, leaf);
    }
    let mut leaves = Leaves::new();
    for (index, root) in steading_yaml::parse_documents(text).unwrap_or_default().iter().enumerate() {
        walk(root, index.to_string(), &mut leaves);
    }
    leaves
}
