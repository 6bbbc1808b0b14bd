//! What cloud-init says of a first boot, whether it is read over SSH or by the guest agent.

use serde::Deserialize;
use std::collections::BTreeSet;
use steading_model::target::FirstBootResult;

/// cloud-init writes this file, which anyone may read, as its last act at every boot.
pub const RESULT_FILE: &str = "/run/cloud-init/result.json";

pub fn parse(result_file: &[u8]) -> serde_json::Result<FirstBootResult> {
    #[derive(Deserialize)]
    struct ResultFile {
        v1: Summary,
    }
    #[derive(Deserialize)]
    struct Summary {
        errors: Vec<String>,
    }

    let errors = serde_json::from_slice::<ResultFile>(result_file)?.v1.errors;
    Ok(FirstBootResult { errors: if errors.is_empty() { String::new() } else { summarise(&errors) } })
}

/// Names the modules alone. The rest of an error can quote first-boot data, and this text is stored unsealed.
fn summarise(errors: &[String]) -> String {
    let is_module = |name: &&str| {
        name.len() <= 40 && name.chars().all(|letter| letter.is_ascii_lowercase() || "-_".contains(letter))
    };
    let module =
        |error: &'_ String| Some(error.strip_prefix("('")?.split('\'').next().filter(is_module)?.replace('-', "_"));
    let modules: BTreeSet<_> = errors
        .iter()
        .filter_map(module)
        .map(|name| if name == "scripts_user" { "runcmd or a script".into() } else { name })
        .collect();
    if modules.is_empty() { "errors".into() } else { format!("errors in {}", Vec::from_iter(modules).join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_names_modules_and_quotes_nothing() {
        let errors =
            ["('scripts-user', RuntimeError('hunter2'))", "('write_files', OSError())", "hunter2"].map(String::from);
        assert_eq!(summarise(&errors), "errors in runcmd or a script, write_files");
        assert_eq!(summarise(&errors[2..]), "errors");
    }
}
