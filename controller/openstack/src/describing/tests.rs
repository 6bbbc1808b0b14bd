use super::*;
use crate::api::decode;
use serde_json::{Value, json};

/// The server `web` on the network `lan` with its router, in the group `open`. `edit` changes that.
fn described(edit: impl FnOnce(&mut Value)) -> Vec<Description> {
    let egress = |family| json!({"direction": "egress", "ethertype": family});
    let mut all = json!({
        "servers": [{"id": "s", "name": "web", "status": "ACTIVE", "image": {"id": "i"}, "flavor": {"original_name": "f"}}],
        "networks": [
            {"id": "n", "name": "lan", "project_id": "p", "admin_state_up": true},
            {"id": "x", "name": "outside", "router:external": true},
        ],
        "subnets": [{"id": "sub", "network_id": "n", "cidr": "10.0.0.0/24", "gateway_ip": "10.0.0.1"}],
        "routers": [{"id": "r", "external_gateway_info": {"network_id": "x"}}],
        "ports": [
            {"id": "a", "network_id": "n", "device_id": "s", "device_owner": "compute:nova", "security_groups": ["g"]},
            {"network_id": "n", "device_id": "r", "device_owner": "network:router_interface", "fixed_ips": [{"subnet_id": "sub"}]},
        ],
        "groups": [{"id": "g", "name": "open", "project_id": "p", "security_group_rules": [
            egress("IPv4"), egress("IPv6"), {"protocol": "6", "port_range_min": 22, "port_range_max": 22},
        ]}],
    });
    edit(&mut all);
    fn list<T: serde::de::DeserializeOwned>(items: &Value) -> crate::api::Listed<T> {
        decode::<Vec<T>>(items.clone()).unwrap().into()
    }
    let survey = Survey {
        project: "p".into(),
        servers: list(&all["servers"]),
        networks: list(&all["networks"]),
        subnets: list(&all["subnets"]),
        routers: list(&all["routers"]),
        ports: list(&all["ports"]),
        security_groups: list(&all["groups"]),
        ..Default::default()
    };
    describe(&survey, &[], &Query { describe_all: true, ..Default::default() })
}

/// What stands in the way once the value at `pointer` has these fields too.
fn hindrances(pointer: &str, fields: Value) -> Vec<String> {
    let add = |all: &mut Value| {
        all.pointer_mut(pointer).unwrap().as_object_mut().unwrap().extend(fields.as_object().unwrap().clone())
    };
    let hindered = described(add).into_iter().filter(|it| it.shared || !it.obstacle.is_empty());
    hindered
        .map(|it| format!("{}: {}", it.object().name, if it.obstacle.is_empty() { "shared" } else { &it.obstacle }))
        .collect()
}

#[test]
fn what_a_spec_would_change_has_an_obstacle() {
    assert_eq!(described(|_| ()).len(), 3);
    assert!(hindrances("/servers/0", json!({})).is_empty());
    let rule = "/groups/0/security_group_rules/2";
    for (pointer, fields, expected) in [
        (rule, json!({"remote_group_id": "g"}), "open: a spec would add `tcp 22 from open (IPv6)` to its rules"),
        (rule, json!({"direction": "egress"}), "open: a spec cannot say `tcp 22 to 0.0.0.0/0` of its rules"),
        (rule, json!({"remote_address_group_id": "z"}), "open: a spec cannot say `tcp 22 from z` of its rules"),
        (rule, json!({"protocol": "icmp"}), "open: a spec would add `icmp from 0.0.0.0/0` to its rules"),
        ("/routers/0", json!({"external_gateway_info": null}), "lan: its router leads to no external network"),
        (
            "/ports/1",
            json!({"fixed_ips": [{"subnet_id": "sub"}, {"subnet_id": "z"}]}),
            "lan: its router serves others too",
        ),
        ("/ports/1", json!({"device_id": "z"}), "lan: shared"),
        ("/ports/1", json!({"security_groups": ["g"]}), "open: shared"),
        ("/servers/0", json!({"status": "ERROR"}), "web: it is in state ERROR, and cannot be marked"),
        ("/servers/0", json!({"image": ""}), "web: its boot volume is not among the project's"),
    ] {
        assert_eq!(hindrances(pointer, fields), [expected]);
    }
}

#[test]
fn a_copy_of_an_adopted_servers_metadata_marks_nothing() {
    for (owner, marked_as) in [("s", "s"), ("original", "")] {
        let all = described(|all| all["servers"][0]["metadata"] = json!({mark::KEY: mark::text(owner, mark::ADOPTED)}));
        assert_eq!(all[0].marked_as, marked_as);
        assert!(all[0].object().machine().unwrap().server.as_ref().unwrap().metadata.is_empty());
    }
}
