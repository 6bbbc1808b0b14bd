use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=steading");
    let secrets =
        ["Token", "Credentials", "EnrolRequest", "Certificate", "Backup", "SshLogin", "Secret", "ControllerSettings"];
    let mut builder = tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".steading.rpc.v1.Chunk")
        .bytes(".steading.rpc.v1.Extent")
        .skip_debug(secrets.iter().chain(&["Keys"]).map(|name| format!(".steading.rpc.v1.{name}")));
    for package in ["spec", "target", "inventory", "state"] {
        builder = builder.extern_path(format!(".steading.{package}.v1"), format!("::steading_model::{package}"));
    }
    let files = ["controller", "moves", "peer"].map(|name| format!("steading/v1/{name}.proto"));
    builder.compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
