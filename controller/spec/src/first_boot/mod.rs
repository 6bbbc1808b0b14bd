//! Renders a cloud-init NoCloud seed, or an Ignition config. Rendering is pure: the same input gives the same bytes.

mod cloud_config;
mod content;
pub(crate) mod ignition;
pub(crate) mod login;
mod multipart;
mod network;
pub(crate) mod template;
pub(crate) mod user_data;

pub use content::{Filled, as_written};

use crate::report::{Mistake, Quoted};
use crate::{files, ssh_keys, value, yaml};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use steading_model::spec::value::Kind;
use steading_model::spec::{Machine, Problem, Spec, Value};
use steading_model::target::{FirstBoot, Nic};
use template::{Budget, Templates};

#[derive(Clone, Copy)]
pub enum Secrets<'a> {
    Stored(&'a BTreeMap<String, String>),
    /// `<secret NAME>` takes the place of each value.
    StandIns,
}

const STAND_IN: &str = "<secret ";

fn stand_in(name: &str) -> String {
    format!("{STAND_IN}{name}>")
}

fn missing_secret(name: &str) -> Mistake {
    Mistake::new(format!("secret {} is not set", Quoted(name))).help(format!("run `steading secret set {name}`"))
}

/// Does once the work that a spec's machines have in common.
pub struct Renderer<'a> {
    spec: &'a Spec,
    stack_key: &'a str,
    secrets: Secrets<'a>,
    nics: &'a BTreeMap<String, Vec<Nic>>,
    templates: OnceLock<Templates>,
    /// For each document that is one whole secret, what the secret holds.
    parsed_secrets: Vec<OnceLock<Result<Value, Mistake>>>,
}

impl<'a> Renderer<'a> {
    /// `stack_key` is the stack's public SSH key. `nics` has every machine's NICs, by the machine's name.
    pub fn new(spec: &'a Spec, stack_key: &'a str, secrets: Secrets<'a>, nics: &'a BTreeMap<String, Vec<Nic>>) -> Self {
        let parsed_secrets = spec.documents.iter().map(|_| OnceLock::new()).collect();
        Self { spec, stack_key, secrets, nics, templates: OnceLock::new(), parsed_secrets }
    }

    /// No problem holds any part of a file or a secret.
    pub fn render(&self, machine: &Machine, instance_id: &str, user: &str) -> Result<FirstBoot, Problem> {
        let problem = |key: &str, Mistake { message, help }| {
            Problem::new("machines", &machine.name, key, message).help(help.unwrap_or_default())
        };
        let meta_data = [("instance-id", instance_id), ("local-hostname", &machine.hostname)];
        let meta_data = yaml::write(&value::map(meta_data.map(|(key, text)| (key, value::text(text)))));
        if let Some(content) = &machine.ignition {
            let user_data = self.ignition(content, machine, user).map_err(|(key, why)| problem(&key, why))?;
            return Ok(FirstBoot { user_data, meta_data, network_config: String::new() });
        }
        let cloud_init = machine.cloud_init.unwrap_or_default();
        let nics = self.nics.get(&machine.name).map_or(&[][..], Vec::as_slice);
        let mut budget = Budget::default();
        let keys = self.keys(cloud_init.ssh_keys, machine, &mut budget).map_err(|why| problem("ssh_keys", why))?;
        let own =
            self.user_data(cloud_init.user_data, machine, &mut budget).map_err(|why| problem("cloud_init", why))?;
        login::check(&own, user).map_err(|(key, why)| problem(&format!("cloud_init.{key}"), why))?;

        let base = cloud_config::base(&machine.hostname, nics.first(), keys);
        let user_data = match value::as_str(&own) {
            Some(text) if text.starts_with(STAND_IN) => {
                cloud_config::write(&cloud_config::merge(&base, &login::config(user))) + "# and " + text + "\n"
            }
            Some(text) => multipart::write(text, &base, &login::config(user)),
            None => cloud_config::write(&cloud_config::merge(&cloud_config::merge(&base, &login::config(user)), &own)),
        };
        Ok(FirstBoot { user_data, meta_data, network_config: yaml::write(&network::config(nics)) })
    }

    fn document(&self, index: u32) -> Result<&'a Value, Mistake> {
        self.spec
            .documents
            .get(index as usize)
            .ok_or_else(|| Mistake::new("the spec lacks a document that it refers to"))
    }

    /// The stack's key, then the user's.
    fn keys(&self, document: Option<u32>, machine: &Machine, budget: &mut Budget) -> Result<Vec<String>, Mistake> {
        let mut keys = vec![self.stack_key.trim().to_owned()];
        let Some(document) = document else { return Ok(keys) };
        for item in value::items(self.document(document)?) {
            let filled = self.fill(item, Some(machine), budget)?;
            let text = value::as_str(&filled).unwrap_or_default();
            if matches!(item.kind, Some(Kind::Text(_))) || self.has_stand_in(text) {
                keys.extend(text.lines().map(Into::into));
            } else {
                keys.extend(ssh_keys::public_keys(&files::tidy(text)).map_err(|why| why.within(describe(item)))?);
            }
        }
        Ok(keys)
    }

    fn has_stand_in(&self, text: &str) -> bool {
        matches!(self.secrets, Secrets::StandIns) && text.contains(STAND_IN)
    }

    /// The user's part: cloud-config as a map, and any other format as text.
    fn user_data(&self, index: Option<u32>, machine: &Machine, budget: &mut Budget) -> Result<Cow<'_, Value>, Mistake> {
        let Some(index) = index else { return Ok(Cow::Owned(value::map::<&str>([]))) };
        let document = self.document(index)?;
        let filled = self.fill(document, Some(machine), budget)?;
        let parse = || {
            let text = files::tidy(value::as_str(&filled).unwrap_or_default());
            user_data::parse(&text).map_err(|why| why.within(describe(document)))
        };
        match (&document.kind, self.secrets) {
            (Some(Kind::Template(_)), _) => parse().map(Cow::Owned),
            (Some(Kind::Secret(_)), Secrets::Stored(_)) => {
                let parsed = self.parsed_secrets[index as usize].get_or_init(parse);
                parsed.as_ref().map(Cow::Borrowed).map_err(Clone::clone)
            }
            _ => Ok(Cow::Owned(filled)),
        }
    }

    /// Replaces each template and secret with its text.
    fn fill(&self, document: &Value, machine: Option<&Machine>, budget: &mut Budget) -> Result<Value, Mistake> {
        Ok(match &document.kind {
            Some(Kind::Template(template)) => {
                let templates = self.templates.get_or_init(|| Templates::new(self.spec, self.secrets, self.nics));
                value::text(templates.render(template, machine, budget)?)
            }
            Some(Kind::Secret(name)) => value::text(match self.secrets {
                Secrets::Stored(stored) => budget.take(stored.get(name).ok_or_else(|| missing_secret(name))?)?.into(),
                Secrets::StandIns => stand_in(name),
            }),
            Some(Kind::List(list)) => {
                let items = list.items.iter().map(|item| self.fill(item, machine, budget));
                value::list(items.collect::<Result<Vec<_>, _>>()?)
            }
            Some(Kind::Map(_)) => {
                let entries = value::entries(document).map(|(key, item)| Ok((key, self.fill(item, machine, budget)?)));
                value::map(entries.collect::<Result<Vec<_>, Mistake>>()?)
            }
            _ => document.clone(),
        })
    }
}

fn describe(content: &Value) -> String {
    match &content.kind {
        Some(Kind::Template(template)) => format!("the output of {}", Quoted(&template.path)),
        Some(Kind::Secret(name)) => format!("secret {}", Quoted(name)),
        _ => "the content".into(),
    }
}
