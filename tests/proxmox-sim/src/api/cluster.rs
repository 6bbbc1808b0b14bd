//! `/version` and `/cluster`.

use serde_json::{Value, json};

use super::{merged, nodes, present, vm};
use crate::call::Call;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::text;

pub fn version(call: &Call) -> Result<Value> {
    let (release, version, repoid) =
        call.version().pick(("8.4", "8.4.21", "2606ac850d46da29"), ("9.2", "9.2.11", "14a22df35955d97d"));
    Ok(json!({"release": release, "version": version, "repoid": repoid}))
}

impl Cluster {
    /// One round of pvestatd. The VMs of a node that is down keep what was last seen of them.
    pub fn gather_statistics(&self) {
        let mut state = self.state();
        let mut statistics = std::mem::take(&mut state.statistics);
        statistics.retain(|vmid, _| state.vms.contains_key(vmid));
        for vm in state.vms.values().filter(|vm| state.online(&vm.node)) {
            let mut seen = vm::read::summary(self.options.version, vm, state.process(vm.id).as_deref());
            seen["maxcpu"] = seen["cpus"].take();
            for only_elsewhere in ["pid", "serial", "lock", "tags"] {
                seen[only_elsewhere] = Value::Null;
            }
            let more = json!({"template": u8::from(vm.is_template()), "diskread": 0, "diskwrite": 0});
            statistics.insert(vm.id, present(merged(seen, more)));
        }
        state.statistics = statistics;
    }
}

/// A VM's node, tags, lock and pool are current. All else is as old as pvestatd's last round.
pub fn vm_resource(call: &Call, vmid: u32) -> Option<Value> {
    let state = call.cluster.state();
    let vm = state.vms.get(&vmid)?;
    let current = json!({
        "id": format!("qemu/{vmid}"), "type": "qemu", "vmid": vmid, "node": vm.node,
        "tags": vm.get("tags"), "lock": vm.get("lock"), "pool": state.access.pool_of(vmid),
    });
    Some(merged(state.statistics.get(&vmid).cloned().unwrap_or(json!({"status": "unknown"})), present(current)))
}

pub fn resources(call: &Call) -> Result<Value> {
    let wanted = |kind: &str| call.get("type").is_none_or(|asked| asked == kind);
    let mut all = Vec::new();
    if wanted("pool") {
        let pools: Vec<_> = call.cluster.state().access.pools.keys().cloned().collect();
        let visible = pools.iter().filter(|pool| call.may(&format!("/pool/{pool}"), "Pool.Audit"));
        all.extend(visible.map(|pool| json!({"id": format!("/pool/{pool}"), "type": "pool", "pool": pool})));
    }
    if wanted("vm") {
        let vmids: Vec<_> = call.cluster.state().vms.keys().copied().collect();
        let visible = vmids.into_iter().filter(|vmid| call.may(&format!("/vms/{vmid}"), "VM.Audit"));
        all.extend(visible.filter_map(|vmid| vm_resource(call, vmid)));
    }
    let nodes = &call.cluster.options.nodes;
    if wanted("node") {
        all.extend(nodes.iter().map(|node| merged(nodes::summary(call, node), json!({"cgroup-mode": 2}))));
    }
    for there in nodes.iter().filter(|_| wanted("storage")).map(|node| call.on(node)) {
        for storage in there.storages().filter(|s| call.may(&format!("/storage/{}", s.name), "Datastore.Audit")) {
            all.push(json!({
                "id": format!("storage/{}/{}", there.node, storage.name), "type": "storage", "storage": storage.name,
                "node": there.node, "status": "available", "plugintype": storage.type_name(),
                "content": storage.content, "shared": u8::from(storage.shared),
                "disk": there.used_space(storage), "maxdisk": storage.capacity,
            }));
        }
    }
    Ok(all.into())
}

pub fn status(call: &Call) -> Result<Value> {
    let (cluster, state) = (&call.cluster, call.cluster.state());
    let (name, count) = (cluster.options.cluster_name.as_ref(), cluster.options.nodes.len());
    let quorate = u8::from(state.quorate());
    let head = name.map(|name| {
        json!({"id": "cluster", "type": "cluster", "name": name, "nodes": count, "version": count, "quorate": quorate})
    });
    let describe = |node: &String| {
        json!({
            "id": format!("node/{node}"), "type": "node", "name": node, "ip": cluster.node_address(node), "level": "",
            "nodeid": name.map_or(0, |_| cluster.node_id(node)),
            "local": u8::from(*node == call.node), "online": u8::from(state.online(node)),
        })
    };
    Ok(head.into_iter().chain(cluster.options.nodes.iter().map(describe)).collect())
}

pub fn next_id(call: &Call) -> Result<Value> {
    let vms = &call.cluster.state().vms;
    if let Some(vmid) = call.number::<u32>("vmid") {
        ensure_parameter!(!vms.contains_key(&vmid), "vmid", "VM {vmid} already exists");
        return Ok(vmid.to_string().into());
    }
    Ok((100..u32::MAX).find(|vmid| !vms.contains_key(vmid)).map(|vmid| vmid.to_string()).into())
}

pub fn ha_resources(call: &Call) -> Result<Value> {
    Ok(call.cluster.state().ha_resources.iter().map(|id| json!({"sid": format!("vm:{id}"), "type": "vm"})).collect())
}

pub fn add_ha_resource(call: &Call) -> Result<Value> {
    let sid = call.need("sid")?;
    let Ok(vmid) = sid.trim_start_matches("vm:").parse() else { fail!("unable to parse service id '{sid}'") };
    call.cluster.state().ha_resources.insert(vmid);
    Ok(Value::Null)
}

/// Source only.
pub fn mappings(call: &Call, kind: &str) -> Result<Value> {
    let all = call.cluster.state().mappings.clone();
    let may_see = |id: &str| call.may(&format!("/mapping/{kind}/{id}"), "Mapping.Modify|Mapping.Use|Mapping.Audit");
    let digest = text::sha1(&format!("{all:?}"));
    let visible = all.iter().filter(|((other, id), _)| other == kind && may_see(id));
    Ok(visible.map(|((_, id), map)| json!({"id": id, "type": kind, "map": map, "digest": digest})).collect())
}

pub fn add_mapping(call: &Call, kind: &str) -> Result<Value> {
    let (id, map) = (call.need("id")?, call.need("map")?.split('\0').map(str::to_owned).collect());
    let (key, mappings) = ((kind.to_owned(), id.to_owned()), &mut call.cluster.state().mappings);
    ensure!(!mappings.contains_key(&key), "create hardware mapping failed: {kind} ID '{id}' already defined");
    mappings.insert(key, map);
    Ok(Value::Null)
}
