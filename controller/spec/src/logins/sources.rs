//! Where the official client's files are. Of each kind, the first that is found counts.

use crate::report::{Mistake, Quoted, Report, position};
use crate::yaml::{self, Kind, Node};
use crate::{files, limits, suggest};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// The working directory.
    pub folder: PathBuf,
}

impl Environment {
    pub fn of_process() -> Self {
        let variables = std::env::vars_os();
        let variables = variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self { variables: variables.collect(), folder: std::env::current_dir().unwrap_or_default() }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn folders(&self) -> Vec<PathBuf> {
        let home = self.get("HOME").map(|home| PathBuf::from(home).join(".config"));
        let shared = self.get("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg").split(':').chain(["/etc"]).map(PathBuf::from);
        let bases = self.get("XDG_CONFIG_HOME").map(PathBuf::from).into_iter().chain(home).chain(shared);
        [self.folder.clone()].into_iter().chain(bases.map(|base| base.join("openstack"))).collect()
    }

    /// A file that a variable names must be there, so that a slip of the pen does not lead to another cloud.
    fn read(&self, stem: &str, variable: Option<&str>) -> Result<Option<File>, Mistake> {
        if let Some((variable, path)) = variable.and_then(|variable| Some((variable, self.get(variable)?))) {
            return File::read(self.folder.join(path)).map(Some).map_err(|why| why.within(variable));
        }
        let names = ["yaml", "yml", "json"].map(|suffix| format!("{stem}.{suffix}"));
        let mut paths = self.folders().into_iter().flat_map(|folder| names.clone().map(|name| folder.join(name)));
        paths.find(|path| path.is_file() && std::fs::File::open(path).is_ok()).map(File::read).transpose()
    }
}

struct File {
    path: PathBuf,
    root: Node,
}

impl File {
    fn read(path: PathBuf) -> Result<Self, Mistake> {
        let text = files::read_text(&path, limits::CONTENT_BYTES)?;
        let mut report = Report::default();
        match yaml::parse(&text, &mut report) {
            Some(root) if report.is_empty() => Ok(Self { path, root }),
            _ => {
                let (line, column) = position(&text, report.mistakes.first().map_or(0, |(span, _)| span.start));
                Err(Mistake::new(format!(
                    "{}:{line}:{column}: this is not valid YAML, or repeats a key",
                    path.display()
                ))
                .help("indent with plain spaces, and quote a password that has marks such as `*`, `!` or `: `"))
            }
        }
    }
}

pub(super) struct Sources {
    /// clouds.yaml, then secure.yaml.
    files: Vec<File>,
    profiles: Option<File>,
}

impl Sources {
    pub fn read(environment: &Environment) -> Result<Self, Mistake> {
        let clouds = environment.read("clouds", Some("OS_CLIENT_CONFIG_FILE"))?;
        let secure = environment.read("secure", Some("OS_CLIENT_SECURE_FILE"))?;
        Ok(Self {
            files: clouds.into_iter().chain(secure).collect(),
            profiles: environment.read("clouds-public", None)?,
        })
    }

    pub fn names(&self) -> Vec<&str> {
        let maps = self.files.iter().filter_map(|file| match &file.root.get("clouds")?.kind {
            Kind::Map(map) => Some(map),
            _ => None,
        });
        let mut names: Vec<_> = maps.flat_map(|map| map.keys().map(|name| &**name)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    fn entries(&self, name: &str) -> Vec<(&File, &Node)> {
        self.files.iter().filter_map(|file| Some((file, file.root.get("clouds")?.get(name)?))).collect()
    }

    pub fn file_of(&self, name: &str) -> String {
        self.entries(name).first().map(|(file, _)| file.path.display().to_string()).unwrap_or_default()
    }

    /// Later ones override.
    pub fn layers(&self, name: &str) -> Vec<&Node> {
        let own: Vec<_> = self.entries(name).into_iter().map(|(_, entry)| entry).collect();
        let profile = own.iter().rev().find_map(|entry| entry.get("profile").or(entry.get("cloud"))?.as_str());
        let profile = profile.and_then(|name| self.profiles.as_ref()?.root.get("public-clouds")?.get(name));
        profile.into_iter().chain(own).collect()
    }

    /// Why there is no cloud of that name, or none to take by default.
    pub fn lacks(&self, name: Option<&str>, environment: &Environment) -> Mistake {
        let (names, file) = (self.names(), self.files.first().map(|file| file.path.display()));
        let Some(file) = file else {
            let help = match environment.get("OS_AUTH_URL") {
                Some(_) => "to use the OS_* variables that are set, leave `cloud` out and unset OS_CLOUD",
                None => "put it here, in ~/.config/openstack or in /etc/openstack, or set OS_CLIENT_CONFIG_FILE",
            };
            return Mistake::new("no clouds.yaml was found").help(help);
        };
        let choices = format!("write `cloud:` and {}", suggest::one_of(names.iter().copied()));
        match name {
            _ if names.is_empty() => Mistake::new(format!("{file} has nothing under `clouds`")),
            Some(name) => Mistake::new(format!("{file} has no cloud named {}", Quoted(name))).help(choices),
            None => Mistake::new(format!("{file} has several clouds, and OS_CLOUD is not set")).help(choices),
        }
    }
}
