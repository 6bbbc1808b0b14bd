//! Real guests that move between a real libvirt host and the simulator. The controller is on the nodes' host.

use steading_tests::proxmox::{Options, Pve, Version, options};
use steading_tests::{Host, Process, Writer, guest_image, tiny_spec};

/// Slow enough to step in while a disk is on its way.
const TRICKLE: Option<&str> = Some("20mbit");
const POOL: &str = "/var/lib/libvirt/disks";
/// The ballast lies behind the writer's records. It is followed by what must stay the same about the machine.
const FACTS: &str = "dd if=/dev/vdb bs=1M skip=64 count=32 2>/dev/null | md5sum; \
                     cat /sys/block/vdb/serial /sys/class/net/eth0/address /sys/class/dmi/id/product_uuid";

/// The node's bridge has a DHCP server, which lasts as long as the process that is returned.
fn both_platforms<'a>(host: &'a Host<'a>, barn: &'a Host<'a>) -> (Pve<'a>, Process<'a>) {
    host.run("ip link add vmbr0 up type bridge && ip address add 198.51.100.1/24 dev vmbr0").ok();
    let dhcp = host.start(
        "dnsmasq --no-daemon --conf-file=/dev/null --port=0 --interface=vmbr0 --bind-interfaces --leasefile-ro \
         --no-ping --dhcp-range=198.51.100.10,198.51.100.20",
    );
    barn.run(&format!("mkdir {POOL}; mount -t tmpfs -o size=320m,mode=755 tmpfs {POOL}")).ok();
    barn.virsh(&format!("pool-create-as disks dir --target {POOL}"));
    // A real guest needs real time to shut down.
    let mut pve = Pve::start(host, Options { real_guests: true, time_scale: 0.25, ..options(Version::V9, &["pve1"]) });
    pve.cluster.add_agent(barn);
    (pve, dhcp)
}

fn box_on(host: &str) -> String {
    let storage = if host == "barn" { "disks" } else { "local-lvm" };
    tiny_spec(&format!(
        "machines: {{box: {{host: {host}, storage: {storage}, disk: 97MiB, extra_disks: {{data: 128MiB}}}}}}"
    ))
}

fn ssh(desk: &Host<'_>, command: &str) -> String {
    desk.run(&format!("steading ssh --forget-host-key box -- '{command}'")).ok()
}

/// Returns while the extra disk is being copied.
fn begin_move<'a>(pve: &Pve<'a>, from: &Host<'_>, to: &str) -> Process<'a> {
    from.throttle(TRICKLE);
    let mut apply = pve.begin_apply(&box_on(to));
    pve.desk().wait_for("the disk is on its way", "status", |status| {
        apply.has_ended() || status["machines"][0]["note"].to_string().contains("copying the disk data")
    });
    if apply.has_ended() {
        panic!("the move has ended too soon: {:#?}", apply.finish());
    }
    apply
}

fn left_on(barn: &Host<'_>) -> Vec<String> {
    barn.list(&format!("virsh list --all --name; find {POOL} -type f ! -name filler"))
}

node_tests! {
    fn a_writing_guest_goes_to_proxmox_and_back_through_killed_agents_a_cut_link_and_full_storage(host) {
        let barn = &host.lab().host("barn");
        let (pve, _dhcp) = both_platforms(host, barn);
        host.converge(&box_on("barn"));
        ssh(host, "yes ballast $RANDOM | head -c 33554432 | dd of=/dev/vdb bs=1M seek=64 conv=fsync");
        let (facts, id, writer) = (ssh(host, FACTS), barn.virsh("domuuid s-box"), Writer::start(host, "box"));
        let assert_whole = |written: u64| {
            assert!(writer.stored("vda").min(writer.stored("vdb")) >= written);
            assert_eq!(ssh(host, FACTS), facts);
            writer.resume();
            writer.check()
        };

        pve.sim.set_full("local-lvm", true);
        assert_ne!(host.apply(&box_on("pve1"), "").code, Some(0));
        pve.sim.set_full("local-lvm", false);
        let written = writer.check();

        let apply = begin_move(&pve, barn, "pve1");
        barn.cut_off_from(&[host]);
        barn.run("virsh start s-box").exits(1).says("steading-move");
        assert_eq!(pve.option("s-box", "lock"), "migrate");
        pve.cluster.agent(barn).kill();
        pve.agent("pve1").kill();
        // What has been sent is not trusted.
        pve.write("s-box", "boot", "rubbish");
        pve.start_agent("pve1", "");
        barn.throttle(None);
        [host, barn].iter().for_each(|it| it.reconnect());
        pve.cluster.agent(barn).start();
        apply.finish().exits(0);
        host.assert_settled(&box_on("pve1"));
        assert_eq!(left_on(barn), [""; 0]);
        assert!(pve.seed_file("s-box", "meta-data").contains(&id));
        let written = assert_whole(written);

        let apply = begin_move(&pve, host, "barn");
        barn.run(&format!("cat /dev/zero >{POOL}/filler")).says("No space left");
        host.throttle(None);
        apply.finish().says("No space left").says("it stays on host pve1");
        assert_eq!(left_on(barn), [""; 0]);
        barn.run(&format!("rm {POOL}/filler")).ok();
        let written = assert_whole(written);

        let apply = begin_move(&pve, host, "barn");
        barn.run("virsh dumpxml s-box; virsh start s-box").exits(1).says("this-copy-is-incomplete");
        pve.cluster.agent(barn).kill();
        host.throttle(None);
        pve.cluster.agent(barn).start();
        apply.finish().exits(0);
        host.assert_settled(&box_on("barn"));
        assert_eq!((pve.sim.vms(), pve.volumes().len()), (vec![], 0));
        assert_whole(written);
        let megabytes: u32 = barn.run(&format!("du -ms {POOL} | cut -f1")).ok().parse().unwrap();
        assert!(megabytes < 128, "its disks are no longer thin: they take {megabytes} MiB");

        pve.destroy_without_trace("s");
        assert_eq!(left_on(barn), [""; 0]);
    }

    fn a_cloud_image_that_was_born_on_proxmox_boots_on_libvirt_without_a_second_first_boot(host) {
        let barn = &host.lab().host("barn");
        let (pve, _dhcp) = both_platforms(host, barn);
        let on = |place: &str| {
            let first_boot = "cloud_init: {runcmd: ['echo once >>/var/first-boots']}";
            let settings = "memory: 512MiB, user: ops, ready: booted, extra_disks: {data: 8MiB}";
            tiny_spec(&format!("machines: {{box: {{{place}, {settings}, {first_boot}}}}}"))
                .replace(&guest_image("tiny"), &guest_image("cloud"))
        };
        // The host key must stay the same too.
        let facts = || host.steading("ssh box -- 'cat /var/first-boots /etc/machine-id; ls /dev/disk/by-id/*_data'").ok();
        host.converge(&on("host: pve1, storage: nas"));
        let before = facts();
        host.converge(&on("host: barn"));
        assert_eq!((facts(), pve.vm_names()), (before, vec![]));
        pve.destroy_without_trace("s");
    }
}
