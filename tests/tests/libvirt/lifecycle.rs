//! Creating, editing and deleting.

use steading_tests::{Host, halting_spec};

const FILES: &str = "ls /var/lib/libvirt/p";

fn data_disk(host: &Host<'_>) -> String {
    host.run("ls /var/lib/libvirt/p/*.data.*").ok()
}

lab_tests! {
    fn the_k0s_lab_is_made_once_and_destroyed_without_a_trace(host) {
        let empty = host.contents();
        let spec = include_str!("../../specs/libvirt-k0s.yaml").split("load_balancers:").next().unwrap().replace("memory: 1GiB", "memory: 64MiB\n  ready: started").replace("10GiB", "100MiB");
        let applied = host.apply(&spec, "--var image=halt.img").exits(0).says("k0s/worker-1");
        assert!(!applied.stderr.contains('\x1b'), "a pipe gets plain lines");
        assert_eq!(host.running(), ["controller-0", "controller-1", "controller-2", "lb", "worker-0", "worker-1"].map(|name| format!("k0s-{name}")));
        let info = host.virsh("dominfo k0s-lb");
        assert!(info.contains("131072 KiB") && info.lines().any(|line| line.starts_with("Autostart:") && line.ends_with("enable")), "{info}");
        assert_eq!(host.virsh("net-dumpxml k0s-lab").matches("name='lb'").count(), 2);
        let disk = host.run("qemu-img info -U --output=json /var/lib/libvirt/k0s/k0s-lb.*.qcow2").json();
        assert_eq!(disk["virtual-size"], 100 << 20);
        assert!(disk["backing-filename"].as_str().unwrap().starts_with("/var/lib/libvirt/k0s/k0s.base."));

        let made = host.contents();
        host.apply(&spec, "--var image=halt.img").exits(0).says("no changes");
        host.run("steading local stop").exits(0);
        host.apply(&spec, "--var image=halt.img").exits(0).says("no changes");
        assert_eq!(host.contents(), made);

        host.run("echo wrong | steading destroy k0s").exits(1).says("nothing was changed");
        assert_eq!(host.contents(), made);
        host.run("echo k0s | steading destroy k0s").exits(0);
        assert_eq!(host.contents(), empty);
        host.run("steading destroy k0s --yes").exits(0).says("no stack named `k0s`");
    }

    fn taking_out_the_middle_machine_needs_consent_and_disturbs_no_other(host) {
        host.apply(&halting_spec("machines: {web: {count: 3}}"), "").exits(0);
        let others = || host.run("virsh dumpxml s-web-0; virsh dumpxml s-web-2; ls -i /var/lib/libvirt/p/s-web-[02]*").ok();
        let (before, everything, address) = (others(), host.contents(), host.machine("web-2")["addresses"].clone());

        let spec = halting_spec("machines: {web: {count: 3, each: {web-1: absent}}}");
        assert_eq!(host.plan(&spec), ["delete machine web-1 destroy", "update network default live"]);
        host.apply(&spec, "").exits(1).says("needs --allow-destroy");
        host.run("echo y | steading apply s.yaml").exits(1).says("needs --allow-destroy");
        host.run("steading apply s.yaml --allow-destroy").exits(1).says("--yes");
        assert_eq!(host.contents(), everything);

        host.apply(&spec, "--allow-destroy").exits(0);
        assert_eq!(host.running(), ["s-web-0", "s-web-2"]);
        assert_eq!((others(), &host.machine("web-2")["addresses"]), (before, &address));
        assert!(!host.contents().contains("web-1"));
    }

    fn an_extra_disk_outlives_its_machine_and_returns_to_it(host) {
        let empty = host.contents();
        let spec = halting_spec("machines: {nas: {extra_disks: {data: 16MiB, scratch: {size: 16MiB, keep: false}}}}");
        host.apply(&spec, "").exits(0);
        let disk = data_disk(&host);
        host.run(&format!("virsh destroy s-nas && qemu-io -c 'write -P 0x5a 0 64k' {disk}")).ok();
        let check = format!("qemu-io -U -r -c 'read -P 0x5a 0 64k' {disk}");

        host.apply(&halting_spec("machines: {nas: {count: 0}}"), "--allow-destroy").exits(0).says("its disk `data` is kept");
        assert_eq!(host.list("ls /var/lib/libvirt/p/*"), [disk.as_str()]);
        host.apply(&spec, "").exits(0);
        assert!(host.virsh("domblklist s-nas").contains(&disk));

        host.run("steading destroy s --yes").exits(0).says("s/nas/data");
        assert_eq!(host.list("ls /var/lib/libvirt/p/*; virsh list --all --name; virsh net-list --all --name"), [disk.as_str()]);
        host.apply(&spec, "").exits(0);
        assert!(host.virsh("domblklist s-nas").contains(&disk));
        host.run(&check).exits(0);

        host.run("steading destroy s --yes --include-kept").exits(0);
        assert_eq!(host.contents(), empty);
    }

    fn nothing_destroys_a_protected_machine(host) {
        host.apply(&halting_spec("machines: {router: {protect: true}}"), "").exits(0);
        let before = host.contents();
        host.run("steading destroy s --yes --include-kept").exits(1).says("router is protected");
        host.apply(&halting_spec("machines: {router: {count: 0}}"), "--allow-destroy").exits(1).says("router is protected");
        host.apply(&halting_spec("machines: {router: {protect: false}}"), "").exits(0);
        assert_eq!(host.contents(), before);
        host.run("steading destroy s --yes").exits(0);
    }

    fn no_edit_rebuilds_a_machine(host) {
        host.apply(&halting_spec("machines: {box: {autostart: false, guest_agent: false}}"), "").exits(0);
        assert!(host.list("virsh list --autostart --name").is_empty() && !host.virsh("dumpxml s-box").contains("guest_agent"));
        let before = host.contents();
        let edited = |edit| halting_spec(&format!("machines: {{box: {{autostart: false, guest_agent: false, {edit}}}}}"));
        host.apply(&edited("disk: 4MiB"), "--allow-destroy").exits(1).says("shrink").says("s.yaml:6:");
        host.apply(&edited("cloud_init: {runcmd: [date]}"), "").exits(0).says("applies at next replace");
        assert!(host.plan(&edited("cloud_init: {runcmd: [date]}")).is_empty());
        assert_eq!(host.contents(), before);
    }

    fn a_machine_whose_start_failed_is_recognised_and_carried_on_with(host) {
        // libvirt looks for hooks when it starts.
        host.run("mkdir /etc/libvirt/hooks && printf '#!/bin/sh\\n[ ! -e /run/refuse ] || [ $2 != prepare ]\\n' >/etc/libvirt/hooks/qemu").ok();
        host.run("chmod +x /etc/libvirt/hooks/qemu").ok();
        host.cut_power();
        host.power_on();
        host.run("touch /run/refuse").ok();
        host.apply(&halting_spec("machines: {box: }"), "").exits(3).says("Hook script");
        let (uuid, files) = (host.virsh("domuuid s-box"), host.list(FILES));
        assert!(host.machine("box")["note"].as_str().unwrap().starts_with("failed"));

        // This is what a qemu-img that is killed can leave of an overlay.
        host.run("qemu-img create -f qcow2 /var/lib/libvirt/p/s-box.*.qcow2 10G && virsh pool-refresh s-p").ok();

        // It has never run, so it can still be given another size.
        host.run("rm /run/refuse").ok();
        host.apply(&halting_spec("machines: {box: {memory: 48MiB}}"), "").exits(0);
        assert_eq!((host.virsh("domuuid s-box"), host.list(FILES), host.running()), (uuid, files, vec!["s-box".into()]));
        assert!(host.virsh("dominfo s-box").contains("49152 KiB"));
        host.run("qemu-img compare -U /var/lib/libvirt/p/s-box.*.qcow2 halt.img").exits(0);
    }

    fn what_was_stopped_or_deleted_by_hand_waits_for_the_next_apply(host) {
        let spec = halting_spec("machines: {stopped: , undefined: , erased: }");
        host.apply(&spec, "").exits(0);
        let boot_disk = "ls -i /var/lib/libvirt/p/s-undefined.*.qcow2";
        let before = host.list(boot_disk);
        host.virsh("'destroy s-stopped; destroy s-undefined; undefine s-undefined; destroy s-erased; undefine s-erased'");
        host.run("rm /var/lib/libvirt/p/s-erased.*").ok();
        host.kill_local("agent");
        assert_eq!(["stopped", "erased"].map(|name| host.machine(name)["state"].clone()), ["stopped", "absent"]);
        assert!(host.running().is_empty());

        assert_eq!(host.plan(&spec), ["create machine erased live", "update machine stopped live", "create machine undefined live"]);
        host.apply(&spec, "").exits(0);
        assert_eq!(host.running(), ["s-erased", "s-stopped", "s-undefined"]);
        assert_eq!(host.list(boot_disk), before);
    }

    fn deleting_what_is_already_gone_succeeds(host) {
        host.apply(&halting_spec("machines: {box: {extra_disks: {data: 8MiB}}}"), "").exits(0);
        host.virsh("'destroy s-box; undefine s-box; net-destroy s-default; net-undefine s-default; pool-destroy s-p; pool-undefine s-p'");
        host.run("rm -r /var/lib/libvirt/p && steading destroy s --yes --include-kept").exits(0);
        assert_eq!(host.run("steading status --json").json()["machines"], serde_json::json!([]));
    }

    fn a_uefi_machine_takes_only_its_own_nvram_with_it(host) {
        host.apply(&halting_spec("machines: {efi: {count: 2, firmware: uefi, memory: 128MiB}}"), "").exits(0);
        let loader = host.run("virsh dumpxml s-efi-0 | grep '<loader'").ok();
        assert!(!loader.contains(".ms.") && !loader.contains("secboot"), "{loader}");
        let nvram = "ls /var/lib/libvirt/qemu/nvram";
        assert_eq!(host.list(nvram).len(), 2);
        host.run(
            "virsh dumpxml s-efi-1 | sed 's/s-efi-1[.0-9a-f]*_VARS/shared/' >edited.xml
             virsh 'destroy s-efi-1; define edited.xml' && mv /var/lib/libvirt/qemu/nvram/{s-efi-1.*_VARS,shared}.fd",
        )
        .ok();
        host.run("steading destroy s --yes").exits(0);
        assert_eq!(host.list(nvram), ["shared.fd"]);
    }

    fn the_hosts_usual_pool_is_used_and_left(host) {
        host.virsh("'pool-define-as default dir --target /var/lib/libvirt/images; pool-start default'");
        let before = host.contents();
        host.apply("version: 1\nname: s\nmachines: {blank: {disk: 8MiB, memory: 32MiB}}", "").exits(0);
        assert!(host.virsh("domblklist s-blank").contains("/var/lib/libvirt/images/s-blank."));
        assert!(!host.virsh("dumpxml s-blank").contains("cdrom"));
        host.run("steading destroy s --yes").exits(0);
        assert_eq!(host.contents(), before);
    }

    fn a_path_full_of_markup_stays_a_path(host) {
        let (empty, path) = (host.contents(), "/var/lib/libvirt/a b&<c>'d,e");
        host.apply(&halting_spec("machines: {box: }").replace("/var/lib/libvirt/p", &format!("\"{path}\"")), "").exits(0);
        assert!(host.virsh("domblklist s-box").contains(path));
        host.run("steading destroy s --yes").exits(0);
        assert_eq!(host.contents(), empty);
    }
}
