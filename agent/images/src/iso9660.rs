//! Writes an ISO 9660 (ECMA-119) image that has a few files in its root and nothing else.
//!
//! The `hadris-iso` crate is not used because it stamps the current time into every image.

const SECTOR: usize = 2048;
/// The sectors before this one are reserved.
const FIRST_DESCRIPTOR: usize = 16;
/// 2000-01-01 00:00:00 UTC: years since 1900, month, day, hour, minute, second, zone.
const RECORDED_AT: [u8; 7] = [100, 1, 1, 0, 0, 0, 0];
const UNSPECIFIED_DATE: &[u8; 17] = b"0000000000000000\0";
const PATH_TABLE_LENGTH: usize = 10;
const THIS_DIRECTORY: &[u8] = &[0];
const PARENT_DIRECTORY: &[u8] = &[1];

pub struct Entry<'a> {
    pub name: &'a str,
    pub content: &'a [u8],
}

/// The files are listed twice. Only Joliet can spell a name with a hyphen or in lower case, and Linux prefers it.
#[derive(Clone, Copy)]
enum Tree {
    Primary,
    Joliet,
}

const TREES: [Tree; 2] = [Tree::Primary, Tree::Joliet];
/// Two path tables and the root directory.
const SECTORS_PER_TREE: usize = 3;
/// Follows a descriptor for each tree and the terminator.
const FIRST_TREE: usize = FIRST_DESCRIPTOR + TREES.len() + 1;
const FIRST_FILE: usize = FIRST_TREE + TREES.len() * SECTORS_PER_TREE;

/// `files` must be sorted by name, have short ASCII names without a dot, and be few enough to list in one sector.
pub fn image(label: &str, files: &[Entry]) -> Vec<u8> {
    let sectors = FIRST_FILE + files.iter().map(Entry::sectors).sum::<usize>();
    let mut image = vec![0; FIRST_DESCRIPTOR * SECTOR];
    let mut append = |bytes: &[u8]| {
        image.extend_from_slice(bytes);
        image.resize(image.len().next_multiple_of(SECTOR), 0);
    };
    for tree in TREES {
        append(&tree.descriptor(label, sectors));
    }
    append(b"\xffCD001\x01");
    for tree in TREES {
        let root = tree.root() as u32;
        append(&path_table(root.to_le_bytes(), 1u16.to_le_bytes()));
        append(&path_table(root.to_be_bytes(), 1u16.to_be_bytes()));
        append(&tree.directory(files));
    }
    for file in files {
        append(file.content);
    }
    image
}

impl Entry<'_> {
    fn sectors(&self) -> usize {
        self.content.len().div_ceil(SECTOR)
    }
}

impl Tree {
    fn path_tables(self) -> usize {
        FIRST_TREE + self as usize * SECTORS_PER_TREE
    }

    fn root(self) -> usize {
        self.path_tables() + 2
    }

    fn descriptor(self, label: &str, sectors: usize) -> Vec<u8> {
        let (kind, escape_sequence): (u8, &[u8]) = match self {
            Self::Primary => (1, b""),
            Self::Joliet => (2, b"%/E"),
        };
        let mut descriptor = vec![0; SECTOR];
        let mut put = |offset: usize, bytes: &[u8]| descriptor[offset..][..bytes.len()].copy_from_slice(bytes);
        put(0, &[kind]);
        put(1, b"CD001\x01");
        put(8, &self.padded("", 32)); // system
        put(40, &self.padded(label, 32));
        put(80, &both_orders_32(sectors));
        put(88, escape_sequence);
        put(120, &both_orders_16(1)); // volumes in the set
        put(124, &both_orders_16(1)); // this volume's number
        put(128, &both_orders_16(SECTOR as u16));
        put(132, &both_orders_32(PATH_TABLE_LENGTH));
        put(140, &(self.path_tables() as u32).to_le_bytes());
        put(148, &(self.path_tables() as u32 + 1).to_be_bytes());
        put(156, &self.root_record(THIS_DIRECTORY));
        put(190, &self.padded("", 4 * 128)); // set, publisher, preparer, application
        put(702, &self.padded("", 37).repeat(3)); // copyright, abstract and bibliography files
        put(813, &UNSPECIFIED_DATE.repeat(4)); // created, modified, expires, effective
        put(881, &[1]); // file structure version
        descriptor
    }

    fn directory(self, files: &[Entry]) -> Vec<u8> {
        let mut directory = [self.root_record(THIS_DIRECTORY), self.root_record(PARENT_DIRECTORY)].concat();
        let mut sector = FIRST_FILE;
        for file in files {
            let name = match self {
                Self::Primary => format!("{}.;1", file.name.to_ascii_uppercase().replace('-', "_")),
                Self::Joliet => file.name.to_owned(),
            };
            // An empty file has no sector, and must not point past the end of the image.
            let start = if file.content.is_empty() { self.root() } else { sector };
            directory.extend(record(&self.encode(&name), start, file.content.len(), false));
            sector += file.sectors();
        }
        assert!(directory.len() <= SECTOR, "the root directory must fit in one sector");
        directory
    }

    fn root_record(self, name: &[u8]) -> Vec<u8> {
        record(name, self.root(), SECTOR, true)
    }

    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Primary => text.as_bytes().to_vec(),
            Self::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    fn padded(self, text: &str, length: usize) -> Vec<u8> {
        let mut field = self.encode(&format!("{text:length$}"));
        field.truncate(length);
        field
    }
}

fn record(name: &[u8], sector: usize, length: usize, is_directory: bool) -> Vec<u8> {
    let mut record = vec![0, 0]; // its own length, and that of the extended attributes
    record.extend(both_orders_32(sector));
    record.extend(both_orders_32(length));
    record.extend(RECORDED_AT);
    record.extend([if is_directory { 2 } else { 0 }, 0, 0]); // flags, and no interleaving
    record.extend(both_orders_16(1)); // the volume's number
    record.push(name.len() as u8);
    record.extend(name);
    record.resize(record.len().next_multiple_of(2), 0);
    record[0] = record.len() as u8;
    record
}

/// Lists the only directory: the root, which is its own parent.
fn path_table(sector: [u8; 4], parent: [u8; 2]) -> Vec<u8> {
    [&[1, 0], &sector[..], &parent, &[0, 0]].concat()
}

fn both_orders_16(number: u16) -> Vec<u8> {
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}

fn both_orders_32(number: usize) -> Vec<u8> {
    let number = u32::try_from(number).expect("the image must be smaller than 4 GiB");
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}
