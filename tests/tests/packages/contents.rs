use crate::guest::packages;
use std::process::Command;
use steading_tests::Outcome;

/// `$deb` is the package.
fn inspect(package: &str, script: &str) -> String {
    let script = format!("deb=$(echo {}/new/{package}_*.deb); {script}", packages());
    Outcome::from(Command::new("bash").args(["-euo", "pipefail", "-c", &script]).output().unwrap()).ok()
}

fn document(package: &str, path: &str) -> String {
    inspect(package, &format!("dpkg-deb --fsys-tarfile $deb | tar -xO ./usr/share/{path} | zcat -f"))
}

#[test]
#[ignore = "needs the packages; run `tests/run packages`"]
fn only_the_agent_for_libvirt_needs_it_and_bears_its_licence() {
    for package in ["steading", "steading-agent", "steading-agent-proxmox"] {
        let (depends, for_libvirt) = (inspect(package, "dpkg-deb --field $deb Depends"), package == "steading-agent");
        assert!(depends.contains("libc6 (>= "), "{depends}");
        assert_eq!(depends.contains("libvirt"), for_libvirt, "{depends}");

        let copyright = document(package, &format!("doc/{package}/copyright"));
        assert!(copyright.contains("\n  rustls v"), "{copyright}");
        assert_eq!(copyright.contains("common-licenses/LGPL-2.1"), for_libvirt, "{copyright}");
        let notices = document(package, &format!("doc/{package}/notices.gz"));
        assert_eq!(notices.contains("The xterm.js authors"), package == "steading");
    }
}

#[test]
#[ignore = "needs the packages; run `tests/run packages`"]
fn there_are_man_pages_and_completions() {
    assert!(document("steading", "man/man1/steading-host-add.1.gz").contains("USER@HOST"));
    assert!(document("steading-agent", "man/man1/steading-agent-join.1.gz").contains("site"));
    for script in ["bash-completion/completions/steading", "zsh/vendor-completions/_steading"] {
        assert!(document("steading", script).contains("allow-destroy"));
    }
}
