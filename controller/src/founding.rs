//! Making a new set of controllers, and where a controller keeps its files.

use crate::authority::Authority;
use crate::random;
use crate::seal::{Label, Sealer};
use crate::store::Store;
use anyhow::{Context, ensure};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use steading_model::is_name;
use steading_model::state::command;
use steading_proto::daemon::StateLock;
use steading_proto::files::{Format, create_private_directory};
use steading_proto::identity::{CREDENTIALS, Role};
use steading_proto::rpc::ControllerSettings;

pub(crate) const SETTINGS: Format = Format { kind: "controller", version: 1 };
const SETTINGS_FILE: &str = "settings";
const STORE_FILE: &str = "raft.redb";
const ADMIN_FILE: &str = "admin";

/// The files in a controller's state folder.
pub struct Layout<'a>(pub &'a Path);

impl Layout<'_> {
    fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn is_founded(&self) -> bool {
        self.data().exists()
    }

    pub(crate) fn settings(&self) -> PathBuf {
        self.data().join(SETTINGS_FILE)
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.data().join(STORE_FILE)
    }

    /// The credentials of the user who founded it.
    pub fn admin(&self) -> PathBuf {
        self.data().join(ADMIN_FILE)
    }

    /// Where it last listened. It is written once the controller is ready.
    pub fn address(&self) -> PathBuf {
        self.0.join("address")
    }
}

pub struct Founding {
    pub name: String,
    pub listen: SocketAddr,
    /// Where others reach it, if not at `listen`.
    pub advertise: Option<String>,
    pub admin: String,
}

/// Makes the CA, the sealing key and a Raft cluster of one. After a crash the folder has all of them or none.
pub async fn found(directory: &Path, founding: Founding) -> anyhow::Result<()> {
    let Founding { name, listen, advertise, admin } = founding;
    ensure!(is_name(&name), "`{name}` cannot name a controller: use lower-case letters, digits and hyphens");
    ensure!(
        advertise.is_some() || !listen.ip().is_unspecified(),
        "others cannot dial {listen}: add --advertise HOST:PORT"
    );
    create_private_directory(directory)?;
    let _lock = StateLock::acquire(directory)?;
    let layout = Layout(directory);
    ensure!(!layout.is_founded(), "{} already holds a controller", directory.display());

    let staging = directory.join("founding");
    if staging.exists() {
        fs::remove_dir_all(&staging).context("cannot clear an earlier attempt")?;
    }
    create_private_directory(&staging)?;
    let authority = Authority::generate()?;
    let settings = ControllerSettings {
        // Random, because Raft must never see a wiped node's ID again.
        node_id: u64::from_be_bytes(random()),
        listen: listen.to_string(),
        advertise: advertise.unwrap_or_default(),
        credentials: Some(authority.credentials(Role::Controller, &name)?),
        sealing_key: random::<32>().into(),
        name,
    };
    let store = Store::found(&staging.join(STORE_FILE), settings.node_id, &settings.name).await?;
    let sealed_ca_key = Sealer::new(&settings.sealing_key).seal(Label::CaKey, authority.key());
    store
        .write(command::Kind::Found(command::Found { ca_certificate: authority.certificate().into(), sealed_ca_key }))
        .await?;
    store.close().await;

    let mut admin = authority.credentials(Role::Admin, &admin)?;
    admin.controllers =
        vec![if settings.advertise.is_empty() { &settings.listen } else { &settings.advertise }.clone()];
    CREDENTIALS.write(&staging.join(ADMIN_FILE), &admin)?;
    SETTINGS.write(&staging.join(SETTINGS_FILE), &settings)?;
    fs::rename(&staging, layout.data())?;
    Ok(File::open(directory)?.sync_all()?)
}
