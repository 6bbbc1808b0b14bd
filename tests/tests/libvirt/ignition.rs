//! Ignition configs, as firmware files.

use steading_tests::{Host, guest_image, halting_spec};

fn config_path(host: &Host<'_>, view: &str) -> String {
    let entries = host.list(&format!("virsh dumpxml s-box {view} | grep -oP \"<entry name='\\K[^/]+/.*(?='/>)\""));
    let [coreos, flatcar] = &entries[..] else { panic!("{entries:?}") };
    let path = coreos.strip_prefix("opt/com.coreos/config' file='").unwrap();
    assert_eq!(flatcar.strip_prefix("opt/org.flatcar-linux/config' file='"), Some(path));
    path.into()
}

lab_tests! {
    fn debians_ignition_applies_a_large_config_and_an_edit_waits_for_a_replacement(host) {
        let ballast = "0123456789".repeat(40_000);
        let write_config = |word: &str| {
            let file = |path: &str, text: &str| serde_json::json!({"path": path, "contents": {"source": format!("data:,{text}")}});
            let files = [file("/etc/word", word), file("/etc/ballast", &ballast)];
            host.write("box.ign", serde_json::json!({"ignition": {"version": "3.3.0"}, "storage": {"files": files}}).to_string());
        };
        let spec = format!(
            "version: 1\nname: s\nimages: {{os: {}}}\nnetworks: {{lab: {{ipv4: 10.30.0.0/24}}}}\n\
             machines: {{box: {{image: os, memory: 256MiB, user: root, cpu_type: host, ip: 10.30.0.5, \
             mac: '52:54:00:00:00:05', ignition: {{file: box.ign}}}}}}",
            guest_image("ignition")
        );
        let ssh = |command: &str| host.steading(&format!("ssh --forget-host-key box -- '{command}'")).ok();
        write_config("swordfish");
        host.converge(&spec);
        assert_eq!(ssh("echo $(hostname) $(cat /etc/word) $(wc -c </etc/ballast)"), "box swordfish 400000");
        assert!(ssh("ip address show eth0").contains("10.30.0.5/24"));
        let path = config_path(&host, "");
        host.virsh(&format!("vol-key {path}"));
        assert_eq!(host.run(&format!("stat -c %a {path}")).ok(), "600");
        assert_eq!(ssh("md5sum </sys/firmware/qemu_fw_cfg/by_name/opt/org.flatcar-linux/config/raw"), host.run(&format!("md5sum <{path}")).ok());
        let dump = host.virsh("dumpxml s-box");
        assert!(!dump.contains("swordfish") && !dump.contains("commandline") && !dump.contains("cdrom"), "{dump}");

        write_config("marlin");
        host.steading("plan s.yaml").says("applies at next replace");
        host.converge(&spec);
        host.run(&format!("grep -q swordfish {path}")).ok();
        host.steading("machine replace box --yes").exits(0);
        assert_eq!(ssh("cat /etc/word"), "marlin");
        host.steading("destroy s --yes").exits(0);
        assert_eq!(host.list("find /var/lib/libvirt -name '*.ign'"), [""; 0]);
    }

    fn the_config_follows_the_boot_disk_and_is_made_again_when_lost(host) {
        let spec = |storage: &str| {
            halting_spec(&format!("machines: {{box: {{storage: {storage}, ignition: {{ignition: {{version: 3.4.0}}}}}}}}"))
                .replace("pools: {", "pools: {q: {path: /var/lib/libvirt/q}, ")
        };
        let configs = || host.list("find /var/lib/libvirt -name '*.ign' -perm 600");
        host.converge(&spec("p"));
        let content = host.run("cat /var/lib/libvirt/p/*.ign").ok();

        assert_eq!(host.plan(&spec("q")).pop().unwrap(), "update machine box live");
        host.converge(&spec("q"));
        let path = config_path(&host, "--inactive");
        assert!(path.starts_with("/var/lib/libvirt/q/") && configs() == [path.clone()], "{path}");
        assert_eq!(host.run(&format!("cat {path}")).ok(), content);

        host.virsh(&format!("'destroy s-box; vol-delete {path}'"));
        host.converge(&spec("q"));
        assert_eq!((host.running(), host.run(&format!("cat {path}")).ok()), (vec!["s-box".into()], content));
    }
}
