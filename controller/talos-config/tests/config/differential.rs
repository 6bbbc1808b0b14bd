//! Generated patches, applied by us and by talosctl. STEADING_TEST_SEED and STEADING_TEST_CASES choose others.

use crate::lab::{ROLES, base};
use crate::random::Generator;
use crate::tools::Tools;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

#[test]
#[ignore = "needs talosctl in STEADING_TEST_TOOLS"]
fn generated_patches_give_talosctls_config_or_both_refuse() {
    let tools = Tools::new();
    let variants = ["1.11", "1.12"].into_iter().flat_map(|contract| ROLES.map(|role| (contract, role)));
    let bases: Vec<_> = variants.map(|(contract, role)| (contract, role, tools.generate(contract, role, ""))).collect();
    let (first, cases) = (setting("STEADING_TEST_SEED", 0), setting("STEADING_TEST_CASES", 400));
    let (mut valid, mut disagreements) = (0, 0);
    for seed in first..first + cases {
        let mut generator = Generator::new(seed);
        let (contract, role, theirs) = &bases[generator.below(bases.len())];
        let patches = generator.patches();
        match tools.compare(&base(contract, *role), theirs, &patches) {
            Ok(is_valid) => valid += u64::from(is_valid),
            Err(how) => {
                disagreements += 1;
                println!("seed {seed}, {contract} {role:?}: {how}\n  {}", patches.join("\n  "));
            }
        }
    }
    println!("{valid} of {cases} were valid");
    assert_eq!(disagreements, 0);
    assert!(cases < 100 || (cases / 5..cases * 4 / 5).contains(&valid), "both outcomes should be common");
}
