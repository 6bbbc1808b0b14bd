//! The endpoints, and the privilege that each needs before its handler runs.

mod access;
pub mod cluster;
mod nodes;
mod pools;
mod storage;
mod tasks;
pub mod vm;

use serde_json::Value;

use crate::Version;
use crate::call::{Call, Params};
use crate::dispatch::fit;
use crate::error::Result;

type Handler = fn(&Call) -> Result<Value>;

/// A method and path, the privileges of which one is needed, and the handler.
type Entry = (&'static str, &'static str, Handler);

/// Rights over single realms, groups and users are not simulated: all are checked on `/access`.
const CLUSTER: &[Entry] = &[
    ("GET /version", "", cluster::version),
    ("GET /access/permissions", "", access::permissions),
    ("GET /access/users", "", access::users),
    ("POST /access/users", "User.Modify", access::add_user),
    ("GET /access/users/{userid}", "User.Modify|Sys.Audit", access::user),
    ("DELETE /access/users/{userid}", "User.Modify", access::remove_user),
    ("GET /access/users/{userid}/token", "User.Modify", access::tokens),
    ("GET /access/users/{userid}/token/{tokenid}", "User.Modify", access::token),
    ("POST /access/users/{userid}/token/{tokenid}", "User.Modify", access::add_token),
    ("DELETE /access/users/{userid}/token/{tokenid}", "User.Modify", access::remove_token),
    ("GET /access/roles", "", access::roles),
    ("POST /access/roles", "Sys.Modify", access::add_role),
    ("GET /access/roles/{roleid}", "", access::role),
    ("PUT /access/roles/{roleid}", "Sys.Modify", access::change_role),
    ("DELETE /access/roles/{roleid}", "Sys.Modify", access::remove_role),
    ("GET /access/acl", "", access::grants),
    ("PUT /access/acl", "Permissions.Modify", access::change_grants),
    ("GET /cluster/resources", "", cluster::resources),
    ("GET /cluster/status", "Sys.Audit", cluster::status),
    ("GET /cluster/nextid", "", cluster::next_id),
    ("GET /cluster/ha/resources", "Sys.Audit", cluster::ha_resources),
    ("POST /cluster/ha/resources", "Sys.Console", cluster::add_ha_resource),
    ("GET /cluster/mapping/pci", "", |call| cluster::mappings(call, "pci")),
    ("GET /cluster/mapping/usb", "", |call| cluster::mappings(call, "usb")),
    ("POST /cluster/mapping/pci", "Mapping.Modify", |call| cluster::add_mapping(call, "pci")),
    ("POST /cluster/mapping/usb", "Mapping.Modify", |call| cluster::add_mapping(call, "usb")),
    ("GET /pools", "", pools::list),
    ("POST /pools", "Pool.Allocate", pools::create),
    ("PUT /pools", "Pool.Allocate", pools::update),
    ("GET /pools/{poolid}", "Pool.Audit", pools::read),
    ("PUT /pools/{poolid}", "Pool.Allocate", pools::update),
    ("GET /storage", "", storage::definitions),
    ("GET /nodes", "", nodes::list),
];

const DATASTORE_READ: &str = "Datastore.Audit|Datastore.AllocateSpace";
const NODE: &[Entry] = &[
    ("GET /version", "", cluster::version),
    ("GET /status", "Sys.Audit", nodes::status),
    ("GET /network", "", nodes::network),
    ("GET /storage", "", storage::list),
    ("GET /storage/{storage}/status", DATASTORE_READ, storage::status),
    ("GET /storage/{storage}/content", DATASTORE_READ, storage::content),
    ("POST /storage/{storage}/content", "Datastore.AllocateSpace", storage::allocate),
    ("GET /storage/{storage}/content/{volume}", "", storage::volume),
    ("DELETE /storage/{storage}/content/{volume}", "Datastore.Allocate", storage::remove),
    ("GET /tasks", "", tasks::list),
    ("DELETE /tasks/{upid}", "", tasks::cancel),
    ("GET /tasks/{upid}/status", "", tasks::status),
    ("GET /tasks/{upid}/log", "", tasks::log),
    ("GET /qemu", "", vm::read::list),
    ("POST /qemu", "", vm::create::create),
];

const CONFIGURE: &str = "VM.Config.Disk|VM.Config.CDROM|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|\
    VM.Config.HWType|VM.Config.Options|VM.Config.Cloudinit";
const AGENT_AUDIT: &str = "VM.GuestAgent.Audit|VM.GuestAgent.Unrestricted";
const VM: &[Entry] = &[
    ("DELETE ", "VM.Allocate", vm::destroy::destroy),
    ("GET /config", "VM.Audit", vm::read::config),
    ("PUT /config", CONFIGURE, vm::update::now),
    ("POST /config", CONFIGURE, vm::update::in_task),
    ("GET /pending", "VM.Audit", vm::read::pending),
    ("GET /feature", "VM.Audit", vm::read::feature),
    ("PUT /cloudinit", "VM.Config.Cloudinit", vm::update::regenerate_cloud_init),
    ("POST /clone", "VM.Clone", vm::clone::clone),
    ("POST /template", "VM.Allocate", vm::create::template),
    ("POST /move_disk", "VM.Config.Disk", vm::disks::move_disk),
    ("PUT /resize", "VM.Config.Disk", vm::disks::resize),
    ("GET /migrate", "VM.Migrate", vm::migrate::preconditions),
    ("POST /migrate", "VM.Migrate", vm::migrate::migrate),
    ("GET /status/current", "VM.Audit", vm::read::status),
    ("POST /status/start", "VM.PowerMgmt", vm::power::start),
    ("POST /status/stop", "VM.PowerMgmt", vm::power::stop),
    ("POST /status/shutdown", "VM.PowerMgmt", vm::power::shutdown),
    ("POST /status/reboot", "VM.PowerMgmt", vm::power::reboot),
    ("GET /snapshot", "VM.Audit", vm::snapshot::list),
    ("POST /snapshot", "VM.Snapshot", vm::snapshot::create),
    ("DELETE /snapshot/{snapname}", "VM.Snapshot", vm::snapshot::delete),
    ("POST /snapshot/{snapname}/rollback", "VM.Snapshot|VM.Snapshot.Rollback", vm::snapshot::rollback),
    ("POST /agent/ping", AGENT_AUDIT, vm::agent::ping),
    ("GET /agent/network-get-interfaces", AGENT_AUDIT, vm::agent::interfaces),
    ("GET /agent/file-read", "VM.GuestAgent.FileRead|VM.GuestAgent.Unrestricted", vm::agent::read_file),
];

pub struct Route {
    template: String,
    privileges: &'static str,
    pub handler: Handler,
}

pub fn find(method: &str, path: &str) -> Option<(Route, Params)> {
    let tables = [("", CLUSTER), ("/nodes/{node}", NODE), ("/nodes/{node}/qemu/{vmid}", VM)];
    tables.iter().find_map(|(prefix, table)| {
        table.iter().find_map(|&(endpoint, privileges, handler)| {
            let template = format!("{prefix}{}", endpoint.strip_prefix(method)?.strip_prefix(' ')?);
            let params = fit(&template, path)?;
            Some((Route { template, privileges, handler }, params))
        })
    })
}

impl Route {
    pub fn authorise(&self, call: &Call) -> Result<()> {
        let within = |part: &str| self.template.contains(part);
        let value = |name: &str| call.get(name).unwrap_or_default();
        let path = match () {
            () if self.privileges.is_empty() => return Ok(()),
            () if within("{vmid}") => format!("/vms/{}", value("vmid")),
            () if within("{storage}") => format!("/storage/{}", value("storage")),
            () if within("{node}") => format!("/nodes/{}", value("node")),
            () if within("/pools") => format!("/pool/{}", value("poolid")),
            () if within("/access") => "/access".to_owned(),
            () => "/".to_owned(),
        };
        let monitor = within("/agent/") && call.version() == Version::V8;
        call.require(&path, if monitor { "VM.Monitor" } else { self.privileges })
    }

    /// Whether the handler builds the whole body, with `total` beside `data`.
    pub fn is_paged(&self) -> bool {
        self.template.ends_with("/tasks") || self.template.ends_with("/log")
    }
}

/// Leaves out the fields that are null, as Perl leaves out what is unset.
fn present(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}
