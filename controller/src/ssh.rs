//! The stacks' SSH keys, and SSH to a machine.

use crate::seal::Label;
use crate::{Controller, guests, random};
use anyhow::{Context, anyhow, ensure};
use russh::client::{self, Handle};
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate, decode_secret_key};
use russh::{Channel, ChannelMsg, Names};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use steading_model::state::{Stack, command};
use steading_model::target::Object;

const PORT: u16 = 22;
/// A guest that resets during first boot leaves its connection open and silent.
const KEEPALIVE: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(60);
/// A guest is not trusted to keep its answer short.
const MAX_OUTPUT: usize = 64 << 10;

/// A new key pair in OpenSSH's forms: public, then private.
pub fn generate_key(stack: &str) -> anyhow::Result<(String, String)> {
    let key = PrivateKey::new(Ed25519Keypair::from_seed(&random()).into(), format!("steading-{stack}"))?;
    Ok((key.public_key().to_openssh()?, key.to_openssh(LineEnding::LF)?.to_string()))
}

pub fn is_pair(public: &str, private: &str) -> bool {
    PrivateKey::from_openssh(private)
        .and_then(|key| key.public_key().to_openssh())
        .is_ok_and(|derived| derived == public)
}

pub fn private_key(controller: &Controller, stack: &Stack) -> anyhow::Result<String> {
    let target = stack.target();
    Ok(controller.sealer.open_text(Label::StackKey { stack_id: &target.id }, &target.sealed_ssh_key)?)
}

/// The name and the value of the secret that opens a machine which does not have the stack's key.
pub fn given_key(controller: &Controller, machine: &Object) -> anyhow::Result<Option<(String, String)>> {
    let lacking = machine.machine().filter(|machine| !machine.cloud_init);
    let Some(name) = lacking.map(|machine| &machine.ssh_key_secret).filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let state = controller.store.latest();
    let sealed = state.sealed_secrets.get(name).with_context(|| {
        format!("there is no secret `{name}` for its `ssh_private_key`; run `steading secret set {name} <FILE`")
    })?;
    let key = controller.sealer.open_text(Label::Secret { name }, sealed)?;
    // The key goes to whoever logs in, so this must not be a way to read other secrets.
    ensure!(key.contains(" PRIVATE KEY-----"), "the secret `{name}` of its `ssh_private_key` is not a private key");
    // OpenSSH reads none without the last line break.
    Ok(Some((name.clone(), format!("{}\n", key.trim_end()))))
}

/// The account to log in to.
pub fn user(stack: &Stack, machine: &Object) -> String {
    let built_with = Some(stack.facts_of(machine).user).filter(|user| !user.is_empty() && !machine.is_adopted());
    built_with.or_else(|| machine.machine().map(|machine| machine.user.clone())).unwrap_or_default()
}

#[derive(Debug, thiserror::Error)]
#[error("its SSH host key is not the one on record; if you know why, run `steading ssh --forget-host-key {0}`")]
pub struct OtherHostKey(String);

/// What the server has shown of itself in the handshake.
#[derive(Default)]
struct Shown {
    host_key: OnceLock<String>,
    is_dropbear: OnceLock<bool>,
}

struct Observer(Arc<Shown>);

impl client::Handler for Observer {
    type Error = russh::Error;

    async fn kex_done(
        &mut self,
        _: Option<&[u8]>,
        _: &Names,
        session: &mut client::Session,
    ) -> Result<(), russh::Error> {
        self.0.is_dropbear.get_or_init(|| session.remote_sshid().starts_with(b"SSH-2.0-dropbear"));
        Ok(())
    }

    /// The key is compared in `Session::open`, before anything is sent.
    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, russh::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = key else { return Ok(false) };
        let key = key.to_openssh()?;
        Ok(*self.0.host_key.get_or_init(|| key.clone()) == key)
    }
}

pub struct Session {
    handle: Handle<Observer>,
    host_key: String,
    is_dropbear: bool,
}

impl Session {
    /// Fails if the machine shows another host key than the one on record.
    pub async fn open(controller: &Controller, stack: &Stack, machine: &Object) -> anyhow::Result<Self> {
        let opened = guests::connect(controller, stack, machine, PORT).await;
        let stream = opened.map_err(|status| anyhow!("{}", status.message()))?.into_stream();

        let shown = Arc::new(Shown::default());
        let mut config = client::Config::default();
        (config.keepalive_interval, config.inactivity_timeout) = (Some(KEEPALIVE), Some(SILENCE));
        let handle = client::connect_stream(Arc::new(config), stream, Observer(shown.clone()))
            .await
            .context("the SSH handshake failed")?;
        let host_key = shown.host_key.get().context("the SSH server showed no host key")?.clone();
        let recorded = stack.facts_of(machine).ssh_host_key;
        ensure!(
            recorded.is_empty() || recorded == host_key,
            OtherHostKey(format!("{}/{}", machine.stack, machine.name))
        );
        Ok(Self { handle, host_key, is_dropbear: shown.is_dropbear.get() == Some(&true) })
    }

    /// How many commands may run at once. OpenSSH allows ten, and may still count one that has just ended. Dropbear
    /// 2022.83, which is Debian 12's, drops a command that is about to start when another ends.
    pub fn capacity(&self) -> usize {
        if self.is_dropbear { 1 } else { 8 }
    }

    /// Has no effect if a key is on record already.
    pub async fn record_host_key(&self, controller: &Controller, machine: &Object) -> anyhow::Result<()> {
        let key =
            command::SetHostKey { stack: machine.stack.clone(), id: machine.id.clone(), key: self.host_key.clone() };
        controller.store.write(command::Kind::SetHostKey(key)).await?;
        Ok(())
    }

    pub async fn log_in(&mut self, user: &str, private_key: &str) -> anyhow::Result<()> {
        let key = decode_secret_key(private_key, None).context("the private key cannot be read")?;
        let key = PrivateKeyWithHashAlg::new(Arc::new(key), Some(HashAlg::Sha256));
        ensure!(
            self.handle.authenticate_publickey(user, key).await?.success(),
            "the key is not accepted for user {user}"
        );
        Ok(())
    }

    pub async fn start(&self, command: &str) -> anyhow::Result<Channel<client::Msg>> {
        let channel = self.handle.channel_open_session().await?;
        channel.exec(true, command).await?;
        Ok(channel)
    }

    /// The command's exit status and standard output.
    pub async fn run(&self, command: &str) -> anyhow::Result<(u32, Vec<u8>)> {
        let mut channel = self.start(command).await?;
        let (mut status, mut output) = (None, Vec::new());
        while let Some(message) = channel.wait().await {
            match message {
                ChannelMsg::Data { data } if output.len() < MAX_OUTPUT => output.extend_from_slice(&data),
                ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                _ => {}
            }
        }
        Ok((status.context("the SSH connection was lost")?, output))
    }
}
