//! A cluster's secrets bundle, in the format of `talosctl gen secrets`.

mod authority;
mod keys;

pub use authority::{Authority, Credentials};

use crate::value::{Value, map};
use crate::write::write;
use crate::{Config, Error, Result, Role};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use keys::{Key, Random};
use std::fmt;
use std::sync::LazyLock;

/// Where each secret is in a bundle and in a config, and whether workers have it. It is ordered as talosctl writes it.
pub(crate) const PLACES: [(&str, &str, bool); 15] = [
    ("cluster.id", "cluster.id", true),
    ("cluster.secret", "cluster.secret", true),
    ("secrets.bootstraptoken", "cluster.token", true),
    (AESCBC, "cluster.aescbcEncryptionSecret", false),
    (SECRETBOX, "cluster.secretboxEncryptionSecret", false),
    ("trustdinfo.token", "machine.token", true),
    ("certs.etcd.crt", "cluster.etcd.ca.crt", false),
    ("certs.etcd.key", "cluster.etcd.ca.key", false),
    ("certs.k8s.crt", "cluster.ca.crt", true),
    ("certs.k8s.key", "cluster.ca.key", false),
    ("certs.k8saggregator.crt", "cluster.aggregatorCA.crt", false),
    ("certs.k8saggregator.key", "cluster.aggregatorCA.key", false),
    (SERVICE_ACCOUNT, "cluster.serviceAccount.key", false),
    ("certs.os.crt", "machine.ca.crt", true),
    ("certs.os.key", "machine.ca.key", false),
];
const AESCBC: &str = "secrets.aescbcencryptionsecret";
const SECRETBOX: &str = "secrets.secretboxencryptionsecret";
const SERVICE_ACCOUNT: &str = "certs.k8sserviceaccount.key";

#[derive(Clone)]
pub struct Secrets {
    bundle: Value,
    talos: Authority,
    kubernetes: Authority,
    etcd: Authority,
    aggregator: Authority,
    service_account: String,
}

impl Secrets {
    /// The service-account key is RSA, as outside verifiers of tokens may take nothing else. It has 2048 bits like
    /// kubeadm's, since talosctl's 4096 take seconds to find.
    pub fn generate(now: i64, seed: [u8; 32]) -> Self {
        Self::generate_with(now, seed, Key::rsa)
    }

    /// A bundle that is always the same, and so protects nothing, for showing and checking configs.
    pub fn stand_in() -> &'static Self {
        const START_OF_2025: i64 = 1_735_689_600;
        static STAND_IN: LazyLock<Secrets> =
            LazyLock::new(|| Secrets::generate_with(START_OF_2025, [0; 32], Key::p256));
        &STAND_IN
    }

    fn generate_with(now: i64, seed: [u8; 32], service_account: fn(&mut Random) -> Key) -> Self {
        let random = &mut Random::new(seed);
        let mut bundle = map([]);
        bundle.set("cluster.id", BASE64_URL_SAFE.encode(random.bytes::<32>()));
        bundle.set("cluster.secret", BASE64_STANDARD.encode(random.bytes::<32>()));
        bundle.set(SECRETBOX, BASE64_STANDARD.encode(random.bytes::<32>()));
        bundle.set("secrets.bootstraptoken", random.token());
        bundle.set("trustdinfo.token", random.token());
        for (name, organization, key) in [
            ("certs.os", Some("talos"), Key::ed25519(random)),
            ("certs.k8s", Some("kubernetes"), Key::p256(random)),
            ("certs.etcd", Some("etcd"), Key::p256(random)),
            ("certs.k8saggregator", None, Key::p256(random)),
        ] {
            let certificate = authority::self_signed(organization, &key, now, random);
            bundle.place(name).set("crt", BASE64_STANDARD.encode(certificate));
            bundle.place(name).set("key", BASE64_STANDARD.encode(key.pem()));
        }
        bundle.set(SERVICE_ACCOUNT, BASE64_STANDARD.encode(service_account(random).pem()));
        Self::gather(|path, _| bundle.at(path).text().into()).expect("a generated bundle is well-formed")
    }

    pub fn parse(text: &str) -> Result<Self> {
        let root = steading_yaml::parse_content(text)?;
        let text_at = |path: &str| path.split('.').try_fold(&root, |node, key| node.get(key))?.as_str();
        Self::gather(|path, _| text_at(path).unwrap_or_default().into())
            .map_err(|error| error.help("give the output of `talosctl gen secrets`"))
    }

    /// `find` is asked with each secret's path in a bundle and in a config.
    fn gather(find: impl Fn(&str, &str) -> String) -> Result<Self> {
        let mut bundle = map([]);
        for (path, in_config, _) in PLACES {
            match find(path, in_config) {
                text if !text.is_empty() => bundle.set(path, text),
                _ if path == AESCBC || path == SECRETBOX => {}
                _ => return Err(Error::new(format!("the secrets bundle lacks `{path}`"))),
            }
        }
        if bundle.at(AESCBC).is_set() == bundle.at(SECRETBOX).is_set() {
            return Err(Error::new(format!("the secrets bundle needs either `{SECRETBOX}` or `{AESCBC}`")));
        }
        let pem = |path: &str| {
            let bytes = BASE64_STANDARD.decode(bundle.at(path).text()).ok();
            bytes
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .ok_or_else(|| Error::new(format!("`{path}` is not PEM in base64")))
        };
        let authority = |name: &str| {
            let (certificate, key) = (pem(&format!("{name}.crt"))?, pem(&format!("{name}.key"))?);
            Authority::from_pem(&certificate, &key).map_err(|error| error.within(format_args!("`{name}`")))
        };
        let service_account = pem(SERVICE_ACCOUNT)?;
        Key::from_pem(&service_account).map_err(|error| error.within(format_args!("`{SERVICE_ACCOUNT}`")))?;
        Ok(Self {
            talos: authority("certs.os")?,
            kubernetes: authority("certs.k8s")?,
            etcd: authority("certs.etcd")?,
            aggregator: authority("certs.k8saggregator")?,
            service_account,
            bundle,
        })
    }

    pub fn to_yaml(&self) -> String {
        write(&self.bundle)
    }

    pub(crate) fn fill(&self, main: &mut Value, role: Role) {
        for (path, in_config, for_workers) in PLACES {
            if for_workers || role == Role::ControlPlane {
                main.set(in_config, self.bundle.at(path).clone());
            }
        }
    }

    /// The path of an authority in `config` that would refuse the admin certificates from this bundle.
    pub(crate) fn foreign_authority(&self, config: &Config) -> Option<&'static str> {
        let mut places = PLACES.into_iter().filter(|(path, ..)| ["certs.os.crt", "certs.k8s.crt"].contains(path));
        places.find(|(path, in_config, _)| config.main().at(in_config) != self.bundle.at(path)).map(|place| place.1)
    }

    pub fn talos_ca(&self) -> &Authority {
        &self.talos
    }

    pub fn kubernetes_ca(&self) -> &Authority {
        &self.kubernetes
    }

    pub fn etcd_ca(&self) -> &Authority {
        &self.etcd
    }

    pub fn aggregator_ca(&self) -> &Authority {
        &self.aggregator
    }

    pub fn service_account_key_pem(&self) -> &str {
        &self.service_account
    }

    pub fn talos_admin(&self, now: i64, seed: [u8; 32]) -> Result<Credentials> {
        self.talos.issue("os:admin", None, Key::ed25519, now, seed)
    }

    pub fn kubernetes_admin(&self, now: i64, seed: [u8; 32]) -> Result<Credentials> {
        self.kubernetes.kubernetes_admin(now, seed)
    }
}

impl Config {
    /// Only a control plane's config has them all.
    pub fn secrets(&self) -> Result<Secrets> {
        Secrets::gather(|_, path| self.text(path).unwrap_or_default().into())
    }
}

impl PartialEq for Secrets {
    fn eq(&self, other: &Self) -> bool {
        self.bundle == other.bundle
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

pub(crate) fn is_private_key(pem: &str) -> bool {
    Key::from_pem(pem).is_ok()
}
