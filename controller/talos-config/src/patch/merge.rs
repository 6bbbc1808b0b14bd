//! Talos' strategic merge. Lists are appended to, and an empty value leaves the old one, unless the type says otherwise.

use crate::typed::{Path, Scalar, Traits, Type};
use crate::url::Url;
use crate::value::Value;
use crate::{Error, Result};
use std::mem::discriminant;

const DELETE_FIRST: &str = "remove the old value first, with `$patch: delete` in an earlier patch";

pub fn merge(of: &Type, traits: &Traits, old: &mut Value, new: &Value, path: &Path) -> Result<()> {
    match of {
        // Talos forgets these when a patch to their document does not repeat them.
        Type::Scalar(Scalar::Cel | Scalar::Size) => *old = new.clone(),
        Type::Struct(_) if !old.is_set() && !new.is_set() => {}
        Type::Struct(fields) => {
            for field in fields {
                let new = new.get(&field.key);
                if new.is_set() || old.get(&field.key).is_set() {
                    merge(&field.of, &field.traits, old.slot(&field.key), new, &path.key(&field.key))?;
                }
            }
        }
        _ if !new.is_set() => {}
        Type::Pointer(_) if !old.is_set() || traits.whole => *old = new.clone(),
        Type::Pointer(to) => match **to {
            Type::Scalar(Scalar::Comparison) => {
                return Err(Error::new(format!("Talos cannot patch `{path}` once it is set")).help(DELETE_FIRST));
            }
            Type::Struct(_) | Type::Scalar(Scalar::Url) => merge(to, traits, old, new, path)?,
            _ => *old = new.clone(),
        },
        Type::List(_) if traits.replace => *old = new.clone(),
        Type::List(of) => merge_list(of, traits.by, old.as_list(), new.items(), path)?,
        Type::Map(_) if !new.is_filled() => {}
        Type::Map(_) if traits.replace => *old = new.clone(),
        Type::Map(of) => merge_map(of, old, new, path)?,
        Type::Scalar(Scalar::Url) => {
            let parts = |url| Url::parse(url).unwrap_or_default();
            *old = parts(new.text()).over(&parts(old.text())).to_string().into();
        }
        // A size, once given, wins over any percentage.
        Type::Scalar(Scalar::Share) if new.text().ends_with('%') && old.is_filled() && !old.text().ends_with('%') => {}
        Type::Scalar(Scalar::Bool | Scalar::Base64 | Scalar::Hex) => *old = new.clone(),
        Type::Any => match new {
            Value::Map(_) => merge_map(of, old, new, path)?,
            Value::List(items) => old.as_list().extend_from_slice(items),
            _ if new.is_filled() || *new == Value::Bool(false) => *old = new.clone(),
            _ => {}
        },
        Type::Scalar(_) | Type::Choice(_) if of.is_zero(new) => {}
        Type::Scalar(_) | Type::Choice(_) => *old = new.clone(),
    }
    Ok(())
}

fn merge_map(of: &Type, old: &mut Value, new: &Value, path: &Path) -> Result<()> {
    for (key, new) in new.entries() {
        let (old, path) = (old.slot(key), path.key(key));
        if !old.is_set() {
            *old = new.clone();
        } else if matches!(of, Type::Any) && discriminant(old) != discriminant(new) {
            return Err(Error::new(format!("`{path}` already has a value of another type")).help(DELETE_FIRST));
        } else {
            merge(of, &Traits::default(), old, new, &path)?;
        }
    }
    Ok(())
}

fn merge_list(of: &Type, by: Option<&str>, old: &mut Vec<Value>, new: &[Value], path: &Path) -> Result<()> {
    for item in new {
        match by.and_then(|keys| counterpart(of, keys, old, item)) {
            Some(index) => merge(of, &Traits::default(), &mut old[index], item, &path.index(index))?,
            None => old.push(item.clone()),
        }
    }
    Ok(())
}

/// Where `keys` has alternatives, the first that `item` sets decides.
fn counterpart(of: &Type, keys: &str, items: &[Value], item: &Value) -> Option<usize> {
    let mut fields = keys.split('|').filter_map(|key| of.field(key));
    let field = fields.find(|field| !keys.contains('|') || !field.of.is_zero(item.get(&field.key)))?;
    let key_of = |item: &Value| field.of.encode(item.get(&field.key));
    let wanted = key_of(item);
    // Talos compares a selector's `physical` by its address in memory, so two are never equal.
    items.iter().position(|other| key_of(other) == wanted).filter(|_| !wanted.get("physical").is_set())
}
