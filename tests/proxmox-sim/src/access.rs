//! Users, tokens, roles, pools, and the privileges that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use crate::Version;
use crate::call::{Call, ROOT};
use crate::error::{Error, Result};

pub type Privileges = BTreeSet<String>;

const COMMON_PRIVILEGES: &str = "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate \
    Datastore.Audit Group.Allocate Mapping.Audit Mapping.Modify Mapping.Use Permissions.Modify Pool.Allocate \
    Pool.Audit Realm.Allocate Realm.AllocateUser SDN.Allocate SDN.Audit SDN.Use Sys.AccessNetwork Sys.Audit \
    Sys.Console Sys.Incoming Sys.Modify Sys.PowerMgmt Sys.Syslog User.Modify VM.Allocate VM.Audit VM.Backup VM.Clone \
    VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType VM.Config.Memory \
    VM.Config.Network VM.Config.Options VM.Console VM.Migrate VM.PowerMgmt VM.Snapshot VM.Snapshot.Rollback";
const PRIVILEGES_OF_9: &str = "VM.GuestAgent.Audit VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt \
    VM.GuestAgent.FileWrite VM.GuestAgent.Unrestricted VM.Replicate";

#[derive(Default)]
pub struct Access {
    pub all_privileges: Privileges,
    /// With their comments.
    pub users: BTreeMap<String, Option<String>>,
    /// By `USER!TOKEN`.
    pub tokens: BTreeMap<String, Token>,
    pub roles: BTreeMap<String, Privileges>,
    pub grants: Vec<Grant>,
    pub pools: BTreeMap<String, Pool>,
}

pub struct Token {
    pub secret: String,
    pub separated: bool,
    pub comment: Option<String>,
}

pub struct Grant {
    pub path: String,
    pub who: String,
    pub role: String,
    pub propagate: bool,
}

#[derive(Default, Clone)]
pub struct Pool {
    pub comment: Option<String>,
    pub vms: BTreeSet<u32>,
}

pub fn is_built_in(role: &str) -> bool {
    role.starts_with("PVE") || role == "Administrator" || role == "NoAccess"
}

impl Access {
    pub fn new(version: Version) -> Self {
        let names = COMMON_PRIVILEGES.split(' ').chain(version.pick("VM.Monitor", PRIVILEGES_OF_9).split(' '));
        let all: Privileges = names.map(str::to_owned).collect();
        let role = |name: &str, has: fn(&str) -> bool| (name.into(), all.iter().filter(|p| has(p)).cloned().collect());
        let roles = [
            role("Administrator", |_| true),
            role("NoAccess", |_| false),
            role("PVEAuditor", |name| name.ends_with(".Audit")),
            role("PVEVMAdmin", |name| name.starts_with("VM.")),
            role("PVEDatastoreAdmin", |name| name.starts_with("Datastore.")),
            role("PVEDatastoreUser", |name| matches!(name, "Datastore.AllocateSpace" | "Datastore.Audit")),
            role("PVEPoolAdmin", |name| name.starts_with("Pool.")),
            role("PVESDNUser", |name| matches!(name, "SDN.Use" | "SDN.Audit")),
        ];
        Self { all_privileges: all, users: [(ROOT.to_owned(), None)].into(), roles: roles.into(), ..Self::default() }
    }

    /// The token that an `Authorization` header proves.
    pub fn authenticate(&self, header: Option<&str>) -> Result<String> {
        let credential = header.and_then(|header| header.strip_prefix("PVEAPIToken"));
        let credential =
            credential.and_then(|rest| rest.strip_prefix(['=', ' '])).ok_or(Error::new(401, "No ticket"))?;
        match credential.rsplit_once('=') {
            Some((id, secret)) if self.tokens.get(id).is_some_and(|token| token.secret == secret) => Ok(id.to_owned()),
            _ => Err(Error::new(401, "Authentication failed!")),
        }
    }

    pub fn pool_of(&self, vmid: u32) -> Option<&str> {
        self.pools.iter().find(|(_, pool)| pool.vms.contains(&vmid)).map(|(name, _)| name.as_str())
    }

    pub fn privileges(&self, who: &str, path: &str) -> Privileges {
        let user = who.split('!').next().unwrap_or(who);
        let of_user = if user == ROOT { self.all_privileges.clone() } else { self.granted(user, path) };
        match self.tokens.get(who) {
            Some(token) if token.separated => &of_user & &self.granted(who, path),
            _ => of_user,
        }
    }

    fn granted(&self, who: &str, path: &str) -> Privileges {
        let mut roles = self.roles_at(who, path);
        if let Some(pool) = path.strip_prefix("/vms/").and_then(|vmid| self.pool_of(vmid.parse().ok()?)) {
            roles.extend(self.roles_at(who, &format!("/pool/{pool}")));
        }
        if roles.contains(&"NoAccess") {
            return Privileges::new();
        }
        roles.iter().filter_map(|role| self.roles.get(*role)).flatten().cloned().collect()
    }

    /// The grants nearest to the path replace those above them.
    fn roles_at(&self, who: &str, path: &str) -> Vec<&str> {
        let above = |grant: &Grant| path.starts_with(&format!("{}/", grant.path.trim_end_matches('/')));
        let applies = |grant: &&Grant| grant.who == who && (grant.path == path || (grant.propagate && above(grant)));
        let nearest = self.grants.iter().filter(applies).map(|grant| grant.path.len()).max();
        let grants = self.grants.iter().filter(applies).filter(|grant| Some(grant.path.len()) == nearest);
        grants.map(|grant| grant.role.as_str()).collect()
    }
}

impl Call {
    /// Root's tokens are not root.
    pub fn is_root(&self) -> bool {
        self.who == ROOT
    }

    /// `any_of` separates privileges with `|`, as the error does.
    pub fn may(&self, path: &str, any_of: &str) -> bool {
        let privileges = self.cluster.state().access.privileges(&self.who, path);
        any_of.split('|').any(|privilege| privileges.contains(privilege))
    }

    pub fn require(&self, path: &str, any_of: &str) -> Result<()> {
        if self.may(path, any_of) { Ok(()) } else { Err(Error::forbidden(format!("{path}, {any_of}"))) }
    }

    /// The pool that a new VM is to join counts too.
    pub fn require_on_vm(&self, vmid: u32, any_of: &str) -> Result<()> {
        if self.get("pool").is_some_and(|pool| self.may(&format!("/pool/{pool}"), any_of)) {
            return Ok(());
        }
        self.require(&format!("/vms/{vmid}"), any_of)
    }

    pub fn require_on_storage(&self, storage: &str, any_of: &str) -> Result<()> {
        self.require(&format!("/storage/{storage}"), any_of)
    }

    pub fn reserve_for_root(&self, options: &[&str]) -> Result<()> {
        for option in options {
            let given = self.get(option).is_some_and(|value| value != "0");
            ensure_parameter!(!given || self.is_root(), option, "Only root may use this option.");
        }
        Ok(())
    }
}
