//! Seed disks, as other programs read them.

use super::*;
use crate::seed;
use steading_model::target::FirstBoot;

fn first_boot(user_data: String) -> FirstBoot {
    FirstBoot { user_data, meta_data: "instance-id: \"web-0\"\n".into(), network_config: "version: 2\n".into() }
}

#[test]
fn a_seed_is_small_and_its_bytes_depend_on_nothing_but_its_data() {
    let iso = seed::iso(&first_boot("#cloud-config\n".into())).unwrap();
    assert_eq!(iso.len(), 56 << 10);
    assert_eq!(sha256(&iso), "sha256:c0ded1c7daf23337c68b4f693df1d7854b5c7530952c94a3b67c7fb8715ff5fb");
}

#[test]
fn absurdly_large_first_boot_data_is_refused() {
    assert!(matches!(seed::iso(&first_boot("x".repeat(64 << 20))), Err(Error::SeedTooLarge { .. })));
}

#[test]
#[ignore = "needs isoinfo and blkid"]
fn independent_readers_find_the_label_the_names_and_the_content() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |program, arguments: &[&str]| output_of(Command::new(program).args(arguments).arg(file.path()));
    let sizes = [0, 1, 2048, 2049, 100_000];
    for first_boot in sizes.map(|size| first_boot("é".repeat(size / 2) + &"x".repeat(size % 2))) {
        fs::write(&file, seed::iso(&first_boot).unwrap()).unwrap();
        let probed = run("/sbin/blkid", &["-p", "-o", "export"]);
        assert!(probed.contains("\nLABEL=cidata\n") && probed.contains("\nTYPE=iso9660\n"), "{probed}");
        assert_eq!(run("isoinfo", &["-J", "-f", "-i"]), "/meta-data\n/network-config\n/user-data\n");
        let read = |name| run("isoinfo", &["-J", "-x", name, "-i"]);
        assert_eq!(read("/meta-data"), first_boot.meta_data);
        assert_eq!(read("/network-config"), first_boot.network_config);
        assert_eq!(read("/user-data"), first_boot.user_data);
    }
}
