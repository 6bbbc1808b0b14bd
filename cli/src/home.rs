//! Where the CLI keeps its files: all in `STEADING_HOME`, or else in the XDG folders.

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use std::path::PathBuf;
use steading_proto::files::create_private_directory;
use steading_proto::identity::{CREDENTIALS, controller_set};
use steading_proto::rpc::Credentials;

pub struct Home {
    config: PathBuf,
    state: PathBuf,
}

impl Home {
    pub fn find() -> anyhow::Result<Self> {
        if let Some(home) = std::env::var_os("STEADING_HOME").filter(|home| !home.is_empty()) {
            let home = std::path::absolute(home)?;
            return Ok(Self { config: home.clone(), state: home });
        }
        let folders = Xdg::new()?;
        let state = folders.state_dir().unwrap_or_else(|| folders.data_dir());
        Ok(Self { config: folders.config_dir().join("steading"), state: state.join("steading") })
    }

    /// The credentials for a controller that the user has logged in to. Without them the local one is used.
    pub fn context(&self) -> PathBuf {
        self.config.join("context")
    }

    /// A login is replaced only by another for the same controllers.
    pub fn check_login_is_free(&self, set: Option<&str>) -> anyhow::Result<()> {
        let held = CREDENTIALS.read::<Credentials>(&self.context())?.map(|held| controller_set(&held.ca_certificate));
        let path = self.context();
        anyhow::ensure!(
            held.is_none() || held.as_deref() == set,
            "{} logs you in to other controllers; move it away, or use another STEADING_HOME",
            path.display()
        );
        Ok(())
    }

    pub fn log_in(&self, credentials: &Credentials) -> anyhow::Result<()> {
        create_private_directory(&self.config)?;
        Ok(CREDENTIALS.write(&self.context(), credentials)?)
    }

    pub fn local(&self) -> PathBuf {
        self.state.join("local")
    }

    pub fn digests(&self) -> PathBuf {
        self.state.join("digests")
    }
}
