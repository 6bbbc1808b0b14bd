//! A stand-in for the Image Factory and its registry. Its disk images only halt, and say what they stand for.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::config::{items, text};
use crate::simulator::held;

const MARK: &str = "talos-nocloud";
const SECTOR: usize = 512;

/// What is installed on a disk.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Release {
    /// Such as `v1.12.6`.
    pub version: String,
    pub schematic: Option<String>,
}

impl Release {
    /// How much of a disk [`Self::on_disk`] needs.
    pub const HEAD: usize = 2 * SECTOR;

    /// `None` for a disk that was not made from one of the factory's images.
    pub fn on_disk(head: &[u8]) -> Option<Self> {
        let label = std::str::from_utf8(head.get(SECTOR..Self::HEAD)?).ok()?.trim_end_matches('\0');
        let (version, schematic) = label.strip_prefix(MARK)?.trim().split_once(' ')?;
        Some(Self { version: version.into(), schematic: Some(schematic.into()) })
    }

    pub(crate) fn minor(&self) -> u32 {
        self.version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0)
    }
}

pub struct Factory {
    pub address: SocketAddr,
    known: Mutex<BTreeSet<String>>,
}

/// The hash of the schematic as the real factory writes it out again.
fn schematic_id(yaml: &str) -> Result<String> {
    let schematic: Value = serde_saphyr::from_str(yaml)?;
    let custom = &schematic["customization"];
    let mut keys = schematic.as_object().into_iter().chain(custom.as_object()).flat_map(|map| map.keys());
    let known = ["customization", "extraKernelArgs", "systemExtensions"];
    ensure!(keys.all(|key| known.contains(&key.as_str())), "unknown field");
    let section = |heading: &str, list: &Value, indent: usize| {
        let lines: String = items(list).map(|item| format!("{:indent$}- {}\n", "", text(item))).collect();
        if lines.is_empty() { lines } else { format!("{heading}\n{lines}") }
    };
    let extensions = &custom["systemExtensions"]["officialExtensions"];
    let body = section("    extraKernelArgs:", &custom["extraKernelArgs"], 8)
        + &section("    systemExtensions:\n        officialExtensions:", extensions, 12);
    let canonical = if body.is_empty() { "customization: {}\n".into() } else { format!("customization:\n{body}") };
    Ok(hex::encode(ring::digest::digest(&ring::digest::SHA256, canonical.as_bytes())))
}

fn compressed_disk(label: &str) -> Result<Vec<u8>> {
    let mut disk = vec![0; 1 << 20];
    // cli; hlt; jump back to hlt
    disk[..4].copy_from_slice(&[0xfa, 0xf4, 0xeb, 0xfd]);
    // The type of a first partition, without which Glance refuses the disk.
    disk[450] = 0x83;
    disk[SECTOR - 2..SECTOR].copy_from_slice(&[0x55, 0xaa]);
    disk[SECTOR..][..label.len()].copy_from_slice(label.as_bytes());
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, disk)?;
    Ok(Command::new("xz").args(["-0", "--stdout"]).arg(file.path()).output()?.stdout)
}

impl Factory {
    pub fn start(address: IpAddr) -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind((address, 0))?;
        let factory = Arc::new(Self { address: listener.local_addr()?, known: Mutex::default() });
        let weak: Weak<Self> = Arc::downgrade(&factory);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(factory) = weak.upgrade() else { return };
                std::thread::spawn(move || factory.serve(&client));
            }
        });
        Ok(factory)
    }

    fn serve(&self, mut client: &TcpStream) -> Result<()> {
        let mut reader = BufReader::new(client);
        let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
        let words: Vec<_> = head.first().context("no request")?.split([' ', '/']).collect();
        let (status, reply) = match words[..] {
            ["POST", "", "schematics", ..] => match schematic_id(&body) {
                Ok(id) => {
                    held(&self.known).insert(id.clone());
                    ("201 Created", json!({"id": id}).to_string().into())
                }
                Err(error) => ("400 Bad Request", error.to_string().into()),
            },
            ["GET" | "HEAD", "", "image", id, version, "nocloud-amd64.raw.xz" | "openstack-amd64.raw.xz", ..]
                if self.knows(id) =>
            {
                ("200 OK", compressed_disk(&format!("{MARK} {version} {id}"))?)
            }
            _ => ("404 Not Found", b"not found".into()),
        };
        write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", reply.len())?;
        Ok(client.write_all(if words[0] == "HEAD" { &[] } else { &reply })?)
    }

    fn knows(&self, id: &str) -> bool {
        held(&self.known).contains(id)
    }

    /// What an installer image installs: one of this factory's, or the stock one from any registry.
    pub fn installer(&self, image: &str) -> Option<Release> {
        let (repository, version) = image.rsplit_once(':').filter(|(_, tag)| tag.starts_with("v1."))?;
        let schematic = match repository.split('/').collect::<Vec<_>>()[..] {
            [_, "siderolabs", "installer"] => None,
            [host, "nocloud-installer" | "openstack-installer", id]
                if host == self.address.to_string() && self.knows(id) =>
            {
                Some(id.into())
            }
            _ => return None,
        };
        Some(Release { version: version.into(), schematic })
    }
}

impl Drop for Factory {
    fn drop(&mut self) {
        // The listener notices at its next connection.
        drop(TcpStream::connect(self.address));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(factory: &Factory, request: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(factory.address).unwrap();
        write!(stream, "{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        io::read_to_string(stream).unwrap()
    }

    #[test]
    fn schematics_get_the_ids_of_the_real_factory_and_are_unknown_until_then() {
        let factory = Factory::start([127, 0, 0, 1].into()).unwrap();
        for (schematic, id) in [
            ("{}", "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"),
            (
                "{extraKernelArgs: [noapic, nolapic]}",
                "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c",
            ),
            (
                "{systemExtensions: {officialExtensions: [siderolabs/qemu-guest-agent]}}",
                "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515",
            ),
        ] {
            let installer = format!("{}/nocloud-installer/{id}:v1.12.6", factory.address);
            assert!(ask(&factory, &format!("GET /image/{id}/v1.12.6/nocloud-amd64.raw.xz"), "").contains("404"));
            assert_eq!(factory.installer(&installer), None);

            assert!(ask(&factory, "POST /schematics", &format!("customization: {schematic}")).contains(id));
            assert_eq!(factory.installer(&installer).unwrap().schematic.unwrap(), id);
        }
    }
}
