//! Tells from a file's first bytes what kind of disk it is, if any.

use crate::{Refusal, qcow2};

/// Every signature and header field that we read lies within this many bytes.
pub const HEAD_LENGTH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Qcow2,
    Raw,
}

pub enum Disk {
    Qcow2(qcow2::Header),
    Raw,
}

/// Offset, magic bytes and verdict. A raw disk has no signature, so it is whatever is not known to be something else.
const FOREIGN: &[(usize, &[u8], Refusal)] = &[
    (0, b"KDMV", Refusal::OtherFormat { format: "VMDK" }),
    (0, b"COWD", Refusal::OtherFormat { format: "VMDK" }),
    (0, b"# Disk DescriptorFile", Refusal::OtherFormat { format: "VMDK" }),
    (64, b"\x7f\x10\xda\xbe", Refusal::OtherFormat { format: "VDI" }),
    (0, b"vhdxfile", Refusal::OtherFormat { format: "VHDX" }),
    (0, b"conectix", Refusal::OtherFormat { format: "VHD" }),
    (0, b"QED\0", Refusal::OtherFormat { format: "QED" }),
    (0, b"QFI\xfb\0\0\0\x01", Refusal::OtherFormat { format: "version 1 qcow" }),
    (257, b"ustar", Refusal::Packed { what: "a tar archive" }),
    (0, b"PK\x03\x04", Refusal::Packed { what: "a zip archive" }),
    (0, b"7z\xbc\xaf\x27\x1c", Refusal::Packed { what: "a 7z archive" }),
    (0, b"BZh", Refusal::Packed { what: "a bzip2 file" }),
    (0, b"\x04\x22\x4d\x18", Refusal::Packed { what: "an lz4 file" }),
];

impl Disk {
    /// `head` is the first `HEAD_LENGTH` bytes after decompression, or all of a shorter file.
    pub fn recognise(head: &[u8]) -> Result<Self, Refusal> {
        let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
        if head.is_empty() {
            Err(Refusal::Empty)
        } else if let Some((_, _, refusal)) = FOREIGN.iter().find(|(offset, magic, _)| has(*offset, magic)) {
            Err(refusal.clone())
        } else if head.starts_with(qcow2::MAGIC) {
            qcow2::Header::parse(head).map(Self::Qcow2)
        } else if crate::compression::Compression::of(head).is_some() {
            Err(Refusal::Packed { what: "a file compressed twice" })
        } else if let Some(what) = kind_of_text(head) {
            Err(Refusal::Text { what })
        } else {
            Ok(Self::Raw)
        }
    }
}

/// Login pages, error documents and checksum lists all arrive with status 200.
fn kind_of_text(head: &[u8]) -> Option<&'static str> {
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return None;
    }
    match head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start().first() {
        Some(b'<') => Some("an HTML or XML page"),
        Some(b'{') => Some("a JSON document"),
        _ => head.contains(&b'\n').then_some("a text file"),
    }
}
