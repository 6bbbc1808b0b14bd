//! Which clusters can be adopted, and with which members.

use super::{Outline, problem};
use crate::draft::Draft;
use crate::machines::Drafted;
use steading_model::spec::{Problem, cluster::Distribution};
use steading_model::target::{Handover, Object};
use steading_spec::Mistake;

/// Until it has worked, an adoption stays one whatever the spec says, so that no retry changes or bootstraps a node.
pub(super) fn is_open(draft: &Draft<'_>, cluster: &Object) -> bool {
    cluster.handover() == Handover::Adopt && draft.is_unfinished(cluster)
}

/// Whether this plan adopts the cluster.
pub(super) fn check(
    draft: &Draft<'_>,
    outline: &Outline<'_>,
    prior: Option<&Object>,
    members: &Drafted<'_>,
) -> Result<bool, Problem> {
    let name = outline.name;
    let refuse = |key, message: String, help: &str| Err(problem(name, key, Mistake::new(message).help(help)));
    let is_adopting = prior.map_or(outline.spec.adopt, |prior| is_open(draft, prior));
    let Some(Distribution::Talos(talos)) = &outline.spec.distribution else {
        if is_adopting {
            return refuse("adopt", "only a Talos cluster can be adopted".into(), "adopt its machines alone");
        }
        return Ok(false);
    };
    if is_adopting && prior.is_none() && talos.secrets.is_none() {
        let message = format!("cluster {name} cannot be adopted without its secrets");
        return refuse("talos", message, "give `secrets`, as `steading import` does");
    }
    if is_adopting && (!outline.spec.manifests.is_empty() || outline.spec.cloud_controller.is_some()) {
        let message = format!("adopting cluster {name} applies no `manifests` or `cloud_controller`");
        return refuse("adopt", message, "adopt it first, and add them then");
    }
    for (machine, id) in members {
        let (member, found) = (&machine.name, draft.stored_object(id).filter(|it| it.is_adopted()));
        let is_seated = found.and_then(Object::membership).zip(prior).is_some_and(|(seat, it)| seat.cluster == it.id);
        match (is_adopting, found) {
            (true, None) => {
                let message = format!("{member} is not adopted, so it cannot be in cluster {name} while that is");
                return refuse("adopt", message, "adopt the cluster first, and add machines then");
            }
            (true, Some(_)) if machine.secure_boot => {
                let message = format!("{member} has Secure Boot, and an upgrade would give it an unsigned Talos");
                return refuse("adopt", message, "adopt the machines alone");
            }
            (false, Some(_)) if prior.is_none() => {
                let message = format!("{member} is adopted, and making cluster {name} would set it up anew");
                return refuse("", message, "if the cluster is running, give it `adopt: true`");
            }
            (false, Some(_)) if !is_seated => {
                let message = format!("{member} is adopted, and can join cluster {name} only when that is adopted too");
                return refuse("", message, "`steading release` the stack, and import the whole cluster");
            }
            _ => {}
        }
    }
    Ok(is_adopting)
}
