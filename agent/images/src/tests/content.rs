//! What is taken for a disk, and how it is stored.

use super::{samples::*, *};
use crate::{Format, Refusal};
use std::os::unix::fs::MetadataExt;

async fn refusal_of(published: &[u8]) -> Refusal {
    let host = Host::new();
    let outcome = host.receive(published).await;
    host.assert_empty();
    match outcome {
        Err(Error::Refused(refusal)) => refusal,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[tokio::test]
async fn a_disk_reports_its_format_and_sizes() {
    let host = Host::new();
    for (disk, expected) in [(raw(1, 5000), (Format::Raw, 5000, 5000)), (qcow2(), (Format::Qcow2, 32768, 2560))] {
        let image = host.receive(&disk).await.unwrap();
        assert_eq!((image.format, image.virtual_size, image.file_size), expected);
        assert_holds(&image, &disk);
    }
}

#[tokio::test]
async fn every_stream_of_a_compressed_file_is_unpacked_and_the_digest_is_of_the_file() {
    let (host, disk) = (Host::new(), [qcow2(), raw(1, 300_000)].concat());
    for compress in COMPRESSORS {
        let published = [compress(&disk[..100]), compress(&disk[100..])].concat();
        let image = host.receive(&published).await.unwrap();
        assert_eq!((&image.digest, image.format), (&sha256(&published), Format::Qcow2));
        assert_holds(&image, &disk);
    }
}

#[tokio::test]
async fn zstd_may_start_with_a_skippable_frame_and_xz_may_end_in_padding() {
    let (host, disk) = (Host::new(), raw(1, 5000));
    for published in [[b"\x50\x2a\x4d\x18\0\0\0\0", &zstd(&disk)[..]].concat(), [xz(&disk), vec![0; 8]].concat()] {
        assert_holds(&host.receive(&published).await.unwrap(), &disk);
    }
}

#[tokio::test]
async fn compressed_data_that_ends_anywhere_within_a_stream_is_refused() {
    let host = Host::new();
    for compress in COMPRESSORS {
        let stream = compress(&raw(1, 40));
        let published = stream.repeat(2);
        for length in (6..published.len()).filter(|length| *length != stream.len()) {
            let outcome = host.receive(&published[..length]).await;
            assert!(matches!(outcome, Err(Error::Decompress { .. })), "{length} of {}: {outcome:?}", published.len());
        }
    }
    host.assert_empty();
}

#[tokio::test]
async fn zeros_become_holes() {
    let host = Host::new();
    let disk = [raw(1, 5000), vec![0; 8 << 20], raw(2, 5000), vec![0; (4 << 20) + 7]].concat();
    for published in [disk.clone(), zstd(&disk)] {
        let image = host.receive(&published).await.unwrap();
        assert_holds(&image, &disk);
        assert!(fs::metadata(&image.path).unwrap().blocks() * 512 < 1 << 20);
    }
}

#[tokio::test]
async fn a_disk_past_the_size_limit_is_refused() {
    let host = Host::with(Limits { decompressed_size: 1 << 20, ..Limits::default() });
    let outcome = host.receive(&zstd(&vec![0; (1 << 20) + 1])).await;
    assert!(matches!(outcome, Err(Error::Refused(Refusal::TooLarge { .. }))));
    host.assert_empty();
    host.receive(&zstd(&vec![0; 1 << 20])).await.unwrap();
}

#[tokio::test]
async fn what_is_plainly_no_disk_is_refused_with_the_way_out() {
    let marked = |offset, magic: &[u8]| patched(vec![0; 1024], offset, magic);
    let cases = [
        (Vec::new(), "empty"),
        (gzip(b""), "empty"),
        (b"\n<!DOCTYPE html><title>Log in</title>".to_vec(), "HTML"),
        (br#"{"error": "expired"}"#.to_vec(), "JSON"),
        (b"ba7816bf  disk.img\n".to_vec(), "text file"),
        (xz(&marked(257, b"ustar")), "tar archive, not a disk; unpack it"),
        (marked(0, b"PK\x03\x04"), "zip archive"),
        (marked(0, b"BZh9"), "bzip2"),
        (gzip(&xz(&qcow2())), "compressed twice"),
        (marked(0, b"KDMV"), "VMDK disk; convert it with `qemu-img convert"),
        (marked(64, b"\x7f\x10\xda\xbe"), "VDI"),
        (marked(0, b"vhdxfile"), "VHDX"),
    ];
    for (published, expected) in cases {
        let reason = refusal_of(&published).await.to_string();
        assert!(reason.contains(expected), "`{reason}` lacks `{expected}`");
    }
}

#[tokio::test]
async fn a_qcow2_that_is_unsafe_or_unsound_is_refused() {
    let cases = [
        (15, 200, "backing file"),
        (79, 4, "external data file"),
        (35, 2, "encrypted"),
        (79, 2, "marked it corrupt"),
        (7, 4, "version"),
        (23, 63, "cluster size"),
        (36, 255, "L1 table"),
        (40, 255, "cut short"),
    ];
    for (offset, byte, expected) in cases {
        let reason = refusal_of(&gzip(&patched(qcow2(), offset, &[byte]))).await.to_string();
        assert!(reason.contains(expected), "`{reason}` lacks `{expected}`");
    }
}

#[tokio::test]
async fn a_qcow2_that_lacks_its_header_a_table_or_data_is_refused() {
    for length in [4, 80, QCOW2_CLUSTER, 2 * QCOW2_CLUSTER, 3 * QCOW2_CLUSTER + 8, 4 * QCOW2_CLUSTER] {
        assert!(matches!(refusal_of(&qcow2()[..length]).await, Refusal::Truncated { .. }), "at {length}");
    }
}

/// The file `out` that `qemu-img` makes in a folder with a 4 MiB raw disk named `base`.
fn from_qemu_img(arguments: &str) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let half_noise: Vec<_> = raw(1, 2 << 20).iter().map(|byte| byte & 15).collect();
    fs::write(folder.path().join("base"), [vec![0; 2 << 20], half_noise].concat()).unwrap();
    output_of(Command::new("qemu-img").args(arguments.split(' ')).current_dir(&folder));
    fs::read(folder.path().join("out")).unwrap()
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn every_kind_of_qcow2_from_qemu_is_taken_whole_and_refused_in_part() {
    let kinds = ["-c", "-o compat=0.10", "-o extended_l2=on", "-o cluster_size=4k", "-o preallocation=metadata"];
    for kind in kinds {
        let disk = from_qemu_img(&format!("convert -O qcow2 {kind} base out"));
        let image = Host::new().receive(&disk).await.unwrap();
        assert_eq!((image.format, image.virtual_size), (Format::Qcow2, 4 << 20));
        assert!(matches!(refusal_of(&disk[..disk.len() * 9 / 10]).await, Refusal::Truncated { .. }), "{kind}");
    }
    Host::new().receive(&from_qemu_img("create -f qcow2 out 100G")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn overlays_and_other_formats_from_qemu_are_refused() {
    for arguments in ["create -f qcow2 -b base -F raw out", "create -f qcow2 -o data_file=data out 1M"] {
        assert!(matches!(refusal_of(&from_qemu_img(arguments)).await, Refusal::NotSelfContained { .. }));
    }
    for format in ["vmdk", "vdi", "vhdx", "vpc", "qed", "qcow"] {
        let disk = from_qemu_img(&format!("create -f {format} out 1M"));
        assert!(matches!(refusal_of(&disk).await, Refusal::OtherFormat { .. }), "{format}");
    }
}
