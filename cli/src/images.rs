//! Images that are files on this computer: their digests, and sending them to hosts.

use crate::client;
use crate::home::Home;
use crate::view::progress::transfer_bar;
use anyhow::{Context, anyhow};
use futures::StreamExt;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use steading_model::spec::{K0s, Problem, cluster::Distribution};
use steading_model::target::{Image, image::Source};
use steading_model::{Hasher, Size};
use steading_proto::files::{create_private_directory, replace};
use steading_proto::link::Pace;
use steading_proto::rpc::ImageUpload;
use steading_proto::streams;
use steading_spec::Loaded;

/// A file that was changed this recently could change again without its times showing it.
const SETTLED_SECONDS: i64 = 2;

/// Checks each file that has a checksum. With `all`, also gives a digest to those that machines use.
pub fn identify(loaded: &mut Loaded, all: bool) -> anyhow::Result<()> {
    let mut problems = Vec::new();
    for (name, image) in &mut loaded.spec.images {
        let mut named = loaded.spec.machines.iter().flat_map(|machine| [&machine.image, &machine.cdrom]).flatten();
        let is_needed = all && named.any(|used| used == name);
        problems.extend(settle(image, is_needed, |key, message| Problem::new("images", name, key, message)).err());
    }
    for (name, cluster) in &mut loaded.spec.clusters {
        if let Some(Distribution::K0s(K0s { binary: Some(binary), .. })) = &mut cluster.distribution {
            let problem = |key: &str, message| Problem::new("clusters", name, &format!("k0s.binary.{key}"), message);
            problems.extend(settle(binary, all, problem).err());
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(loaded.explain(&problems).into()) }
}

fn settle(image: &mut Image, is_needed: bool, problem: impl Fn(&str, String) -> Problem) -> Result<(), Problem> {
    let Some(Source::Path(path)) = image.source.as_ref().filter(|_| is_needed || !image.digest.is_empty()) else {
        return Ok(());
    };
    let actual = digest(Path::new(path), &image.digest)
        .map_err(|error| problem("source", format!("cannot read {path}: {error}")))?;
    if !image.digest.is_empty() && image.digest != actual {
        return Err(problem("checksum", format!("{path} does not have this checksum")).help(format!("it has {actual}")));
    }
    image.digest = actual;
    Ok(())
}

/// The answer is remembered for as long as the file is untouched, so that a plan does not read gigabytes.
fn digest(path: &Path, like: &str) -> io::Result<String> {
    let file = File::open(path)?;
    let about = file.metadata()?;
    let stamp = format!("{} {} {} {}.{} ", about.dev(), about.ino(), about.len(), about.ctime(), about.ctime_nsec());
    let mut name = Hasher::like(like);
    name.update(path.as_os_str().as_encoded_bytes());
    let folder = Home::find().ok().map(|home| home.digests());
    let note = folder.as_ref().map(|folder| folder.join(name.finish()));
    if let Some(known) =
        note.as_ref().and_then(|note| Some(fs::read_to_string(note).ok()?.strip_prefix(&stamp)?.to_owned()))
    {
        return Ok(known);
    }

    let settled = jiff::Timestamp::now().as_second() - about.ctime() > SETTLED_SECONDS;
    let mut hasher = Hasher::like(like);
    let bar = transfer_bar(format!("reading {}", path.display()), about.len());
    io::copy(&mut BufReader::with_capacity(1 << 20, bar.wrap_read(file)), &mut hasher)?;
    let digest = hasher.finish();
    if let (true, Some(folder), Some(note)) = (settled, folder, note) {
        // Without the note, the file is only read again.
        let _ = create_private_directory(&folder).and_then(|()| replace(&note, format!("{stamp}{digest}").as_bytes()));
    }
    Ok(digest)
}

/// One after another: they share this computer's uplink.
pub async fn send(uploads: &[ImageUpload]) -> anyhow::Result<()> {
    for upload in uploads {
        let ImageUpload { host, path, .. } = upload;
        let file = tokio::fs::File::open(path).await.with_context(|| format!("cannot read {path}"))?;
        let size = file.metadata().await?.len();
        eprintln!("Sending {path} ({}) to host {host}", Size(size));
        let bar = transfer_bar(String::new(), size);
        let counter = bar.clone();
        let chunks = streams::chunks(file).inspect(move |chunk| counter.inc(chunk.data.len() as u64));
        let sent = client::connect_at(Pace::Patient).await?.put_image(streams::with_header(upload, chunks)).await;
        bar.finish_and_clear();
        sent.map_err(|status| anyhow!("host {host} did not take the image {path}: {}", status.message()))?;
    }
    Ok(())
}
