//! Patches that are worked out from two configs.

use crate::lab::{ROLES, base, differences, patched};
use crate::random::Generator;
use steading_talos_config::{Config, Patches};

fn texts(old: &Config, new: &Config) -> Vec<String> {
    let Patches { open, secret } = Patches::of(&old.edits_to(new));
    open.into_iter().chain(secret).collect()
}

#[test]
fn they_give_the_config_that_generated_patches_gave() {
    let (mut tried, mut missed) = (0, Vec::new());
    for seed in 0..400 {
        let mut generator = Generator::new(seed);
        let base = base(["1.11", "1.12"][generator.below(2)], ROLES[generator.below(2)]);
        let Ok(new) = patched(&base, &generator.patches()).and_then(|it| Config::parse(&it.to_yaml())) else {
            continue;
        };
        tried += 1;
        match patched(&base, &texts(&base, &new)) {
            Ok(made) if made == new => {}
            made => missed.push(format!("{seed}: {:?}", made.map(|made| differences(&made, &new)))),
        }
    }
    assert!(tried > 100 && missed.is_empty(), "of {tried}: {missed:#?}");
}

#[test]
fn what_is_secret_goes_into_a_patch_of_its_own() {
    let base = base("1.12", ROLES[0]);
    let patches = [
        "machine: {env: {A: hunter2}, sysctls: {a.b: '1'}, kubelet: {extraArgs: {some-token: hunter2}}}",
        "{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: r.example, username: me, password: hunter2}",
    ];
    let Patches { open, secret } = Patches::of(&base.edits_to(&patched(&base, &patches).unwrap()));
    assert!(open.len() == 1 && open[0].contains("a.b") && !open[0].contains("hunter2"), "{open:?}");
    assert_eq!(secret.unwrap().matches("hunter2").count(), 3);
}
