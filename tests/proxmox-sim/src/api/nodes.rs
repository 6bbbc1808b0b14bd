//! What a node says of itself.

use serde_json::{Value, json};

use super::{cluster, merged, present};
use crate::call::Call;
use crate::error::Result;

const ROOT_DISK: u64 = 100 << 30;
const ROOT_DISK_USED: u64 = 4 << 30;

fn uptime(call: &Call) -> u64 {
    600 + call.cluster.started.elapsed().as_secs()
}

fn used_memory(call: &Call, node: &str) -> u64 {
    let state = call.cluster.state();
    let running = state.vms.values().filter(|vm| vm.node == node && state.process(vm.id).is_some());
    ((1024 + running.map(|vm| vm.memory_mib()).sum::<u64>()) << 20).min(call.cluster.options.memory)
}

pub fn summary(call: &Call, node: &str) -> Value {
    let (options, online) = (&call.cluster.options, call.cluster.state().online(node));
    let status = if online { "online" } else { "offline" };
    let mut summary =
        json!({"id": format!("node/{node}"), "type": "node", "node": node, "level": "", "status": status});
    if call.may(&format!("/nodes/{node}"), "Sys.Audit") {
        summary = merged(summary, json!({"maxcpu": options.cpus, "maxmem": options.memory, "maxdisk": ROOT_DISK}));
        if online {
            let use_now =
                json!({"cpu": 0.01, "mem": used_memory(call, node), "disk": ROOT_DISK_USED, "uptime": uptime(call)});
            summary = merged(summary, use_now);
        }
    }
    summary
}

pub fn list(call: &Call) -> Result<Value> {
    let fingerprint = |node: &str| vec![format!("{:02X}", call.cluster.node_id(node)); 32].join(":");
    let describe = |node: &String| merged(summary(call, node), json!({"ssl_fingerprint": fingerprint(node)}));
    Ok(call.cluster.options.nodes.iter().map(describe).collect())
}

pub fn status(call: &Call) -> Result<Value> {
    let (options, used, version) = (&call.cluster.options, used_memory(call, &call.node), cluster::version(call)?);
    let (free, free_disk) = (options.memory - used, ROOT_DISK - ROOT_DISK_USED);
    let (on_9, kernel) = call.version().pick((None, "6.8.12-9-pve"), (Some(()), "6.14.8-2-pve"));
    let part = |name: &str| version[name].as_str().unwrap_or_default();
    Ok(json!({
        "pveversion": format!("pve-manager/{}/{}", part("version"), part("repoid")),
        "kversion": format!("Linux {kernel} #1 SMP"),
        "current-kernel": {"sysname": "Linux", "machine": "x86_64", "release": kernel, "version": "#1 SMP"},
        "boot-info": {"mode": "legacy-bios"},
        "uptime": uptime(call), "cpu": 0, "wait": 0, "idle": 0, "loadavg": ["0.10", "0.10", "0.10"],
        "cpuinfo": present(json!({
            "cpus": options.cpus, "cores": options.cpus, "sockets": 1, "model": "AMD EPYC", "mhz": "2445.414",
            "hvm": if options.virtualisation { "1" } else { "" }, "user_hz": 100, "flags": "fpu sse2 svm aes avx2",
            "vendor": on_9.map(|()| "AuthenticAMD"), "family": on_9.map(|()| "25"),
        })),
        "memory": present(json!({
            "total": options.memory, "used": used, "free": free, "available": on_9.map(|()| free),
        })),
        "swap": {"total": 0, "used": 0, "free": 0},
        "ksm": {"shared": 0},
        "rootfs": {"total": ROOT_DISK, "used": ROOT_DISK_USED, "free": free_disk, "avail": free_disk},
    }))
}

/// The node's own address is on `eth0`, as in the recordings, so no bridge has one.
pub fn network(call: &Call) -> Result<Value> {
    let address = call.cluster.node_address(&call.node);
    let mut all = vec![json!({
        "iface": "eth0", "type": "eth", "autostart": 1, "method": "static",
        "address": address, "netmask": "24", "cidr": format!("{address}/24"),
    })];
    for (index, bridge) in call.cluster.options.bridges.iter().enumerate() {
        let port = format!("eth{}", 9 + index);
        all.push(json!({"iface": port, "type": "eth"}));
        if call.may(&format!("/sdn/zones/localnetwork/{bridge}"), "SDN.Audit|SDN.Use") {
            all.push(json!({
                "iface": bridge, "type": "bridge", "autostart": 1,
                "bridge_ports": port, "bridge_stp": "off", "bridge_fd": "0",
            }));
        }
    }
    let wanted = call.get("type").map(|kind| if kind.ends_with("_bridge") { "bridge" } else { kind });
    let usual = |n| json!({"active": 1, "families": ["inet"], "method": "manual", "method6": "manual", "priority": n});
    let all = all.into_iter().zip(3..).map(|(interface, priority)| merged(usual(priority), interface));
    Ok(all.filter(|interface| wanted.is_none_or(|kind| interface["type"] == kind)).collect())
}
