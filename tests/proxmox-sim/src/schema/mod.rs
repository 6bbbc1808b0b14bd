//! Checks requests against the official API schema, in the words of the real validator.

mod formats;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::Value;

use crate::call::{Call, Params};
use crate::dispatch::fit;
use crate::error::{Error, Result};
use crate::{Version, text, vm};

/// What is wrong, by the name of the parameter.
type Problems = BTreeMap<String, String>;

pub struct Schema {
    paths: BTreeMap<String, Value>,
    version: Version,
}

impl Schema {
    pub fn load(file: &Path, version: Version) -> io::Result<Self> {
        let mut document: Value = serde_json::from_slice(&std::fs::read(file)?)?;
        Ok(Self { paths: serde_json::from_value(document["paths"].take())?, version })
    }

    pub fn has(&self, method: &str, path: &str) -> bool {
        self.endpoint(method, path).is_some()
    }

    fn endpoint(&self, method: &str, path: &str) -> Option<&Value> {
        self.paths.iter().find(|(template, _)| fit(template, path).is_some())?.1.get(method)
    }

    /// Also turns a command line's `true` or `no` into what the API takes.
    pub fn check(&self, method: &str, path: &str, call: &mut Call) -> Result<()> {
        let Some(endpoint) = self.endpoint(method, path) else {
            return Err(Error::new(501, format!("Method '{method} {path}' not implemented")));
        };
        let rules = &endpoint["parameters"]["properties"];
        if call.terminal.is_some() {
            normalise_booleans(rules, &mut call.params);
        }
        let problems = self.check_object(rules, &call.params, "");
        if problems.is_empty() { Ok(()) } else { Err(Error::parameters(problems)) }
    }

    fn check_object(&self, rules: &Value, values: &Params, prefix: &str) -> Problems {
        let mut problems = Problems::new();
        let mut report = |name: &str, problem: String| drop(problems.insert(format!("{prefix}{name}"), problem));
        for (name, rule) in rules.as_object().into_iter().flatten() {
            let optional = is_set(&rule["optional"]) || rule.get("alias").is_some() || name.ends_with("[n]");
            if !optional && !values.contains_key(name) {
                report(name, "property is missing and it is not optional".to_owned());
            }
        }
        for (name, value) in values {
            let numbered = || rules.get(format!("{}[n]", text::family(name))).filter(|_| vm::is_option(name));
            let Some(rule) = rules.get(name).or_else(numbered) else {
                let unknown = "property is not defined in schema and the schema does not allow additional properties";
                report(name, unknown.to_owned());
                continue;
            };
            if let Err(problem) = self.check_value(rule, value, &format!("{prefix}{name}")) {
                report(name, problem);
            }
            if let Some(other) = rule["requires"].as_str().filter(|other| !values.contains_key(*other)) {
                let on_8 = format!("missing property - '{prefix}{name}' requires this property");
                report(other, self.version.pick(on_8, format!("missing property required by '{prefix}{name}'")));
            }
        }
        problems
    }

    fn check_value(&self, rule: &Value, value: &str, name: &str) -> std::result::Result<(), String> {
        let kind = rule["type"].as_str().unwrap_or("string");
        let well_typed = match kind {
            "array" => return value.split('\0').try_for_each(|item| self.check_value(&rule["items"], item, name)),
            "boolean" => matches!(value, "0" | "1" | ""),
            "integer" => text::matches(r"[+-]?\d+", value),
            "number" => text::matches(r"[+-]?(\d+\.\d+|\d+\.|\.\d+|\d+)([eE][+-]?\d+)?", value),
            _ => !value.contains('\0'),
        };
        if !well_typed {
            return Err(format!("type check ('{kind}') failed - got '{value}'"));
        }
        let format = match &rule["format"] {
            Value::String(format) => match formats::property_rules(format) {
                Some(rules) => self.check_properties(&rules, value, name),
                None => formats::check(format, value).map_err(|problem| format!("{problem}\n")),
            },
            rules @ Value::Object(_) => self.check_properties(rules, value, name),
            _ => Ok(()),
        };
        format.map_err(|problem| format!("invalid format - {problem}"))?;

        if let Some(choices) = rule["enum"].as_array().filter(|choices| !choices.iter().any(|choice| choice == value)) {
            let choices = choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ");
            return Err(format!("value '{value}' does not have a value in the enumeration '{choices}'"));
        }
        if rule["pattern"].as_str().is_some_and(|pattern| !text::matches(pattern, value)) {
            return Err("value does not match the regex pattern".to_owned());
        }
        check_bounds(rule, value)
    }

    fn check_properties(&self, rules: &Value, text: &str, name: &str) -> std::result::Result<(), String> {
        let default_key = rules.as_object().into_iter().flatten().find(|(_, rule)| is_set(&rule["default_key"]));
        let mut values = Params::new();
        let mut add = |key: &str, value: &str| match values.insert(key.to_owned(), value.to_owned()) {
            Some(_) => Err(format!("duplicate key in comma-separated list property: {key}\n")),
            None => Ok(()),
        };
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            match (part.split_once('='), default_key) {
                (Some(("", _) | (_, "")), _) => return Err("missing key in comma-separated list property\n".into()),
                (Some((key, value)), _) => {
                    if let Some(holder) = rules[key]["keyAlias"].as_str() {
                        add(holder, key)?;
                    }
                    add(rules[key]["alias"].as_str().unwrap_or(key), value)?;
                }
                (None, Some((key, _))) => add(key, part)?,
                (None, None) => return Err("value without key, but schema does not define a default key\n".into()),
            }
        }
        normalise_booleans(rules, &mut values);
        let problems = self.check_object(rules, &values, &format!("{name}."));
        let lines: String = problems.iter().map(|(name, problem)| format!("{name}: {problem}\n")).collect();
        if problems.is_empty() { Ok(()) } else { Err(format!("format error\n{lines}")) }
    }
}

fn check_bounds(rule: &Value, value: &str) -> std::result::Result<(), String> {
    let bound = |name: &str| rule[name].as_f64().or_else(|| rule[name].as_str()?.parse().ok());
    let (length, number) = (value.chars().count() as f64, value.parse::<f64>().ok());
    if let Some(most) = bound("maxLength").filter(|&most| length > most) {
        Err(format!("value may only be {most} characters long"))
    } else if let Some(least) = bound("minLength").filter(|&least| length < least) {
        Err(format!("value must be at least {least} characters long"))
    } else if let Some(most) = bound("maximum").filter(|&most| number.is_some_and(|number| number > most)) {
        Err(format!("value must have a maximum value of {most}"))
    } else if let Some(least) = bound("minimum").filter(|&least| number.is_some_and(|number| number < least)) {
        Err(format!("value must have a minimum value of {least}"))
    } else {
        Ok(())
    }
}

fn normalise_booleans(rules: &Value, values: &mut Params) {
    for (_, value) in values.iter_mut().filter(|(name, _)| rules[name.as_str()]["type"] == "boolean") {
        *value = text::boolean(value).map_or(value.clone(), |on| u8::from(on).to_string());
    }
}

fn is_set(flag: &Value) -> bool {
    *flag == 1 || *flag == "1"
}
