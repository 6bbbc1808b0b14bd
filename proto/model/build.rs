use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../steading");
    let files = ["spec", "target", "inventory", "state"].map(|name| format!("steading/v1/{name}.proto"));
    prost_build::Config::new()
        // Ordered maps give stable bytes and a deterministic planner.
        .btree_map(["."])
        .skip_debug([".steading.target.v1.FirstBoot", ".steading.target.v1.ClusterData", ".steading.spec.v1.Value"])
        .include_file("messages.rs")
        .compile_fds(protox::compile(files, [".."])?)?;
    Ok(())
}
