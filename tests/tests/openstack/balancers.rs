//! Octavia. The lab's balancers forward nothing, so what they are told is what is checked.

use serde_json::Value;
use steading_tests::openstack::{Admin, Project, REGIONS, Service, spec};
use steading_tests::talos::Nodes;
use steading_tests::wait_until;

const INSIDE: &str = "  inside: {mode: private, ipv4: 10.9.0.0/24, router: Ext-Net}\n";

#[track_caller]
fn octavia(method: &str, path: &str) -> Value {
    Admin::log_in().call(method, &Service::Octavia.url(REGIONS[0], &format!("v2/lbaas/{path}")), Value::Null)
}

/// The project's only one, or null.
#[track_caller]
fn balancer(project: &Project) -> Value {
    octavia("GET", &format!("loadbalancers?project_id={}", project.id))["loadbalancers"][0].clone()
}

/// Each member of its only pool, as `ADDRESS:PORT`.
#[track_caller]
fn members(project: &Project) -> Vec<String> {
    let pool = format!("pools/{}", balancer(project)["pools"][0]["id"].as_str().unwrap());
    let place = |listed: &Value| {
        let member = &octavia("GET", &format!("{pool}/members/{}", listed["id"].as_str().unwrap()))["member"];
        format!("{}:{}", member["address"].as_str().unwrap(), member["protocol_port"])
    };
    let mut places: Vec<_> = octavia("GET", &pool)["pool"]["members"].as_array().unwrap().iter().map(place).collect();
    places.sort();
    places
}

openstack_tests! {
    fn octavia_follows_its_members_and_leaves_no_trace(desk, project) {
        let before = project.contents(&REGIONS[..1]);
        let with = |count: usize| spec(&format!(
            "{INSIDE}machines: {{web: {{count: {count}, network: inside}}}}
load_balancers: {{front: {{openstack: {{floating_ip: Ext-Net}}, ports: {{80: {{members: web, port: 8080}}}}}}}}"
        ));
        desk.converge(&with(2));
        assert_eq!(members(&project), ["10.9.0.10:8080", "10.9.0.11:8080"]);
        let (made, [floating]) = (balancer(&project), project.show(["floating ip list"]));
        let status = desk.steading("status --json").json()["load_balancers"][0].clone();
        assert_eq!([&made["name"], &status["state"]], ["s-front", "serving"]);
        assert_eq!(status["addresses"], serde_json::json!([floating[0]["Floating IP Address"], made["vip_address"]]));

        project.hold(Some("DELETE /v2.1/servers/"));
        desk.apply(&with(1), "--allow-destroy --detach").exits(0);
        wait_until("the server is about to go", || project.requests("DELETE /v2.1/servers/") > 0);
        assert_eq!(members(&project), ["10.9.0.10:8080"]);
        project.hold(None);
        desk.steading("run watch").exits(0);

        octavia("DELETE", &format!("loadbalancers/{}?cascade=true", made["id"].as_str().unwrap()));
        wait_until("it is gone", || balancer(&project).is_null());
        desk.apply(&with(1), "").exits(0).says("it is gone from its cloud, and is made again");
        assert_eq!(members(&project), ["10.9.0.10:8080"]);

        desk.steading("destroy s --yes").exits(0);
        assert_eq!((project.contents(&REGIONS[..1]), balancer(&project)), (before, Value::Null));
    }

    fn a_released_balancer_loses_its_marks_and_keeps_its_members_and_address(desk, project) {
        desk.converge(&spec(&format!(
            "{INSIDE}machines: {{web: {{network: inside}}}}
load_balancers: {{front: {{openstack: {{floating_ip: Ext-Net}}, ports: {{80: web}}}}}}"
        )));
        desk.steading("release s --yes").exits(0);
        let (left, [floating]) = (balancer(&project), project.show(["floating ip list --long"]));
        assert_eq!([&left["description"], &floating[0]["Description"]], ["", ""]);
        assert_eq!((members(&project), &floating[0]["Port"]), (vec!["10.9.0.10:80".into()], &left["vip_port_id"]));
    }

    fn a_talos_cluster_has_octavia_as_its_endpoint_and_a_member_is_out_of_it_for_its_turn(desk, project) {
        let nodes = Nodes::on_openstack(desk, &project);
        desk.converge(&spec(&format!(
            "{INSIDE}machines: {{cp: {{count: 3, extra_nics: {{inside: inside}}, openstack: {{flavor: d2-8}}}}}}
load_balancers: {{api: {{network: inside, ports: {{6443: cp}}}}}}
clusters: {{k: {{talos: {{version: v1.12.6, factory: '{}'}}, control_plane: cp, endpoint: {{load_balancer: api}}}}}}",
            nodes.factory_url()
        )));
        let all = ["10.9.0.10:6443", "10.9.0.11:6443", "10.9.0.12:6443"];
        assert_eq!(members(&project), all);
        assert_eq!(balancer(&project)["vip_address"], "10.9.0.127");
        desk.steading("cluster kubeconfig").exits(0).says("https://10.9.0.127:6443");

        project.hold(Some("POST /v2.1/servers/"));
        let asked = project.requests("POST /v2.1/servers/");
        desk.steading("machine reboot cp-1 --detach").exits(0);
        wait_until("the server is about to go down", || project.requests("POST /v2.1/servers/") > asked);
        assert_eq!(members(&project), [all[0], all[2]]);
        project.hold(None);
        desk.steading("run watch").exits(0);
        assert_eq!(members(&project), all);
        desk.steading("destroy s --yes").exits(0);
        // The whole cluster goes, so its nodes leave nothing first.
        nodes.take_violations();
    }
}
