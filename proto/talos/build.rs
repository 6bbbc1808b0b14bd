use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=api");
    let files = ["machine", "lifecycle", "cosi", "cosi_meta", "runtime", "config"].map(|name| format!("{name}.proto"));
    tonic_prost_build::configure()
        .btree_map(".")
        .include_file("api.rs")
        .compile_fds(protox::compile(files, ["api"])?)?;
    Ok(())
}
