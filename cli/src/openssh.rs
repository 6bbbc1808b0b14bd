//! The options with which OpenSSH reaches a machine through its agent's link, and trusts only the recorded host key.

use crate::home::Home;
use anyhow::{Context, ensure};
use std::ffi::OsStr;
use std::path::Path;
use steading_proto::rpc::SshLogin;

/// A name and its value, which is quoted alike for `-o` and for a configuration file.
pub type Options = Vec<(&'static str, String)>;

/// `STACK.NAME`. A slash would make scp take it for a path.
pub fn alias(login: &SshLogin) -> String {
    login.machine.replace('/', ".")
}

pub fn known_host(login: &SshLogin) -> String {
    format!("{} {}\n", alias(login), login.host_key)
}

pub fn options(login: &SshLogin, key: &Path, known_hosts: &Path) -> anyhow::Result<Options> {
    let mut options = vec![
        ("HostName", alias(login)),
        ("User", quoted(&login.user)),
        ("ProxyCommand", proxy_command(&login.machine)?),
        ("HostKeyAlias", alias(login)),
        ("UserKnownHostsFile", file(known_hosts)?),
        ("GlobalKnownHostsFile", "/dev/null".into()),
        ("StrictHostKeyChecking", "yes".into()),
        ("UpdateHostKeys", "no".into()),
        ("CanonicalizeHostname", "no".into()),
    ];
    if !login.private_key.is_empty() {
        options.extend([("IdentityFile", file(key)?), ("IdentitiesOnly", "yes".into())]);
    }
    Ok(options)
}

/// It names this program and its folders in full, as whatever runs ssh may have another `PATH` and environment.
fn proxy_command(machine: &str) -> anyhow::Result<String> {
    let mut words = vec!["env".to_owned()];
    for (variable, folder) in Home::find()?.variables() {
        words.push(format!("{variable}={}", one_line(folder.as_os_str())?));
    }
    words.extend([one_line(std::env::current_exe()?.as_os_str())?, "proxy", machine, "22"].map(String::from));
    Ok(shlex::try_join(words.iter().map(String::as_str))?.replace('%', "%%"))
}

fn one_line(path: &OsStr) -> anyhow::Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("ssh cannot be told of the path {path:?}, which is not one line of text"))
}

fn file(path: &Path) -> anyhow::Result<String> {
    let path = one_line(path.as_os_str())?;
    ensure!(!path.contains("${"), "ssh cannot be told of the path {path}, as it takes `${{` for a variable");
    Ok(quoted(&path.replace('%', "%%")))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_quoted_or_else_refused() {
        assert_eq!(file(Path::new(r#"/a "b"\50%"#)).unwrap(), r#""/a \"b\"\\50%%""#);
        assert!(["/a\nProxyCommand b", "/${HOME}"].iter().all(|path| file(Path::new(path)).is_err()));
    }
}
