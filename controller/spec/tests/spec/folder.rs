//! A temporary folder with a spec and its files.

use std::collections::BTreeMap;
use std::fs;
use steading_model::spec::{Machine, Problem, Spec};
use steading_model::target::{FirstBoot, Nic};
use steading_spec::first_boot::{Renderer, Secrets};
use steading_spec::{Diagnostics, Loaded};
use tempfile::TempDir;

pub const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFNKk/Xe4n8KokUSn1HVry8D1b/CWElWMJDND3FH5/pT ann@laptop";
pub const STACK_KEY: &str = "ssh-ed25519 AAAAstack steading";

/// Three lines that most specs start with.
pub const HEAD: &str = "version: 1\nname: lab\nimages: {base: base.img}\n";

pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap()).with("base.img", "")
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn load_whole(&self, spec: impl AsRef<[u8]>, vars: &[(&str, &str)]) -> Result<Loaded, Diagnostics> {
        let path = self.0.path().join("spec.yaml");
        fs::write(&path, spec).unwrap();
        let vars: Vec<_> = vars.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        steading_spec::load(&path, &vars)
    }

    pub fn load(&self, body: &str) -> Loaded {
        self.load_whole(format!("{HEAD}{body}"), &[]).unwrap_or_else(|problems| panic!("{problems}"))
    }

    pub fn errors(&self, body: &str) -> String {
        self.errors_of_whole(format!("{HEAD}{body}"))
    }

    pub fn errors_of_whole(&self, spec: impl AsRef<[u8]>) -> String {
        self.show(&self.load_whole(spec, &[]).unwrap_err())
    }

    pub fn show(&self, diagnostics: &Diagnostics) -> String {
        let real = self.0.path().canonicalize().unwrap();
        let strip = |text: String, folder: &std::path::Path| text.replace(&format!("{}/", folder.display()), "");
        strip(strip(diagnostics.to_string(), &real), self.0.path())
    }
}

pub fn load(body: &str) -> Spec {
    Folder::new().load(body).spec
}

pub fn errors(body: &str) -> String {
    Folder::new().errors(body)
}

pub fn machine<'s>(spec: &'s Spec, name: &str) -> &'s Machine {
    spec.machines.iter().find(|machine| machine.name == name).unwrap()
}

/// Renders the spec's first machine.
pub fn render(spec: &Spec, secrets: Secrets, nics: &BTreeMap<String, Vec<Nic>>) -> Result<FirstBoot, Problem> {
    let machine = &spec.machines[0];
    Renderer::new(spec, STACK_KEY, secrets, nics).render(machine, "i-1", machine.user.as_deref().unwrap_or("ops"))
}

pub fn user_data(spec: &Spec) -> String {
    render(spec, Secrets::StandIns, &BTreeMap::new()).unwrap().user_data
}
