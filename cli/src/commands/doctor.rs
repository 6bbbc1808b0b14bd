//! `steading doctor`.

use crate::exit::Exit;
use crate::home::Home;
use crate::{client, view};
use console::style;
use serde_json::{Value, json};
use steading_model::inventory::{Finding, Severity};
use steading_proto::identity::CREDENTIALS;
use steading_proto::link::checkup;
use steading_proto::rpc::{Credentials, Empty};

pub async fn doctor(json: bool) -> anyhow::Result<Exit> {
    let connected = client::connect().await;
    // After connecting, which renews a certificate that is due.
    let mut findings = examine_login().await?;
    match connected {
        Ok(mut client) => {
            let agentless = client::require_host(&mut client).await.err().map(|error| {
                Finding::new(Severity::Notice, format!("{error:#}"), "only OpenStack sites work without an agent")
            });
            findings.extend(client.diagnose(Empty {}).await?.into_inner().findings.into_iter().chain(agentless));
        }
        Err(_) if has_fault(&findings) => {}
        Err(error) => findings.push(Finding::new(
            Severity::Fault,
            format!("{error:#}"),
            "without a controller, only `steading-agent doctor` can check a host",
        )),
    }
    if std::process::Command::new("ssh").arg("-V").output().is_err() {
        findings.push(Finding::new(
            Severity::Notice,
            "`steading ssh` needs an ssh program here",
            "`apt install openssh-client`",
        ));
    }
    if json {
        let findings = findings.iter().map(
            |found| json!({"severity": found.severity().to_string(), "message": found.message, "help": found.help}),
        );
        view::json(&json!({"findings": findings.collect::<Value>()}))?;
    } else {
        view::print(&findings.iter().map(finding_text).collect::<String>())?;
    }
    Ok(if has_fault(&findings) { Exit::Error } else { Exit::Done })
}

fn has_fault(findings: &[Finding]) -> bool {
    findings.iter().any(|found| found.severity() == Severity::Fault)
}

/// The local controller needs none.
async fn examine_login() -> anyhow::Result<Vec<Finding>> {
    let Ok(Some(credentials)) = CREDENTIALS.read::<Credentials>(&Home::find()?.context()) else {
        return Ok(Vec::new());
    };
    let certificate = checkup::certificate(&credentials).map(|found| checkup::about("your login", found));
    Ok(certificate.into_iter().chain(checkup::controllers(&credentials).await).collect())
}

fn finding_text(finding: &Finding) -> String {
    let word = style(format!("{:7}", finding.severity()));
    let word = match finding.severity() {
        Severity::Ok => word.green(),
        Severity::Notice => word.yellow(),
        Severity::Fault => word.red().bold(),
    };
    let help = if finding.help.is_empty() { String::new() } else { format!("{:8}{}\n", "", finding.help) };
    format!("{word} {}\n{}", view::printable(&finding.message), view::printable(&help))
}
