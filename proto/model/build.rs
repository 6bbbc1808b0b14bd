use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../steading");
    let files = ["spec", "target", "inventory", "state"].map(|name| format!("steading/v1/{name}.proto"));
    let secrets = ["target.v1.FirstBoot", "target.v1.ClusterData", "target.v1.CloudLogin", "spec.v1.Value"];
    let (mut config, mut descriptors) = (prost_build::Config::new(), protox::compile(files, [".."])?);

    // prost cannot wrap the values of a map, so the state's stacks and runs are given types of our own.
    let messages = descriptors.file.iter_mut().flat_map(|file| &mut file.message_type);
    let maps = messages.filter(|message| message.name() == "State").flat_map(|state| &mut state.nested_type);
    for value in maps.flat_map(|map| &mut map.field) {
        if let Some(name @ ("Stack" | "Run")) = value.type_name().strip_prefix(".steading.state.v1.") {
            config.extern_path(format!(".shared.{name}"), format!("crate::Shared<{name}>"));
            value.type_name = Some(format!(".shared.{name}"));
        }
    }

    config
        // Ordered maps give stable bytes and a deterministic planner.
        .btree_map(["."])
        // Unboxed, a machine would also fill the empty half of every map of objects.
        .boxed(".steading.target.v1.Object.body.machine")
        .skip_debug(secrets.map(|name| format!(".steading.{name}")))
        .include_file("messages.rs")
        .compile_fds(descriptors)?;
    Ok(())
}
