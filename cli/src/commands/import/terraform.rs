//! `import --terraform`: the spec that adopts what a state holds, and the commands that make Terraform forget it.

use super::{clouds, finish, store_secrets, unavailable};
use crate::arguments::ImportOptions;
use crate::client::{self, Client};
use crate::view;
use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use steading_model::cloud_host;
use steading_model::spec::Cloud;
use steading_proto::link::Pace;
use steading_proto::rpc::DescribeRequest;
use steading_spec::Environment;
use steading_terraform::{MAX_BYTES, Outcome, Region, State, Survey};

const NEXT_STEPS: &str = "
Next, in this order:
  1. Apply the spec with `steading apply`. Until that has worked, leave Terraform as it is.
  2. Run the commands below, with `tofu` for OpenTofu. They delete nothing; without them, `terraform destroy` would.
  3. Take the same resources out of the .tf files, or the next `terraform apply` makes them again.
";

pub async fn import(path: &Path, options: &ImportOptions, json: bool) -> anyhow::Result<()> {
    let state = read(path)?;
    let mut survey = Survey::of(&state, &options.stack, options.site.as_deref());
    survey.select(&options.machines).map_err(|missing| anyhow!("the state has no VM `{missing}`"))?;
    ensure!(
        options.site.is_none() || survey.regions.len() == 1,
        "--site is for a state with servers in exactly one region"
    );
    let mut remarks = Vec::new();
    let clouds = sites(&survey, options, &mut remarks)?;

    let mut client = client::connect_at(Pace::Patient).await?;
    remarks.extend(confirm(&mut client, &mut survey, &clouds, options).await?);
    let Outcome { import, secrets, taken, left, remarks: further } = survey.conclude(clouds);
    remarks.extend(further);
    show_left(&left);
    view::notices(&remarks);
    // Before the spec is printed, so that none is printed that would use another's secret.
    store_secrets(&mut client, &secrets).await?;

    let commands = taken.iter().map(|address| Ok(format!("terraform state rm {}", shlex::try_quote(address)?)));
    let commands = commands.collect::<anyhow::Result<Vec<_>>>()?;
    let left: Value = left.iter().map(|(address, reason)| json!({"address": address, "reason": reason})).collect();
    let secrets: Vec<_> = secrets.keys().collect();
    finish(
        &import,
        json.then(
            || json!({"remarks": remarks, "taken": taken, "left": left, "commands": commands, "secrets": secrets}),
        ),
    )?;
    eprintln!("{NEXT_STEPS}\n{}", commands.join("\n"));
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<State> {
    let is_piped = path == Path::new("-");
    ensure!(!is_piped || !io::stdin().is_terminal(), "pipe the state in, as from `terraform state pull`");
    ensure!(!path.is_dir(), "{} is a folder; give the terraform.tfstate in it", path.display());
    let read = || {
        let source: Box<dyn Read> = if is_piped { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        anyhow::Ok(State::read(&bytes)?)
    };
    read().with_context(|| {
        format!("cannot import {}", if is_piped { "standard input".into() } else { path.display().to_string() })
    })
}

/// By site. One whose entry of clouds.yaml is not found has no login.
fn sites(
    survey: &Survey<'_>,
    options: &ImportOptions,
    remarks: &mut Vec<String>,
) -> anyhow::Result<BTreeMap<String, Cloud>> {
    let (environment, mut sites) = (Environment::of_process(), BTreeMap::new());
    for (site, Region { name, project_id }) in &survey.regions {
        let name = if name.is_empty() { options.region.clone().unwrap_or_default() } else { name.clone() };
        let region = Region { name, project_id: project_id.clone() };
        let cloud = match &options.cloud {
            Some(entry) => clouds::log_in(entry, &region.name, &environment)?,
            None => clouds::find(&region, &environment).unwrap_or_else(|why| {
                remarks.push(format!("the cloud of site {site} is not known, so give --cloud: {why}"));
                Cloud { region: region.name, ..Default::default() }
            }),
        };
        sites.insert(site.clone(), cloud);
    }
    Ok(sites)
}

/// Has whatever answers describe the machines, and says what does not.
async fn confirm(
    client: &mut Client,
    survey: &mut Survey<'_>,
    sites: &BTreeMap<String, Cloud>,
    options: &ImportOptions,
) -> anyhow::Result<Vec<String>> {
    let machines = survey.identities();
    if machines.is_empty() {
        return Ok(Vec::new());
    }
    let all_hosts = options.hosts.is_empty() && survey.is_on_hosts();
    if all_hosts {
        // This waits for the local agent, if there can be one. The state will do without.
        client::require_host(client).await.ok();
    }
    let clouds: BTreeMap<_, _> =
        sites.iter().filter_map(|(site, cloud)| Some((site.clone(), cloud.login.clone()?))).collect();
    let (stack, hosts) = (options.stack.clone(), options.hosts.clone());
    let answer = client
        .describe(DescribeRequest { stack, hosts, all_hosts, clouds: clouds.clone(), machines })
        .await?
        .into_inner();
    let answered = clouds.keys().filter(|site| !answer.silent.contains_key(&cloud_host(&options.stack, site)));
    survey.confirm(answer.descriptions, &answered.map(String::as_str).collect::<Vec<_>>());
    Ok(answer.silent.iter().map(|(place, why)| unavailable(place, why)).collect())
}

fn show_left(left: &[(String, String)]) {
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    left.iter().for_each(|(address, reason)| by_reason.entry(reason).or_default().push(address));
    for (reason, addresses) in by_reason {
        eprintln!("Not taken ({}):", view::printable(reason));
        addresses.into_iter().for_each(|address| eprintln!("  {}", view::printable(address)));
    }
}
