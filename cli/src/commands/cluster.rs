//! `steading cluster`: the way into a cluster, its health, and snapshots of its etcd.

use super::backups::{self, Subject};
use super::encrypted;
use super::prompt::confirm_by_name;
use crate::arguments::{ClusterCommand, ConfigOptions, SnapshotFile};
use crate::client::{self, Client};
use crate::exit::Exit;
use crate::view::progress::{Board, transfer_bar};
use crate::view::{self, clusters};
use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use indicatif::ProgressBar;
use serde_json::json;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use steading_controller::SnapshotCheck;
use steading_model::Size;
use steading_proto::link::Pace;
use steading_proto::rpc::{Chunk, Text};
use steading_proto::{files, streams};
use steading_talos_config::{Error, Merged, merge_kubeconfig, merge_talosconfig};
use tokio_stream::wrappers::ReceiverStream;

const CHUNK_SIZE: usize = 128 << 10;

/// Another program's configuration, and where that program looks for it.
struct Tool {
    what: &'static str,
    variable: &'static str,
    usual_path: &'static str,
    merge: fn(&str, &str) -> Result<Merged, Error>,
}

const KUBECTL: Tool =
    Tool { what: "kubeconfig", variable: "KUBECONFIG", usual_path: ".kube/config", merge: merge_kubeconfig };
const TALOSCTL: Tool =
    Tool { what: "talosconfig", variable: "TALOSCONFIG", usual_path: ".talos/config", merge: merge_talosconfig };

fn named(cluster: &Option<String>) -> Text {
    Text { text: cluster.clone().unwrap_or_default() }
}

pub async fn cluster(command: ClusterCommand, json: bool) -> anyhow::Result<Exit> {
    match command {
        ClusterCommand::Kubeconfig(options) => {
            let config = client::connect().await?.kubeconfig(named(&options.cluster)).await?.into_inner();
            hand_over(&KUBECTL, &config.text, &options, json)?;
        }
        ClusterCommand::Talosconfig(options) => {
            let config = client::connect().await?.talosconfig(named(&options.cluster)).await?.into_inner();
            hand_over(&TALOSCTL, &config.text, &options, json)?;
        }
        ClusterCommand::K0sctl { cluster, output } => {
            let config = super::k0sctl::k0sctl(named(&cluster)).await?;
            match output.as_deref().map(destination).transpose()? {
                Some(path) => {
                    files::replace(&path, config.as_bytes())?;
                    eprintln!("Wrote {}. `k0sctl apply --config {0}` uses it.", path.display());
                    json.then(|| view::json(&json!({"file": path.display().to_string()}))).transpose()?;
                }
                None if json => view::json(&json!({"k0sctl": config}))?,
                None => view::print(&config)?,
            }
        }
        ClusterCommand::Health { cluster } => {
            let health = client::connect().await?.cluster_health(named(&cluster)).await?.into_inner();
            if json {
                view::json(&clusters::health_json(&health))?
            } else {
                view::print(&clusters::health_text(&health))?
            }
            return Ok(if clusters::is_healthy(&health) { Exit::Done } else { Exit::Error });
        }
        ClusterCommand::Backup(snapshot) => back_up(&snapshot, json).await?,
        ClusterCommand::Restore { snapshot, key, yes } => restore(&snapshot, key.as_deref(), yes, json).await?,
    }
    Ok(Exit::Done)
}

impl Tool {
    /// Of several files in the variable, the first says which context is current.
    fn own_path(&self) -> anyhow::Result<PathBuf> {
        let listed = std::env::var_os(self.variable).unwrap_or_default();
        match std::env::split_paths(&listed).find(|path| !path.as_os_str().is_empty()) {
            Some(path) => Ok(path),
            None => Ok(etcetera::home_dir()?.join(self.usual_path)),
        }
    }
}

/// Where a link leads, so that it stays a link. Only a file is ever replaced.
fn destination(path: &Path) -> anyhow::Result<PathBuf> {
    ensure!(path.is_file() || !path.exists(), "{} is not a file, so it is left as it is", path.display());
    Ok(path.canonicalize().or_else(|_| std::path::absolute(path))?)
}

fn hand_over(tool: &Tool, config: &str, options: &ConfigOptions, json: bool) -> anyhow::Result<()> {
    let path = match &options.output {
        Some(path) => destination(path)?,
        None if options.merge => destination(&tool.own_path()?)?,
        None if json => return view::json(&json!({tool.what: config})),
        None => return view::print(config),
    };
    let mut context = None;
    if options.merge {
        let theirs = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let merged = (tool.merge)(&theirs, config).with_context(|| format!("{} is left as it is", path.display()))?;
        path.parent().map(files::create_private_directory).transpose()?;
        files::replace(&path, merged.text.as_bytes())?;
        eprintln!("Context {} is now the current one in {}.", context.insert(merged.context), path.display());
    } else {
        files::replace(&path, config.as_bytes())?;
        eprintln!("Wrote {}. With {}={0}, it is used.", path.display(), tool.variable);
    }
    if json { view::json(&json!({"file": path.display().to_string(), "context": context})) } else { Ok(()) }
}

fn open(path: &Path, key: Option<&Path>) -> anyhow::Result<impl BufRead + Send + use<>> {
    let not_etcd = || bail!("{} is no snapshot of etcd, as it has a passphrase", path.display());
    Ok(BufReader::with_capacity(CHUNK_SIZE, encrypted::open(path, key, not_etcd)?))
}

/// Returns its size and its checksum.
fn check_file(path: &Path, key: Option<&Path>) -> anyhow::Result<(u64, String)> {
    let (mut reader, unreadable) = (open(path, key)?, || format!("cannot read {}", path.display()));
    let (mut check, mut size) = (SnapshotCheck::default(), 0);
    while let bytes @ [_, ..] = reader.fill_buf().with_context(unreadable)? {
        let length = bytes.len();
        check.update(bytes);
        reader.consume(length);
        size += length as u64;
    }
    Ok((size, check.finish().with_context(|| format!("nothing was changed, as {} cannot be used", path.display()))?))
}

async fn back_up(SnapshotFile { cluster, file }: &SnapshotFile, json: bool) -> anyhow::Result<()> {
    let path = destination(file)?;
    if path.metadata().is_ok_and(|about| about.len() > 0) && check_file(&path, None).is_err() {
        bail!("{} exists and is not an etcd snapshot, so it is left as it is", file.display());
    }
    let unwritable = || format!("cannot write {}", file.display());
    let directory = path.parent().unwrap_or(&path);
    let mut draft = tempfile::NamedTempFile::new_in(directory).with_context(unwritable)?;
    let (mut check, mut size) = (SnapshotCheck::default(), 0);
    let receive = async {
        let mut chunks = client::connect_at(Pace::Patient).await?.back_up_cluster(named(cluster)).await?.into_inner();
        while let Some(chunk) = chunks.message().await? {
            check.update(&chunk.data);
            draft.write_all(&chunk.data).with_context(unwritable)?;
            size += chunk.data.len() as u64;
        }
        anyhow::Ok(())
    };
    // Ending by an error takes the draft away.
    tokio::select! {
        received = receive => received?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted, so nothing was saved"),
    }
    let sha256 = check.finish().context("nothing was saved, as the snapshot did not arrive whole")?;
    let keep = || {
        draft
            .as_file()
            .sync_all()
            .and_then(|()| Ok(draft.persist(&path)?))
            .and_then(|_| File::open(directory)?.sync_all())
    };
    keep().with_context(unwritable)?;
    backups::note(Subject::Cluster(cluster.as_deref())).await;
    if json {
        return view::json(&json!({"file": path.display().to_string(), "size": size, "sha256": sha256}));
    }
    view::print(&format!("Saved {} ({}). It holds the cluster's secrets.\n", file.display(), Size(size)))
}

async fn restore(
    SnapshotFile { cluster, file }: &SnapshotFile,
    key: Option<&Path>,
    yes: bool,
    json: bool,
) -> anyhow::Result<()> {
    /// One for each leader that it may lose.
    const ATTEMPTS: usize = 4;
    let (size, sha256) = check_file(file, key)?;
    let full_name = client::connect().await?.cluster_health(named(cluster)).await?.into_inner().cluster;
    let warning = format!(
        "All that has changed in cluster {full_name} since the snapshot will be lost, and so will any volumes on its \
         control planes' boot disks."
    );
    confirm_by_name(&warning, cluster.as_deref().or(full_name.rsplit('/').next()).unwrap_or_default(), yes)?;
    let (board, mut attempts) = (Board::new(), 1..ATTEMPTS);
    let bar = || transfer_bar(format!("sending {}", file.display()), size);
    while let Err(error) =
        send(client::connect_at(Pace::Patient).await?, &full_name, open(file, key)?, bar(), &board).await
    {
        if !client::is_lost(&error) || attempts.next().is_none() {
            return Err(error);
        }
        board.remark("lost the controller; going on with another");
    }
    board.finish();
    if json {
        return view::json(&json!({"cluster": full_name, "sha256": sha256}));
    }
    view::print(&format!("Restored cluster {full_name} from {}.\n", file.display()))
}

/// An error in reading ends the stream, and the controller then finds the snapshot cut short.
async fn send(
    mut client: Client,
    cluster: &str,
    mut snapshot: impl BufRead + Send + 'static,
    bar: ProgressBar,
    board: &Board,
) -> anyhow::Result<()> {
    let (sender, chunks) = tokio::sync::mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        while let Ok(bytes @ [_, ..]) = snapshot.fill_buf()
            && sender.blocking_send(Chunk { data: bytes.to_vec().into() }).is_ok()
        {
            let length = bytes.len();
            snapshot.consume(length);
        }
    });
    let chunks = ReceiverStream::new(chunks).inspect(move |chunk| bar.inc(chunk.data.len() as u64));
    let mut reports =
        client.restore_cluster(streams::with_header(&Text { text: cluster.into() }, chunks)).await?.into_inner();
    while let Some(Text { text }) = reports.message().await? {
        board.remark(&view::one_line(&text));
    }
    Ok(())
}
