//! `tests/run ui`: the dashboard in headless Chromium, over real controllers, libvirt hosts and guests.

/// Declares tests that plain `cargo test` reports as skipped.
macro_rules! lab_tests {
    ($(fn $name:ident($($host:ident),+) $body:block)*) => {
        $(
            #[test]
            #[ignore = "needs root, libvirt and Chromium: run `tests/run ui`"]
            fn $name() {
                let lab = steading_tests::Lab::default();
                $(let $host = lab.host(stringify!($host));)+
                $body
            }
        )*
    };
}

mod access;
mod browser;
mod history;
mod machine;
mod metrics;
mod overview;
mod runs;

use steading_tests::{Host, Process, wait_until};

/// Markup that would show in the page's elements if it were ever taken for more than text.
const MARKUP: &str = "<img src=x onerror=alert(1)><blink>boo</blink>";

/// A running `steading ui`, and the address that it printed.
#[track_caller]
fn start_dashboard<'a>(host: &'a Host<'a>, options: &str) -> (Process<'a>, String) {
    host.write("url", "");
    let mut process = host.start(&format!("steading ui --no-open {options} >url"));
    let printed = || std::fs::read_to_string(host.path("url")).unwrap();
    wait_until("the address is printed", || printed().ends_with('\n') || process.has_ended());
    assert!(!process.has_ended(), "{:?}", process.finish());
    (process, printed().trim().into())
}
