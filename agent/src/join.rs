//! Trading a token for a certificate. The key is made here and never leaves.

use crate::CREDENTIALS_FILE;
use anyhow::{anyhow, ensure};
use rcgen::{KeyPair, PublicKeyData};
use std::io;
use std::path::Path;
use steading_proto::daemon::StateLock;
use steading_proto::files::create_private_directory;
use steading_proto::identity::CREDENTIALS;
use steading_proto::link;
use steading_proto::rpc::enrolment_client::EnrolmentClient;
use steading_proto::rpc::{Credentials, EnrolHostRequest, Token};

pub async fn join(directory: &Path, token: &str, site: String, name: Option<String>) -> anyhow::Result<()> {
    let token: Token = if token == "-" { io::read_to_string(io::stdin())?.parse()? } else { token.parse()? };
    create_private_directory(directory)?;
    let _lock = StateLock::acquire(directory)?;
    let path = directory.join(CREDENTIALS_FILE);
    ensure!(!path.exists(), "{} already holds an enrolled agent", directory.display());

    let name = name.unwrap_or_else(|| steading_model::name_from(&rustix::system::uname().nodename().to_string_lossy()));
    let key = KeyPair::generate()?;
    let anonymous = token.anonymous_credentials();
    let request =
        EnrolHostRequest { secret: token.secret, name: name.clone(), site, public_key: key.subject_public_key_info() };
    let answer = EnrolmentClient::new(link::connect(&anonymous).await?).enrol_host(request).await;
    let certificate = answer.map_err(|status| anyhow!("{}", status.message()))?.into_inner().der;
    CREDENTIALS.write(&path, &Credentials { certificate, key: key.serialize_der(), ..anonymous })?;
    eprintln!("Enrolled as host {name}. `steading-agent run` connects it.");
    Ok(())
}
