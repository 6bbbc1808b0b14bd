//! `controller`: setting controllers up, running them, and getting them back.

use super::controller_backup::{back_up, read_backup};
use super::prompt::{confirm_by_name, read_secret};
use crate::arguments::{ControllerCommand, SeatOptions};
use crate::home::Home;
use crate::local::Local;
use crate::view::machines;
use crate::{client, view};
use anyhow::{Context, ensure};
use serde_json::json;
use std::path::Path;
use std::time::{Duration, Instant};
use steading_controller::{MetricsOptions, Origin, Seat};
use steading_model::state::command::Resume;
use steading_proto::identity::{Role, controller_set};
use steading_proto::rpc::{Empty, Text, Token};
use steading_proto::{daemon, service};

const REMOVAL_DEADLINE: Duration = Duration::from_secs(60);
const REMOVAL_POLL: Duration = Duration::from_millis(100);

pub async fn run(command: ControllerCommand, json: bool) -> anyhow::Result<()> {
    match command {
        ControllerCommand::Init { seat, certificate_lifetime } => init(seat, certificate_lifetime).await,
        ControllerCommand::Join { token, seat } => {
            let token = Token::from_argument(&token, &[Role::Controller])?;
            steading_controller::join(&seat.state.state_dir, seat.seat()?, token).await?;
            eprintln!("Enrolled. {} It becomes a voter once it has caught up.", start(&seat)?);
            Ok(())
        }
        ControllerCommand::Run { state, metrics, metrics_interval, idle_exit } => {
            if idle_exit.is_some() {
                daemon::detach();
            }
            daemon::init_logging()?;
            let metrics = metrics.map(|listen| MetricsOptions { listen, survey_interval: metrics_interval });
            steading_controller::run(&state.state_dir, idle_exit, metrics, daemon::stop_requested()).await
        }
        ControllerCommand::List => {
            let overview = client::connect().await?.list_hosts(Empty {}).await?.into_inner();
            let listed = json!({"controllers": machines::controllers_json(&overview), "term": overview.term, "quorum": overview.quorum});
            view::listing(listed, &machines::controllers_text(&overview), overview.stale, json)
        }
        ControllerCommand::Remove { name, yes } => remove(name, yes).await,
        ControllerCommand::Backup { file } => back_up(&file).await,
        ControllerCommand::Recover { seat, from, key } => recover(seat, from.as_deref(), key.as_deref()).await,
        ControllerCommand::Resume { without } => {
            Ok(client::connect().await?.resume(Resume { without }).await.map(drop)?)
        }
    }
}

impl SeatOptions {
    fn seat(&self) -> anyhow::Result<Seat> {
        ensure!(
            self.listen.is_none_or(|listen| listen.port() != 0),
            "--listen needs a fixed port, since others come back to it"
        );
        let site = self.site.clone().unwrap_or_else(|| self.name.clone());
        Ok(Seat { name: self.name.clone(), site, listen: self.listen, advertise: self.advertise.clone() })
    }
}

/// Starts the packaged service if this is its folder. Returns a sentence on how things stand.
fn start(seat: &SeatOptions) -> anyhow::Result<String> {
    let directory = &seat.state.state_dir;
    let Some(unit) = service::CONTROLLER.serving(directory) else {
        return Ok(format!("`steading controller run --state-dir {}` starts it.", directory.display()));
    };
    unit.start().context("the controller is set up, but does not start")?;
    Ok(format!("It runs as the service {}.", unit.name))
}

/// The admin's name, and the homes to log in. Under sudo that is the user's and root's, so commands work either way.
fn founder() -> anyhow::Result<(String, Vec<Home>)> {
    Ok(match Home::behind_sudo() {
        Some((user, home)) => (steading_model::name_from(&user), vec![home, Home::find()?]),
        None => (client::user_name(), vec![Home::find()?]),
    })
}

async fn init(options: SeatOptions, certificate_lifetime: Duration) -> anyhow::Result<()> {
    let ((user, homes), seat) = (founder()?, options.seat()?);
    homes.iter().try_for_each(|home| home.check_login_is_free(None))?;
    let local = homes.iter().map(Local::new).find(Local::exists).unwrap_or_else(|| Local::new(&homes[0]));
    let grows = local.exists();
    local.stop().await?;
    let origin = if grows {
        Origin::Local { folder: local.controller_folder(), certificate_lifetime }
    } else {
        Origin::Nothing { certificate_lifetime }
    };
    let admin = steading_controller::found(&options.state.state_dir, seat, &user, origin).await?;
    homes.iter().try_for_each(|home| home.log_in(&admin))?;
    if grows {
        local.point_agent_at(&admin.controllers)?;
        eprintln!(
            "It has taken over the local controller's stacks, secrets and host, from {}.",
            local.controller_folder().display()
        );
    }
    eprintln!("You are its admin. {}", start(&options)?);
    Ok(())
}

async fn remove(name: String, yes: bool) -> anyhow::Result<()> {
    confirm_by_name("A removed controller cannot come back with its state.", &name, yes)?;
    client::connect().await?.remove_controller(Text { text: name.clone() }).await?;
    let deadline = Instant::now() + REMOVAL_DEADLINE;
    loop {
        // If it led, the connection is cut on the way.
        let listed = async { anyhow::Ok(client::connect().await?.list_hosts(Empty {}).await?.into_inner()) }.await;
        if listed.is_ok_and(|listed| !listed.stale && listed.controllers.iter().all(|other| other.name != name)) {
            eprintln!("Removed. Stop it and delete its state folder, which still holds the keys to every secret.");
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "the removal is decided but not done; `steading controller list` shows how it stands"
        );
        tokio::time::sleep(REMOVAL_POLL).await;
    }
}

async fn recover(options: SeatOptions, from: Option<&Path>, key: Option<&Path>) -> anyhow::Result<()> {
    let ((user, homes), seat) = (founder()?, options.seat()?);
    let origin = from
        .map(|path| read_backup(path, key, || read_secret("Passphrase")))
        .transpose()?
        .map_or(Origin::Survivor, |backup| Origin::Backup(backup.into()));
    let admin = steading_controller::found(&options.state.state_dir, seat, &user, origin).await?;
    for home in homes {
        match home.check_login_is_free(Some(&controller_set(&admin.ca_certificate))) {
            Ok(()) => home.log_in(&admin)?,
            Err(error) => view::notices(&[format!(
                "{error}; your credentials for this one are in data/admin in its state folder"
            )]),
        }
    }
    eprintln!(
        "Recovered. {} It is paused until you have checked `steading status` and run `steading controller resume`.",
        start(&options)?
    );
    Ok(())
}
