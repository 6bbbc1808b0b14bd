use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../steading");
    let files = ["spec", "target", "inventory", "state"].map(|name| format!("steading/v1/{name}.proto"));
    let secrets = ["target.v1.FirstBoot", "target.v1.ClusterData", "target.v1.CloudLogin", "spec.v1.Value"];
    prost_build::Config::new()
        // Ordered maps give stable bytes and a deterministic planner.
        .btree_map(["."])
        .skip_debug(secrets.map(|name| format!(".steading.{name}")))
        .include_file("messages.rs")
        .compile_fds(protox::compile(files, [".."])?)?;
    Ok(())
}
