//! Trading a token for a certificate. Joining again keeps the key and the name, and so the host's machines.

use crate::CREDENTIALS_FILE;
use std::path::Path;
use steading_proto::daemon::StateLock;
use steading_proto::files::create_private_directory;
use steading_proto::identity::{CREDENTIALS, Identity, Role};
use steading_proto::rpc::{Credentials, EnrolRequest, Token};
use steading_proto::{keyring, service};

pub async fn join(
    directory: &Path,
    token: &str,
    site: String,
    name: Option<String>,
    proxmox: bool,
) -> anyhow::Result<()> {
    let token = Token::from_argument(token, &[Role::Agent])?;
    let Some(unit) = service::AGENT.serving(directory) else {
        let name = enrol(directory, token, site, name, proxmox).await?;
        eprintln!("Enrolled as host {name}. `steading-agent run` connects it.");
        return Ok(());
    };
    anyhow::ensure!(rustix::process::geteuid().is_root(), "the service {} runs as root, so use sudo", unit.name);
    unit.stop()?;
    let enrolled = enrol(directory, token, site, name, proxmox).await;
    // Also after a refusal, as it may have been running on its earlier credentials.
    let started = unit.start();
    eprintln!("Enrolled as host {}. Its agent is the service {}.", enrolled?, unit.name);
    Ok(started?)
}

/// Returns the host's name.
async fn enrol(
    directory: &Path,
    token: Token,
    site: String,
    name: Option<String>,
    proxmox: bool,
) -> anyhow::Result<String> {
    create_private_directory(directory)?;
    let _lock = StateLock::acquire(directory)?;
    let path = directory.join(CREDENTIALS_FILE);
    let earlier: Option<Credentials> = CREDENTIALS.read(&path)?;
    let name = match (earlier.as_ref().and_then(|earlier| Identity::of_certificate(&earlier.certificate)), name) {
        (Some(known), Some(name)) if name != known.name => {
            anyhow::bail!("{} is the state of host {}, and a host cannot be renamed", directory.display(), known.name)
        }
        (Some(known), _) => known.name,
        (None, name) => {
            name.unwrap_or_else(|| steading_model::name_from(&rustix::system::uname().nodename().to_string_lossy()))
        }
    };
    let (credentials, _) =
        keyring::enrol(token, earlier, EnrolRequest { name: name.clone(), site, proxmox, ..Default::default() })
            .await?;
    CREDENTIALS.write(&path, &credentials)?;
    Ok(name)
}
