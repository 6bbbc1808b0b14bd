//! An Ignition config moves with its machine.

use crate::lan_spec;
use crate::moves::{found, pool};
use steading_tests::Host;

lab_tests! {
    fn an_ignition_config_moves_with_its_machine_stopped_or_running(desk, a, b) {
        let cluster = found(&desk, [&a, &b]);
        let spec = |host: &Host<'_>, rest: &str| {
            lan_spec(&format!("box: {{host: {}, ignition: {{ignition: {{version: 3.4.0}}}}, {rest}}}", host.name))
        };
        let configs = |host: &Host<'_>| host.list("find /var/lib/libvirt -name '*.ign' -perm 600 -exec md5sum {} +");
        desk.converge(&spec(&a, "storage: disks, power: stopped"));
        let first = configs(&a).concat();
        let assert_only_on = |host: &Host<'_>, other: &Host<'_>| {
            assert_eq!((configs(host), configs(other)), (vec![first.replace(&pool(&a), &pool(host))], Vec::new()));
            assert!(host.virsh("dumpxml s-box").contains(&format!("config' file='{}/", pool(host))));
        };

        desk.converge(&spec(&b, "storage: disks, power: stopped"));
        assert_only_on(&b, &a);

        // The running machine then still names the file that it was started with.
        cluster.allow_migration([&a, &b]);
        desk.converge(&spec(&b, "storage: disks"));
        desk.converge(&spec(&b, "storage: p"));
        assert!(desk.plan(&spec(&a, "storage: disks")).contains(&"update machine box live".into()));
        desk.converge(&spec(&a, "storage: disks"));
        assert_only_on(&a, &b);
        a.virsh("'destroy s-box; start s-box'");
    }
}
