//! The archives of `k0s backup`: etcd's snapshot, the cluster's keys, and the config of the controller that made it.

use super::K0s;
use super::guest::{self, HAS_IDENTITY, ORDER};
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result};
use bytes::Bytes;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use std::io::{self, Read};
use std::path::Path;
use tar::{Archive, Builder};

const CONFIG: &str = "k0s.yaml";
const AUTHORITY: &str = "pki/ca.crt";

fn authority_in(backup: &[u8]) -> io::Result<String> {
    let mut text = String::new();
    for entry in Archive::new(GzDecoder::new(backup)).entries()? {
        let entry = entry?;
        if entry.path()? == Path::new(AUTHORITY) {
            entry.take(1 << 20).read_to_string(&mut text)?;
        }
    }
    Ok(text)
}

/// k0s gives the restored etcd the peer address in the archive's config, which may be another controller's.
fn with_config(backup: &[u8], config: &str) -> io::Result<Vec<u8>> {
    let mut copy = Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for entry in Archive::new(GzDecoder::new(backup)).entries()? {
        let entry = entry?;
        let (mut header, path) = (entry.header().clone(), entry.path()?.into_owned());
        if path == Path::new(CONFIG) {
            header.set_size(config.len() as u64);
            copy.append_data(&mut header, path, config.as_bytes())?;
        } else {
            copy.append_data(&mut header, path, entry)?;
        }
    }
    copy.into_inner()?.finish()
}

impl K0s<'_> {
    pub(super) fn check_backup(&self, backup: &[u8]) -> Result<(), String> {
        match authority_in(backup) {
            Ok(pem) if self.is_our_authority(&pem) => Ok(()),
            Ok(_) => Err("the backup is of another cluster, whose keys no member trusts".into()),
            Err(_) => Err("it is not an archive of `k0s backup`".into()),
        }
    }

    pub(super) async fn restore_on(&self, member: &Member, backup: Bytes) -> Result<()> {
        self.stage(member, &self.look(member).await?).await?;
        let backup = tokio::task::block_in_place(|| with_config(&backup, &self.config_of(member)));
        let backup = backup.map_err(|error| Fault::Failed(format!("cannot be sent the backup: {error}")))?;
        let file = "/etc/k0s/steading-backup.tar.gz";
        let send = |shell: std::sync::Arc<crate::shell::Shell>| async move {
            shell.write(file, 0o600, &backup[..], backup.len() as u64).await
        };
        self.on(member, "take the backup", 12 * ORDER, send).await?;
        let script = |init| {
            let restore = format!("{HAS_IDENTITY} || k0s restore --config-out - {file} >/dev/null");
            [
                format!("trap 'rm -f {file}' EXIT"),
                guest::stop(init, member),
                guest::swap(),
                restore,
                self.launch(init, member, false),
            ]
            .join("\n")
        };
        self.order(member, "restore the backup", script).await.map(drop)
    }
}
