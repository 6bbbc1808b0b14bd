//! Rules for the documents beside the main one.

use super::{Checks, cel};
use crate::typed::{Path, units};
use crate::value::Value;

const SHORTEST_WATCHDOG_NANOSECONDS: i64 = 10_000_000_000;

/// A setting that has a document of its own cannot also be in the main one.
pub fn check_beside_main(checks: &mut Checks, kind: &str, body: &Value, main: &Value) {
    let mut clash = |paths: &[&str], help: &str| {
        for path in paths.iter().filter(|path| main.at(path).is_filled()) {
            checks.advise(true, path, &format!("cannot be set in a config that has a {kind} document"), help);
        }
    };
    let keep_one = "keep the setting in one of them";
    match (kind, body.get("name").text()) {
        ("HostnameConfig", _) => {
            clash(
                &["machine.network.hostname"],
                "from Talos 1.12 every config has one; leave the host name to Steading, or write \
                 `{apiVersion: v1alpha1, kind: HostnameConfig, auto: off, hostname: NAME}`",
            );
            clash(
                &["machine.features.stableHostname"],
                "before Talos 1.12 every config has that; leave the host name to Steading, or set \
                 `machine.network.hostname` instead",
            );
        }
        ("ResolverConfig", _) => clash(
            &["machine.network.nameservers", "machine.network.searchDomains", "machine.network.disableSearchDomain"],
            keep_one,
        ),
        ("TimeSyncConfig", _) => {
            clash(&["machine.time.disabled", "machine.time.servers", "machine.time.bootTimeout"], keep_one);
        }
        ("VolumeConfig", name @ ("STATE" | "EPHEMERAL")) if body.get("encryption").is_set() => {
            clash(&[&format!("machine.systemDiskEncryption.{}", name.to_lowercase())], keep_one);
        }
        _ => {}
    }
}

pub fn check(checks: &mut Checks, kind: &str, body: &Value, path: &Path) {
    for key in [
        "selector.match",
        "provisioning.diskSelector.match",
        "discovery.volumeSelector.match",
        "triggerExpression",
        "cgroupRankingExpression",
    ] {
        if let Some(slip) = cel::slip(body.at(key).text()) {
            checks.refuse(true, path.key(key), slip);
        }
    }
    let mut within = |key, range: std::ops::RangeInclusive<i128>| {
        let complaint = format!("must be from {} to {}", range.start(), range.end());
        checks.refuse(body.get(key).is_set() && !range.contains(&body.get(key).int()), path.key(key), &complaint);
    };
    match kind {
        "VLANConfig" => within("vlanID", 1..=4094),
        "WireguardConfig" => within("listenPort", 0..=65_535),
        "ZswapConfig" => within("maxPoolPercent", 0..=100),
        "HostnameConfig" => {
            let (auto, is_named) = (body.get("auto").text(), body.get("hostname").is_set());
            let is_off = matches!(auto, "" | "off");
            checks.advise(is_named && !is_off, path, "cannot have both `auto` and `hostname`", "add `auto: off`");
            checks.refuse(!is_named && auto != "stable", path, "needs `hostname` or `auto: stable`");
        }
        "TimeSyncConfig" => checks.exclusive(body, path, &["ntp", "ptp"]),
        "RegistryAuthConfig" => checks.exclusive(body, path, &["username", "auth", "identityToken"]),
        "DHCPv4Config" | "DHCPv6Config" => {
            let is_wrong = body.get("duidRaw").is_set() != (body.get("clientIdentifier").text() == "duid");
            checks.refuse(is_wrong, path, "must have `duidRaw` if, and only if, `clientIdentifier` is `duid`");
        }
        "ExtensionServiceConfig" => {
            let is_empty = !body.get("configFiles").is_set() && !body.get("environment").is_set();
            checks.refuse(is_empty, path, "needs `configFiles` or `environment`");
        }
        "WatchdogTimerConfig" => {
            let timeout = units::duration(body.get("timeout").text());
            let is_short = timeout.is_some_and(|timeout| timeout < SHORTEST_WATCHDOG_NANOSECONDS);
            checks.refuse(is_short, path.key("timeout"), "must be at least 10s");
        }
        "NetworkRuleConfig" => check_ports(checks, body.at("portSelector.ports"), &path.key("portSelector.ports")),
        "VolumeConfig" | "UserVolumeConfig" | "RawVolumeConfig" | "SwapVolumeConfig" => {
            check_volume(checks, kind == "VolumeConfig", body, path);
        }
        _ => {}
    }
}

fn check_ports(checks: &mut Checks, ports: &Value, path: &Path) {
    let range = |port: &Value| units::port_range(port.text()).unwrap_or((port.int() as u16, port.int() as u16));
    let mut ranges: Vec<_> = ports.items().iter().map(range).collect();
    ranges.sort_unstable();
    checks.refuse(ranges.iter().any(|(first, last)| first > last), path, "has a range that runs backwards");
    checks.refuse(!ranges.is_sorted_by(|earlier, later| earlier.1 < later.0), path, "has a port twice");
}

fn check_volume(checks: &mut Checks, is_system: bool, body: &Value, path: &Path) {
    let volume_type = body.entry("volumeType").map_or("partition", Value::text);
    let is_state = is_system && body.get("name").text() == "STATE";
    let unfit: &[_] = match volume_type {
        _ if is_state => &["provisioning"],
        "partition" => &[],
        "disk" => &["provisioning.minSize", "provisioning.maxSize", "provisioning.grow"],
        "directory" => &["provisioning", "filesystem", "encryption"],
        _ => &["volumeType"],
    };
    for key in unfit {
        checks.refuse(body.at(key).is_set(), path.key(key), "is not allowed for this volume");
    }

    let (provisioning, at) = (body.get("provisioning"), path.key("provisioning"));
    let (least, most) = (provisioning.get("minSize"), provisioning.get("maxSize"));
    if !is_system && volume_type != "directory" {
        let help = "every patch to a volume must repeat its `diskSelector` and `minSize`";
        checks.advise(!provisioning.get("diskSelector").is_set(), at.key("diskSelector"), "must be set", help);
        checks.refuse(
            volume_type == "partition" && !least.is_set() && !most.is_set(),
            at,
            "needs `minSize` or `maxSize`",
        );
    }
    let is_inverted =
        units::bytes(least.text()).zip(units::bytes(most.text())).is_some_and(|(least, most)| least > most);
    checks.refuse(is_inverted, at.key("minSize"), "is more than `maxSize`");

    let filesystem = body.at("filesystem.type").text();
    checks.refuse(!["", "xfs", "ext4"].contains(&filesystem), path.key("filesystem.type"), "must be `xfs` or `ext4`");
    let wants_quota = body.at("filesystem.projectQuotaSupport").is_true();
    checks.refuse(wants_quota && filesystem == "ext4", path.key("filesystem.projectQuotaSupport"), "needs xfs");

    let (encryption, at) = (body.get("encryption"), path.key("encryption"));
    if encryption.is_set() {
        checks.refuse(encryption.get("provider").text() != "luks2", at.key("provider"), "must be `luks2`");
        checks.refuse(!encryption.get("keys").is_filled(), at.key("keys"), "must be set");
        let is_locked = encryption.get("keys").items().iter().any(|key| key.get("lockToState").is_true());
        checks.refuse(is_state && is_locked, at, "cannot use `lockToState` for STATE itself");
        check_keys(checks, encryption, &at);
    }
}

pub fn check_keys(checks: &mut Checks, encryption: &Value, path: &Path) {
    let (keys, path) = (encryption.get("keys"), path.key("keys"));
    checks.distinct(keys, path, "slot");
    for (index, key) in keys.items().iter().enumerate() {
        let has_source = ["static", "nodeID", "kms", "tpm"].iter().any(|source| key.get(source).is_set());
        checks.refuse(!has_source, path.index(index), "needs `static`, `nodeID`, `kms` or `tpm`");
        let has_bad_register = key.at("tpm.options.pcrs").items().iter().any(|pcr| !(0..=23).contains(&pcr.int()));
        checks.refuse(has_bad_register, path.index(index), "has a PCR outside 0 to 23");
    }
}
