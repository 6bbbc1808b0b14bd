//! Giving a controller its files: as the first of a set, as a further one, or by recovery.

use crate::authority::Authority;
use crate::random;
use crate::seal::{Label, Sealer};
use crate::state::prepare_recovery;
use crate::store::Store;
use anyhow::{Context, bail, ensure};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use steading_model::is_name;
use steading_model::state::{Controller, Member, State, command};
use steading_proto::daemon::{StateLock, now};
use steading_proto::files::{Format, create_private_directory, give_to_folder_owner};
use steading_proto::identity::{CREDENTIALS, Role};
use steading_proto::rpc::{Backup, Build, ControllerSettings, Credentials, EnrolRequest, Hello, Token};
use steading_proto::{keyring, link};

pub(crate) const SETTINGS: Format = Format { kind: "controller", version: 1 };
const SETTINGS_FILE: &str = "settings";
const STORE_FILE: &str = "raft.redb";
const ADMIN_FILE: &str = "admin";

/// The files in a controller's state folder.
pub struct Layout<'a>(pub &'a Path);

impl Layout<'_> {
    pub(crate) fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn is_founded(&self) -> bool {
        self.data().exists()
    }

    pub(crate) fn settings(&self) -> PathBuf {
        self.data().join(SETTINGS_FILE)
    }

    pub(crate) fn read_settings(&self) -> anyhow::Result<ControllerSettings> {
        SETTINGS.read(&self.settings())?.with_context(|| format!("{} is missing", self.settings().display()))
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.data().join(STORE_FILE)
    }

    pub(crate) fn images(&self) -> PathBuf {
        self.0.join("images")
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

/// Who a controller is, and where.
pub struct Seat {
    pub name: String,
    pub site: String,
    /// `None` for one that only dials out.
    pub listen: Option<SocketAddr>,
    /// Where others reach it, if not at `listen`.
    pub advertise: Option<String>,
}

impl Seat {
    /// Its settings so far, and its address.
    fn settings(&self) -> anyhow::Result<(ControllerSettings, String)> {
        let Self { name, site, listen, advertise } = self;
        for text in [name, site] {
            ensure!(
                is_name(text),
                "`{text}` cannot name a controller or site: use lower-case letters, digits and hyphens"
            );
        }
        if let Some(listen) = listen.filter(|listen| listen.ip().is_unspecified() && advertise.is_none()) {
            bail!("others cannot dial {listen}: add --advertise HOST:PORT");
        }
        let has_port = |address: &String| address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        ensure!(advertise.as_ref().is_none_or(has_port), "write --advertise as HOST:PORT");
        let listen = listen.map(|listen| listen.to_string()).unwrap_or_default();
        let address = advertise.clone().unwrap_or_else(|| listen.clone());
        let (name, node_id, advertise) =
            (name.clone(), u64::from_be_bytes(random()), advertise.clone().unwrap_or_default());
        Ok((ControllerSettings { name, node_id, listen, advertise, ..Default::default() }, address))
    }
}

/// Where a new set of controllers gets its state.
pub enum Origin<'a> {
    Nothing {
        certificate_lifetime: Duration,
    },
    /// The stopped local controller in this folder, which is then set aside.
    Local {
        folder: &'a Path,
        certificate_lifetime: Duration,
    },
    Backup(Box<Backup>),
    /// The stopped controller in the folder itself, whose files are then set aside.
    Survivor,
}

/// A folder that is being filled. After a crash, the controller is whole or is not there.
struct Staging<'a> {
    directory: &'a Path,
    path: PathBuf,
    _lock: StateLock,
}

impl<'a> Staging<'a> {
    fn begin(directory: &'a Path, occupied: bool) -> anyhow::Result<Self> {
        create_private_directory(directory)?;
        let _lock = StateLock::acquire(directory)?;
        let holds = if occupied { "holds no" } else { "already holds a" };
        ensure!(Layout(directory).is_founded() == occupied, "{} {holds} controller", directory.display());
        let path = directory.join("founding");
        if path.exists() {
            fs::remove_dir_all(&path).context("cannot clear an earlier attempt")?;
        }
        create_private_directory(&path)?;
        Ok(Self { directory, path, _lock })
    }

    fn finish(self, settings: &ControllerSettings) -> anyhow::Result<()> {
        SETTINGS.write(&self.path.join(SETTINGS_FILE), settings)?;
        // Through sudo, all this was made for the user that the service runs as.
        for folder in [self.directory, &self.path] {
            folder.read_dir()?.try_for_each(|entry| anyhow::Ok(give_to_folder_owner(&entry?.path())?))?;
        }
        set_aside(self.directory)?;
        fs::rename(&self.path, Layout(self.directory).data())?;
        Ok(File::open(self.directory)?.sync_all()?)
    }
}

fn set_aside(directory: &Path) -> std::io::Result<()> {
    let data = Layout(directory).data();
    if data.exists() { fs::rename(data, directory.join(format!("data.until-{}", now()))) } else { Ok(()) }
}

async fn salvage(directory: &Path) -> anyhow::Result<Backup> {
    let layout = Layout(directory);
    Ok(Backup { sealing_key: layout.read_settings()?.sealing_key, state: Some(Store::salvage(&layout.store()).await?) })
}

fn from_nothing(certificate_lifetime: Duration) -> anyhow::Result<Backup> {
    let (sealing_key, certificate_seconds) = (random::<32>(), certificate_lifetime.as_secs());
    let authority = Authority::generate(certificate_seconds)?;
    let sealed_ca_key = Sealer::new(&sealing_key).seal(Label::CaKey, authority.key());
    let state = State {
        ca_certificate: authority.certificate().into(),
        sealed_ca_key,
        certificate_seconds,
        ..Default::default()
    };
    Ok(Backup { state: Some(state), sealing_key: sealing_key.into() })
}

/// Someone may only be trying a backup out.
async fn quorum_lives(state: &State) -> Option<String> {
    let controllers =
        state.controllers.values().map(|controller| controller.address.clone()).filter(|address| !address.is_empty());
    let anonymous = Credentials {
        controllers: controllers.collect(),
        ca_certificate: state.ca_certificate.clone(),
        ..Default::default()
    };
    let dialled = link::dial_any(&anonymous, &Hello::default()).await.ok()?;
    dialled.greeting.quorum.then_some(dialled.address)
}

/// Makes a Raft cluster of one, and returns the credentials of its admin.
pub async fn found(directory: &Path, seat: Seat, admin: &str, origin: Origin<'_>) -> anyhow::Result<Credentials> {
    let (mut settings, address) = seat.settings()?;
    ensure!(!address.is_empty(), "the first controller must listen: add --listen IP:PORT");
    let staging = Staging::begin(directory, matches!(origin, Origin::Survivor))?;
    let recovers = matches!(origin, Origin::Backup(_) | Origin::Survivor);
    let local =
        if let Origin::Local { folder, .. } = origin { Some((folder, StateLock::acquire(folder)?)) } else { None };
    let Backup { state, sealing_key } = match origin {
        Origin::Nothing { certificate_lifetime } => from_nothing(certificate_lifetime)?,
        Origin::Local { folder, certificate_lifetime } => {
            let mut local = salvage(folder).await?;
            local.state.get_or_insert_default().certificate_seconds = certificate_lifetime.as_secs();
            local
        }
        Origin::Backup(backup) => *backup,
        Origin::Survivor => salvage(directory).await?,
    };
    let mut state =
        state.filter(|state| !state.ca_certificate.is_empty()).context("there is no state to start from")?;
    crate::state::check_capabilities(&state)?;
    if recovers {
        if let Some(address) = quorum_lives(&state).await {
            bail!(
                "the controllers at {address} still have a quorum, and a recovery would stop them for good; stop them first if that is what you want"
            );
        }
        prepare_recovery(&mut state, now());
        state.former_addresses.retain(|former| *former != address);
    }

    let authority = Authority::of(&state, &Sealer::new(&sealing_key))?;
    let issue = |role, name| {
        let (identity, credentials) = authority.credentials(role, name)?;
        anyhow::Ok((identity, Credentials { controllers: vec![address.clone()], epoch: state.epoch, ..credentials }))
    };
    let ((own, credentials), (admin, admin_credentials)) =
        (issue(Role::Controller, &seat.name)?, issue(Role::Admin, admin)?);
    let record = Controller {
        node_id: settings.node_id,
        site: seat.site,
        address: address.clone(),
        public_key: own.public_key,
        leaving: false,
    };
    state.controllers = [(seat.name.clone(), record)].into();
    if state.capabilities.is_empty() {
        state.capabilities.clone_from(&Build::own().capabilities);
    }
    state.identities.insert(admin.to_string(), admin.public_key);
    let store =
        Store::found(&staging.path.join(STORE_FILE), settings.node_id, Member { name: seat.name, address }).await?;
    store.write(command::Kind::Found(state)).await?;
    store.close().await;

    CREDENTIALS.write(&staging.path.join(ADMIN_FILE), &admin_credentials)?;
    (settings.credentials, settings.sealing_key) = (Some(credentials), sealing_key);
    staging.finish(&settings)?;
    local.map(|(local, _lock)| set_aside(local)).transpose()?;
    Ok(admin_credentials)
}

/// Enrols a further controller. Once it runs, the leader sends it the state and makes it a voter.
pub async fn join(directory: &Path, seat: Seat, token: Token) -> anyhow::Result<()> {
    let (mut settings, address) = seat.settings()?;
    let staging = Staging::begin(directory, false)?;
    Store::create_empty(&staging.path.join(STORE_FILE))?;
    let request =
        EnrolRequest { name: seat.name, site: seat.site, node_id: settings.node_id, address, ..Default::default() };
    let (credentials, sealing_key) = keyring::enrol(token, None, request).await?;
    (settings.credentials, settings.sealing_key) = (Some(credentials), sealing_key);
    staging.finish(&settings)
}
