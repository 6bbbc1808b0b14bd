//! `libvirt.xslt`: the user's stylesheet has its say once, on a new machine's definition. Later edits change only
//! settings that it must leave alone, so its work lasts, and is never taken for drift.

use super::Fault;
use super::comparison::Comparison;
use super::definition::{Part, devices, parts};
use super::tree::Element;
use std::collections::BTreeSet;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use steading_model::MIB;
use steading_model::target::Machine;

const PROGRAM: &str = "xsltproc";
pub const NOT_INSTALLED: &str = "it has no XSLT processor; install xsltproc";
const DEADLINE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(5);
const LONGEST_RESULT: u64 = 4 * MIB;
const LONGEST_COMPLAINT: u64 = 500;
const XSLT: &str = "http://www.w3.org/1999/XSL/Transform";
/// Their functions evaluate text as an expression, which could then call `document()` unseen.
const EVALUATORS: [&str; 2] = ["http://exslt.org/dynamic", "http://icl.com/saxon"];

pub fn is_installed() -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(PROGRAM).is_file())
}

/// `wanted` is a whole new definition. Nothing on the host is changed.
pub fn apply(machine: &Machine, wanted: Element) -> Result<Element, Fault> {
    if machine.xslt.is_empty() {
        return Ok(wanted);
    }
    let refusal = |why: String| Fault::failed(format!("`libvirt.xslt` {why}"));
    let output = transform(self_contained(&machine.xslt).map_err(refusal)?, &wanted.to_string()).map_err(refusal)?;
    let result = roxmltree::Document::parse(&output).ok().and_then(|_| Element::parse(&output).ok());
    let result = result
        .filter(|root| root.is("domain"))
        .ok_or_else(|| refusal("does not give a <domain>; begin with a template that copies `node()|@*`".into()))?;
    match trespass(machine, &wanted, &result) {
        Some(what) => Err(refusal(format!("changes {what}, which Steading sets; it may only add to that"))),
        None => Ok(result),
    }
}

/// xsltproc can be kept from writing and from the network, but not from reading files, so whatever could is refused.
/// Returns the root element alone, so that no declared encoding makes xsltproc read other text than was checked.
fn self_contained(stylesheet: &str) -> Result<&str, String> {
    // This parser refuses a DTD, and with it external entities.
    let document = roxmltree::Document::parse(stylesheet).map_err(|error| format!("cannot be read: {error}"))?;
    let calls_document = |value: &str| value.split("document").skip(1).any(|rest| rest.trim_start().starts_with('('));
    for node in document.descendants().filter(roxmltree::Node::is_element) {
        let import = ["include", "import"].into_iter().find(|name| node.has_tag_name((XSLT, *name)));
        let evaluator = node.namespaces().map(|it| it.uri()).find(|uri| EVALUATORS.contains(uri));
        let call = node.attributes().any(|attribute| calls_document(attribute.value())).then_some("document()");
        if let Some(what) = import.or(evaluator).or(call) {
            let line = document.text_pos_at(node.range().start).row;
            return Err(format!("uses `{what}` on line {line}, but may read nothing except the machine's definition"));
        }
    }
    Ok(&stylesheet[document.root_element().range()])
}

fn transform(stylesheet: &str, definition: &str) -> Result<String, String> {
    run(stylesheet, definition).unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::NotFound if !is_installed() => Err(format!("cannot be applied on this host: {NOT_INSTALLED}")),
        _ => Err(format!("cannot be applied: {error}")),
    })
}

/// Files stand in for pipes, which would have to be emptied while the program is watched.
fn run(stylesheet: &str, definition: &str) -> io::Result<Result<String, String>> {
    let (mut input, output, complaints) =
        (tempfile::NamedTempFile::new()?, tempfile::tempfile()?, tempfile::tempfile()?);
    input.write_all(definition.as_bytes())?;
    let mut source = tempfile::tempfile()?;
    source.write_all(stylesheet.as_bytes())?;
    source.rewind()?;
    let mut child = Command::new(PROGRAM)
        .args(["--nonet", "--nowrite", "--nomkdir", "--novalid", "-"])
        .arg(input.path())
        .stdin(Stdio::from(source))
        .stdout(output.try_clone()?)
        .stderr(complaints.try_clone()?)
        .spawn()?;
    let began = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() < DEADLINE => sleep(POLL),
            None => {
                child.kill().and_then(|()| child.wait())?;
                return Ok(Err(format!("did not end within {} s", DEADLINE.as_secs())));
            }
        }
    };
    let read = |mut file: std::fs::File, limit| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.take(limit).read_to_end(&mut bytes))?;
        io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    if status.success() {
        return read(output, LONGEST_RESULT).map(Ok);
    }
    let complaint = read(complaints, LONGEST_COMPLAINT)?;
    Ok(Err(format!("failed: {}", complaint.trim().lines().collect::<Vec<_>>().join("; "))))
}

/// What of ours the result no longer has as it was.
fn trespass(machine: &Machine, wanted: &Element, result: &Element) -> Option<String> {
    let kept_once = |ours: &Element, namesakes: Vec<&Element>| matches!(namesakes[..], [only] if ours.is_within(only));
    let identity = [("name", "the name"), ("uuid", "the UUID"), ("metadata", "the ownership mark")];
    let lost_identity = identity
        .into_iter()
        .find(|(name, _)| wanted.find(name).is_some_and(|ours| !kept_once(ours, result.all(name))))
        .map(|(_, what)| what.to_owned());
    let marks = |definition: &Element| {
        let metadata = definition.all("metadata").into_iter().flat_map(Element::elements);
        metadata.filter(|child| child.declares_any("urn:steading:")).count()
    };
    let lost_part = || {
        let namesakes = |part: &Part| devices(result).filter(|device| part.is(device)).collect();
        let (part, _) = parts(wanted).find(|(part, ours)| !kept_once(ours, namesakes(part)))?;
        Some(format!("the device of `{}`", part.key()))
    };
    let lost = |path: &str, what: &str| {
        let is_kept = |ours: &&Element| result.all(path).into_iter().any(|found| ours.is_within(found));
        (!wanted.all(path).iter().all(is_kept)).then(|| what.to_owned())
    };
    let setting = || {
        let comparison = Comparison::new(machine, wanted.clone(), &BTreeSet::new());
        let comparison = Comparison { wanted: comparison.prepare(wanted.clone()), ..comparison };
        let mismatch = comparison.mismatches(&comparison.prepare(result.clone())).into_iter().next()?;
        Some(format!("`{}`", mismatch.key))
    };
    lost_identity
        .or_else(|| (marks(wanted) != marks(result)).then(|| "the ownership mark".into()))
        .or_else(lost_part)
        .or_else(|| lost("sysinfo", "the delivery of `ignition`"))
        .or_else(|| lost("devices/serial", "`serial_console`"))
        .or_else(setting)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::libvirt::domain_xml::{self, Paths};
    use crate::libvirt::tree::element;
    use crate::libvirt::{ignition, slots, xml};
    use steading_model::target::{Nic, Object, Reference, Task, nic::Attachment};

    fn stylesheet(templates: &str) -> String {
        let copy = r#"<xsl:template match="node()|@*"><xsl:copy><xsl:apply-templates select="node()|@*"/></xsl:copy></xsl:template>"#;
        format!(
            r#"<?xml version="1.0"?>
            <xsl:stylesheet version="1.0" xmlns:xsl="{XSLT}"><xsl:output indent="yes"/>{copy}{templates}</xsl:stylesheet>"#
        )
    }

    fn adding(path: &str, content: &str) -> String {
        let body = format!(r#"<xsl:apply-templates select="@*"/><xsl:apply-templates select="node()"/>{content}"#);
        format!(r#"<xsl:template match="{path}"><xsl:copy>{body}</xsl:copy></xsl:template>"#)
    }

    fn outcome(templates: &str) -> Result<Element, String> {
        let network = Attachment::Network(Reference { platform_name: "lan".into(), id: String::new() });
        let nic = Nic { mac: "52:54:00:00:00:01".into(), attachment: Some(network), ..Default::default() };
        let machine =
            Machine { cpus: 1, memory: 256 * MIB, nics: vec![nic], xslt: stylesheet(templates), ..Default::default() };
        let object = Object { id: "0123456789".into(), platform_name: "it's".into(), ..Default::default() };
        let os = element("os").child(element("type").with("machine", "q35").text("hvm"));
        let wanted = domain_xml::wanted(&object, &machine, &Paths::nominal(&object, &machine), os, true);
        let mut wanted = wanted.child(ignition::sysinfo("/pool/web.ign"));
        xml::identify(&mut wanted, &Task { object: Some(object), ..Default::default() }, "set");
        slots::place(&mut wanted, None);
        apply(&machine, wanted).map_err(|fault| fault.0.to_string())
    }

    #[test]
    fn a_stylesheet_that_could_read_a_file_is_never_run() {
        let readers = [
            r#"<xsl:include href="other.xsl"/>"#,
            r#"<import xmlns="http://www.w3.org/1999/XSL/Transform" href="other.xsl"/>"#,
            r#"<xsl:variable name="v" select="d&#111;cument ('other.xml')"/>"#,
            r#"<xsl:template match="name"><title a="{document('other.xml')}"/></xsl:template>"#,
            r#"<xsl:variable name="v" xmlns:d="http://exslt.org/dynamic" select="d:evaluate('1')"/>"#,
        ];
        for reader in readers {
            assert!(outcome(reader).unwrap_err().contains("may read nothing"), "{reader}");
        }
        assert!(self_contained("<!DOCTYPE a [<!ENTITY e SYSTEM 'other.xml'>]><a>&e;</a>").is_err());
    }

    #[test]
    #[ignore = "needs xsltproc"]
    fn a_stylesheet_may_add_devices_and_add_to_ours() {
        let portgroup = r#"<xsl:template match="interface/source">
            <source portgroup="dmz"><xsl:copy-of select="@*"/></source></xsl:template>"#;
        let result = outcome(&(adding("devices", r#"<watchdog model="i6300esb"/>"#) + portgroup)).unwrap();
        assert_eq!(result.attribute("devices/watchdog", "model"), "i6300esb");
        assert_eq!(result.attribute("devices/interface/source", "portgroup"), "dmz");
    }

    #[test]
    #[ignore = "needs xsltproc"]
    fn a_stylesheet_may_not_alter_what_is_ours() {
        let dropping = |path: &str| format!(r#"<xsl:template match="{path}"/>"#);
        let cases = [
            (dropping("uuid"), "the UUID"),
            (adding("domain", "<name>other</name>"), "the name"),
            (dropping("metadata/*"), "the ownership mark"),
            (adding("metadata", r#"<notes xmlns="urn:steading:notes:1"/>"#), "the ownership mark"),
            (dropping("disk"), "the device of `disk`"),
            (adding("disk", r#"<source file="/other"/>"#), "the device of `disk`"),
            (dropping("interface/model"), "the device of `network`"),
            (dropping("sysinfo/entry"), "`ignition`"),
            (dropping("serial/log"), "`serial_console`"),
            (adding("domain", "<currentMemory>1024</currentMemory>"), "`memory`"),
            (dropping("domain"), "does not give a <domain>"),
            (adding("domain", r#"<xsl:message terminate="yes">not this one</xsl:message>"#), "not this one"),
        ];
        for (templates, complaint) in cases {
            let error = outcome(&templates).unwrap_err();
            assert!(error.contains(complaint), "{templates}: {error}");
        }
    }
}
