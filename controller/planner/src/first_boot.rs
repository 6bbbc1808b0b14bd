//! Each machine's first-boot data, and whether it has changed.

use crate::Inputs;
use crate::addresses::Nics;
use crate::cloud::servers;
use crate::draft::Draft;
use crate::ignition;
use crate::machines::Drafted;
use prost::Message;
use ring::hmac;
use steading_model::spec::Problem;
use steading_model::target::FirstBoot;
use steading_model::{MIB, Size, is_cloud};
use steading_spec::first_boot::Renderer;

/// All of a stack's first-boot data travels in one Raft entry.
const MAX_FIRST_BOOT: u64 = 64 * MIB;

/// A Talos node's first-boot data is its cluster's business.
pub(crate) fn is_rendered(machine: &steading_model::spec::Machine) -> bool {
    (machine.cloud_init.is_some() || machine.ignition.is_some()) && !machine.runs_talos()
}

pub(crate) fn render(draft: &mut Draft<'_>, machines: &Drafted<'_>, nics: &Nics, inputs: &Inputs<'_>) {
    let renderer = Renderer::new(draft.spec, inputs.ssh_public_key, inputs.secrets, nics);
    for (machine, id) in machines.iter().filter(|(machine, _)| is_rendered(machine)) {
        ignition::refuse_new_address(draft, &renderer, machine, id);
        let Some(wanted) = draft.wanted[id].machine() else { continue };
        let first_boot = match renderer.render(machine, &wanted.instance_id, &wanted.user) {
            Ok(first_boot) => first_boot,
            Err(problem) => {
                draft.refuse(problem);
                continue;
            }
        };
        if let Err(message) = count(draft, &first_boot) {
            return draft.refuse(
                Problem::new("machines", &machine.name, "cloud_init", message)
                    .help("have the guests fetch large files"),
            );
        }
        store(draft, id, first_boot, inputs);
    }
}

/// Adds to the size of the stack's first-boot data, and fails once that is too much.
pub(crate) fn count(draft: &mut Draft<'_>, first_boot: &FirstBoot) -> Result<(), String> {
    draft.first_boot_bytes += first_boot.encoded_len() as u64;
    if draft.first_boot_bytes > MAX_FIRST_BOOT {
        return Err(format!("the stack's first-boot data comes to more than {}", Size(MAX_FIRST_BOOT)));
    }
    Ok(())
}

pub(crate) fn fingerprint(inputs: &Inputs<'_>, data: &impl Message) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, inputs.fingerprint_key), &data.encode_to_vec()).as_ref().to_vec()
}

pub(crate) fn store(draft: &mut Draft<'_>, id: &str, first_boot: FirstBoot, inputs: &Inputs<'_>) {
    let first_boot = match draft.wanted.get(id).filter(|object| is_cloud(&object.host)) {
        Some(server) => match servers::user_data(draft.spec, &server.name, first_boot) {
            Ok(first_boot) => first_boot,
            Err(problem) => return draft.refuse(problem),
        },
        None => first_boot,
    };
    let without_network = FirstBoot { network_config: String::new(), ..first_boot.clone() };
    let fingerprint = [fingerprint(inputs, &without_network), fingerprint(inputs, &first_boot)].concat();
    let stored = draft.stored.and_then(|stack| stack.target().first_boot.get(id));
    if stored.is_none_or(|stored| stored.fingerprint != fingerprint) {
        draft.changed_first_boot.insert(id.into(), first_boot);
    }
    draft.fingerprints.insert(id.into(), fingerprint);
}

/// The first half of a fingerprint leaves the network's configuration out.
pub(crate) fn differs_only_in_network(draft: &Draft<'_>, id: &str) -> bool {
    let stored = draft.stored.and_then(|stack| stack.target().first_boot.get(id));
    let both = stored.zip(draft.fingerprints.get(id));
    both.is_some_and(|(stored, new)| stored.fingerprint.starts_with(&new[..new.len() / 2]))
}
