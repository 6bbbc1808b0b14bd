//! Day two: edits, changes by hand, and volumes.

use serde_json::{Value, json};
use steading_tests::openstack::{Admin, Project, REGIONS, Service, spec};
use steading_tests::wait_until;

fn server(project: &Project) -> Value {
    let mut servers = project.servers(REGIONS[0]);
    assert_eq!(servers.len(), 1);
    servers.remove(0)
}

fn id(thing: &Value) -> &str {
    thing["id"].as_str().or(thing["ID"].as_str()).unwrap()
}

/// Sorted.
fn column(list: &Value, name: &str) -> Vec<String> {
    let text = |row: &Value| row[name].as_str().map_or_else(|| row[name].to_string(), String::from);
    let mut column: Vec<_> = list.as_array().unwrap().iter().map(text).collect();
    column.sort();
    column
}

/// Nova's record of what was done to it, oldest first.
fn actions(server: &Value) -> Vec<String> {
    let (mut admin, mut actions) = (Admin::log_in(), Vec::new());
    let mut next = Some(Service::Nova.url(REGIONS[0], &format!("v2.1/servers/{}/os-instance-actions", id(server))));
    while let Some(url) = next {
        let page = admin.call("GET", &url, Value::Null);
        actions.extend(
            page["instanceActions"].as_array().unwrap().iter().map(|it| it["action"].as_str().unwrap().to_owned()),
        );
        next = page["links"][0]["href"].as_str().map(String::from);
    }
    actions.reverse();
    actions
}

openstack_tests! {
    fn a_server_is_renamed_live_resized_with_one_restart_stopped_and_started(desk, project) {
        desk.converge(&spec("machines: {web: {tags: [a, b], openstack: {metadata: {team: red, old: x}}}}"));
        let born = server(&project);
        project.client(&["server set s-web --property theirs=kept"]);

        let renamed = spec(
            "machines: {www: {renamed_from: web, tags: [b, c], description: front, openstack: {metadata: {team: blue}}}}",
        );
        desk.converge(&renamed);
        let [shown] = project.show(["server show s-www"]);
        assert_eq!([&shown["id"], &shown["tags"], &shown["description"]], [&born["id"], &json!(["b", "c"]), &json!("front")]);
        assert_eq!(["team", "old", "theirs"].map(|key| shown["properties"][key].as_str()), [Some("blue"), None, Some("kept")]);

        project.set_quotas(json!({"ram": -1, "cores": -1}));
        desk.apply(&renamed.replace("d2-2", "too-big"), "").exits(3).says("did not resize it to flavor too-big");
        assert_eq!(server(&project)["status"], "ACTIVE");
        assert_eq!(actions(&born), ["create", "stop", "resize", "start"]);

        let larger = renamed.replace("d2-2", "d2-8");
        desk.apply(&larger, "").exits(0).says("restart");
        desk.assert_settled(&larger);
        let resized = server(&project);
        assert_eq!([&resized["flavor"]["original_name"], &resized["status"]], ["d2-8", "ACTIVE"]);
        assert_eq!(actions(&born)[4..], ["stop", "resize", "confirmResize", "start"]);

        desk.steading("machine stop www").exits(0);
        assert_eq!(server(&project)["status"], "SHUTOFF");
        desk.steading("machine start www").exits(0);
        desk.steading("machine reboot www").exits(0);
        assert_eq!(actions(&born)[8..], ["stop", "start", "stop", "start"]);

        desk.steading("machine snapshot www first").exits(1).says("OpenStack has no snapshot");
    }

    fn kept_volumes_grow_outlive_their_server_and_return_and_a_strangers_survive(desk, project) {
        let before = project.contents(&REGIONS[..1]);
        let with = |disks: &str| spec(&format!("machines: {{db: {{openstack: {{boot_volume: true}}, {disks}}}}}"));
        let volumes = || project.show(["volume list"]).into_iter().next().unwrap();
        desk.converge(&with("disk: 2GiB, extra_disks: {data: 1GiB}"));
        let (first, born) = (volumes(), server(&project));
        assert_eq!(column(&first, "Status"), ["in-use"; 2]);
        assert_eq!(born["image"], "");

        desk.converge(&with("disk: 3GiB, extra_disks: {data: 2GiB, scratch: {size: 1GiB, keep: false}}"));
        let grown = volumes();
        assert_eq!([column(&grown, "Size"), column(&grown, "Status")], [["1", "2", "3"], ["in-use"; 3]]);
        assert!(!actions(&born).contains(&"stop".into()));

        desk.apply(&with("disk: 3GiB"), "--allow-destroy").exits(0);
        let left = volumes();
        assert_eq!([column(&left, "ID"), column(&left, "Status")], [column(&first, "ID"), vec!["available".into(), "in-use".into()]]);

        let again = with("disk: 3GiB, extra_disks: {data: 2GiB}");
        desk.converge(&again);
        project.client(&[
            "volume create theirs --size 1",
            "port create theirs --network Ext-Net",
            "server add port s-db theirs",
            "server add volume s-db theirs --enable-delete-on-termination",
        ]);
        wait_until("it is attached", || column(&volumes(), "Status") == ["in-use"; 3]);
        desk.assert_settled(&again);
        desk.steading("machine replace db --yes").exits(0);
        let now = volumes();
        let survivors = column(&first, "ID").into_iter().filter(|id| column(&now, "ID").contains(id));
        assert_eq!(survivors.count(), 1, "the data stays, and the boot disk is new");
        assert_eq!(column(&now, "Status"), ["available", "in-use", "in-use"]);

        desk.steading("destroy s --yes --include-kept").exits(0);
        project.client(&["volume delete theirs", "port delete theirs"]);
        wait_until("nothing is left", || project.contents(&REGIONS[..1]) == before);
    }

    fn rules_routers_nics_and_floating_addresses_are_edited_in_place(desk, project) {
        let before = project.contents(&REGIONS[..1]);
        desk.converge(&spec(
            "  inside: {mode: private, ipv4: 10.9.0.0/24}
security_groups:
  web: [{ports: [80, 443], from: 0.0.0.0/0}, {protocol: icmp, from: [db, '::/0']}]
  db: [{ports: 1-65535, from: web}, {protocol: 112, from: 10.9.0.7}]
machines: {web: {network: inside, openstack: {security_groups: web}}}",
        ));
        let born = server(&project);
        let edited = spec(
            "  inside: {mode: private, ipv4: 10.9.0.0/24, router: Ext-Net, routes: {10.8.0.0/24: on-link}}
  back: {mode: private, ipv4: 10.7.0.0/24}
security_groups: {web: [{ports: [443, 8000-8010], from: 0.0.0.0/0}]}
machines: {web: {network: inside, extra_nics: {back: back}, openstack: {security_groups: web, floating_ip: true}}}",
        );
        desk.converge(&edited);
        let [rules, groups, floating, subnet, shown] = project.show([
            "security group rule list s-web --ingress",
            "security group list",
            "floating ip list",
            "subnet show s-inside",
            "server show s-web",
        ]);
        assert_eq!([column(&rules, "Port Range"), column(&groups, "Name")], [["443:443", "8000:8010"], ["default", "s-web"]]);
        assert_eq!(subnet["host_routes"], json!([{"destination": "10.8.0.0/24", "nexthop": "0.0.0.0"}]));
        assert_eq!(floating[0]["Fixed IP Address"], shown["addresses"]["s-inside"][0]);
        assert_eq!((id(&shown), shown["addresses"].as_object().unwrap().len()), (id(&born), 2));

        let plainer = edited.replace("extra_nics: {back: back}", "ip: 10.9.0.50").replace(", floating_ip: true", "");
        desk.converge(&plainer.replace("  back: {mode: private, ipv4: 10.7.0.0/24}\n", ""));
        let [floating, networks, port] = project.show(["floating ip list", "network list --internal", "port show s-web"]);
        assert_eq!((floating, column(&networks, "Name")), (json!([]), vec!["s-inside".into()]));
        assert_eq!([&port["fixed_ips"][0]["ip_address"], &port["device_id"]], ["10.9.0.50", id(&born)]);

        project.client(&["port create theirs --network s-inside"]);
        desk.steading("destroy s --yes").exits(3).says("still used by port theirs");
        project.client(&["port delete theirs"]);
        desk.steading("destroy s --yes").exits(0);
        assert_eq!(project.contents(&REGIONS[..1]), before);
    }

    fn a_floating_address_comes_with_a_new_network_and_follows_a_new_address(desk, project) {
        let on_inside = |ip: &str| spec(&format!(
            "  inside: {{mode: private, ipv4: 10.9.0.0/24, router: Ext-Net}}
machines: {{web: {{network: inside, ip: {ip}, openstack: {{floating_ip: true}}}}}}"
        ));
        desk.converge(&spec("machines: {web: {}}"));
        desk.converge(&on_inside("10.9.0.50"));
        let [first] = project.show(["floating ip list"]);
        desk.converge(&on_inside("10.9.0.51"));
        let [now] = project.show(["floating ip list"]);
        assert_eq!([column(&now, "ID"), column(&now, "Fixed IP Address")], [column(&first, "ID"), vec!["10.9.0.51".into()]]);
        desk.steading("destroy s --yes").exits(0);
    }

    fn a_kept_volume_that_nova_would_delete_with_its_server_is_detached_first(desk, project) {
        desk.converge(&spec("machines: {db: {extra_disks: {data: 1GiB}}}"));
        let [before] = project.show(["volume list"]);
        project.client(&[format!("server volume set s-db {} --delete-on-termination", id(&before[0]))]);
        desk.steading("destroy s --yes").exits(0);
        let [left] = project.show(["volume list"]);
        assert_eq!([column(&left, "ID"), column(&left, "Status")], [column(&before, "ID"), vec!["available".into()]]);
        desk.steading("destroy s --yes --include-kept").exits(0);
    }

    fn changes_by_hand_are_shown_and_put_right(desk, project) {
        let before = project.contents(&REGIONS[..1]);
        let stack = spec(
            "  inside: {mode: private, ipv4: 10.9.0.0/24, router: Ext-Net}
security_groups: {web: [{ports: 80, from: 0.0.0.0/0}]}
machines: {web: {network: inside, tags: a, openstack: {security_groups: web, floating_ip: true}}}",
        );
        desk.converge(&stack);
        let (born, [floating]) = (server(&project), project.show(["floating ip list"]));
        project.client(&[
            "security group rule create s-web --protocol tcp --dst-port 23",
            "port set s-web --no-security-group --disable-port-security",
            &format!("floating ip unset --port {}", id(&floating[0])),
            "router remove subnet s-inside s-inside",
            "subnet set s-inside --no-dhcp",
            "server set s-web --name other --tag b",
        ]);
        let plan = desk.steading("plan s.yaml").exits(0);
        ["tcp 23", "port security off", "detached", "router", "dhcp", "other", "a, b"].into_iter().fold(plan, |plan, it| plan.says(it));
        desk.converge(&stack);
        assert_eq!(project.show(["floating ip list"])[0], floating);

        let action = Service::Nova.url(REGIONS[0], &format!("v2.1/servers/{}/action", id(&born)));
        Admin::log_in().call("POST", &action, json!({"os-resetState": {"state": "error"}}));
        desk.converge(&stack);
        assert_eq!(actions(&born), ["create", "resetState", "reboot"], "one that has run is not rebuilt");

        project.client(&["server delete s-web --wait"]);
        desk.converge(&stack);
        assert_eq!(project.show(["floating ip list"]), [floating], "its port and address were waiting for it");
        project.client(&["server delete s-web --wait"]);
        desk.steading("destroy s --yes").exits(0);
        assert_eq!(project.contents(&REGIONS[..1]), before);
    }

    fn a_failed_server_and_a_twin_are_cleared_by_the_next_apply(desk, project) {
        project.set_quotas(json!({"ram": -1, "cores": -1}));
        let stack = spec("machines: {web: {power: stopped, extra_disks: {data: 1GiB}}}");
        desk.apply(&stack.replace("d2-2", "too-big"), "").exits(3).says("No valid host");
        desk.converge(&stack);
        let real = server(&project);
        assert_eq!(real["status"], "SHUTOFF");

        // What a create leaves that arrives late, and loses the race for the port.
        let mark = real["metadata"]["steading:mark"].as_str().unwrap();
        project.client(&[format!("server create s-web --flavor d2-2 --image talos --no-network --property 'steading:mark={mark}'")]);
        desk.steading("plan s.yaml").exits(0).says("servers");
        desk.converge(&stack);
        assert_eq!(id(&server(&project)), id(&real));
        let [ports, volumes] = project.show(["port list", "volume list"]);
        assert_eq!([column(&ports, "Name"), column(&volumes, "Status")], [["s-web"], ["in-use"]]);
    }

    fn an_image_is_uploaded_once_and_goes_with_its_last_server(desk, project) {
        let with = |count: u32| spec(&format!("machines: {{web: {{count: {count}}}}}")).replace("{glance: talos}", "blank.img");
        desk.run("truncate --size 3M blank.img").ok();
        let uploads = || column(&project.show(["image list --private"])[0], "ID");
        desk.converge(&with(3));
        let first = uploads();
        desk.apply(&with(1), "--allow-destroy").exits(0);
        desk.steading("machine replace web-0 --yes").exits(0);
        assert_eq!([uploads(), vec![id(&server(&project)["image"]).into()]], [first.clone(), first]);
        assert_eq!(project.requests("PUT /v2/images/"), 1);
        desk.steading("destroy s --yes").exits(0);
        assert!(uploads().is_empty());
    }
}
