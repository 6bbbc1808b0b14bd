//! Rules for `machine.network.interfaces`.

use super::Checks;
use crate::Role;
use crate::typed::Path;
use crate::value::Value;
use std::collections::BTreeMap;

pub fn check(checks: &mut Checks, devices: &Value, role: Role) {
    let root = Path::Root("machine.network.interfaces");
    let mut masters = BTreeMap::new();
    for (index, device) in devices.items().iter().enumerate() {
        let (path, name) = (root.index(index), device.get("interface").text());
        let has_vip = device.get("vlans").items().iter().chain([device]).any(|link| link.get("vip").is_set());
        checks.advise(
            has_vip && role == Role::Worker,
            path,
            "has a `vip`, which is not allowed on a worker",
            "give this patch to the control planes only",
        );
        checks.exclusive(device, path, &["bond", "bridge"]);
        let (bonded, bridged) = (device.at("bond.interfaces"), device.at("bridge.interfaces"));
        let is_ambiguous = bonded.is_filled() && device.at("bond.deviceSelectors").is_set();
        checks.refuse(is_ambiguous, path.key("bond"), "cannot have both `interfaces` and `deviceSelectors`");
        for member in bonded.items().iter().chain(bridged.items()) {
            let is_taken = masters.insert(member.text(), name).is_some_and(|master| master != name);
            checks.refuse(is_taken, path, "has a member that is part of another bond or bridge");
        }
    }
    for (index, device) in devices.items().iter().enumerate().filter(|(_, device)| !device.get("ignore").is_true()) {
        let path = root.index(index);
        let has_address = ["dhcp", "cidr", "addresses"].iter().any(|key| device.get(key).is_filled());
        let is_member = masters.contains_key(device.get("interface").text());
        let complaint = "is part of a bond or bridge, so it cannot have addresses of its own";
        checks.refuse(is_member && (has_address || device.get("vip").is_set()), path, complaint);
        check_device(checks, device, &path);
    }
}

fn check_device(checks: &mut Checks, device: &Value, path: &Path) {
    let is_named = device.get("interface").is_set() || device.get("deviceSelector").is_filled();
    checks.refuse(!is_named, path, "needs `interface` or `deviceSelector`");
    checks.exclusive(device, path, &["interface", "deviceSelector"]);
    checks.exclusive(device, path, &["addresses", "cidr"]);
    for (index, vlan) in device.get("vlans").items().iter().enumerate() {
        checks.exclusive(vlan, path.key("vlans").index(index), &["addresses", "cidr"]);
    }
    checks.refuse(device.get("vip").is_set() && !device.at("vip.ip").is_set(), path.key("vip.ip"), "must be set");
    checks.form("ip", device.at("vip.ip"), path.key("vip.ip"));
    let routes = path.key("routes");
    for (index, route) in device.get("routes").items().iter().enumerate() {
        let path = routes.index(index);
        let is_empty = !route.get("network").is_filled() && !route.get("gateway").is_filled();
        checks.refuse(is_empty, path, "needs `network` or `gateway`");
        for (key, form) in [("network", "subnet"), ("gateway", "ip"), ("source", "ip")] {
            checks.form(form, route.get(key), path.key(key));
        }
    }
    check_bond(checks, device.get("bond"), &path.key("bond"));
}

fn check_bond(checks: &mut Checks, bond: &Value, path: &Path) {
    let mode = bond.get("mode").text();
    let (is_lacp, is_adaptive) = (mode == "802.3ad", mode == "balance-tlb" || mode == "balance-alb");
    for (key, is_available) in [
        ("lacpRate", is_lacp),
        ("adActorSysPrio", is_lacp),
        ("adUserPortKey", is_lacp),
        ("arpValidate", !is_lacp && !is_adaptive),
        ("arpInterval", !is_lacp && !is_adaptive),
        ("primary", is_adaptive || mode == "active-backup"),
        ("tlbDynamicLb", is_adaptive),
        ("packetsPerSlave", matches!(mode, "" | "balance-rr") || bond.get("packetsPerSlave").int() == 1),
    ] {
        checks.refuse(bond.get(key).is_set() && !is_available, path.key(key), "does not go with this `mode`");
    }
    for key in ["arpIPTarget", "adActorSystem"] {
        checks.refuse(bond.get(key).is_set(), path.key(key), "is not supported by Talos");
    }
    for key in ["updelay", "downdelay"] {
        let delay = bond.get(key).int();
        let remainder = delay.checked_rem(bond.get("miimon").int()).unwrap_or(delay);
        checks.refuse(remainder != 0, path.key(key), "must be a multiple of `miimon`");
    }
}
