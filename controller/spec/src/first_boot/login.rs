//! The account that Steading logs in to, and what the user's cloud-config may not do to it.

use crate::report::Mistake;
use crate::{value, yaml};
use steading_model::spec::Value;

const ROOT: &str = "root";

/// `user` renames the image's default account, which so keeps a shell and groups that exist there. cloud-init
/// creates that account whatever `users` lists, and gives it the top-level `ssh_authorized_keys`.
pub fn config(user: &str) -> Value {
    let name = ("name", value::text(user));
    if user == ROOT {
        value::map([("user", value::map([name])), ("disable_root", value::literal(false))])
    } else {
        value::map([("user", value::map([name, ("sudo", value::text("ALL=(ALL) NOPASSWD:ALL"))]))])
    }
}

/// Refuses cloud-config that would lock Steading out, with the key at fault.
pub fn check(config: &Value, user: &str) -> Result<(), (&'static str, Mistake)> {
    let get = |key| value::get(config, key);
    let name = get("user").and_then(|given| if value::is_map(given) { value::get(given, "name") } else { Some(given) });
    if name.is_some_and(|name| value::as_str(name).is_some_and(|name| name != user) && !value::is_null(name)) {
        let mistake = Mistake::new(format!("the cloud-config's `user` would replace the login user `{user}`"));
        return Err(("user", mistake.help("set the machine's own `user`, or add accounts under `users`")));
    }
    let is_off = |flag| value::as_str(flag).is_some_and(|flag| flag == "0" || yaml::boolean(flag) == Some(false));
    if user == ROOT && get("disable_root").is_some_and(|flag| !is_off(flag)) {
        let mistake = Mistake::new("`disable_root` would lock out the login user `root`");
        return Err(("disable_root", mistake.help("remove it, or give the machine another `user`")));
    }
    let lists_all_needed = |modules| {
        let names = value::items(modules).iter().filter_map(|module| value::as_str(value::items(module).first()?));
        let names: Vec<_> = names.map(|name| name.trim_start_matches("cc_").replace('-', "_")).collect();
        ["users_groups", "ssh"].iter().all(|needed| names.iter().any(|name| name == needed))
    };
    if get("cloud_init_modules").is_some_and(|modules| !lists_all_needed(modules)) {
        let mistake = Mistake::new("these `cloud_init_modules` would not make the login user or install its keys");
        return Err(("cloud_init_modules", mistake.help("list `users_groups` and `ssh`")));
    }
    Ok(())
}
