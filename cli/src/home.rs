//! Where the CLI keeps its files: all in `STEADING_HOME`, or else in the XDG folders.

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use std::path::PathBuf;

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

    pub fn local(&self) -> PathBuf {
        self.state.join("local")
    }

    pub fn digests(&self) -> PathBuf {
        self.state.join("digests")
    }
}
