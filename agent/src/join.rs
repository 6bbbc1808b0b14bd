//! Trading a token for a certificate. Joining again keeps the key and the name, and so the host's machines.

use crate::CREDENTIALS_FILE;
use std::path::Path;
use steading_proto::daemon::StateLock;
use steading_proto::files::create_private_directory;
use steading_proto::identity::{CREDENTIALS, Identity, Role};
use steading_proto::keyring;
use steading_proto::rpc::{Credentials, EnrolRequest, Token};

pub async fn join(
    directory: &Path,
    token: &str,
    site: String,
    name: Option<String>,
    proxmox: bool,
) -> anyhow::Result<()> {
    let token = Token::from_argument(token, &[Role::Agent])?;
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
    eprintln!("Enrolled as host {name}. `steading-agent run` connects it.");
    Ok(())
}
