//! ApplyConfiguration.

use std::sync::Arc;
use std::time::Duration;

use steading_talos_api::machine::{ApplyConfiguration, ApplyConfigurationRequest, apply_configuration_request::Mode};
use tonic::Status;

use crate::Stage;
use crate::config::Config;
use crate::shutdown::Sequence;
use crate::simulator::System;

const NEEDS_REBOOT: &str = "this config change can't be applied in immediate mode";

pub async fn apply(system: &System, request: ApplyConfigurationRequest) -> Result<ApplyConfiguration, Status> {
    let (stage, minor) = system.read(|_, node| (node.boot.stage, node.boot.minor()))?;
    let busy = system.sim.busy();
    let loaded = Config::load(&system.sim.tools, &String::from_utf8_lossy(&request.data)).await;
    drop(busy);
    let config = Arc::new(loaded.map_err(|error| Status::invalid_argument(format!("{error:#}")))?);
    if stage == Stage::Maintenance {
        if minor < 13 && matches!(request.mode(), Mode::NoReboot | Mode::Staged) {
            return Err(Status::unimplemented("this mode is not supported in maintenance mode"));
        } else if !request.dry_run {
            system.edit(|node| node.disk.config = Some(config))?;
        }
        return Ok(ApplyConfiguration::default());
    } else if minor >= 13 && stage == Stage::Rebooting {
        return Err(Status::failed_precondition("another apply configuration is already in progress"));
    }

    let old = system.config()?;
    let needs_reboot = minor < 14 && old.needs_reboot_for(&config);
    let mode = match request.mode() {
        Mode::Reboot if minor >= 14 => return Err(Status::unimplemented("the reboot mode is not supported")),
        Mode::NoReboot | Mode::Try if needs_reboot => return Err(Status::invalid_argument(NEEDS_REBOOT)),
        Mode::Auto if needs_reboot => Mode::Reboot,
        Mode::Auto => Mode::NoReboot,
        mode => mode,
    };
    if !request.dry_run {
        system.edit(|node| {
            if mode != Mode::Try {
                node.disk.config = Some(config.clone());
            }
            if matches!(mode, Mode::NoReboot | Mode::Try) {
                node.boot.activate(config.clone());
            }
        })?;
        if mode == Mode::Reboot {
            Sequence::reboot().begin(system)?;
        } else if mode == Mode::Try {
            let timeout = request.try_mode_timeout.and_then(|timeout| timeout.try_into().ok());
            system.spawn(|system| revert(system, timeout.unwrap_or(Duration::from_secs(60)), config, old));
        }
    }
    let details = match mode {
        Mode::Reboot => "Applied configuration with a reboot",
        Mode::Staged => "Staged configuration to be applied after the next reboot",
        _ => "Applied configuration without a reboot",
    };
    Ok(ApplyConfiguration { mode: mode.into(), mode_details: details.into(), ..Default::default() })
}

async fn revert(system: System, after: Duration, tried: Arc<Config>, old: Arc<Config>) -> anyhow::Result<()> {
    tokio::time::sleep(after).await;
    if Arc::ptr_eq(&system.config()?, &tried) {
        system.edit(|node| node.boot.activate(old))?;
    }
    Ok(())
}
