//! `import`, `release` and `machine forget` as a user meets them, on a libvirt host in local mode.

use steading_tests::{Host, halting_spec};

const PAIR: &str = "machines: {web: {count: 2, extra_disks: {data: 8MiB}}}";

fn marks(host: &Host<'_>, vm: &str) -> usize {
    host.virsh(&format!("dumpxml {vm} --inactive")).matches("urn:steading").count()
}

import_tests! {
    fn a_stack_is_released_with_its_key_and_imported_again_while_it_runs(lab) {
        let host = lab.host("host");
        host.converge(&halting_spec(PAIR));
        let processes = || ["s-web-0", "s-web-1"].map(|vm| host.virsh(&format!("domid {vm}")));
        let before = processes();
        host.run("steading import --stack t").exits(1).says("it is machine web-0 of stack s");

        host.run("steading release s <<<t").exits(1).says("that is not its name");
        assert_ne!(marks(&host, "s-web-0"), 0);
        host.run("steading release s --keys keys <<<s").exits(0).says("released");
        assert_eq!([marks(&host, "s-web-0"), marks(&host, "s-web-1")], [0, 0]);
        assert_eq!(host.run("steading status --json").json()["machines"], serde_json::json!([]));
        host.run("steading release s --yes").exits(1).says("there is no stack named `s`");

        host.run("steading import --stack s nobody").exits(1).says("there is no VM `nobody`");
        host.run("steading import --stack s --host nowhere").exits(1).says("there is no host named `nowhere`");
        let spec = host.run("steading import --stack s").ok();
        assert!(spec.contains("count: 2") && marks(&host, "s-web-0") == 0, "{spec}");
        let bigger = spec.replace("memory: 32MiB", "memory: 48MiB");
        host.apply(&bigger, "").exits(1).says("is 32MiB at host host, and 48MiB in the spec");
        let plan = host.plan(&spec);
        assert!(plan.len() >= 4 && plan.iter().all(|change| change.starts_with("adopt")), "{plan:?}");
        host.apply(&spec, "").exits(0).says("adopted");
        host.assert_settled(&spec);
        assert_eq!(processes(), before);

        host.run("steading machine forget web-1 --yes").exits(0).says("Forgotten");
        assert!(marks(&host, "s-web-0") > 0 && marks(&host, "s-web-1") == 0);
        assert_eq!(host.plan(&spec).len(), 2);
        assert_eq!(processes(), before);
    }

    fn the_key_of_a_forgotten_machine_is_saved_first_and_replaces_no_other(lab) {
        let host = lab.host("host");
        host.converge(&halting_spec("machines: {box: {first_boot: cloud_init, ready: started, power: stopped}}"));
        host.run("mkdir keys && echo mine >keys/ssh-key").ok();
        host.run("steading machine forget box --yes --keys keys").exits(1).says("holds something else");
        assert_ne!(marks(&host, "s-box"), 0);
        host.run("steading machine forget box --yes --keys other").exits(0).says("other/ssh-key");
        assert_eq!(host.run("stat -c %a other other/ssh-key").ok(), "700\n600");
        assert!(host.run("ssh-keygen -y -f other/ssh-key").ok().starts_with("ssh-"));
        assert_eq!(marks(&host, "s-box"), 0);
    }
}
