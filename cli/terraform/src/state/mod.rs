//! A state's resources, from format 4 of `terraform.tfstate` or from what `terraform show -json` prints.

mod address;
mod file;
mod values;

pub use file::{MAX_BYTES, Unreadable};
pub(crate) use values::Values;

use serde_json::Value;
use std::cell::RefCell;
use std::collections::BTreeMap;
use steading_model::natural_order;

/// It holds secrets, and so cannot be printed.
pub struct State {
    pub(crate) resources: Vec<Resource>,
    /// By attribute, and then by its text: where in `resources` that is. Each is made when it is first needed.
    indexes: RefCell<BTreeMap<&'static str, BTreeMap<String, Vec<usize>>>>,
}

/// One instance of a `resource` or `data` block.
pub(crate) struct Resource {
    /// As `terraform state rm` takes it.
    pub address: String,
    /// Its address with no instance keys, which is how dependencies are written.
    pub block: String,
    pub kind: String,
    pub is_data: bool,
    pub condition: Condition,
    pub dependencies: Vec<String>,
    attributes: Value,
    /// The attributes in which Terraform has marked something as sensitive.
    sensitive: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Sound,
    Tainted,
    /// Its replacement was made, and it is still to be destroyed.
    Deposed,
    /// Its attributes are still as Terraform 0.11 wrote them.
    Flat,
}

impl State {
    pub fn read(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (document, mut resources) = (file::open(bytes)?, Vec::new());
        match document.pointer("/values/root_module") {
            Some(root) => from_module(root, &mut resources)?,
            None => from_file(&document, &mut resources)?,
        }
        if resources.is_empty() {
            return Err(Unreadable::NoResources);
        }
        resources
            .sort_by_cached_key(|resource| (resource.block.clone(), natural_order(&resource.address.replace(']', ""))));
        Ok(Self { resources, indexes: RefCell::default() })
    }

    /// Data sources are among them. What is deposed is not.
    pub(crate) fn current(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(|it| it.condition != Condition::Deposed)
    }

    /// The current ones, of any kind, whose attribute has this text. None has the empty one.
    pub(crate) fn with<'s>(
        &'s self,
        attribute: &'static str,
        text: &str,
    ) -> impl Iterator<Item = &'s Resource> + use<'s> {
        let mut indexes = self.indexes.borrow_mut();
        let index = indexes.entry(attribute).or_insert_with(|| {
            let mut index: BTreeMap<String, Vec<_>> = BTreeMap::new();
            let current = self.resources.iter().enumerate().filter(|(_, it)| it.condition != Condition::Deposed);
            current.for_each(|(place, it)| index.entry(it.text(attribute).into()).or_default().push(place));
            index
        });
        let places = index.get(text).filter(|_| !text.is_empty()).cloned().unwrap_or_default();
        places.into_iter().map(|place| &self.resources[place])
    }

    pub(crate) fn of_kind<'s>(&'s self, kinds: &[&str]) -> impl Iterator<Item = &'s Resource> {
        self.current().filter(|it| kinds.contains(&it.kind.as_str()))
    }

    pub(crate) fn managed<'s>(&'s self, kinds: &[&str]) -> impl Iterator<Item = &'s Resource> {
        self.current().filter(|it| it.is_managed(kinds))
    }
}

impl Resource {
    pub fn values(&self) -> Values<'_> {
        Values::of(&self.attributes)
    }

    pub fn text(&self, path: &str) -> &str {
        self.values().text(path)
    }

    pub fn is_managed(&self, kinds: &[&str]) -> bool {
        !self.is_data && kinds.contains(&self.kind.as_str())
    }

    pub fn is_sensitive(&self, attribute: &str) -> bool {
        self.sensitive.iter().any(|marked| marked == attribute)
    }

    fn new(module: &str, block: &Value, key: &Value, instance: &Value) -> Result<Self, Unreadable> {
        let word = |key: &str| block[key].as_str().filter(|word| address::is_identifier(word));
        let (kind, name) =
            word("type").zip(word("name")).ok_or(Unreadable::Damaged("a resource has no type or no name"))?;
        let is_data = block["mode"] == "data";
        let path = address::modules(module).ok_or(Unreadable::Damaged("a module's address is not valid"))?;
        let key = address::key(key).ok_or(Unreadable::Damaged("an instance's key is neither a number nor text"))?;
        let own = format!("{}{kind}.{name}", if is_data { "data." } else { "" });
        let either = |first: &str, second: &str| instance.get(first).or(instance.get(second)).unwrap_or(&Value::Null);
        let condition = match () {
            () if either("deposed", "deposed_key").as_str().is_some_and(|key| !key.is_empty()) => Condition::Deposed,
            () if instance["status"] == "tainted" || instance["tainted"] == true => Condition::Tainted,
            () if instance.get("attributes_flat").is_some() => Condition::Flat,
            () => Condition::Sound,
        };
        Ok(Self {
            address: format!("{module}{}{own}{key}", if module.is_empty() { "" } else { "." }),
            block: path.iter().map(|name| format!("module.{name}.")).chain([own]).collect(),
            kind: kind.into(),
            is_data,
            condition,
            dependencies: Values::of(either("dependencies", "depends_on")).texts("").map(Into::into).collect(),
            attributes: either("attributes", "values").clone(),
            sensitive: sensitive(instance),
        })
    }
}

/// A file has a path to each, and `terraform show` a copy of the attributes with `true` in their places.
fn sensitive(instance: &Value) -> Vec<String> {
    fn has_true(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(has_true),
            Value::Object(entries) => entries.values().any(has_true),
            _ => *value == true,
        }
    }
    let paths = instance["sensitive_attributes"].as_array().into_iter().flatten();
    let shown = instance["sensitive_values"].as_object().into_iter().flatten().filter(|(_, value)| has_true(value));
    paths
        .filter_map(|path| path[0]["value"].as_str())
        .chain(shown.map(|(key, _)| key.as_str()))
        .map(Into::into)
        .collect()
}

fn list<'v>(parent: &'v Value, key: &str) -> Result<&'v [Value], Unreadable> {
    match &parent[key] {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(Unreadable::Damaged("its modules, resources or instances are not a list")),
    }
}

fn from_file(document: &Value, resources: &mut Vec<Resource>) -> Result<(), Unreadable> {
    for block in list(document, "resources")? {
        for instance in list(block, "instances")? {
            let module = block["module"].as_str().unwrap_or_default();
            resources.push(Resource::new(module, block, &instance["index_key"], instance)?);
        }
    }
    Ok(())
}

/// A resource's own `address` is not used: Terraform 0.12 leaves the module and the key out of it.
fn from_module(module: &Value, resources: &mut Vec<Resource>) -> Result<(), Unreadable> {
    for resource in list(module, "resources")? {
        let address = module["address"].as_str().unwrap_or_default();
        resources.push(Resource::new(address, resource, &resource["index"], resource)?);
    }
    list(module, "child_modules")?.iter().try_for_each(|child| from_module(child, resources))
}
