//! The Secret from which OpenStack's cloud controller manager reads how to reach each region of a cluster.

use crate::draft::Draft;
use crate::kubernetes::{Outline, members, problem, reach};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::cloud_host;
use steading_model::spec::{CloudController, Content, Problem};
use steading_model::target::{CloudLogin, Manifest, cloud_login::Named};
use steading_spec::Mistake;
use steading_spec::first_boot::as_written;

/// Where the manager's published manifests mount the Secret.
const MOUNT: &str = "/etc/config";

struct Region<'r> {
    site: &'r str,
    name: &'r str,
    project_id: &'r str,
    login: &'r CloudLogin,
    /// The networks on which its members have their public addresses.
    public_networks: BTreeSet<&'r str>,
}

/// An OpenStack site's region and project, which are known even while it does not answer.
pub(super) fn identity<'a>(draft: &Draft<'a>, site: &str) -> Option<(&'a str, &'a str)> {
    let stored = draft.stored.and_then(|stack| stack.target().clouds.get(site));
    stored.map(|cloud| (&*cloud.region, &*cloud.project_id)).or_else(|| {
        let region = draft.world.inventory(&cloud_host(&draft.spec.name, site))?.region.as_ref()?;
        Some((&*region.name, &*region.project_id))
    })
}

/// The first control plane's comes first.
fn regions<'a>(draft: &Draft<'a>, outline: &Outline<'_>) -> Result<Vec<Region<'a>>, Mistake> {
    let spec = draft.spec;
    let mut members = members(spec, outline.spec);
    members.sort_by_key(|machine| !outline.spec.control_plane.contains(&machine.name));
    let mut regions: Vec<Region<'a>> = Vec::new();
    for machine in members {
        let Some((site, cloud)) = machine.site.as_ref().and_then(|site| spec.clouds.get_key_value(site)) else {
            continue;
        };
        let before = machine.nics.iter().take(reach::peer_nic(spec, machine));
        let public = before.filter_map(|nic| Some(spec.networks.get(&nic.network)?.device.as_str()));
        if let Some(region) = regions.iter_mut().find(|region| region.site == site) {
            region.public_networks.extend(public);
            continue;
        }
        let known = identity(draft, site).zip(cloud.login.as_ref());
        let ((name, project_id), login) =
            known.ok_or_else(|| Mistake::new(format!("site {site} has yet to answer")))?;
        regions.push(Region { site, name, project_id, login, public_networks: public.collect() });
    }
    if regions.is_empty() {
        return Err(Mistake::new("no member of the cluster is in an OpenStack site").help("remove `cloud_controller`"));
    }
    Ok(regions)
}

/// It has `site-SITE.conf` for each region, and the first of them as `cloud.conf` too.
pub(super) fn secret(draft: &Draft<'_>, outline: &Outline<'_>, account: &CloudController) -> Result<Manifest, Problem> {
    let regions = regions(draft, outline).map_err(|mistake| problem(outline.name, "cloud_controller", mistake))?;
    let read = |key: &'static str, content: &Option<Content>| {
        let Some(content) = content else { return Ok(None) };
        let filled = outline.renderer.content(content, None);
        let filled = filled.map_err(|mistake| problem(outline.name, &content.key, as_written(mistake)))?;
        Ok(Some((key, filled.text.trim_end_matches(['\r', '\n']).to_owned())))
    };
    let credentials = [
        read("username", &account.username)?,
        read("password", &account.password)?,
        read("application-credential-id", &account.application_credential_id)?,
        read("application-credential-secret", &account.application_credential_secret)?,
    ];
    let credentials: Vec<_> = credentials.into_iter().flatten().collect();

    let mut files = BTreeMap::new();
    for region in &regions {
        let config = BASE64_STANDARD.encode(config(region, &credentials, account.username.is_some()));
        files.entry("cloud.conf".into()).or_insert_with(|| config.clone());
        files.insert(format!("site-{}.conf", region.site), config);
        if !region.login.ca_certificates.is_empty() {
            files.insert(ca_file(region), BASE64_STANDARD.encode(&region.login.ca_certificates));
        }
    }
    let secret = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "cloud-config", "namespace": "kube-system"},
        "data": files,
    });
    Ok(Manifest { origin: "cloud_controller".into(), yaml: secret.to_string() })
}

fn ca_file(region: &Region<'_>) -> String {
    format!("site-{}.pem", region.site)
}

fn config(region: &Region<'_>, credentials: &[(&str, String)], has_scope: bool) -> String {
    let login = region.login;
    let mut text = String::from("[Global]\n");
    text += &line("auth-url", &login.auth_url);
    text += &line("region", region.name);
    text.extend(credentials.iter().map(|(key, value)| line(key, value)));
    if has_scope {
        text += &line("tenant-id", region.project_id);
        text += &match &login.user_domain {
            Some(Named { id, .. }) if !id.is_empty() => line("user-domain-id", id),
            Some(Named { name, .. }) if !name.is_empty() => line("user-domain-name", name),
            _ => line("user-domain-id", "default"),
        };
    }
    if !login.ca_certificates.is_empty() {
        text += &line("ca-file", &format!("{MOUNT}/{}", ca_file(region)));
    }
    if login.insecure {
        text += &line("tls-insecure", "true");
    }
    if !region.public_networks.is_empty() {
        text += "\n[Networking]\n";
        text.extend(region.public_networks.iter().map(|network| line("public-network-name", network)));
    }
    text
}

/// In Git's config syntax, where an unquoted `#` or `;` would begin a comment.
fn line(key: &str, value: &str) -> String {
    format!("{key} = \"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
