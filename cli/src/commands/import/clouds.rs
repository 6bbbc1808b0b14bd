//! The entry of clouds.yaml with which to look at a region.

use anyhow::{anyhow, bail};
use steading_model::spec::Cloud;
use steading_spec::{Environment, Mistake};
use steading_terraform::Region;

fn explained(Mistake { message, help }: Mistake) -> anyhow::Error {
    anyhow!("{message}{}", help.map(|help| format!("; {help}")).unwrap_or_default())
}

/// With its login. An empty name or region is left to the environment.
pub fn log_in(name: &str, region: &str, environment: &Environment) -> anyhow::Result<Cloud> {
    let cloud = Cloud { name: name.into(), region: region.into(), login: None };
    let login = steading_spec::log_in(&cloud, environment).map_err(explained)?;
    // The spec is to mean the same region in every shell.
    Ok(Cloud { region: login.region.clone(), login: Some(login), ..cloud })
}

/// A state does not hold its provider's settings, so the entry is told by its project or its region. No cloud is asked.
pub fn find(region: &Region, environment: &Environment) -> anyhow::Result<Cloud> {
    let variable = |name: &str| environment.variables.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let names = steading_spec::cloud_names(environment).map_err(explained)?;
    let chosen = variable("OS_CLOUD").or(variable("OS_AUTH_URL").map(|_| ""));
    if names.len() <= 1 && chosen.is_none() {
        return log_in(names.first().map_or("", String::as_str), &region.name, environment);
    }
    let entries = chosen.into_iter().chain(names.iter().map(String::as_str).filter(|name| Some(*name) != chosen));
    let project =
        |cloud: &Cloud| cloud.login.iter().flat_map(|it| &it.project).map(|it| it.id.clone()).collect::<String>();
    let mut clouds: Vec<_> = entries.filter_map(|name| log_in(name, &region.name, environment).ok()).collect();
    clouds.retain(|it| region.project_id.is_empty() || ["", &region.project_id].contains(&project(it).as_str()));

    let has_project = |it: &Cloud| !region.project_id.is_empty() && project(it) == region.project_id;
    let is_chosen = |it: &Cloud| Some(it.name.as_str()) == chosen;
    let has_region = |it: &Cloud| log_in(&it.name, "", environment).is_ok_and(|own| own.region == region.name);
    for narrower in [&has_project as &dyn Fn(&Cloud) -> bool, &is_chosen, &has_region] {
        if clouds.iter().any(narrower) {
            clouds.retain(narrower);
        }
    }
    match &clouds[..] {
        [only] => Ok(only.clone()),
        [] => bail!("no usable entry of clouds.yaml is for its project and region"),
        several => {
            bail!("it could be any of {}", several.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_told_by_its_project_then_by_the_environment_and_then_by_its_region() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |name: &str, region: &str, project: &str| {
            format!(
                "  {name}: {{region_name: {region}, auth: {{auth_url: 'http://127.0.0.1:1', username: u, password: p, {project}}}}}\n"
            )
        };
        let entries =
            [entry("a", "N", "project_id: p1"), entry("b", "N", "project_name: b"), entry("c", "S", "project_name: c")];
        std::fs::write(folder.path().join("clouds.yaml"), format!("clouds:\n{}", entries.concat())).unwrap();
        let found = |name: &str, project_id: &str, chosen: &str| {
            let environment =
                Environment { variables: [("OS_CLOUD".into(), chosen.into())].into(), folder: folder.path().into() };
            let cloud = find(&Region { name: name.into(), project_id: project_id.into() }, &environment);
            cloud.map_or_else(|error| error.to_string(), |cloud| format!("{} {}", cloud.name, cloud.region))
        };
        assert_eq!(found("S", "p1", "c"), "a S");
        assert_eq!(found("N", "p2", "c"), "c N");
        assert_eq!(found("N", "p2", "a"), "b N");
        assert_eq!(found("N", "", ""), "it could be any of a, b");
    }
}
