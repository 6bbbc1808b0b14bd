//! Small images, made without outside programs.

use std::io::Write;

pub type Compress = fn(&[u8]) -> Vec<u8>;

pub const COMPRESSORS: [Compress; 3] = [gzip, xz, zstd];
pub const QCOW2_CLUSTER: usize = 512;

/// Bytes that do not compress, and differ with `seed`.
pub fn raw(seed: u64, length: usize) -> Vec<u8> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    std::iter::successors(Some(seed), step).take(length).map(|state| (state >> 56) as u8).collect()
}

/// A 32 KiB disk in five clusters: header, refcount table, L1 table, L2 table and data.
pub fn qcow2() -> Vec<u8> {
    let cluster = |index: usize| ((index * QCOW2_CLUSTER) as u64).to_be_bytes();
    let fields: [(usize, &[u8]); 9] = [
        (0, b"QFI\xfb\0\0\0\x03"),
        (23, &[9]),
        (24, &32768u64.to_be_bytes()),
        (39, &[1]),
        (40, &cluster(2)),
        (48, &cluster(1)),
        (2 * QCOW2_CLUSTER, &cluster(3)),
        (3 * QCOW2_CLUSTER, &cluster(4)),
        (4 * QCOW2_CLUSTER, b"data"),
    ];
    fields.into_iter().fold(vec![0; 5 * QCOW2_CLUSTER], |image, (offset, bytes)| patched(image, offset, bytes))
}

pub fn patched(mut image: Vec<u8>, offset: usize, bytes: &[u8]) -> Vec<u8> {
    image[offset..][..bytes.len()].copy_from_slice(bytes);
    image
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}
