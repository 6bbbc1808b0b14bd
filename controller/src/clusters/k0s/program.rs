//! Getting the program and a config ready on a member, beside what it runs.
//!
//! A host downloads and verifies the program once. It comes to each guest through the leader, as only that has a login.

use super::K0s;
use super::guest::{CONFIG, LOOK, PROGRAM, Seen};
use crate::clusters::dial;
use crate::clusters::member::Member;
use crate::clusters::redact::redact;
use crate::clusters::wait::{Fault, Result};
use crate::shell::{Shell, ShellError};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use ring::digest::{Context, SHA256};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use steading_model::target::{Image, image::Source};
use tokio_util::io::StreamReader;
use tonic::Code;

/// It is some 250 MB.
const TRANSFER: Duration = Duration::from_secs(3600);

type Download = BoxStream<'static, Result<Bytes>>;

/// What releases call the machine that `uname -m` names.
fn architecture(machine: &str) -> Result<&'static str> {
    match machine {
        "x86_64" => Ok("amd64"),
        "aarch64" | "arm64" => Ok("arm64"),
        "armv7l" | "armv8l" => Ok("arm"),
        _ => {
            Err(Fault::Failed("has an architecture for which k0s is not released; give the cluster a `binary`".into()))
        }
    }
}

/// `sums` is the output of `sha256sum`.
fn checksum(sums: &str, file: &str) -> Option<String> {
    let mut lines = sums.lines().filter_map(|line| line.split_once(' '));
    let (hex, _) = lines.find(|(_, name)| name.trim().trim_start_matches('*') == file)?;
    steading_model::normalise_digest(&format!("sha256:{hex}")).ok()
}

async fn read_checksums(url: &str) -> Result<String> {
    let unreachable = |error: reqwest::Error| {
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        Fault::NotYet(format!("lacks k0s, as the controller cannot get {url}: {cause}"))
    };
    let answer = dial::web_client(LOOK).map_err(unreachable)?.get(url).send().await.map_err(unreachable)?;
    if answer.status() == reqwest::StatusCode::NOT_FOUND {
        return Err(Fault::Failed(format!("lacks k0s, as there is no {url}; is `version` that of a release?")));
    }
    answer.error_for_status().map_err(unreachable)?.text().await.map_err(unreachable)
}

impl K0s<'_> {
    async fn image(&self, seen: &Seen) -> Result<Image> {
        if let Some(binary) = &self.settings.binary {
            return Ok(binary.clone());
        }
        let version = &self.settings.version;
        let file = format!("k0s-{version}-{}", architecture(&seen.machine)?);
        let url =
            |file: &str| format!("{}/{}", self.settings.releases, format!("{version}/{file}").replace('+', "%2B"));
        let list = url("sha256sums.txt");
        let digest = checksum(self.checksums.get_or_try_init(|| read_checksums(&list)).await?, &file);
        let digest = digest.ok_or_else(|| Fault::Failed(format!("lacks k0s, as {list} has no checksum of {file}")))?;
        Ok(Image { source: Some(Source::Url(url(&file))), digest })
    }

    async fn download_from(&self, host: &str, image: &Image) -> Result<Download> {
        let fault = |status: tonic::Status| {
            let kind = if status.code() == Code::FailedPrecondition { Fault::Failed } else { Fault::NotYet };
            kind(status.message().to_owned())
        };
        let asked = async { self.cluster.controller.links.dedicated(host).await?.get_image(image.clone()).await };
        let chunks = asked
            .await
            .map_err(|status| fault(status).map(|why| format!("lacks k0s, as host {host} has none: {why}")))?;
        Ok(chunks
            .into_inner()
            .map_ok(|chunk| chunk.data)
            .map_err(|status| Fault::NotYet(status.message().into()))
            .boxed())
    }

    /// A host forgets a file that it is not asked for, and a release may be out of reach. Then a control plane has it.
    async fn download(&self, member: &Member, seen: &Seen) -> Result<Download> {
        let fault = match async { self.download_from(&member.host, &self.image(seen).await?).await }.await {
            Err(fault) => fault,
            begun => return begun,
        };
        let peers = self.peers(member).await;
        match peers.iter().find(|(other, its)| its.machine == seen.machine && self.has_program(other, its)) {
            Some((other, _)) => self.output_of(other, format!("cat {PROGRAM}")).await,
            None => Err(fault),
        }
    }

    pub(super) fn has_program(&self, member: &Member, seen: &Seen) -> bool {
        seen.stamp.as_ref().is_some_and(|(program, _)| *program == self.stamp(member).0)
            && (!seen.runs() || seen.version() == self.settings.version)
    }

    /// It ends with a fault if the script does.
    pub(super) async fn output_of(&self, member: &Member, script: String) -> Result<Download> {
        let shell = self.on(member, "be reached", LOOK, |shell| async { Ok(shell) }).await?;
        let (writer, reader) = tokio::io::duplex(256 << 10);
        let running = async move { shell.stream(&script, writer).await?.text() };
        let ending =
            futures::stream::once(running).filter_map(|ended| std::future::ready(ended.err().map(|it| Err(it.into()))));
        Ok(futures::stream::select(steading_proto::streams::chunks(reader).map(|chunk| Ok(chunk.data)), ending).boxed())
    }

    /// Leaves the wanted program beside the installed one, unless that is it.
    async fn stage_program(&self, member: &Member, seen: &Seen) -> Result<()> {
        let (next, mark) = (format!("{PROGRAM}.next"), "/etc/k0s/steading-next");
        if self.has_program(member, seen) {
            return self.ask(member, "drop a staged k0s", &format!("rm -f {next}")).await.map(drop);
        }
        let (version, program) = (&self.settings.version, self.stamp(member).0);
        if self.ask(member, "be looked at", &format!("[ ! -e {next} ] || cat {mark} || :")).await?.trim() == program {
            return Ok(());
        }
        self.cluster.report(format!("sending k0s {version} to {}", member.name));
        let (mut hash, mut broken) = (Context::new(&SHA256), None);
        let bytes = self.download(member, seen).await?.inspect_ok(|bytes| hash.update(bytes));
        let bytes = bytes.map_err(|fault| io::Error::other(broken.insert(fault).to_string()));
        let part = format!("{next}.{}", hex::encode(&crate::random::<32>()[..4]));
        let script = format!("rm -f {next} {next}.*; mkdir -p /usr/local/bin /etc/k0s; cat >{part}; sha256sum <{part}");
        let send = |shell: Arc<Shell>| async move { shell.feed(&script, StreamReader::new(bytes)).await?.text() };
        let arrived = self.on(member, "take k0s", TRANSFER, send).await?;
        if broken.is_some() || !arrived.starts_with(&hex::encode(hash.finish())) {
            let why = broken.map_or("it was damaged".into(), |fault| fault.to_string());
            return Err(Fault::NotYet(format!("did not get all of k0s: {why}")));
        }
        let what = format!("run the program as k0s {version}");
        let script = format!(
            r#"trap 'rm -f {part}' EXIT; chmod 755 {part}; found=$({part} version)
            [ "$found" = {version} ] || {{ echo "it is $found" >&2; exit 1; }}
            echo {program} >{mark}; sync; mv {part} {next}"#
        );
        self.ask(member, &what, &script).await.map(drop)
    }

    /// Nothing that runs is changed. A control plane's config has passed the wanted k0s's own check.
    pub(super) async fn stage(&self, member: &Member, seen: &Seen) -> Result<()> {
        self.stage_program(member, seen).await?;
        if !member.is_control_plane() {
            return Ok(());
        }
        let config = self.config_of(member);
        let script = format!("k0s={PROGRAM}; [ ! -e $k0s.next ] || k0s=$k0s.next; $k0s config validate --config -");
        let validate = |shell: Arc<Shell>| {
            let config = &config;
            async move {
                let verdict = shell.feed(&script, config.as_bytes()).await?.text();
                verdict.map_err(|complaint| ShellError::Failed(redact(&complaint.to_string(), config)))
            }
        };
        self.on(member, "use `k0s.config`", LOOK, validate).await?;
        self.put(member, &format!("{CONFIG}.next"), 0o600, &config).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_that_of_the_very_file() {
        let [first, second] = ["a", "b"].map(|digit| digit.repeat(64));
        let sums = format!("{first} *k0s-v1-arm64\n{second} *k0s-v1-arm\nshort *k0s-v1-amd64\n");
        assert_eq!(checksum(&sums, "k0s-v1-arm"), Some(format!("sha256:{second}")));
        assert_eq!(checksum(&sums, "k0s-v1-amd64"), None);
    }
}
