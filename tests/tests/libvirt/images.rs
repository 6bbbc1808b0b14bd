//! Images from files, URLs and volumes.

use steading_tests::{Host, WebServer, halting_disk, halting_spec};

fn spec(images: &str, machines: &str) -> String {
    halting_spec(&format!("machines: {{{machines}}}"))
        .replace("images: {halt: halt.img}", &format!("images: {{{images}}}"))
}

/// Reads the machine's boot disk with QEMU's own tool, through the overlay.
#[track_caller]
fn assert_boots_from(host: &Host<'_>, machine: &str, image: &str) {
    host.run(&format!("qemu-img compare -U /var/lib/libvirt/p/s-{machine}.*.qcow2 {image}")).exits(0);
}

/// A halting disk of its own content, half of which does not compress.
fn write_disk(host: &Host<'_>, name: &str) {
    host.write(name, halting_disk());
    host.run(&format!("head -c 1M /dev/urandom >>{name}; truncate -s 6M {name}")).ok();
}

lab_tests! {
    fn every_format_and_compression_arrives_whole_and_sparse(host) {
        let web = WebServer::start(&host);
        ["a.img", "b.img", "c.img", "d.img"].iter().for_each(|name| write_disk(&host, name));
        host.run("qemu-img convert -O qcow2 a.img a.qcow2 && xz -k a.qcow2 && zstd -q b.img && gzip -k c.img").ok();
        let sums = ["sha256sum a.qcow2.xz", "sha512sum b.img.zst"].map(|command| host.run(&format!("{command} | cut -d' ' -f1")).ok());
        let images = format!(
            "halt: {{source: a.qcow2.xz, checksum: 'sha256:{}'}}, b: {{source: '{url}/b.img.zst', checksum: 'sha512:{}'}}, c: '{url}/broken/c.img.gz', d: d.img",
            sums[0],
            sums[1],
            url = web.url
        );
        let spec = spec(&images, "a: , b: {image: b, count: 3}, c: {image: c}, d: {image: d}");
        host.apply(&spec, "").exits(0).says("downloading the image");
        for (machine, image) in [("a", "a.img"), ("b-2", "b.img"), ("c", "c.img"), ("d", "d.img")] {
            assert_boots_from(&host, machine, image);
        }
        assert_eq!([web.requests_for("/b.img.zst"), web.requests_for("/broken/c.img.gz")], [1, 2]);
        for used in host.list("du -k /var/lib/libvirt/p/s.base.* | cut -f1") {
            assert!(used.parse::<u32>().unwrap() < 2048, "{used} KiB");
        }

        // The cache outlives the stack.
        host.run("steading destroy s --yes").exits(0);
        assert!(!host.apply(&spec, "").exits(0).stderr.contains("Sending"));
        assert_eq!(web.requests_for("/b.img.zst"), 1);
    }

    fn an_image_that_cannot_be_had_changes_nothing_and_deletes_nothing(host) {
        let web = WebServer::start(&host);
        write_disk(&host, "new.img");
        host.apply(&halting_spec("machines: {old: }"), "").exits(0);
        let before = host.contents();
        let wrong = format!("sha256:{}", "0".repeat(64));
        let replace_old = |image: &str, disk| spec(&format!("halt: {image}"), &format!("new: {{disk: {disk}, extra_disks: {{data: 8MiB}}}}"));
        for (image, disk, code, words) in [
            (format!("{{source: new.img, checksum: '{wrong}'}}"), "8MiB", 1, "does not have this checksum"),
            ("nowhere.img".into(), "8MiB", 1, "nowhere.img"),
            ("s.yaml".into(), "8MiB", 1, "did not take the image"),
            ("{volume: {pool: s-p, name: nothing}}".into(), "8MiB", 1, "has no volume nothing"),
            (format!("{{source: '{}/new.img', checksum: '{wrong}'}}", web.url), "8MiB", 3, wrong.as_str()),
            (format!("'{}/missing.img?signature=hunter2'", web.url), "8MiB", 3, "404"),
            (format!("'{}/new.img'", web.url), "2MiB", 3, "cannot hold the image"),
        ] {
            let refused = host.apply(&replace_old(&image, disk), "--allow-destroy").exits(code).says(words);
            assert!(!refused.stdout.contains("hunter2") && !refused.stderr.contains("hunter2"));
            assert_eq!(host.contents(), before, "{image}");
        }

        // Going back needs no consent, and keeps the machine that was never deleted.
        host.apply(&halting_spec("machines: {old: }"), "").exits(0);
        assert_eq!(host.contents(), before);
        assert!(host.plan(&halting_spec("machines: {old: }")).is_empty());
    }

    fn an_agent_killed_in_a_download_takes_nothing_partial_for_the_image(host) {
        let web = WebServer::start(&host);
        write_disk(&host, "a.img");
        host.write("s.yaml", spec(&format!("halt: '{}/stalled/a.img'", web.url), "box: "));
        let mut apply = host.start("steading apply s.yaml --yes");
        apply.wait_for_line(&["downloading the image: 50%"]);
        host.kill_local("agent");
        apply.finish().exits(0);
        assert_boots_from(&host, "box", "a.img");
    }

    fn an_old_base_stays_until_nothing_is_built_on_it(host) {
        write_disk(&host, "a.img");
        host.apply(&spec("halt: a.img", "old: "), "").exits(0);
        host.run("mv a.img first.img").ok();
        write_disk(&host, "a.img");
        host.apply(&spec("halt: a.img", "old: , new: "), "").exits(0).says("image: applies at next replace");
        assert_boots_from(&host, "old", "first.img");
        assert_boots_from(&host, "new", "a.img");
        assert_eq!(host.list("ls /var/lib/libvirt/p/s.base.*").len(), 2);

        host.apply(&spec("halt: a.img", "new: "), "--allow-destroy").exits(0);
        assert_eq!(host.list("ls /var/lib/libvirt/p/s.base.*").len(), 1);
        assert_boots_from(&host, "new", "a.img");
    }

    fn a_url_stays_pinned_to_what_it_first_held(host) {
        let web = WebServer::start(&host);
        write_disk(&host, "latest.img");
        let image = format!("halt: '{}/latest.img'", web.url);
        host.apply(&spec(&image, "web: {count: 1}"), "").exits(0);
        host.run("mv latest.img first.img").ok();
        write_disk(&host, "latest.img");
        host.apply(&spec(&image, "web: {count: 2}"), "").exits(0);
        assert_boots_from(&host, "web-1", "first.img");
    }

    fn an_existing_volume_is_built_on_and_never_changed(host) {
        write_disk(&host, "a.img");
        host.virsh("'pool-define-as images dir --target /var/lib/libvirt/images; pool-start images'");
        // Behind libvirt's back, as people do.
        let sum = "sha256sum /var/lib/libvirt/images/golden.qcow2";
        let before = host.run(&format!("qemu-img convert -O qcow2 a.img /var/lib/libvirt/images/golden.qcow2 && {sum}")).ok();
        host.apply(&spec("halt: {volume: {pool: images, name: golden.qcow2}}", "box: "), "").exits(0);
        assert_boots_from(&host, "box", "a.img");
        host.run("steading destroy s --yes").exits(0);
        assert_eq!(host.run(sum).ok(), before);
    }
}
