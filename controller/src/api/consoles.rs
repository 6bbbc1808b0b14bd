//! What a failure report shows of the console of a machine with Ignition.
//!
//! An Ignition that fails prints its whole config. The log may begin in the middle of that, and other output may break
//! its lines anywhere, so from there on only lines that are known to be errors are kept.

const DUMP: &str = "Full config:";
const ERRORS: [&str; 4] = ["CRITICAL", "Ignition failed", "Ignition has failed", "Failed to start"];
const WITHHELD: &str = "(Ignition's config is withheld; `steading machine log` shows all)";

/// The last `count` lines that give nothing of the config away.
pub fn without_config(log: &str, count: usize) -> String {
    let lines: Vec<_> = log.lines().collect();
    let first = lines.iter().position(|line| line.contains(DUMP) || has_json_key(line));
    let clear = first.map_or(lines.len(), |first| if lines[first].contains(DUMP) { first } else { 0 });
    let (before, after) = lines.split_at(clear);
    let is_error = |line: &&&str| ERRORS.iter().any(|words| line.contains(words)) && !has_json_key(line);
    let kept: Vec<_> = before.iter().chain(after.iter().filter(is_error)).collect();
    let shown = kept[kept.len().saturating_sub(count)..].iter().map(|line| without_credentials(line));
    shown.chain(first.map(|_| WITHHELD.into())).collect::<Vec<_>>().join("\n")
}

/// Errors have quoted words before colons too, but then go on in prose.
fn has_json_key(line: &str) -> bool {
    line.split("\":").skip(1).map(str::trim_start).any(|value| {
        value.starts_with(['"', '{', '[']) || value.trim_end_matches(',').parse::<serde_json::Value>().is_ok()
    })
}

/// Ignition names the URLs that it fetches, and the arguments of `useradd`.
fn without_credentials(line: &str) -> String {
    let previous = [""].into_iter().chain(line.split(' '));
    let words = previous.zip(line.split(' ')).map(|(previous, word)| {
        match (word.split_once("data:").filter(|(_, data)| !data.is_empty()), word.split_once("://")) {
            _ if previous.trim_matches(['"', '\\']) == "--password" => "…".into(),
            (Some((before, _)), _) => format!("{before}data:…"),
            (_, Some((scheme, rest))) => {
                let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
                format!("{scheme}://{}/…", authority.rsplit('@').next().unwrap_or_default())
            }
            _ => word.to_owned(),
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = r#"[ 3.1] ignition[70]: INFO     : Stage: files
[ 3.2] ignition[70]: files failed
[ 3.2] ignition[70]: Full config:
[ 3.2] ignition[70]: {
[ 3.2] ignition[70]:   "kernelArguments": [
[ 3.2] ignition[70]:     "swordfish"
[ 3.2] ignition[70]:   ],
[ 3.2] ignition[70]:   "source": "data:,swo[ 3.3] random: crng init done
swordfish",
[ 3.2] ignition[70]:   "contents": "echo Failed to start swordfish"
[ 3.2] ignition[70]: }
[ 3.4] ignition[70]: CRITICAL : Ignition failed: creating user "ann": exit status 6
[FAILED] Failed to start Ignition (files)."#;

    #[test]
    fn the_config_is_withheld_wherever_the_log_begins_and_the_errors_stay() {
        let lines: Vec<_> = LOG.lines().collect();
        assert_eq!(without_config(LOG, 3), [lines[1], lines[11], lines[12], WITHHELD].join("\n"));
        for start in 0..12 {
            let shown = without_config(&lines[start..].join("\n"), 20);
            assert!(!shown.contains("swo") && shown.contains("exit status 6"), "{shown}");
        }
        assert_eq!(without_config("one\ntwo  words\nthree", 2), "two  words\nthree");
    }

    #[test]
    fn urls_and_passwords_are_hidden_in_the_lines_that_stay() {
        for (line, shown) in [
            ("GET https://ann:pw@example.net:8443/key?sig=x: attempt #2", "GET https://example.net:8443/… attempt #2"),
            ("Unable to fetch CA (data:,swordfish): bad data: short", "Unable to fetch CA (data:… bad data: short"),
            (r#"Cmd: "useradd" "--password" "$6$x" "ann""#, r#"Cmd: "useradd" "--password" … "ann""#),
        ] {
            assert_eq!(without_config(line, 1), shown);
        }
    }
}
