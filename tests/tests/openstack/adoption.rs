//! Moving in and out: what the official client made is imported, edited, destroyed and handed back.

use serde_json::{Value, json};
use steading_tests::openstack::{Admin, Project, REGIONS, Service, spec};
use steading_tests::{Host, wait_until};

const IMPORT: &str = "import --stack s --cloud lab --region RegionOne --site one";

fn server(project: &Project, name: &str) -> Value {
    project.servers(REGIONS[0]).into_iter().find(|it| it["name"] == name).unwrap()
}

fn await_servers(project: &Project) {
    wait_until("the servers run", || project.servers(REGIONS[0]).iter().all(|it| it["status"] == "ACTIVE"));
}

/// All that can bear a mark, and what a mark must not disturb. Sorted.
fn settings(project: &Project) -> Vec<String> {
    let neutron = |kind: &str| {
        let fields =
            ["id", "name", "description", "tags", "port_id", "fixed_ips", "security_groups", "allowed_address_pairs"];
        let query = format!("v2.0/{kind}?project_id={}&fields={}", project.id, fields.join("&fields="));
        let (mut admin, mut all, key) = (Admin::log_in(), Vec::new(), kind.replace('-', "_"));
        let mut next = Some(Service::Neutron.url(REGIONS[0], &query));
        while let Some(url) = next {
            let page = admin.call("GET", &url, Value::Null);
            all.extend(page[&key].as_array().unwrap().iter().map(Value::to_string));
            let mut links = page[format!("{key}_links")].as_array().into_iter().flatten();
            next = links.find(|it| it["rel"] == "next").and_then(|it| it["href"].as_str()).map(String::from);
        }
        all
    };
    let mut lines = ["networks", "subnets", "routers", "ports", "floatingips", "security-groups"].map(neutron).concat();
    let keys = ["id", "name", "status", "description", "tags", "metadata", "OS-SRV-USG:launched_at"];
    lines.extend(project.servers(REGIONS[0]).iter().map(|it| json!(keys.map(|key| &it[key])).to_string()));
    lines.extend(
        project.client(&["volume list --long -f value -c ID -c Name -c Status -c Properties"])[0]
            .lines()
            .map(String::from),
    );
    lines.sort();
    lines
}

/// Imports the site, and checks that applying the spec only adopts.
#[track_caller]
fn adopt(desk: &Host<'_>) -> (String, Vec<String>) {
    let imported = desk.steading(IMPORT).exits(0);
    let mut plan = desk.plan(&imported.stdout);
    plan.retain(|change| change.split(' ').nth(1) != Some("site"));
    assert!(plan.iter().all(|change| change.starts_with("adopt ")), "{plan:?}");
    desk.converge(&imported.stdout);
    plan.sort();
    (imported.stdout, plan)
}

/// With `keep: false` on the boot disk of `web`.
fn letting_go(spec: &str) -> String {
    let (head, web) = spec.split_at(spec.rfind("\n  web:\n").unwrap());
    let size = web.lines().find_map(|line| line.strip_prefix("    disk: ")).unwrap();
    format!("{head}{}", web.replacen(&format!("disk: {size}"), &format!("disk: {{size: {size}, keep: false}}"), 1))
}

openstack_tests! {
    fn a_site_is_adopted_handed_back_as_it_was_resized_and_destroyed_but_for_its_volumes(desk, project) {
        let made = project.client(&[
            "server group create apart --policy anti-affinity -f value -c id",
            "volume create root --size 2 --image talos",
            "volume create db-data --size 1 --property owner=dba -f value -c id",
            "network create lan --description 'our  LAN'",
            "subnet create lan --network lan --subnet-range 10.7.0.0/24 --dns-nameserver 10.7.0.53",
            "router create edge --external-gateway Ext-Net",
            "router add subnet edge lan",
            "security group create front --description 'from outside'",
            "security group rule create front --protocol tcp --dst-port 80:81",
            "port create door --network lan --fixed-ip ip-address=10.7.0.11 --security-group front \
             --allowed-address ip-address=10.7.0.5 --description 'front door'",
            "port create back --network lan --disable-port-security --no-security-group",
            "floating ip create Ext-Net --port door --description 'in DNS' -f value -c floating_ip_address",
            "volume show root -f value -c id",
        ]);
        let [group, data, floating, root] = [0, 2, 11, 12].map(|index| made[index].trim());
        let device = |id, index| {
            format!("--block-device uuid={id},source_type=volume,boot_index={index},delete_on_termination=true")
        };
        project.client(&[
            format!(
                "server create web --flavor d2-2 --image talos --port door --port back --hint group={group} \
                 --tag Shop --property team=red --property admin_pass=hunter2 --description 'the  shop'"
            ),
            format!(
                "server create db --flavor d2-2 {} {} --network lan --network Ext-Net --security-group front --tag sql",
                device(root, 0),
                device(data, -1)
            ),
        ]);
        await_servers(&project);
        let before = settings(&project);

        let (imported, plan) = adopt(desk);
        assert!(imported.contains("team: red") && !imported.contains("hunter2"), "{imported}");
        let kinds: Vec<_> = plan.iter().filter_map(|change| change.split(' ').nth(1)).collect();
        assert_eq!(kinds, ["disk", "machine", "machine", "network", "security_group", "server_group"]);
        assert_eq!(settings(&project).iter().filter(|line| line.contains("steading:1")).count(), 13);
        desk.steading("release s --yes").exits(0);
        assert_eq!(settings(&project), before);

        desk.apply(&imported, "").exits(0);
        let (web, larger) = (server(&project, "web"), imported.replace("d2-2", "d2-8"));
        project.client(&["port set door --description rewritten"]);
        desk.converge(&larger);
        let [resized, door] = project.show(["server show web", "port show door"]);
        assert_eq!([&resized["id"], &resized["tags"], &resized["description"]], [&web["id"], &json!(["Shop"]), &web["description"]]);
        assert_eq!([&resized["flavor"]["name"], &resized["status"], &resized["properties"]["team"]], ["d2-8", "ACTIVE", "red"]);
        assert_eq!(resized["properties"]["admin_pass"], "hunter2");
        assert_eq!(door["allowed_address_pairs"][0]["ip_address"], "10.7.0.5");
        assert!(door["description"].as_str().unwrap().starts_with("rewritten steading:1"));

        desk.steading("destroy s --yes").exits(1).says("the boot disk of machine web is its flavor's own");
        desk.apply(&letting_go(&larger), "").exits(0);
        desk.steading("destroy s --yes").exits(0).says(root);
        let left = project.client(&[
            "volume list -f value -c Name -c Status --sort-column Name",
            "floating ip list -f value -c 'Floating IP Address'",
            "image list --name talos -f value -c Name",
            "security group list -f value -c Name",
            "server list -f value",
            "network list --internal -f value",
            "router list -f value",
            "port list -f value",
            "server group list -f value",
        ]);
        assert_eq!(left.concat(), format!("db-data available\nroot available\n{floating}\ntalos\ndefault\n"));
    }

    fn what_steading_made_is_released_and_adopted_again_and_what_a_stranger_uses_outlives_destroy(desk, project) {
        desk.converge(&spec(
            "  inside: {mode: private, ipv4: 10.9.0.0/24, router: Ext-Net}
security_groups: {web: [{protocol: tcp, ports: 80, from: [0.0.0.0/0, web]}, {protocol: icmp, from: '::/0'}]}
machines:
  web:
    spread: host
    network: inside
    extra_disks: {data: 1GiB}
    openstack: {security_groups: web, floating_ip: Ext-Net, metadata: {team: red}}",
        ));
        desk.steading("release s --yes").exits(0);
        let released = settings(&project);
        assert!(released.iter().all(|line| !line.contains("steading:")), "{released:?}");

        let (imported, plan) = adopt(desk);
        assert_eq!(plan.len(), 5);
        desk.apply(&letting_go(&imported), "").exits(0);
        let group = project.client(&["server group list -f value -c ID"]).concat();
        project.client(&[format!(
            "server create guest --flavor d2-2 --image talos --network s-inside --security-group s-web --hint group={group}"
        )]);
        await_servers(&project);
        desk.steading("destroy s --yes").exits(0).says("handed back and not deleted");
        let [servers, networks, routers, groups, web] = project.show([
            "server list --no-name-lookup",
            "network list --internal",
            "router list",
            "server group list",
            "security group show s-web",
        ]);
        assert_eq!([servers, networks, routers, groups].map(|list| list.as_array().unwrap().len()), [1; 4]);
        assert_eq!(web["description"], "");
    }
}
