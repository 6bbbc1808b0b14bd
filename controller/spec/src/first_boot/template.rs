//! Jinja templates. No other module uses the template engine.

use super::{Secrets, missing_secret, stand_in};
use crate::report::{Mistake, Quoted};
use crate::{limits, value};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Object;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use steading_model::Size;
use steading_model::spec::value::{Kind, Template};
use steading_model::spec::{self, Machine, Okd, Spec, cluster::Distribution};
use steading_model::target::Nic;

/// What one machine's templates and secrets have cost so far.
#[derive(Default)]
pub struct Budget {
    bytes: u64,
    fuel: u64,
}

impl Budget {
    pub fn take<'t, T: AsRef<[u8]> + ?Sized>(&mut self, text: &'t T) -> Result<&'t T, Mistake> {
        self.bytes += text.as_ref().len() as u64;
        if self.bytes > limits::FILLED_BYTES { Err(too_much_output()) } else { Ok(text) }
    }
}

fn too_much_output() -> Mistake {
    Mistake::new(format!(
        "templates and secrets give one machine more than the limit of {}",
        Size(limits::FILLED_BYTES)
    ))
}

struct Output<'b> {
    bytes: Vec<u8>,
    budget: &'b mut Budget,
}

impl io::Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(self.budget.take(bytes).map_err(|_| io::ErrorKind::FileTooLarge)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn environment<'s>() -> Environment<'s> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // The engine would otherwise choose an escaping by the file's extension.
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
    environment.set_fuel(Some(limits::TEMPLATE_FUEL));
    // The engine's default can overflow the stack of a worker thread.
    environment.set_recursion_limit(100);
    environment.remove_global("debug");
    environment
}

pub fn check_syntax(template: &Template) -> Result<(), Mistake> {
    environment().template_from_str(&template.source).map(drop).map_err(|error| explain(&error, template))
}

/// Gives the kind of error and its line. The engine's own text may quote the template or a secret.
fn explain(error: &Error, template: &Template) -> Mistake {
    let mistake = match error.kind() {
        ErrorKind::WriteFailure => return too_much_output(),
        ErrorKind::OutOfFuel => {
            Mistake::new(format!("templates take more than the limit of {} steps", limits::TEMPLATE_FUEL))
        }
        ErrorKind::UndefinedError => Mistake::new("undefined value").help(
            "a template sees `vars`, `secrets`, `machine` and `groups`; `{% raw %}` keeps cloud-init's own Jinja",
        ),
        kind => Mistake::new(kind.to_string()),
    };
    let path = Quoted(&template.path);
    mistake.within(error.line().map_or_else(|| path.to_string(), |line| format!("{path}: line {line}")))
}

#[derive(Debug)]
struct StandIns;

impl Object for StandIns {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        name.as_str().map(|name| stand_in(name).into())
    }
}

/// A spec's templates, each compiled when it is first used, and all that they can see.
pub struct Templates {
    environment: Environment<'static>,
    secrets: Value,
    machines: BTreeMap<String, Value>,
}

impl Templates {
    pub fn new(spec: &Spec, secrets: Secrets, nics: &BTreeMap<String, Vec<Nic>>) -> Self {
        let mut machines = BTreeMap::new();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for machine in &spec.machines {
            let view = view(machine, nics.get(&machine.name).map_or(&[], Vec::as_slice));
            groups.entry(&machine.group).or_default().push(view.clone());
            machines.insert(machine.name.clone(), view);
        }
        // A template that lists a bootstrap machine goes on working once that has gone.
        for cluster in spec.clusters.values() {
            if let Some(Distribution::Okd(Okd { bootstrap: Some(name), .. })) = &cluster.distribution {
                groups.entry(name).or_default();
            }
        }
        let secrets = match secrets {
            Secrets::Stored(stored) => Value::from_pairs(stored),
            Secrets::StandIns => Value::from_object(StandIns),
        };
        let mut sources = BTreeMap::new();
        spec.documents.iter().for_each(|document| collect_sources(document, &mut sources));

        let mut environment = environment();
        environment.set_loader(move |path| Ok(sources.get(path).cloned()));
        environment.add_global("vars", Value::from_pairs(&spec.vars));
        environment.add_global("secrets", secrets.clone());
        environment.add_global("groups", Value::from_pairs(groups));
        Self { environment, secrets, machines }
    }

    pub fn render(
        &self,
        template: &Template,
        machine: Option<&Machine>,
        budget: &mut Budget,
    ) -> Result<String, Mistake> {
        let compiled = self.environment.get_template(&template.path).map_err(|error| explain(&error, template))?;
        let own =
            machine.map(|machine| self.machines.get(&machine.name).cloned().unwrap_or_else(|| view(machine, &[])));
        let mut output = Output { bytes: Vec::new(), budget };
        let rendered = compiled
            .render_captured_to(Value::from_pairs(own.map(|own| ("machine", own))), &mut output)
            .map_err(|error| {
                let unset =
                    (error.kind() == ErrorKind::UndefinedError).then(|| self.unset_secret(template, &error)).flatten();
                unset.map_or_else(
                    || explain(&error, template),
                    |name| missing_secret(name).within(Quoted(&template.path)),
                )
            })?;
        output.budget.fuel += rendered.state().fuel_levels().map_or(0, |(used, _)| used);
        if output.budget.fuel > limits::TEMPLATE_FUEL {
            return Err(explain(&ErrorKind::OutOfFuel.into(), template));
        }
        Ok(String::from_utf8_lossy(&output.bytes).into_owned())
    }

    /// A secret that the failing line names, as `secrets.NAME` or `secrets["NAME"]`, and that is not stored.
    fn unset_secret<'t>(&self, template: &'t Template, error: &Error) -> Option<&'t str> {
        let line = template.source.lines().nth(error.line()?.checked_sub(1)?)?;
        let mut names = line.split("secrets").skip(1).filter_map(|after| {
            let name = after.strip_prefix('.').or_else(|| after.strip_prefix('[')?.strip_prefix(['"', '\'']))?;
            name.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').next()
        });
        names.find(|name| self.secrets.get_attr(name).is_ok_and(|secret| secret.is_undefined()))
    }
}

/// A machine as a template sees it. One that has no address before boot has no `address`, so using it is an error.
fn view(machine: &Machine, nics: &[Nic]) -> Value {
    let addresses: Vec<_> =
        nics.iter().flat_map(|nic| &nic.addresses).map(|address| Value::from(&address.ip)).collect();
    let address = addresses.first().map(|address| ("address", address.clone()));
    let names = [("name", &machine.name), ("hostname", &machine.hostname), ("group", &machine.group)];
    let names = names.into_iter().map(|(key, name)| (key, Value::from(name)));
    Value::from_pairs(names.chain(address).chain([("addresses", Value::from(addresses))]))
}

fn collect_sources(document: &spec::Value, sources: &mut BTreeMap<String, String>) {
    match &document.kind {
        Some(Kind::Template(Template { path, source })) => {
            sources.entry(path.clone()).or_insert_with(|| source.clone());
        }
        Some(Kind::List(list)) => list.items.iter().for_each(|item| collect_sources(item, sources)),
        _ => value::entries(document).for_each(|(_, item)| collect_sources(item, sources)),
    }
}
