//! Secrets, identities and logins.

use super::prompt::read_secret;
use crate::arguments::{IdentityCommand, SecretCommand, TokenRole};
use crate::home::Home;
use crate::local::Local;
use crate::{client, view};
use anyhow::ensure;
use serde_json::{Value, json};
use steading_proto::identity::{CREDENTIALS, Identity, Role, controller_set};
use steading_proto::keyring;
use steading_proto::rpc::{Credentials, Empty, EnrolRequest, Secret, Text, Token};

fn lines(names: &[String]) -> String {
    names.iter().map(|name| format!("{name}\n")).collect()
}

pub async fn secret(command: SecretCommand, json: bool) -> anyhow::Result<()> {
    let secret = match command {
        SecretCommand::Set { name } => {
            Secret { value: Some(read_secret(&format!("Value of {name}"))?), name, never_replace: false }
        }
        SecretCommand::Remove { name } => Secret { name, ..Default::default() },
        SecretCommand::List => {
            let listed = client::connect().await?.list_secrets(Empty {}).await?.into_inner();
            return view::listing(json!({"secrets": listed.names}), &lines(&listed.names), listed.stale, json);
        }
    };
    client::connect_for(secret.value.as_ref().map_or(0, String::len)).await?.set_secret(secret).await?;
    Ok(())
}

/// A token for another computer.
pub async fn invite(role: Role) -> anyhow::Result<String> {
    ensure!(
        Home::find()?.context().exists(),
        "the local controller listens only on loopback, so nobody else could use a token; `steading controller init` makes it one that they can reach"
    );
    Ok(client::connect().await?.invite(Text { text: role.as_str().into() }).await?.into_inner().to_string())
}

pub async fn create_token(role: TokenRole) -> anyhow::Result<()> {
    let role = match role {
        TokenRole::Agent => Role::Agent,
        TokenRole::Controller => Role::Controller,
        TokenRole::Admin => Role::Admin,
        TokenRole::Viewer => Role::Viewer,
    };
    view::print(&format!("{}\n", invite(role).await?))
}

pub async fn login(token: &str, name: Option<String>) -> anyhow::Result<()> {
    let (home, token) = (Home::find()?, Token::from_argument(token, &[Role::Admin, Role::Viewer])?);
    home.check_login_is_free(Some(&controller_set(&token.ca_certificate)))?;
    let earlier: Option<Credentials> = CREDENTIALS.read(&home.context())?;
    let known = earlier.as_ref().and_then(|earlier| Identity::of_certificate(&earlier.certificate));
    let (name, role) = (name.or(known.map(|known| known.name)).unwrap_or_else(client::user_name), token.role.clone());
    let (credentials, _) =
        keyring::enrol(token, earlier, EnrolRequest { name: name.clone(), ..Default::default() }).await?;
    home.log_in(&credentials)?;
    eprintln!("Logged in as {role}/{name}.");
    if Local::new(&home).exists() {
        view::notices(&[format!(
            "the local controller keeps its own stacks, and is used again if you move {} away",
            home.context().display()
        )]);
    }
    Ok(())
}

pub fn context(json: bool) -> anyhow::Result<()> {
    let home = Home::find()?;
    let Some(credentials) = CREDENTIALS.read::<Credentials>(&home.context())? else {
        let text = format!("Commands use the local controller, in {}.\n", home.local().display());
        return view::listing(json!({"local": true}), &text, false, json);
    };
    let identity =
        Identity::of_certificate(&credentials.certificate).map(|identity| identity.to_string()).unwrap_or_default();
    let (expires, file) =
        (view::runs::time(credentials.expires).unwrap_or_default(), home.context().display().to_string());
    let text = format!(
        "identity     {identity}\ncontrollers  {}\nexpires      {expires}, unless used before\nfile         {file}\n",
        credentials.controllers.join(", ")
    );
    view::listing(
        json!({"local": false, "identity": identity, "controllers": credentials.controllers, "expires": expires, "file": file}),
        &text,
        false,
        json,
    )
}

pub async fn identity(command: IdentityCommand, json: bool) -> anyhow::Result<()> {
    let mut client = client::connect().await?;
    match command {
        IdentityCommand::Revoke { identity } => Ok(client.revoke(Text { text: identity }).await.map(drop)?),
        IdentityCommand::List => {
            let listed = client.list_identities(Empty {}).await?.into_inner();
            let identities = listed
                .names
                .iter()
                .filter_map(|identity| identity.split_once('/'))
                .map(|(role, name)| json!({"role": role, "name": name}));
            view::listing(
                json!({"identities": identities.collect::<Value>()}),
                &lines(&listed.names),
                listed.stale,
                json,
            )
        }
    }
}

pub async fn stop_local() -> anyhow::Result<()> {
    let stopped = Local::new(&Home::find()?).stop().await?;
    eprintln!(
        "{}",
        if stopped {
            "Stopped the local controller and agent. Machines keep running."
        } else {
            "Nothing local is running."
        }
    );
    Ok(())
}
