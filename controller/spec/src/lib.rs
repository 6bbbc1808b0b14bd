//! Reads and checks specs, and renders first-boot data.
//!
//! Loading has three steps: `yaml` parses the text into a tree that knows its places, `vars` fills in
//! `${name}`, and `read` turns the tree into a [`Spec`]. Each step reports what it can and goes on. A part
//! that was reported is marked as invalid, and later steps pass over it, so one mistake gives one message.
#![forbid(unsafe_code)]

pub mod defaults;
mod diagnostics;
mod files;
pub mod first_boot;
pub mod import;
pub mod k0s;
mod keys;
mod limits;
mod logins;
pub mod manifests;
pub mod okd;
mod places;
pub mod reach;
mod read;
mod schema;
mod ssh_keys;
mod value;
mod vars;
mod yaml;

pub use diagnostics::{Diagnostics, Item};
pub use logins::Environment;
pub use report::Mistake;
pub use schema::schema;

use diagnostics::Source;
use places::Places;
use report::Report;
use std::fmt;
use std::path::Path;
use steading_model::spec::{Cloud, Problem, Spec};
use steading_model::target::CloudLogin;
use steading_yaml::{report, suggest};

/// Reads a size as a spec writes it.
pub fn size(text: &str) -> Option<u64> {
    read::scalars::size(text).ok()
}

/// A valid spec, and the means to point at its parts.
pub struct Loaded {
    pub spec: Spec,
    source: Source,
    places: Places,
}

/// Reads the spec at `path` and the content files that it names. `vars` override the declared ones.
///
/// Images given by path must exist, but are not read.
pub fn load(path: &Path, vars: &[(String, String)]) -> Result<Loaded, Diagnostics> {
    let file = path.display().to_string();
    let text = files::read_text(path, limits::SPEC_BYTES).map_err(|mistake| Diagnostics::of_file(&file, mistake))?;
    read_source(Source { file, text }, &files::folder_of(path), vars)
}

fn read_source(source: Source, folder: &Path, vars: &[(String, String)]) -> Result<Loaded, Diagnostics> {
    let mut report = Report::default();
    let read = yaml::parse(&source.text, &mut report)
        .and_then(|root| read::spec(&root, &source.text, folder, vars, &mut report));
    match read {
        Some((spec, places)) if report.is_empty() => Ok(Loaded { spec, source, places }),
        _ => Err(Diagnostics::new(&source, report)),
    }
}

/// The login of a site that no spec has yet.
pub fn log_in(cloud: &Cloud, environment: &Environment) -> Result<CloudLogin, Mistake> {
    logins::of(cloud, environment)
}

/// The entries of clouds.yaml.
pub fn cloud_names(environment: &Environment) -> Result<Vec<String>, Mistake> {
    logins::names(environment)
}

impl Loaded {
    /// Gives each OpenStack site its login. Only a plan needs them.
    pub fn log_in(&mut self, environment: &Environment) -> Result<(), Diagnostics> {
        let problems = logins::fill(&mut self.spec, environment);
        if problems.is_empty() { Ok(()) } else { Err(self.explain(&problems)) }
    }

    /// Places each problem where its key was written, or else at the nearest parent that was.
    /// What several machines inherit from one place is reported once.
    pub fn explain(&self, problems: &[Problem]) -> Diagnostics {
        Diagnostics::new(&self.source, self.places.report(problems))
    }
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loaded").field("spec", &self.spec).finish_non_exhaustive()
    }
}
