//! Where the CLI keeps its files: all in `STEADING_HOME`, or else in the XDG folders.

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use std::path::{Path, PathBuf};
use steading_proto::files::{create_private_directory, give_to_folder_owner};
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

    /// The user who ran this through sudo, and their usual folders, unless it was told to use others.
    pub fn behind_sudo() -> Option<(String, Self)> {
        let user = std::env::var("SUDO_USER").ok().filter(|user| user != "root")?;
        if !rustix::process::geteuid().is_root() || std::env::var_os("STEADING_HOME").is_some_and(|it| !it.is_empty()) {
            return None;
        }
        let entry = std::process::Command::new("getent").args(["passwd", "--", &user]).output().ok()?.stdout;
        let home = PathBuf::from(String::from_utf8(entry).ok()?.split(':').nth(5)?);
        let folders = Self { config: home.join(".config/steading"), state: home.join(".local/state/steading") };
        home.is_dir().then_some((user, folders))
    }

    /// What leads another process to the same folders.
    pub fn variables(&self) -> Vec<(&'static str, PathBuf)> {
        if self.config == self.state {
            return vec![("STEADING_HOME", self.state.clone())];
        }
        let base = |folder: &Path| folder.parent().unwrap_or(folder).to_owned();
        vec![
            ("STEADING_HOME", PathBuf::new()),
            ("XDG_CONFIG_HOME", base(&self.config)),
            ("XDG_STATE_HOME", base(&self.state)),
        ]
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
        let missing: Vec<_> = self.config.ancestors().take_while(|folder| !folder.exists()).collect();
        create_private_directory(&self.config)?;
        CREDENTIALS.write(&self.context(), credentials)?;
        Ok(missing.into_iter().rev().chain([&*self.context()]).try_for_each(give_to_folder_owner)?)
    }

    pub fn local(&self) -> PathBuf {
        self.state.join("local")
    }

    /// The keys and host keys that `ssh-config` has written, by stack.
    pub fn ssh(&self) -> PathBuf {
        self.state.join("ssh")
    }

    /// The keys of what has been handed back.
    pub fn released(&self) -> PathBuf {
        self.state.join("released")
    }

    pub fn digests(&self) -> PathBuf {
        self.state.join("digests")
    }
}
