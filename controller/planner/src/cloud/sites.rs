//! Which project and region each OpenStack site is, and when its login is stored anew.

use super::region;
use crate::Inputs;
use crate::describe::detail;
use crate::draft::Draft;
use crate::first_boot::fingerprint;
use std::collections::BTreeSet;
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Cloud, Target};
use steading_model::target::CloudLogin;
use steading_model::{cloud_host, cloud_of};

fn stored<'a>(draft: &Draft<'a>, site: &str) -> Option<&'a Cloud> {
    draft.stored?.target().clouds.get(site)
}

/// Keystone is found with or without its version.
fn identity_service(auth_url: &str) -> &str {
    auth_url.trim_end_matches('/').trim_end_matches("/v3")
}

/// Where the spec's login leads, as far as that is known.
fn found(draft: &Draft<'_>, site: &str, login: &CloudLogin) -> Cloud {
    let region = region(draft, &cloud_host(&draft.spec.name, site));
    Cloud {
        auth_url: login.auth_url.clone(),
        project_id: region.map(|region| region.project_id.clone()).unwrap_or_default(),
        region: region.map_or(&login.region, |region| &region.name).clone(),
        ..Default::default()
    }
}

/// Whether anything can be planned in a site of the spec.
pub(super) fn admit(draft: &mut Draft<'_>, host: &str) -> bool {
    let site = draft.world.site(host);
    let refusal = |message: String, help: &str| Problem::new("sites", site, "openstack", message).help(help);
    let problem = match stored(draft, site) {
        None if region(draft, host).is_none() => Some(refusal(
            format!("the cloud of site {site} cannot be used: {}", draft.world.why_unknown(host)),
            "it is the controller that must reach it; `openstack token issue` there tries the same login",
        )),
        None => None,
        Some(old) => {
            let new = found(draft, site, &draft.spec.clouds[site].login.clone().unwrap_or_default());
            let parts = [
                ("cloud", identity_service(&old.auth_url), identity_service(&new.auth_url)),
                ("project", &old.project_id, &new.project_id),
                ("region", &old.region, &new.region),
            ];
            parts.into_iter().find(|(_, old, new)| !new.is_empty() && old != new).map(|(what, old, new)| {
                refusal(
                    format!("site {site} has its things in the {what} {old}, and this login is for {new}"),
                    "put it back, or declare a site of another name with machines of other names",
                )
            })
        }
    };
    problem.map(|problem| draft.refuse(problem)).is_none()
}

/// Notes the logins that are new or have changed. One that did not work never replaces one that did.
pub(crate) fn want(draft: &mut Draft<'_>, inputs: &Inputs<'_>) {
    for (site, cloud) in &draft.spec.clouds {
        let (host, old) = (cloud_host(&draft.spec.name, site), stored(draft, site));
        let Some(login) = &cloud.login else { continue };
        let fingerprint = fingerprint(inputs, login);
        if old.is_some_and(|old| old.fingerprint == fingerprint || !admit(draft, &host)) {
            continue;
        }
        if region(draft, &host).is_some() {
            let cloud = Cloud { fingerprint, ..found(draft, site, login) };
            draft.new_clouds.insert(site.clone(), (cloud, login.clone()));
        } else if old.is_some() {
            draft.notice(format!("the login of site {site} has changed and could not be tried, so the old one stays"));
        }
    }
}

/// Gives the target the sites that it has anything in, and returns the changes of their logins.
pub(crate) fn settle(draft: &mut Draft<'_>, target: &mut Target) -> Vec<Change> {
    let used: BTreeSet<_> = target.objects.values().filter_map(|object| Some(cloud_of(object.place())?.1)).collect();
    draft.new_clouds.retain(|site, _| used.contains(site.as_str()));
    let mut changes = Vec::new();
    for site in used {
        let (old, new) = (stored(draft, site), draft.new_clouds.get(site).map(|(cloud, _)| cloud));
        target.clouds.extend(new.or(old).map(|cloud| (site.to_owned(), cloud.clone())));
        changes.extend(old.and(new).map(|_| Change {
            action: Action::Update.into(),
            kind: "site".into(),
            name: site.into(),
            details: vec![detail("login", "", "changed")],
            ..Default::default()
        }));
        if let Some(Cloud { auth_url, project_id, region, .. }) = new.filter(|_| old.is_none()) {
            draft.notice(format!("site {site} is region {region} of project {project_id} at {auth_url}"));
        }
    }
    changes
}
