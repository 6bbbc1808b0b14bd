//! `import`: the spec that adopts what is there already.

use crate::arguments::ImportOptions;
use crate::client::{self, Client};
use crate::view;
use anyhow::{anyhow, bail, ensure};
use serde_json::json;
use steading_model::cloud_of;
use steading_model::inventory::Description;
use steading_model::spec::Cloud;
use steading_proto::link::Pace;
use steading_proto::rpc::{DescribeRequest, Empty};
use steading_spec::Environment;
use steading_spec::import::{Import, Printed, print, tidy_name};

pub async fn import(options: &ImportOptions, json: bool) -> anyhow::Result<()> {
    let mut client = client::connect_at(Pace::Patient).await?;
    let import = gather(&mut client, options).await?;
    finish(&import, json).map(drop)
}

/// The OpenStack site that the options ask for, by name and with its login.
fn site(options: &ImportOptions) -> anyhow::Result<Option<(String, Cloud)>> {
    if options.site.is_none() && options.cloud.is_none() && options.region.is_none() {
        return Ok(None);
    }
    let mut cloud = Cloud { name: options.cloud.clone().unwrap_or_default(), ..Default::default() };
    cloud.region = options.region.clone().unwrap_or_default();
    let login = steading_spec::log_in(&cloud, &Environment::of_process()).map_err(|mistake| {
        anyhow!("{}{}", mistake.message, mistake.help.map(|help| format!("; {help}")).unwrap_or_default())
    })?;
    // The spec is to mean the same region in every shell.
    cloud.region.clone_from(&login.region);
    let named_after = [&cloud.region, &cloud.name].into_iter().find(|name| !name.is_empty());
    let name = options.site.clone().unwrap_or_else(|| tidy_name(named_after.map_or("cloud", String::as_str)));
    Ok(Some((name, Cloud { login: Some(login), ..cloud })))
}

async fn only_host(client: &mut Client) -> anyhow::Result<String> {
    let hosts: Vec<_> =
        client.list_hosts(Empty {}).await?.into_inner().hosts.into_iter().map(|host| host.name).collect();
    match &hosts[..] {
        [only] => Ok(only.clone()),
        [] => bail!("there is no host to look at; `steading token create agent` enrols one, and --cloud names a cloud"),
        several => bail!("say where to look, with --host or --cloud; the hosts are: {}", several.join(", ")),
    }
}

/// Has the hosts and the site of the options describe their machines.
async fn gather(client: &mut Client, options: &ImportOptions) -> anyhow::Result<Import> {
    let (site, mut hosts) = (site(options)?, options.hosts.clone());
    if site.is_none() || !hosts.is_empty() {
        client::require_host(client).await?;
    }
    if site.is_none() && hosts.is_empty() {
        hosts.push(only_host(client).await?);
    }
    let request = DescribeRequest {
        stack: options.stack.clone(),
        hosts,
        all_hosts: false,
        clouds: site.iter().filter_map(|(name, cloud)| Some((name.clone(), cloud.login.clone()?))).collect(),
        machines: options.machines.clone(),
    };
    let answer = client.describe(request).await?.into_inner();
    if let Some((place, why)) = answer.silent.first_key_value() {
        bail!(
            "{} is unavailable: {why}",
            cloud_of(place).map_or(format!("host {place}"), |(_, site)| format!("site {site}"))
        );
    }
    for wanted in &options.machines {
        let is_it = |it: &&Description| {
            let object = it.object();
            object.machine().is_some()
                && (object.platform_name == *wanted || object.adopted.eq_ignore_ascii_case(wanted))
        };
        let found: Vec<_> = answer.descriptions.iter().filter(is_it).collect();
        ensure!(!found.is_empty(), "there is no VM `{wanted}` there; without names, all are imported");
        if let Some(hindered) = found.iter().find(|it| !it.obstacle.is_empty()) {
            bail!("`{wanted}` cannot be adopted: {}", hindered.obstacle);
        }
    }
    let clouds = site.into_iter().collect();
    Ok(Import { stack: options.stack.clone(), descriptions: answer.descriptions, clouds, ..Default::default() })
}

/// Prints the spec, and on standard error all else.
fn finish(import: &Import, json: bool) -> anyhow::Result<Printed> {
    let printed = print(import);
    view::notices(&printed.remarks);
    let is_taken = |it: &&Description| it.object().machine().is_some() && printed.adopted.contains_key(&it.object().id);
    let machines = import.descriptions.iter().filter(is_taken).count();
    ensure!(machines > 0, "there is no machine to import");
    if json {
        view::json(&json!({"spec": printed.text, "remarks": printed.remarks}))?;
    } else {
        view::print(&printed.text)?;
    }
    eprintln!("No machine was touched. Applying this spec adopts {}.", view::count(machines, "machine"));
    Ok(printed)
}
