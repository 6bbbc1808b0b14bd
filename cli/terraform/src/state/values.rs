//! A resource's attributes. What is missing, null or of an unexpected type reads as unset, since that differs between
//! versions of a provider.

use serde_json::Value;

/// Paths are dotted, and the empty one is the value itself. A block is a list of one, and a path leads through it.
#[derive(Clone, Copy)]
pub struct Values<'s>(&'s Value);

impl<'s> Values<'s> {
    pub fn of(value: &'s Value) -> Self {
        Self(value)
    }

    pub fn at(self, path: &str) -> Self {
        Self(path.split_terminator('.').fold(self.0, |value, key| &value.get(0).unwrap_or(value)[key]))
    }

    /// Everything at the path, through lists of any length.
    pub fn all(self, path: &str) -> Vec<Self> {
        fn flattened(value: &Value) -> Vec<&Value> {
            match value {
                Value::Array(items) => items.iter().flat_map(flattened).collect(),
                Value::Null => Vec::new(),
                _ => vec![value],
            }
        }
        let mut found = flattened(self.0);
        for key in path.split_terminator('.') {
            found = found.into_iter().flat_map(|value| flattened(&value[key])).collect();
        }
        found.into_iter().map(Self).collect()
    }

    pub fn has(self, path: &str) -> bool {
        self.all(path).iter().any(|found| *found.0 != "")
    }

    pub fn entries(self, path: &str) -> impl Iterator<Item = (&'s str, Self)> + use<'s> {
        let maps = self.all(path).into_iter().filter_map(|found| found.0.as_object());
        maps.flatten().map(|(key, value)| (key.as_str(), Self(value)))
    }

    pub fn text(self, path: &str) -> &'s str {
        self.at(path).0.as_str().unwrap_or_default()
    }

    /// The first that is not empty.
    pub fn any_text(self, paths: &[&str]) -> &'s str {
        paths.iter().map(|path| self.text(path)).find(|text| !text.is_empty()).unwrap_or_default()
    }

    /// Those that are not empty.
    pub fn texts(self, path: &str) -> impl Iterator<Item = &'s str> + use<'s> {
        self.all(path).into_iter().filter_map(|found| found.0.as_str()).filter(|text| !text.is_empty())
    }

    /// Providers write -1 for none.
    pub fn number<T: TryFrom<u64>>(self, path: &str) -> Option<T> {
        let value = self.at(path).0;
        value.as_u64().or_else(|| value.as_str()?.trim().parse().ok())?.try_into().ok()
    }

    /// The first that is more than 0.
    pub fn amount(self, paths: &[&str]) -> Option<u32> {
        paths.iter().find_map(|path| self.number(path).filter(|number| *number > 0))
    }

    pub fn switch(self, path: &str) -> Option<bool> {
        let as_number = || self.number::<u64>(path).map(|number| number != 0);
        self.at(path).0.as_bool().or_else(as_number).or_else(|| steading_yaml::boolean(self.text(path)))
    }

    pub fn is_on(self, path: &str) -> bool {
        self.switch(path) == Some(true)
    }
}
