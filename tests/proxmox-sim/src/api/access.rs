//! `/access`. Making users, roles and tokens was recorded; the refusals rest on the source alone.

use serde_json::{Map, Value, json};

use super::{merged, present};
use crate::access::{Access, Grant, Privileges, Token, is_built_in};
use crate::call::Call;
use crate::error::Result;
use crate::text::{self, list};

impl Call {
    /// Changes `user.cfg`. `action` begins the error, such as `create user`.
    pub fn change_access<T>(&self, action: &str, change: impl FnOnce(&mut Access) -> Result<T>) -> Result<T> {
        let mut state = self.cluster.state();
        ensure!(state.quorate(), "{action} failed: cfs-lock 'file-user_cfg' error: no quorum!");
        change(&mut state.access).map_err(|error| error.prefixed(format!("{action} failed: ")))
    }
}

fn flags(privileges: &Privileges) -> Value {
    privileges.iter().map(|privilege| (privilege.clone(), json!(1))).collect::<Map<_, _>>().into()
}

pub fn permissions(call: &Call) -> Result<Value> {
    let who = call.get("userid").unwrap_or(&call.who);
    if who != call.who {
        call.require("/access", "Sys.Audit")?;
    }
    let access = &call.cluster.state().access;
    if let Some(path) = call.get("path") {
        return Ok(json!({path: flags(&access.privileges(who, path))}));
    }
    let usual = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];
    let paths = usual.into_iter().chain(access.grants.iter().map(|grant| grant.path.as_str()));
    let granted = paths.map(|path| (path, access.privileges(who, path))).filter(|(_, held)| !held.is_empty());
    Ok(granted.map(|(path, held)| (path.to_owned(), flags(&held))).collect::<Map<_, _>>().into())
}

fn describe_token(token: &Token) -> Value {
    present(json!({"privsep": u8::from(token.separated), "expire": 0, "comment": token.comment}))
}

fn tokens_of<'a>(access: &'a Access, user: &'a str) -> impl Iterator<Item = (&'a str, Value)> {
    let of_user =
        move |(id, token): (&'a String, _)| Some((id.strip_prefix(user)?.strip_prefix('!')?, describe_token(token)));
    access.tokens.iter().filter_map(of_user)
}

fn token_list(access: &Access, user: &str) -> Vec<Value> {
    tokens_of(access, user).map(|(id, token)| merged(token, json!({"tokenid": id}))).collect()
}

fn require_user(access: &Access, user: &str) -> Result<()> {
    ensure!(access.users.contains_key(user), "no such user ('{user}')");
    Ok(())
}

pub fn users(call: &Call) -> Result<Value> {
    let sees_all = call.may("/access/groups", "User.Modify|Sys.Audit");
    let access = &call.cluster.state().access;
    let visible = access.users.iter().filter(|(user, _)| sees_all || call.who.split('!').next() == Some(user));
    let describe = |(user, comment): (&String, _)| {
        let tokens = Some(token_list(access, user)).filter(|tokens| call.flag("full") && !tokens.is_empty());
        let realm = user.rsplit('@').next();
        present(json!({
            "userid": user, "enable": 1, "expire": 0, "realm-type": realm, "comment": comment, "tokens": tokens,
        }))
    };
    Ok(visible.map(describe).collect())
}

pub fn user(call: &Call) -> Result<Value> {
    let (user, access) = (call.need("userid")?, &call.cluster.state().access);
    require_user(access, user)?;
    let tokens: Map<_, _> = tokens_of(access, user).map(|(id, token)| (id.to_owned(), token)).collect();
    let tokens = Some(tokens).filter(|tokens| !tokens.is_empty());
    Ok(present(json!({"enable": 1, "expire": 0, "groups": [], "comment": access.users[user], "tokens": tokens})))
}

pub fn add_user(call: &Call) -> Result<Value> {
    let user = call.need("userid")?;
    call.change_access("create user", |access| {
        ensure!(!access.users.contains_key(user), "user '{user}' already exists");
        access.users.insert(user.to_owned(), call.get("comment").map(str::to_owned));
        Ok(Value::Null)
    })
}

pub fn remove_user(call: &Call) -> Result<Value> {
    let user = call.need("userid")?;
    call.change_access("delete user", |access| {
        let is_other = |who: &str| who.split('!').next() != Some(user);
        access.users.remove(user);
        access.tokens.retain(|id, _| is_other(id));
        access.grants.retain(|grant| is_other(&grant.who));
        Ok(Value::Null)
    })
}

pub fn tokens(call: &Call) -> Result<Value> {
    let (user, access) = (call.need("userid")?, &call.cluster.state().access);
    require_user(access, user)?;
    Ok(token_list(access, user).into())
}

pub fn token(call: &Call) -> Result<Value> {
    let (user, name, access) = (call.need("userid")?, call.need("tokenid")?, &call.cluster.state().access);
    require_user(access, user)?;
    match access.tokens.get(&format!("{user}!{name}")) {
        Some(token) => Ok(describe_token(token)),
        None => fail!("no such token '{name}' for user '{user}'"),
    }
}

pub fn add_token(call: &Call) -> Result<Value> {
    let user = call.need("userid")?;
    let id = format!("{user}!{}", call.need("tokenid")?);
    require_user(&call.cluster.state().access, user)?;
    ensure_parameter!(!call.cluster.state().access.tokens.contains_key(&id), "tokenid", "Token already exists.");
    let (secret, comment) = (text::random_uuid(), call.get("comment"));
    // A given value comes back as the string that it was.
    let info = present(json!({"privsep": call.get("privsep").map_or(json!(1), Value::from), "comment": comment}));
    let answer = json!({"full-tokenid": id, "info": info, "value": secret});
    let token = Token { secret, separated: call.switch("privsep") != Some(false), comment: comment.map(str::to_owned) };
    call.change_access("generating token", |access| Ok(access.tokens.insert(id, token))).map(|_| answer)
}

pub fn remove_token(call: &Call) -> Result<Value> {
    token(call)?;
    let id = format!("{}!{}", call.need("userid")?, call.need("tokenid")?);
    call.change_access("deleting token", |access| {
        access.tokens.remove(&id);
        access.grants.retain(|grant| grant.who != id);
        Ok(Value::Null)
    })
}

pub fn roles(call: &Call) -> Result<Value> {
    let describe = |(role, privileges): (&String, &Privileges)| {
        let privileges = privileges.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        json!({"roleid": role, "privs": privileges, "special": u8::from(is_built_in(role))})
    };
    Ok(call.cluster.state().access.roles.iter().map(describe).collect())
}

pub fn role(call: &Call) -> Result<Value> {
    let role = call.need("roleid")?;
    call.cluster.state().access.roles.get(role).map(flags).map_or_else(|| fail!("role '{role}' does not exist"), Ok)
}

fn asked_privileges(call: &Call) -> Result<Privileges> {
    let asked: Privileges = list(call.get("privs").unwrap_or_default()).map(str::to_owned).collect();
    for privilege in &asked {
        let known = call.cluster.state().access.all_privileges.contains(privilege);
        ensure_parameter!(known, "privs", "invalid format - invalid privilege '{privilege}'\n");
    }
    Ok(asked)
}

pub fn add_role(call: &Call) -> Result<Value> {
    let (role, privileges) = (call.need("roleid")?, asked_privileges(call)?);
    let reserved = role.to_ascii_uppercase().starts_with("PVE");
    ensure_parameter!(!reserved, "roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace");
    call.change_access("create role", |access| {
        ensure!(!access.roles.contains_key(role), "role '{role}' already exists");
        access.roles.insert(role.to_owned(), privileges);
        Ok(Value::Null)
    })
}

pub fn change_role(call: &Call) -> Result<Value> {
    let (role, asked) = (call.need("roleid")?, asked_privileges(call)?);
    ensure!(!is_built_in(role), "auto-generated role '{role}' cannot be modified");
    call.change_access("update role", |access| {
        let Some(privileges) = access.roles.get_mut(role) else { fail!("role '{role}' does not exist") };
        *privileges = if call.flag("append") { &*privileges | &asked } else { asked };
        Ok(Value::Null)
    })
}

pub fn remove_role(call: &Call) -> Result<Value> {
    let role = call.need("roleid")?;
    ensure!(!is_built_in(role), "auto-generated role '{role}' cannot be deleted");
    call.change_access("delete role", |access| {
        ensure!(access.roles.remove(role).is_some(), "role '{role}' does not exist");
        access.grants.retain(|grant| grant.role != role);
        Ok(Value::Null)
    })
}

pub fn grants(call: &Call) -> Result<Value> {
    let visible = call.may("/access", "Sys.Audit");
    let describe = |Grant { path, who, role, propagate }: &Grant| {
        let kind = if who.contains('!') { "token" } else { "user" };
        json!({"path": path, "ugid": who, "roleid": role, "type": kind, "propagate": u8::from(*propagate)})
    };
    Ok(call.cluster.state().access.grants.iter().filter(|_| visible).map(describe).collect())
}

pub fn change_grants(call: &Call) -> Result<Value> {
    let (path, roles) = (call.need("path")?, call.need("roles")?);
    let holders: Vec<_> = ["users", "tokens"].iter().filter_map(|name| call.get(name)).flat_map(list).collect();
    ensure_parameter!(!holders.is_empty(), "users", "either 'users', 'groups' or 'tokens' is required.");
    call.change_access("ACL update", |access| {
        for (role, &who) in list(roles).flat_map(|role| holders.iter().map(move |who| (role, who))) {
            ensure!(access.roles.contains_key(role), "role '{role}' does not exist");
            match who.split_once('!') {
                Some((user, name)) => {
                    ensure!(access.tokens.contains_key(who), "no such token '{name}' for user '{user}'")
                }
                None => ensure!(access.users.contains_key(who), "user '{who}' does not exist"),
            }
            access.grants.retain(|old| (old.path.as_str(), old.who.as_str(), old.role.as_str()) != (path, who, role));
            if !call.flag("delete") {
                let propagate = call.switch("propagate") != Some(false);
                access.grants.push(Grant { path: path.into(), who: who.into(), role: role.into(), propagate });
            }
        }
        Ok(Value::Null)
    })
}
