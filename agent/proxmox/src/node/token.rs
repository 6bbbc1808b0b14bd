//! The API token: one that is given, or else the agent's own, which it makes and keeps in working order.

use super::{Loose, Method, Node, Parameters, Result, parameters, unless};
use serde_json::Value;
use std::path::{Path, PathBuf};
use steading_driver::DriverError;
use steading_proto::daemon::chain;
use steading_proto::files::{self, Format};
use steading_proto::rpc::Text;

const USER: &str = "steading@pve";
const FORMAT: Format = Format { kind: "proxmox-token", version: 1 };
/// Without these a token is shown empty lists, and everything would seem to be gone.
const TO_SEE: [&str; 3] = ["VM.Audit", "Datastore.Audit", "Sys.Audit"];
const TO_ACT: [&str; 20] = [
    "VM.Allocate",
    "VM.Clone",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Cloudinit",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.Migrate",
    "VM.PowerMgmt",
    "VM.Snapshot",
    "Datastore.AllocateSpace",
    "SDN.Audit",
    "SDN.Use",
    "Pool.Allocate",
    "Pool.Audit",
    "Mapping.Audit",
    "Mapping.Use",
];

/// All that the driver uses, on that major version of Proxmox.
fn privileges(major: u64) -> Vec<&'static str> {
    let guest_agent: &[_] =
        if major < 9 { &["VM.Monitor"] } else { &["VM.GuestAgent.Audit", "VM.GuestAgent.FileRead"] };
    [&TO_SEE[..], &TO_ACT, guest_agent].concat()
}

#[derive(Default)]
pub(super) struct Session {
    /// It has been seen to work.
    token: Option<String>,
}

/// What a token is worth.
pub struct Standing {
    pub version: String,
    pub missing: Vec<&'static str>,
}

fn major(version: &str) -> u64 {
    version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(u64::MAX)
}

impl Node {
    pub(super) async fn token(&self) -> Result<String> {
        let mut session = self.session.lock().await;
        let token = match (session.token.take(), &self.options.token_file) {
            (Some(token), _) => token,
            (None, Some(_)) => self.given_token().await?,
            (None, None) => self.own_token().await?,
        };
        Ok(session.token.insert(token).clone())
    }

    pub(super) async fn forget_token(&self, refused: &str) {
        self.session.lock().await.token.take_if(|token| token == refused);
    }

    /// Copies the agent's own token into `folder`, as one that is given.
    pub fn lend_token(&self, folder: &Path) -> Result<PathBuf> {
        let (failed, path) = (|error| DriverError::Failed(chain(&error)), folder.join("api-token"));
        let stored = FORMAT.read::<Text>(&self.own_token_file).map_err(failed)?;
        let why = "the agent has no API token yet; it makes one when it runs as root, on a node with a quorum";
        let stored = stored.ok_or_else(|| DriverError::Failed(why.into()))?;
        files::replace(&path, stored.text.as_bytes()).map_err(failed).map(|()| path)
    }

    /// As Proxmox shows it in tasks.
    pub async fn token_id(&self) -> Result<String> {
        Ok(self.token().await?.split('=').next().unwrap_or_default().into())
    }

    pub async fn standing(&self) -> Result<Standing> {
        self.examine(&self.token().await?).await?.ok_or_else(|| self.token_refused())
    }

    pub(super) fn token_refused(&self) -> DriverError {
        let path = self.options.token_file.as_ref().unwrap_or(&self.own_token_file);
        DriverError::Failed(format!("Proxmox does not accept the API token in {}", path.display()))
    }

    /// `None` if it is refused.
    async fn examine(&self, token: &str) -> Result<Option<Standing>> {
        let Some(version) = self.send(token, Method::GET, "/version", &Parameters::new()).await? else {
            return Ok(None);
        };
        let at_top = parameters([("path", &"/")]);
        let held = self.send(token, Method::GET, "/access/permissions", &at_top).await?.unwrap_or_default();
        let version = version["version"].text();
        // The value says whether a privilege is inherited by what is below.
        let missing = privileges(major(&version)).into_iter().filter(|name| !held["/"][name].flag()).collect();
        Ok(Some(Standing { version, missing }))
    }

    async fn given_token(&self) -> Result<String> {
        let path = self.options.token_file.clone().unwrap_or_default();
        let unusable = |why: &str| DriverError::Failed(format!("the API token in {} {why}", path.display()));
        let text = std::fs::read_to_string(&path).map_err(|error| unusable(&format!("cannot be read: {error}")))?;
        let token = text.trim_start_matches('\u{feff}').trim().trim_start_matches("PVEAPIToken=");
        if !(token.contains('!') && token.contains('=') && token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(unusable("is not of the form USER@REALM!ID=SECRET"));
        }
        let standing = self.examine(token).await?.ok_or_else(|| self.token_refused())?;
        if standing.missing.iter().any(|name| TO_SEE.contains(name)) {
            let hint = "a token with privilege separation needs permissions of its own";
            return Err(unusable(&format!("lacks {} on /; {hint}", standing.missing.join(", "))));
        }
        Ok(token.into())
    }

    /// An upgrade of Proxmox or of Steading changes what it needs, and joining a cluster wipes it.
    async fn own_token(&self) -> Result<String> {
        let failed = |error| DriverError::Failed(chain(&error));
        let mut token = FORMAT.read::<Text>(&self.own_token_file).map_err(failed)?.map(|stored| stored.text);
        if let Some(stored) = &token {
            match self.examine(stored).await? {
                Some(standing) if standing.missing.is_empty() => return Ok(stored.clone()),
                Some(_) => {}
                None => token = None,
            }
        }
        let node = self.quorate_members()?.name;
        self.grant_privileges().await?;
        if let Some(token) = token {
            return Ok(token);
        }
        let text = self.make_token(&format!("agent-{node}")).await?;
        FORMAT.write(&self.own_token_file, &Text { text: text.clone() }).map_err(failed)?;
        tracing::info!("made the API token {USER}!agent-{node}");
        Ok(text)
    }

    async fn grant_privileges(&self) -> Result<()> {
        let version = answer(&self.as_root("get", "/version", &Parameters::new()).await?)?["version"].text();
        // The two versions refuse each other's privileges, and a cluster has both while it is upgraded.
        let role = format!("Steading{}", major(&version));
        let privs = privileges(major(&version)).join(",");
        let user = parameters([("userid", &USER), ("comment", &"Steading's agents")]);
        unless(self.as_root("create", "/access/users", &user).await, "already exists")?;
        let made = self.as_root("create", "/access/roles", &parameters([("roleid", &role), ("privs", &privs)])).await;
        if unless(made, "already exists")?.is_none() {
            let more = parameters([("privs", &privs), ("append", &1)]);
            self.as_root("set", &format!("/access/roles/{role}"), &more).await?;
        }
        self.as_root("set", "/access/acl", &parameters([("path", &"/"), ("users", &USER), ("roles", &role)]))
            .await
            .map(drop)
    }

    async fn make_token(&self, id: &str) -> Result<String> {
        let (path, whole_user) = (format!("/access/users/{USER}/token/{id}"), parameters([("privsep", &0)]));
        let made = match unless(self.as_root("create", &path, &whole_user).await, "already exists")? {
            Some(made) => made,
            None => {
                // Its secret was shown once, and is lost.
                self.as_root("delete", &path, &Parameters::new()).await?;
                self.as_root("create", &path, &whole_user).await?
            }
        };
        Ok(format!("{USER}!{id}={}", answer(&made)?["value"].text()))
    }
}

fn answer(output: &[u8]) -> Result<Value> {
    serde_json::from_slice(output)
        .map_err(|error| DriverError::Failed(format!("pvesh did not answer in JSON: {error}")))
}
