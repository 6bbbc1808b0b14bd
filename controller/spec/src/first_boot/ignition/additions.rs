//! What cloud-init would be told of a machine, in Ignition's terms. Whatever the user's config has itself wins.

use crate::report::Mistake;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};

/// These have all rights in the images that use Ignition.
const ADMINISTRATORS: [&str; 2] = ["core", "root"];

pub struct File {
    pub path: String,
    pub mode: u32,
    pub text: String,
}

pub fn add(
    mut config: Json,
    hostname: &str,
    (user, keys): (&str, &[String]),
    more: Vec<File>,
) -> Result<String, Mistake> {
    let users = list(&mut config, &["passwd", "users"])?;
    let place = users.iter().position(|it| it["name"] == user).unwrap_or_else(|| {
        users.push(json!({"name": user}));
        users.len() - 1
    });
    // Ignition refuses a key or a path that is there twice.
    let authorized = list(&mut users[place], &["sshAuthorizedKeys"])?;
    for key in keys {
        if !authorized.contains(&json!(key)) {
            authorized.push(json!(key));
        }
    }

    let name = File { path: "/etc/hostname".into(), mode: 0o644, text: format!("{hostname}\n") };
    let sudo = (!ADMINISTRATORS.contains(&user)).then(|| File {
        path: "/etc/sudoers.d/steading".into(),
        mode: 0o440,
        text: format!("\"{user}\" ALL=(ALL) NOPASSWD:ALL\n"),
    });
    for File { path, mode, text } in [name].into_iter().chain(sudo).chain(more) {
        let lists = ["files", "links", "directories"].map(|kind| config["storage"][kind].as_array());
        if !lists.into_iter().flatten().flatten().any(|node| node["path"] == path) {
            let source = format!("data:;base64,{}", BASE64_STANDARD.encode(text));
            let file = json!({"path": path, "mode": mode, "overwrite": true, "contents": {"source": source}});
            list(&mut config, &["storage", "files"])?.push(file);
        }
    }
    Ok(format!("{config}\n"))
}

/// Makes whatever part of the path is missing.
fn list<'j>(json: &'j mut Json, path: &[&str]) -> Result<&'j mut Vec<Json>, Mistake> {
    let mistake = || Mistake::new(format!("`{}` must be a list", path.join(".")));
    let found =
        path.iter().try_fold(json, |parent, key| (parent.is_object() || parent.is_null()).then(|| &mut parent[key]));
    let found = found.ok_or_else(mistake)?;
    if found.is_null() {
        *found = json!([]);
    }
    found.as_array_mut().ok_or_else(mistake)
}
