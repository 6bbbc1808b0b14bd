//! The installer's files, held against each other and against the time.

use super::super::{Outline, members, problem};
use crate::draft::Draft;
use steading_model::spec::{self, Problem};
use steading_model::target::Role;
use steading_spec::Mistake;
use steading_spec::okd::{Expiry, Ignition, Kubeconfig};

/// The certificates last a day, and the cluster begins to rotate them some hours before its end.
const ADVISED_MARGIN_SECONDS: i64 = 12 * 3600;
const RENEWAL: &str = "run `openshift-install create ignition-configs` in a new folder, and use all of its files";

/// With its text. None if it is a secret that only a controller knows.
pub(super) fn kubeconfig(outline: &Outline<'_>, spec: &spec::Okd) -> Result<Option<(String, Kubeconfig)>, Problem> {
    let content = spec.kubeconfig.clone().unwrap_or_default();
    let read = outline.renderer.content(&content, None).and_then(|filled| {
        if filled.has_stand_ins {
            return Ok(None);
        }
        let parsed = Kubeconfig::parse(&filled.text).map_err(|it| it.within(outline.renderer.title(&content)))?;
        Ok(Some((filled.text, parsed)))
    });
    read.map_err(|mistake: Mistake| problem(outline.name, "okd.kubeconfig", mistake))
}

/// A config that cannot be rendered is reported with the first-boot data.
fn ignition(outline: &Outline<'_>, machine: &spec::Machine) -> Option<Ignition> {
    Some(Ignition::parse(&outline.renderer.content(machine.ignition.as_ref()?, Some(machine)).ok()?.text))
}

pub(super) fn expiry(outline: &Outline<'_>, machine: &spec::Machine) -> Option<Expiry> {
    ignition(outline, machine)?.expiry()
}

/// For a machine that the plan makes.
pub(super) fn check_age(
    draft: &mut Draft<'_>,
    outline: &Outline<'_>,
    machine: &spec::Machine,
    now: i64,
) -> Option<Problem> {
    let (expiry, name) = (expiry(outline, machine)?, &machine.name);
    if expiry.time > now {
        if expiry.time - now < ADVISED_MARGIN_SECONDS {
            draft.notice(format!(
                "the Ignition config of {name} expires at {expiry}, which may be too soon for an install; if it fails, {RENEWAL}"
            ));
        }
        return None;
    }
    let help = match machine.role {
        None => RENEWAL,
        Some(_) => {
            "the cluster has a current one: `oc extract -n openshift-machine-api secret/worker-user-data-managed`, or `master-...`"
        }
    };
    let message = format!("{name} cannot be made: its Ignition config expired at {expiry}");
    Some(Problem::new("machines", name, "ignition", message).help(help))
}

/// That each member fetches its config from this cluster, and the one for its role.
pub(super) fn check_pointers(outline: &Outline<'_>, kubeconfig: &Kubeconfig) -> Vec<Problem> {
    let check = |machine: &spec::Machine| {
        let config = ignition(outline, machine)?;
        let ((host, pool), name) = (config.points_to()?, &machine.name);
        let is_foreign = host.strip_prefix("api-int.").is_some_and(|it| !it.eq_ignore_ascii_case(&kubeconfig.domain));
        let message = match (machine.role(), pool) {
            _ if is_foreign => format!("{name} would join {host}, but the kubeconfig is for {}", kubeconfig.domain),
            (Role::ControlPlane, "worker") | (Role::Worker, "master") => {
                format!("{name} is a {}, but has the config of a {pool}", machine.role())
            }
            _ => return None,
        };
        let help = "give control planes the master.ign, and workers the worker.ign, from the kubeconfig's folder";
        Some(Problem::new("machines", name, "ignition", message).help(help))
    };
    members(outline.stack, outline.spec).into_iter().filter_map(check).collect()
}
