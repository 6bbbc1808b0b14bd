//! The keys of a cluster.

use super::Shape::{Boolean, Either, Free, Many, Map, Named, Scalar, Text, Word};
use super::{CONTENT, K0S, SPREADS, Shape, Table, key, required, spellings};

/// A patch or a manifest. A JSON patch is itself a list.
pub static DOCUMENT: Shape = Either(&[Text, Map(&CONTENT), Free, Many(&Free)]);

pub static CLUSTER: Table = Table {
    owner: "a cluster",
    own: &[
        key("talos", Map(&TALOS), "The version of Talos, and how it is set up."),
        key("k0s", Map(&K0S), "The version of k0s, and how it is set up."),
        key("okd", Map(&OKD), "OKD or OpenShift, from the files of openshift-install."),
        required("control_plane", Many(&Text), "The groups or machines that are its control planes."),
        key("workers", Many(&Text), "The groups or machines that are its workers."),
        key("endpoint", Map(&ENDPOINT), "Where the Kubernetes API is found. By default at the first control plane."),
        key("manifests", Many(&DOCUMENT), "Kubernetes objects to apply once the API answers."),
        key(
            "survive",
            Word(|| spellings(SPREADS)),
            "Refuse a plan after which losing one of these would cost etcd its quorum.",
        ),
        key("cloud_controller", Map(&CLOUD_CONTROLLER), "The account for the cloud controller manager. Only on Talos."),
        key("adopt", Boolean, "It is running already, on machines that are adopted with it. Only on Talos."),
    ],
    planned: &[],
    base: None,
};

pub static ENDPOINT: Table = Table {
    owner: "an endpoint",
    own: &[
        key("vip", Text, "A free address on the control planes' network, which one of them holds at a time."),
        key("address", Text, "HOST or HOST:PORT, which you lead to port 6443 of the control planes."),
        key("load_balancer", Text, "One of `load_balancers`, which leads to port 6443 of the control planes."),
        key(
            "site_vips",
            Named(&Text),
            "By site: a VIP that its control planes hold and its workers use. Only on Talos.",
        ),
    ],
    planned: &[],
    base: None,
};

pub static TALOS: Table = Table {
    owner: "`talos`",
    own: &[
        required("version", Text, "The version of Talos, such as v1.12.6."),
        key("kubernetes", Text, "The version of Kubernetes, such as v1.34.3."),
        key(
            "contract",
            Scalar,
            "The version of the config format, such as 1.12. By default that of the first version.",
        ),
        key("extensions", Many(&Text), "The Image Factory's system extensions, such as siderolabs/iscsi-tools."),
        key("kernel_args", Many(&Text), "Kernel arguments to build into the Image Factory's images."),
        key("factory", Text, "The URL of a self-hosted Image Factory."),
        key("secrets", Map(&CONTENT), "The output of `talosctl gen secrets`. By default Steading generates it."),
        key("patches", Many(&DOCUMENT), "Config patches for every member."),
        key("control_plane_patches", Many(&DOCUMENT), "Config patches for the control planes."),
        key("worker_patches", Many(&DOCUMENT), "Config patches for the workers."),
        key("kubespan", Boolean, "Whether the members join a WireGuard mesh."),
    ],
    planned: &[],
    base: None,
};

pub static CLOUD_CONTROLLER: Table = Table {
    owner: "`cloud_controller`",
    own: &[required(
        "openstack",
        Map(&CLOUD_ACCOUNT),
        "The account, which must be good in every region of the cluster.",
    )],
    planned: &[],
    base: None,
};

const CREDENTIAL: Shape = Either(&[Scalar, Map(&CONTENT)]);

pub static CLOUD_ACCOUNT: Table = Table {
    owner: "a cloud controller's `openstack`",
    own: &[
        key("username", CREDENTIAL, "A user in the domain and the project of your own login."),
        key("password", CREDENTIAL, "That user's password."),
        key("application_credential_id", CREDENTIAL, "An application credential, rather than a user."),
        key("application_credential_secret", CREDENTIAL, "That credential's secret."),
    ],
    planned: &[],
    base: None,
};

pub static OKD: Table = Table {
    owner: "`okd`",
    own: &[
        required("kubeconfig", Map(&CONTENT), "The auth/kubeconfig that was written with the Ignition configs."),
        key("bootstrap", Text, "The machine that has bootstrap.ign. It is deleted once bootstrap is complete."),
    ],
    planned: &[],
    base: None,
};
