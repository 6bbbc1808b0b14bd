//! Moving in from a real run of OpenTofu.

use steading_tests::openstack::{Project, REGIONS};

/// Without the marks, each of which holds the ID that its line begins with.
fn contents(project: &Project) -> Vec<String> {
    let unmarked = |line: &String| line.replace(&format!("steading:1 {line:.36} adopted"), "");
    project.contents(&REGIONS[..1]).iter().map(unmarked).collect()
}

openstack_tests! {
    fn what_opentofu_made_is_adopted_as_it_is_and_outlives_its_destroy(desk, project) {
        let folder = format!("{}/tofu", std::env::var("STEADING_TEST_IMAGES").unwrap());
        desk.run(&format!("{}/lab/tofu {folder} .", env!("CARGO_MANIFEST_DIR"))).ok();
        // The lab's tokens are short-lived.
        let settings = "export CHECKPOINT_DISABLE=1 OS_ALLOW_REAUTH=true OS_REGION_NAME=RegionOne TF_VAR_nodes=2";
        let terraform = |script: &str| desk.run(&format!("{settings}; terraform() {{ {folder}/bin/tofu \"$@\"; }}; {script}"));
        terraform("terraform apply -auto-approve").exits(0);
        let before = contents(&project);

        let imported = desk.steading("import --stack s --terraform terraform.tfstate --json").json();
        let spec = imported["spec"].as_str().unwrap();
        assert!(!imported["remarks"].to_string().contains("only the state describes"), "{imported:#}");
        assert_eq!(imported["left"].as_array().unwrap().len(), 1, "only the image's data source: {imported:#}");
        let shown = terraform("terraform show -json | steading import --stack s --terraform - --cloud lab 2>notes").ok();
        assert_eq!(shown, spec.trim());

        // With no cloud to ask, the state alone is enough for a plan that only adopts.
        let alone = desk.run("mkdir away; cd away; steading import --stack s --terraform ../terraform.tfstate").ok();
        let plan = desk.plan(spec);
        assert_eq!(desk.plan(&alone), plan, "{alone}");
        let count = |start: &str| plan.iter().filter(|change| change.starts_with(start)).count();
        let kinds = ["machine", "network", "security_group", "server_group"];
        assert_eq!(kinds.map(|kind| count(&format!("adopt {kind} "))), [2, 1, 2, 1], "{plan:?}\n{spec}");
        assert!(plan.iter().all(|change| change.starts_with("adopt") || change.contains(" site ")), "{plan:?}");
        desk.converge(spec);

        terraform("source <(grep '^terraform state rm' notes)").exits(0);
        assert_eq!(terraform("terraform state list").ok(), "data.openstack_images_image_v2.os");
        terraform("terraform destroy -auto-approve").exits(0).says("0 destroyed");
        assert_eq!(contents(&project), before);
        desk.assert_settled(spec);
    }
}
