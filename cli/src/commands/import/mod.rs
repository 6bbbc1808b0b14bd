//! `import`: the spec that adopts what is there already.

mod clouds;
mod talos;
mod terraform;

use crate::arguments::ImportOptions;
use crate::client::{self, Client};
use crate::view;
use anyhow::{bail, ensure};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use steading_model::cloud_of;
use steading_model::inventory::Description;
use steading_model::spec::Cloud;
use steading_proto::link::Pace;
use steading_proto::rpc::{DescribeRequest, Empty, Secret};
use steading_spec::Environment;
use steading_spec::import::{Import, Printed, print, tidy_name};

pub async fn import(options: &ImportOptions, json: bool) -> anyhow::Result<()> {
    if let Some(state) = &options.terraform {
        return terraform::import(state, options, json).await;
    }
    let mut client = client::connect_at(Pace::Patient).await?;
    let mut import = gather(&mut client, options).await?;
    let remarks = match &options.talosconfig {
        Some(path) => talos::add(&mut client, &mut import, path, &options.talos_nodes).await?,
        None => Vec::new(),
    };
    finish(&import, json.then(|| json!({"remarks": remarks}))).map(drop)
}

/// The OpenStack site that the options ask for, by name and with its login.
fn site(options: &ImportOptions) -> anyhow::Result<Option<(String, Cloud)>> {
    if options.site.is_none() && options.cloud.is_none() && options.region.is_none() {
        return Ok(None);
    }
    let [entry, region] = [&options.cloud, &options.region].map(|given| given.as_deref().unwrap_or_default());
    let cloud = clouds::log_in(entry, region, &Environment::of_process())?;
    let named_after = [&cloud.region, &cloud.name].into_iter().find(|name| !name.is_empty());
    let name = options.site.clone().unwrap_or_else(|| tidy_name(named_after.map_or("cloud", String::as_str)));
    Ok(Some((name, cloud)))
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
        bail!(unavailable(place, why));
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

fn unavailable(place: &str, why: &str) -> String {
    format!(
        "{} is unavailable: {why}",
        cloud_of(place).map_or(format!("host {place}"), |(_, site)| format!("site {site}"))
    )
}

/// By name. One that is stored already must have the same value.
async fn store_secrets(client: &mut Client, secrets: &BTreeMap<String, String>) -> anyhow::Result<()> {
    for (name, value) in secrets {
        match client.set_secret(Secret { name: name.clone(), value: Some(value.clone()), never_replace: true }).await {
            Ok(_) => eprintln!("The secret `{name}` is stored."),
            Err(status) if status.code() == tonic::Code::AlreadyExists => {
                bail!(
                    "{}; if nothing needs that, run `steading secret remove {name}`, or else choose another --stack",
                    status.message()
                )
            }
            Err(status) => return Err(status.into()),
        }
    }
    Ok(())
}

/// Prints the spec, and on standard error all else. With `json`, the spec and the remarks are added to that.
fn finish(import: &Import, json: Option<Value>) -> anyhow::Result<Printed> {
    let printed = print(import);
    view::notices(&printed.remarks);
    let is_taken = |it: &&Description| it.object().machine().is_some() && printed.adopted.contains_key(&it.object().id);
    let machines = import.descriptions.iter().filter(is_taken).count();
    ensure!(machines > 0, "there is no machine to import");
    if let Some(mut json) = json {
        let earlier = json["remarks"].as_array().into_iter().flatten().cloned();
        json["remarks"] = earlier.chain(printed.remarks.iter().map(|remark| json!(remark))).collect();
        json["spec"] = json!(printed.text);
        view::json(&json)?;
    } else {
        view::print(&printed.text)?;
    }
    eprintln!("No machine was touched. Applying this spec adopts {}.", view::count(machines, "machine"));
    Ok(printed)
}
