//! The Kubernetes objects that a cluster is given.

use super::{Outline, origin, problem};
use crate::describe::detail;
use steading_model::spec::Problem;
use steading_model::state::Detail;
use steading_model::target::{ClusterData, Manifest};
use steading_spec::first_boot::as_written;
use steading_spec::manifests;

pub(super) fn render(outline: &Outline<'_>) -> Result<Vec<Manifest>, Vec<Problem>> {
    let &Outline { name, spec, renderer, .. } = outline;
    let (mut all, mut problems) = (Vec::new(), Vec::new());
    for content in &spec.manifests {
        let checked = renderer.content(content, None).and_then(|filled| match manifests::check(&filled.text) {
            Err(mistake) if !filled.has_stand_ins => Err(as_written(mistake.within(renderer.title(content)))),
            _ => Ok(filled.text),
        });
        match checked {
            Ok(yaml) => all.push(Manifest { origin: origin(content).into(), yaml }),
            Err(mistake) => problems.push(problem(name, &content.key, mistake)),
        }
    }
    if problems.is_empty() { Ok(all) } else { Err(problems) }
}

/// Manifests may hold secrets, so only their names are shown.
pub(super) fn diff(stored: Option<&ClusterData>, new: &ClusterData, mut notice: impl FnMut(String)) -> Vec<Detail> {
    let old = stored.map_or(&[][..], |stored| &stored.manifests);
    let mut details = Vec::new();
    for manifest in new.manifests.iter().filter(|new| old.iter().all(|old| old.yaml != new.yaml)) {
        let key = format!("manifest {}", manifest.origin);
        details.push(match old.iter().any(|old| old.origin == manifest.origin) {
            true => detail(key, "applied", "changed, and applied again"),
            false => detail(key, "", "applied"),
        });
    }
    for gone in
        old.iter().filter(|old| new.manifests.iter().all(|new| new.origin != old.origin && new.yaml != old.yaml))
    {
        details.push(detail(format!("manifest {}", gone.origin), "applied", ""));
        notice(format!("the objects of manifest {} stay in the cluster; `kubectl delete` removes them", gone.origin));
    }
    details
}
