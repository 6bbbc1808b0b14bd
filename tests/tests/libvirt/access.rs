//! Reaching machines with other programs, and looking at one machine or disk.

use serde_json::{Value, json};
use steading_tests::{Host, Process, halting_spec, tiny_spec, wait_until};

/// Returns it with the address at which it listens.
fn forward<'a>(host: &'a Host<'a>, port: u16) -> (Process<'a>, String) {
    let process = host.start(&format!("steading forward box 0:{port} --json >forward-{port}"));
    let mut line = Value::Null;
    wait_until("it listens", || {
        line = serde_json::from_slice(&std::fs::read(host.path(&format!("forward-{port}"))).unwrap_or_default())
            .unwrap_or_default();
        !line.is_null()
    });
    (process, line["listen"].as_str().unwrap().into())
}

lab_tests! {
    fn a_forwarded_port_serves_many_connections_and_outlives_the_controller(host) {
        host.apply(&tiny_spec("machines: {box: }"), "").exits(0);
        host.run("head -c 1M /dev/urandom >blob; steading ssh box -- 'mkdir /www; cat >/www/blob; httpd -h /www' <blob").ok();
        let (mut web, address) = forward(&host, 80);
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        let fetch = |clients: usize| {
            let idle = format!("exec 3<>/dev/tcp/{}", address.replace(':', "/"));
            host.run(&format!("{idle}; seq {clients} | xargs -P0 -I% bash -o pipefail -c 'curl -fsS http://{address}/blob | cmp - blob'")).exits(0);
        };
        fetch(8);
        host.kill_local("controller");
        fetch(2);
        host.run(&format!("steading forward box {address}:80")).exits(1).says("cannot listen on");
        web.signal("TERM");
        web.finish().exits(0);

        let (mut closed, address) = forward(&host, 81);
        for _ in 0..2 {
            assert_ne!(host.run(&format!("curl -fsS http://{address}/")).code, Some(0));
        }
        closed.wait_for_line(&["the connection from"]);
        closed.signal("TERM");
        closed.finish().exits(0).says("81");
        host.run("steading forward nobody 0:80").exits(1).says("no machine named `nobody`");
    }

    fn plain_ssh_and_scp_work_by_the_printed_configuration(host) {
        host.apply(&tiny_spec("machines: {box: , off: {power: stopped}}"), "").exits(0);
        // The guest has no scp, so it borrows the host's, with the libraries that it needs.
        host.run(
            r#"mkdir lent; cp -L /usr/bin/scp $(ldd /usr/bin/scp | grep -o '/[^ ]*') lent
               printf '#!/bin/sh\nexec /lent/ld-linux* --library-path /lent /lent/scp "$@"\n' >lent/run; chmod +x lent/run
               tar c lent | steading ssh box -- 'tar x -C /; ln -s /lent/run /usr/bin/scp'"#,
        )
        .ok();
        let home = r#"odd "home" it's 100%d"#;
        std::os::unix::fs::symlink("home", host.path(home)).unwrap();
        host.write("home-name", home);
        host.run(r#"STEADING_HOME=$(<home-name) steading ssh-config s >config"#).exits(0).says("off is left out");
        assert_eq!(host.run("stat -c %a home/ssh/s home/ssh/s/*").ok(), "700\n600\n600");
        assert_eq!(host.run("grep -c PRIVATE config || :").ok(), "0");

        let plain = |command: &str| host.run(&format!("env -i PATH=/usr/bin:/bin {command}"));
        assert_eq!(plain("ssh -F config -o BatchMode=yes box hostname").ok(), "box");
        host.run("head -c 1M /dev/urandom >blob").ok();
        plain("scp -O -F config blob s.box:/tmp/blob").ok();
        plain("scp -O -F config box:/tmp/blob back").ok();
        host.run("cmp blob back").ok();

        host.run("ssh-keygen -q -t ed25519 -N '' -f other; echo s.box $(<other.pub) >home/ssh/s/known_hosts").ok();
        plain("ssh -F config box true").exits(255).says("Host key verification failed");
        assert_eq!(host.run("steading ssh-config s --json").json()["hosts"][0]["host"], "s.box");
        plain("ssh -F config box true").exits(0);
        host.run("steading ssh-config nothing").exits(1).says("no stack named");
    }

    fn the_console_log_is_printed_without_control_codes_also_after_a_stop(host) {
        host.apply(&tiny_spec("machines: {box: }"), "").exits(0);
        host.run(r"steading ssh box -- 'printf \\033[2J\\033]0\;title\\007last\\040words\\n >/dev/console'").ok();
        wait_until("the log has the words", || host.run("steading machine log box -n 1").ok().ends_with("last words"));
        host.run("steading machine stop box --force").exits(0);
        let log = host.run("steading machine log s/box").says("tiny: ready").says("last words").ok();
        assert!(!log.contains(|letter: char| letter.is_control() && !"\n\t".contains(letter)), "{log:?}");
        assert_eq!(host.run("steading machine log box --lines 2 --json").json()["log"].as_str().unwrap().lines().count(), 2);
    }

    fn a_machine_is_shown_with_its_settings_drift_and_snapshots(host) {
        host.apply(&halting_spec("machines: {box: {tags: [b, a], restart: manual}}"), "").exits(0);
        let name = host.run("steading machine snapshot box --json").json()["snapshot"].clone();
        host.apply(&halting_spec("machines: {box: {tags: [b, a], restart: manual, cpus: 2}}"), "").exits(0);
        host.virsh("autostart --disable s-box");

        let shown = host.run("steading machine show box --json").json();
        assert_eq!(json!([shown["state"], shown["snapshots"], shown["awaits_restart"]]), json!(["running", [name], ["cpus"]]));
        assert_eq!(shown["drift"], host.machine("box")["drift"]);
        host.run("steading machine show s/box").exits(0).says("32MiB").says("a, b").says("autostart is");
        host.run("steading status").exits(0).says("drift: autostart").says("awaits a restart: cpus");
    }

    fn a_kept_disk_is_listed_until_it_is_removed_by_name(host) {
        let listed = || host.run("steading disk list --json").json()["kept_disks"].clone();
        host.apply(&halting_spec("machines: {box: {extra_disks: {data: 8MiB}}}"), "").exits(0);
        assert_eq!(listed(), json!([]));
        host.run("steading disk remove box/data --yes").exits(1);

        host.apply(&halting_spec("machines: {}"), "--allow-destroy").exits(0);
        let disk = listed()[0].clone();
        assert_eq!(json!([disk["stack"], disk["name"], disk["size"]]), json!(["s", "box/data", 8 << 20]));
        host.run("steading disk list s").exits(0).says("s/box/data");
        host.run("echo y | steading disk remove box/data").exits(1).says("not its name");
        assert_eq!(host.list("ls /var/lib/libvirt/p | grep data").len(), 1);
        host.run("echo s/box/data | steading disk remove s/box/data").exits(0);
        assert_eq!((listed(), host.list("ls /var/lib/libvirt/p | grep data || :")), (json!([]), vec![]));
    }

    fn a_local_cdrom_is_sent_and_cached_images_go_once_no_machine_names_them(host) {
        let cached = || host.list("ls home/local/agent/images/images").len();
        host.run("head -c 1M /dev/urandom >installer.iso; STEADING_UNUSED_IMAGE_SECONDS=10 steading status").ok();
        let spec = |machines| halting_spec(machines).replace("halt.img}", "halt.img, iso: installer.iso}");
        host.apply(&spec("machines: {a: , b: {cdrom: iso}}"), "").exits(0).says("installer.iso (1MiB) to host");
        assert_eq!(cached(), 2);
        host.apply(&spec("machines: {a: }"), "--allow-destroy").exits(0);
        wait_until("the installer has gone", || cached() < 2);
        host.run("cmp halt.img home/local/agent/images/images/*").ok();
    }
}
