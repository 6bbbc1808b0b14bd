//! Each machine's first-boot data, and whether it has changed.

use crate::Inputs;
use crate::addresses::Nics;
use crate::draft::Draft;
use crate::machines::Drafted;
use prost::Message;
use ring::digest::SHA256_OUTPUT_LEN;
use ring::hmac;
use steading_model::spec::Problem;
use steading_model::target::FirstBoot;
use steading_model::{MIB, Size};
use steading_spec::first_boot::Renderer;

/// All of a stack's first-boot data travels in one Raft entry.
const MAX_FIRST_BOOT: u64 = 64 * MIB;

pub(crate) fn render(draft: &mut Draft<'_>, machines: &Drafted<'_>, nics: &Nics, inputs: &Inputs<'_>) {
    let renderer = Renderer::new(draft.spec, inputs.ssh_public_key, inputs.secrets, nics);
    let key = hmac::Key::new(hmac::HMAC_SHA256, inputs.fingerprint_key);
    let mut total = 0;
    for (machine, id) in machines.iter().filter(|(machine, _)| machine.cloud_init.is_some()) {
        let Some(wanted) = draft.wanted[id].machine() else { continue };
        let first_boot = match renderer.render(machine, &wanted.instance_id, &wanted.user) {
            Ok(first_boot) => first_boot,
            Err(problem) => {
                draft.refuse(problem);
                continue;
            }
        };
        total += first_boot.encoded_len() as u64;
        if total > MAX_FIRST_BOOT {
            let message = format!("the stack's first-boot data comes to more than {}", Size(MAX_FIRST_BOOT));
            return draft.refuse(
                Problem::new("machines", &machine.name, "cloud_init", message)
                    .help("have the guests fetch large files"),
            );
        }
        let fingerprint = fingerprint(&key, &first_boot);
        if stored_fingerprint(draft, id).is_none_or(|stored| !fingerprint.starts_with(stored)) {
            draft.changed_first_boot.insert(id.clone(), first_boot);
        }
        draft.fingerprints.insert(id.clone(), fingerprint);
    }
}

/// A keyed hash of the whole, and then one of all but the network's configuration.
fn fingerprint(key: &hmac::Key, first_boot: &FirstBoot) -> Vec<u8> {
    let whole = first_boot.encode_to_vec();
    let rest = [first_boot.user_data.as_bytes(), first_boot.meta_data.as_bytes()].join(&0);
    [whole, rest].iter().flat_map(|bytes| hmac::sign(key, bytes).as_ref().to_vec()).collect()
}

fn stored_fingerprint<'a>(draft: &Draft<'a>, id: &str) -> Option<&'a [u8]> {
    Some(draft.stored?.target().first_boot.get(id)?.fingerprint.as_slice()).filter(|stored| !stored.is_empty())
}

/// The guest reads its network's configuration at every boot, and the rest only at its first.
pub(crate) fn differs_only_in_network(draft: &Draft<'_>, id: &str) -> bool {
    let rest = stored_fingerprint(draft, id).and_then(|stored| stored.get(SHA256_OUTPUT_LEN..));
    rest == draft.fingerprints.get(id).and_then(|fingerprint| fingerprint.get(SHA256_OUTPUT_LEN..))
}
