//! `import --terraform` as a user meets it.

use serde_json::{Value, json};
use steading_tests::tiny_spec;

const STATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/terraform/tests/terraform/states");

fn block(kind: &str, attributes: Value) -> Value {
    json!({"mode": "managed", "type": kind, "name": "box", "instances": [{"attributes": attributes}]})
}

import_tests! {
    fn with_no_host_a_state_gives_a_valid_spec_a_stored_key_and_commands_that_a_shell_takes(lab) {
        let desk = lab.bare_host("desk");
        let import = format!("steading import --stack s --terraform {STATES}/libvirt-0.8.json");
        desk.run(&format!("{import} >s.yaml 2>notes; steading validate s.yaml")).exits(0);
        desk.run("grep HIDDEN s.yaml notes").exits(1);
        desk.run("cat notes").says("local_file.key").says("Apply the spec").says(".tf files");
        let imported = desk.run(&format!("{import} --json")).json();
        let words = desk.run(r#"terraform() { printf '%s\n' "$3"; }; source <(grep '^terraform state rm' notes)"#).ok();
        assert_eq!(words.lines().collect::<Value>(), imported["taken"]);
        assert!(words.contains(r#"libvirt_domain.it_s["a \"b\" $HOME's $${x}"]"#), "{words}");

        let piped = format!("iconv -t UTF-16 {STATES}/libvirt-0.8.json | steading import --stack s --terraform - | cmp - s.yaml");
        desk.run(&piped).exits(0);
        desk.run(&format!("head -c 900 {STATES}/libvirt-0.8.json | steading import --stack s --terraform -")).exits(1).says("truncated");
        desk.steading("import --stack s --terraform .").exits(1).says("is a folder");
        desk.run(&format!("{import} nobody")).exits(1).says("the state has no VM `nobody`");

        let name = imported["secrets"][0].as_str().unwrap();
        assert_eq!(desk.steading("secret list").ok(), name);
        desk.steading(&format!("secret set {name} <<<mine")).exits(0);
        desk.run(&format!("{import} >refused")).exits(1).says("is stored already, with another value");
        desk.run("test ! -s refused").exits(0);
    }

    fn the_host_corrects_a_stale_state_and_its_key_opens_the_adopted_machine(lab) {
        let host = lab.host("host");
        host.run("ssh-keygen -q -t ecdsa -m PEM -N '' -f key").ok();
        host.converge(&tiny_spec("machines: {box: {ssh_keys: {file: key.pub}}}"));
        host.steading("release s --yes").exits(0);
        let [private, public] = ["cat key", "cat key.pub"].map(|command| host.run(command).ok());
        let user_data = format!("#cloud-config\nusers: [{{name: root, ssh_authorized_keys: ['{public}']}}]");
        let resources = [
            block("libvirt_domain", json!({"id": host.virsh("domuuid s-box"), "name": "s-box", "memory": 4096, "cloudinit": "/seed;1"})),
            block("libvirt_cloudinit_disk", json!({"id": "/seed;1", "user_data": user_data})),
            block("tls_private_key", json!({"private_key_pem": private, "public_key_openssh": public})),
        ];
        host.write("terraform.tfstate", json!({"version": 4, "serial": 1, "resources": resources}).to_string());

        let spec = host.steading("import --stack t --terraform terraform.tfstate").ok();
        assert!(spec.contains("memory: 128MiB") && spec.contains("mode: existing"), "{spec}");
        host.converge(&spec);
        assert_eq!(host.steading("ssh s-box -- id -un").ok(), "root");
        assert_eq!(host.run("steading ssh-config t >config; ssh -F config s-box id -un").ok(), "root");
        host.run("steading release t --yes --keys kept; cmp key kept/key-t-ssh-*").exits(0);
    }
}
