//! One real etcd, API server, controller manager and scheduler, from a cluster's own authorities.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::{net::TcpStream, sync::Mutex};
use tokio_rustls::TlsConnector;

use super::client::Client;
use crate::config::Config;
use crate::pki::{Authority, Leaf, describe};

const POLL: Duration = Duration::from_millis(25);
/// The kubelets' stand-in sets the taints that would come from the controller of nodes' life cycles.
const CONTROLLERS: &str = "csrsigning,daemonset,deployment,disruption,replicaset,serviceaccount";

pub struct Servers {
    pub client: Client,
    pub address: SocketAddr,
    tools: PathBuf,
    folder: PathBuf,
    authority: Authority,
    tls: TlsConnector,
    key: KeyPair,
    names: Mutex<BTreeSet<String>>,
}

/// They end when this is dropped.
pub struct Programs {
    running: Vec<(&'static str, Child)>,
    folder: TempDir,
}

impl Servers {
    /// A snapshot comes with whether its hash may be wrong.
    pub async fn start(
        tools: &Path,
        config: &Config,
        snapshot: Option<(Vec<u8>, bool)>,
    ) -> Result<(Arc<Self>, Programs)> {
        let mut programs = Programs { running: Vec::new(), folder: TempDir::with_prefix("talos-sim-")? };
        // An address of their own lets them have fixed ports.
        let ip = Ipv4Addr::new(127, fastrand::u8(128..255), fastrand::u8(..), fastrand::u8(1..255));
        let (address, authority) = ((ip, 6444).into(), Authority::at(config, "cluster.ca")?);
        let admin = authority.kubernetes_admin()?;
        let tls = authority.client(&admin)?;
        let servers = Self {
            client: Client::new(address, tls.clone())?,
            address,
            tools: tools.into(),
            folder: programs.folder.path().into(),
            authority,
            tls: Arc::new(tls).into(),
            key: KeyPair::generate()?,
            names: Mutex::default(),
        };
        servers.write_credentials(config, &admin).await?;

        let peer = format!("http://{ip}:2380");
        let member =
            format!("--name=one --data-dir=data --initial-cluster=one={peer} --initial-advertise-peer-urls={peer}");
        if let Some((bytes, skips_hash)) = snapshot {
            fs::write(servers.folder.join("restored.db"), bytes)?;
            servers.etcdctl(&format!("snapshot restore restored.db --skip-hash-check={skips_hash} {member}")).await?;
        }
        let etcd = format!(
            "{member} --listen-peer-urls={peer} --listen-client-urls=https://{ip}:2379 \
             --advertise-client-urls=https://{ip}:2379 --cert-file=etcd.crt --key-file=etcd.key \
             --trusted-ca-file=etcd-ca.crt --client-cert-auth --heartbeat-interval=20 --election-timeout=100 \
             --unsafe-no-fsync"
        );
        programs.running.push(servers.launch("etcd", &etcd)?);
        programs.wait_until(|| async { TcpStream::connect((ip, 2379)).await.is_ok() }).await?;

        let services = config.names("cluster.network.serviceSubnets").collect::<Vec<_>>().join(",");
        let apiserver = format!(
            "--bind-address={ip} --advertise-address={ip} --secure-port=6444 --endpoint-reconciler-type=none \
             --etcd-servers=https://{ip}:2379 --etcd-cafile=etcd-ca.crt --etcd-certfile=etcd.crt --etcd-keyfile=etcd.key \
             --tls-cert-file=api.crt --tls-private-key-file=api.key --client-ca-file=ca.crt \
             --requestheader-client-ca-file=aggregator-ca.crt --requestheader-allowed-names=front-proxy-client \
             --requestheader-username-headers=X-Remote-User --service-account-key-file=accounts.key \
             --service-account-signing-key-file=accounts.key --service-account-issuer={} \
             --service-cluster-ip-range={services} --authorization-mode=Node,RBAC --enable-bootstrap-token-auth \
             --anonymous-auth=false --allow-privileged --disable-admission-plugins=TaintNodesByCondition \
             --enable-priority-and-fairness=false --watch-cache=false",
            config.text("cluster.controlPlane.endpoint")
        );
        programs.running.push(servers.launch("kube-apiserver", &apiserver)?);
        programs.wait_until(|| async { servers.client.get("/readyz").await.is_ok() }).await?;

        let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=500";
        let signing = "--cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key";
        let manager = format!("{common} {signing} --controllers={CONTROLLERS}");
        programs.running.push(servers.launch("kube-controller-manager", &manager)?);
        programs.running.push(servers.launch("kube-scheduler", common)?);
        let account = "/api/v1/namespaces/kube-system/serviceaccounts/default";
        programs.wait_until(|| async { servers.client.get(account).await.is_ok() }).await?;
        Ok((servers.into(), programs))
    }

    async fn write_credentials(&self, config: &Config, admin: &Leaf) -> Result<()> {
        let own = vec![self.address.ip().to_string()];
        let etcd = Authority::at(config, "cluster.etcd.ca")?.issue(describe("etcd", "", own.clone())?)?;
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {
                "server": format!("https://{}", self.address), "certificate-authority": "ca.crt",
            }}],
            "users": [{"name": "it", "user": {
                "client-certificate-data": BASE64_STANDARD.encode(admin.certificate.pem()),
                "client-key-data": BASE64_STANDARD.encode(admin.key.serialize_pem()),
            }}],
        });
        for (file, content) in [
            ("ca.crt", config.pem("cluster.ca.crt")?),
            ("ca.key", config.pem("cluster.ca.key")?),
            ("aggregator-ca.crt", config.pem("cluster.aggregatorCA.crt")?),
            ("accounts.key", config.pem("cluster.serviceAccount.key")?),
            ("etcd-ca.crt", config.pem("cluster.etcd.ca.crt")?),
            ("etcd.crt", etcd.certificate.pem()),
            ("etcd.key", etcd.key.serialize_pem()),
            ("api.key", self.key.serialize_pem()),
            ("kubeconfig", kubeconfig.to_string()),
        ] {
            fs::write(self.folder.join(file), content)?;
        }
        self.certify(own.into_iter().chain(["kubernetes", "kubernetes.default", "localhost"].map(String::from))).await
    }

    async fn certify(&self, more: impl Iterator<Item = String>) -> Result<()> {
        let mut names = self.names.lock().await;
        let before = names.len();
        names.extend(more);
        if names.len() > before {
            let params = describe("kube-apiserver", "kube-master", names.iter().cloned().collect())?;
            fs::write(self.folder.join("api.new"), self.authority.sign(params, &self.key)?.pem())?;
            fs::rename(self.folder.join("api.new"), self.folder.join("api.crt"))?;
        }
        Ok(())
    }

    /// Adds a control plane's names to the certificate, and waits until the server has reloaded that.
    pub async fn answer_as(&self, names: Vec<String>) -> Result<()> {
        self.certify(names.iter().cloned()).await?;
        for name in names {
            while self.tls.connect(name.clone().try_into()?, TcpStream::connect(self.address).await?).await.is_err() {
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(self.tools.join(program)).args(arguments.split_whitespace());
        // Proxies are left out with the rest. Less garbage collection trades memory for CPU time.
        command.env_clear().env("PATH", "/usr/bin:/bin").env("GOGC", "400");
        command.current_dir(&self.folder).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    fn launch(&self, program: &'static str, arguments: &str) -> Result<(&'static str, Child)> {
        let log = File::create(self.folder.join(program))?;
        Ok((program, self.command(program, arguments).stdout(log.try_clone()?).stderr(log).spawn()?))
    }

    async fn etcdctl(&self, arguments: &str) -> Result<()> {
        let output = self.command("etcdctl", arguments).output().await?;
        ensure!(output.status.success(), "etcdctl: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    /// The first of these keys that the real program would not start with.
    pub async fn unknown_flag(&self, program: &str, flags: &Value) -> Result<Option<String>> {
        let Some(flags) = flags.as_object() else { return Ok(None) };
        let help = String::from_utf8(self.command(program, "--help").output().await?.stdout)?;
        Ok(flags.keys().find(|flag| !help.split_whitespace().any(|word| word == format!("--{flag}"))).cloned())
    }

    pub async fn snapshot(&self) -> Result<Vec<u8>> {
        let (file, ip) = (format!("{}.db", fastrand::u64(..)), self.address.ip());
        let access = format!("--endpoints=https://{ip}:2379 --cacert=etcd-ca.crt --cert=etcd.crt --key=etcd.key");
        self.etcdctl(&format!("{access} snapshot save {file}")).await?;
        Ok(fs::read(self.folder.join(file))?)
    }
}

impl Programs {
    async fn wait_until<F: Future<Output = bool>>(&mut self, condition: impl Fn() -> F) -> Result<()> {
        while !condition().await {
            for (program, child) in &mut self.running {
                if child.try_wait()?.is_some() {
                    let log = fs::read_to_string(self.folder.path().join(&program))?;
                    bail!("{program} has ended: {}", log.lines().last().unwrap_or_default());
                }
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}
