//! Finding what a user has named.

use steading_model::state::{Stack, State};
use steading_model::target::Object;
use tonic::Status;

pub fn stack<'a>(state: &'a State, name: &str) -> Result<&'a Stack, Status> {
    let missing = || Status::not_found(format!("there is no stack named `{name}`; `steading status` shows them all"));
    state.stack(name).ok_or_else(missing)
}

/// `name` is `STACK/NAME`, or `NAME` where that is unique.
pub fn machine<'a>(state: &'a State, name: &str) -> Result<(&'a Stack, &'a Object), Status> {
    find(state, "machine", name, "steading status")
}

/// `name` is `STACK/MACHINE/DISK`, or `MACHINE/DISK` where that is unique.
pub fn disk<'a>(state: &'a State, name: &str) -> Result<&'a Object, Status> {
    find(state, "disk", name, "steading disk list").map(|(_, disk)| disk)
}

/// `name` is `STACK/NAME`, or `NAME` where that is unique, or empty where there is only one.
pub fn cluster<'a>(state: &'a State, name: &str) -> Result<&'a Object, Status> {
    if !name.is_empty() {
        return find(state, "cluster", name, "steading status").map(|(_, cluster)| cluster);
    }
    let objects = state.hostless().map(|(_, object)| object);
    match objects.filter(|object| object.cluster().is_some()).collect::<Vec<_>>().as_slice() {
        [] => Err(Status::not_found("there is no cluster; a spec's `clusters` makes one")),
        [only] => Ok(only),
        several => {
            let names: Vec<_> = several.iter().map(|object| format!("{}/{}", object.stack, object.name)).collect();
            Err(Status::invalid_argument(format!("there are several clusters: say {}", names.join(" or "))))
        }
    }
}

fn find<'a>(state: &'a State, kind: &str, name: &str, list: &str) -> Result<(&'a Stack, &'a Object), Status> {
    let full_name = |object: &Object| format!("{}/{}", object.stack, object.name);
    let matches = state.stacks.iter().filter_map(|(stack_name, stack)| {
        let within = name.strip_prefix(stack_name).and_then(|rest| rest.strip_prefix('/'));
        // Only a disk has a slash in its own name.
        if within.is_none() && kind != "disk" && name.contains('/') {
            return None;
        }
        let is_named =
            |object: &&Object| (object.name == name || Some(&*object.name) == within) && object.kind() == kind;
        let named = stack.target().objects.values().filter(is_named);
        Some((&**stack, named.min_by_key(|object| (object.tombstone, !object.remnant_of.is_empty()))?))
    });
    match matches.collect::<Vec<_>>().as_slice() {
        [] => Err(Status::not_found(format!("there is no {kind} named `{name}`; `{list}` shows them"))),
        [only] => Ok(*only),
        several => {
            let names: Vec<_> = several.iter().map(|(_, object)| full_name(object)).collect();
            let names = names.join(" or ");
            Err(Status::invalid_argument(format!("several stacks have a {kind} named `{name}`: say {names}")))
        }
    }
}
