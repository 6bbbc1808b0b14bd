//! A machine's page.

use crate::browser::{Browser, CONTROL, ENTER};
use crate::{MARKUP, start_dashboard};
use steading_tests::{tiny_spec, wait_until};

lab_tests! {
    fn a_guest_answers_in_its_console_and_obeys_the_buttons(host) {
        let machines = format!("machines: {{box: {{description: '{MARKUP}', extra_disks: {{data: 16MiB}}}}}}");
        host.apply(&tiny_spec(&machines), "").exits(0);
        let (_dashboard, url) = start_dashboard(&host, "");
        let browser = Browser::open(&host, &url);
        browser.click(".machines", "s/box");
        browser.wait_for(".summary", host.machine("box")["addresses"][0].as_str().unwrap());
        browser.wait_for(".settings", MARKUP);
        browser.wait_for(".disks tr", "data 16 MiB");

        wait_until("the guest has booted", || host.steading("machine log box").stdout.contains("tiny: ready"));
        browser.click(".console", "Attach");
        browser.wait_for(".console .state", "attached");
        browser.wait_for(".xterm-rows", "tiny: ready");
        // SSH may answer before the console has its shell, which then drops what was typed.
        wait_until("the console has a prompt", || {
            browser.press(ENTER);
            browser.texts(".xterm-rows > div").iter().any(|row| row.ends_with('#'))
        });
        browser.press(&format!("echo $((6 * 7)) '{MARKUP}' | tee /answer{ENTER}"));
        browser.wait_for(".xterm-rows > div", &format!("42 {MARKUP}"));
        wait_until("the guest has the file", || host.steading("ssh box -- cat /answer").stdout.starts_with("42"));
        browser.screenshot("machine");
        browser.press(&format!("{CONTROL}]"));
        browser.wait_for("button:focus", "Attach");
        wait_until("the line is free again", || host.steading("console box").code == Some(0));
        browser.assert_sound();

        browser.click(".snapshots", "Take snapshot");
        browser.press(&format!("not a name{ENTER}"));
        browser.wait_for(".banner", "cannot name a snapshot");
        browser.click(".snapshots", "Take snapshot");
        browser.press(&format!("first{ENTER}"));
        browser.wait_for(".snapshots tr", "first");
        host.steading("machine snapshot box --list").exits(0).says("first");

        let (domain, mut run) = (host.virsh("domid s-box"), 1);
        let mut switch = |verb| {
            browser.click(".masthead", verb);
            browser.click("dialog", "Pull the plug, rather than ask it to shut down");
            browser.click("dialog", verb);
            run += 1;
            browser.wait_for(".outcome", &format!("Run {run} succeeded"));
        };
        switch("Reboot");
        assert_ne!(host.virsh("domid s-box"), domain);
        switch("Stop");
        browser.wait_for(".masthead .state", "stopped");
        assert_eq!(host.virsh("domstate s-box"), "shut off");

        browser.click(".snapshots", "Roll back");
        browser.press(&format!("another{ENTER}"));
        browser.wait_for("dialog:has(input:invalid)", "Type box to confirm");
        browser.click("dialog", "Cancel");
        browser.click(".snapshots", "Delete");
        browser.click("dialog", "Delete");
        browser.wait_for(".snapshots", "It has none");
        browser.click(".masthead", "Start");
        browser.wait_for(".masthead .state", "running");
        assert_eq!(host.running(), ["s-box"]);
    }
}
