//! Finds the files of xterm.js, which the dashboard embeds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const OVERRIDE: &str = "STEADING_XTERM";
const CARRIER: &str = "rs-rich-web";

fn main() {
    println!("cargo::rerun-if-env-changed={OVERRIDE}");
    println!("cargo::rerun-if-changed=xterm/Cargo.lock");
    match env::var_os(OVERRIDE).map_or_else(from_carrier, |folder| Ok(folder.into())) {
        Ok(folder) => {
            println!("cargo::rerun-if-changed={}", folder.display());
            println!("cargo::rustc-env=XTERM_FOLDER={}", folder.display());
        }
        Err(why) => panic!(
            "cannot get xterm.js: {why}\nWithout a network, first run `cargo fetch --manifest-path cli/xterm/Cargo.toml`, \
             or set {OVERRIDE} to a folder with xterm.js, xterm.css and addon-fit.js."
        ),
    }
}

fn from_carrier() -> Result<PathBuf, Box<dyn std::error::Error>> {
    let output = Command::new(env::var("CARGO")?)
        .args(["metadata", "--locked", "--format-version=1", "--manifest-path=xterm/Cargo.toml"])
        .args(["--filter-platform", &env::var("HOST")?])
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let carrier = metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == CARRIER);
    let manifest =
        carrier.and_then(|package| package["manifest_path"].as_str()).ok_or("cargo does not list its crate")?;
    Ok(Path::new(manifest).with_file_name("assets/xterm"))
}
