//! The folder that stands for a node's `/`.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, json};

use crate::cluster::{Cluster, State};

const TOOLS: [(&str, &str); 3] = [("/usr/sbin", "qm"), ("/usr/sbin", "pveum"), ("/usr/bin", "pvesh")];

impl Cluster {
    pub fn create_node_files(&self, node: &str) -> io::Result<()> {
        for folder in [&format!("/etc/pve/nodes/{node}"), "/var/run/qemu-server", "/usr/sbin", "/usr/bin"] {
            fs::create_dir_all(self.file(node, folder))?;
        }
        symlink(format!("nodes/{node}"), self.file(node, "/etc/pve/local"))?;
        for (folder, tool) in TOOLS {
            let (program, dir) = (quoted(&program()), quoted(&self.dir));
            let file = self.file(node, folder).join(tool);
            write_script(&file, &format!("exec {program} tool {dir} {node} {tool} \"$@\""))?;
        }
        for storage in self.options.storages.iter().filter(|storage| storage.is_on(node)) {
            let folder = self.file(node, &storage.path);
            if storage.shared {
                let common = self.dir.join("shared.d").join(&storage.name);
                fs::create_dir_all(&common)?;
                fs::create_dir_all(folder.parent().unwrap_or(&folder))?;
                symlink(common, &folder)?;
            }
            fs::create_dir_all(&folder)?;
            storage.content_folders().try_for_each(|(_, below)| fs::create_dir_all(folder.join(below)))?;
        }
        Ok(())
    }

    /// Rewrites `.vmlist` and `.members` on every node.
    pub fn publish(&self, state: &State) {
        let mut vmlist = json!({"version": state.revision + 1});
        // An empty list has no `ids` (source only).
        for (id, vm) in &state.vms {
            vmlist["ids"][id.to_string()] = json!({"node": vm.node, "type": "qemu", "version": vm.revision});
        }
        let nodes = &self.options.nodes;
        for node in nodes {
            let mut members = json!({"nodename": node, "version": 0});
            if let Some(name) = &self.options.cluster_name {
                let entry = |node: &String| {
                    let online = u8::from(state.online(node));
                    (node.clone(), json!({"id": self.node_id(node), "online": online, "ip": self.node_address(node)}))
                };
                let (count, quorate) = (nodes.len(), u8::from(state.quorate()));
                members["version"] = (2 * count + 1).into();
                members["cluster"] = json!({"name": name, "version": count, "nodes": count, "quorate": quorate});
                members["nodelist"] = nodes.iter().map(entry).collect::<Map<_, _>>().into();
            }
            for (name, content) in [(".vmlist", &vmlist), (".members", &members)] {
                let (draft, file) = (self.dir.join("draft"), self.file(node, "/etc/pve").join(name));
                // This fails only once the folder is gone, when nobody is left to read it.
                let _ = fs::write(&draft, format!("{content:#}\n")).and_then(|()| fs::rename(&draft, file));
            }
        }
    }
}

pub fn write_script(file: &Path, command: &str) -> io::Result<()> {
    fs::write(file, format!("#!/bin/sh\n{command}\n"))?;
    fs::set_permissions(file, fs::Permissions::from_mode(0o755))
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

/// Cargo puts `proxmox-sim` beside the running program, or one folder above a test. Failing that, it is in `PATH`.
fn program() -> PathBuf {
    let current = std::env::current_exe().unwrap_or_default();
    let mut nearby = current.ancestors().skip(1).take(2).map(|folder| folder.join("proxmox-sim"));
    nearby.find(|file| file.is_file()).unwrap_or_else(|| "proxmox-sim".into())
}
