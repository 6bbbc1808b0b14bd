//! Runs, as they go and afterwards.

use crate::browser::Browser;
use crate::{MARKUP, start_dashboard};
use serde_json::json;
use steading_tests::{WebServer, guest_image, halting_disk, halting_spec, tiny_spec, wait_until};

/// A disk whose boot sector writes the words to the serial port, and halts.
fn talking_disk(words: &str) -> Vec<u8> {
    // cli; cld; mov si, 0x7c20; mov dx, 0x3f8; next: lods al, cs:[si]; test al, al; jz end; out dx, al; jmp next
    let talk = [0xfa, 0xfc, 0xbe, 0x20, 0x7c, 0xba, 0xf8, 0x03, 0x2e, 0xac, 0x84, 0xc0, 0x74, 0x03, 0xee, 0xeb, 0xf7];
    let mut disk = halting_disk();
    disk.copy_within(..4, talk.len());
    disk[..talk.len()].copy_from_slice(&talk);
    disk[0x20..][..words.len()].copy_from_slice(words.as_bytes());
    disk
}

lab_tests! {
    fn an_apply_is_watched_to_its_end_and_a_failure_shows_its_console(host) {
        let (_dashboard, url) = start_dashboard(&host, "");
        let browser = Browser::open(&host, &url);
        browser.wait_for(".recent", "There has been no run");

        // The run cannot end until the rest of its image is sent.
        std::os::unix::fs::symlink(guest_image("tiny"), host.path("tiny.qcow2")).unwrap();
        let server = WebServer::start(&host);
        let spec = tiny_spec("machines: {web: {count: 2}}").replace(&guest_image("tiny"), &format!("{}/stalled/tiny.qcow2", server.url));
        host.apply(&spec, "--detach").exits(0);
        browser.wait_for(".recent li", "in progress");
        browser.click(".recent", "Run 1");
        browser.wait_for(".step .message", "downloading the image");
        wait_until("the server has the request", || server.requests_for("/stalled/tiny.qcow2") > 0);
        browser.wait_for(".masthead", "in progress");
        server.release();
        browser.wait_for(".masthead", "succeeded");
        for machine in ["web-0", "web-1"] {
            browser.wait_for(".step:has([data-activity=booting]):has(.state[data-tone=good])", machine);
            host.steading(&format!("ssh {machine} -- true")).exits(0);
        }
        let shown = host.steading("run show 1 --json").json();
        let spans = shown["steps"].as_array().unwrap().iter().flat_map(|step| step["spans"].as_array().unwrap());
        let critical: Vec<_> = spans.filter(|span| span["critical"] == true).map(|span| &span["activity"]).collect();
        let marked = "[...document.querySelectorAll('.track [data-critical]')].map((bar) => bar.dataset.activity)";
        assert_eq!(browser.evaluate(marked), json!(critical));
        browser.wait_for(".path tr", "Booting");
        browser.screenshot("run");

        host.write("halt.img", talking_disk(&format!("{MARKUP}\r\n")));
        let mute = halting_spec("machines: {mute: {ready: ssh}}").replace("name: s", "name: other");
        host.apply(&mute, "--timeout 1s --detach").exits(0);
        browser.click("nav", "Runs");
        let author = shown["author"].as_str().unwrap();
        browser.wait_for(".history tr:nth-child(2)", "Run 1 succeeded s apply Create");
        browser.wait_for(".history tr:nth-child(2) .author", author);
        browser.wait_for(".history tr:nth-child(1)", "Run 2 failed other");
        browser.screenshot("history");
        browser.click(".history", "Run 2");
        let failed = host.steading("run show 2 --json").json();
        let step = failed["steps"].as_array().unwrap().iter().find(|step| step["outcome"] == "failed").unwrap();
        // The page begins it with a capital.
        browser.wait_for(".failure .reason", &step["message"].as_str().unwrap()[1..].replace('`', ""));
        browser.wait_for(".failure pre", MARKUP);
        browser.screenshot("failure");
        browser.assert_sound();
        browser.click("nav", "Overview");
        browser.wait_for(".verdict li", "other/mute failed");
    }
}
