//! The keys of a cluster's `k0s`.

use super::Shape::{Boolean, Either, Free, Map, Text};
use super::{CONTENT, Table, key, required};

pub static K0S: Table = Table {
    owner: "`k0s`",
    own: &[
        required("version", Text, "The version of k0s, such as v1.34.1+k0s.0."),
        key("binary", Either(&[Text, Map(&K0S_BINARY)]), "The program of that version. By default its release."),
        key("releases", Text, "The URL of a mirror of k0s's releases."),
        key("config", Either(&[Text, Map(&CONTENT), Free]), "A ClusterConfig, or a part of one."),
        key("controllers_work", Boolean, "Whether the control planes run pods too."),
    ],
    planned: &[],
    base: None,
};

pub static K0S_BINARY: Table = Table {
    owner: "`binary`",
    own: &[
        required("source", Text, "A path, relative to the spec, or an http(s) URL."),
        key("checksum", Text, "sha256:HEX or sha512:HEX. A URL needs one."),
    ],
    planned: &[],
    base: None,
};
