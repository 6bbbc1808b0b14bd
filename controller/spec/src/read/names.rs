//! Names that a spec gives, and names by which it refers to things.

use super::Reader;
use crate::limits;
use crate::report::{Mistake, Quoted, Report, Span};
use crate::suggest;
use crate::yaml::{Entry, Node};
use std::collections::BTreeSet;
use steading_model::is_name;

/// The keys of a section, including those whose values have mistakes.
#[derive(Default)]
pub struct Declared {
    /// `None` if the section could not be read, so that any name may be in it.
    names: Option<BTreeSet<String>>,
}

/// The `network` of a machine with no NIC.
pub const NO_NETWORK: &str = "none";

impl Declared {
    pub fn new<'n>(names: impl IntoIterator<Item = &'n str>) -> Self {
        Self { names: Some(names.into_iter().map(Into::into).collect()) }
    }

    pub fn of(entries: Option<&[(&str, &Entry)]>) -> Self {
        entries.map(|entries| Self::new(entries.iter().map(|(name, _)| *name))).unwrap_or_default()
    }

    pub fn names(&self) -> Option<&BTreeSet<String>> {
        self.names.as_ref()
    }

    /// Says what may be written, without listing thousands.
    pub fn choices(&self, section: &str) -> String {
        match self.names.as_ref().filter(|names| (1..=8).contains(&names.len())) {
            Some(names) => format!("use {}", suggest::one_of(names.iter().map(String::as_str))),
            None => format!("use a name that is declared under `{section}`"),
        }
    }
}

impl Reader<'_> {
    pub(super) fn image_name(&mut self, node: &Node) -> Option<String> {
        let name = self.scalar(node, |text| Ok(text.to_owned()))?;
        refer(self.report, node.span, name, &self.images, "images")
    }

    pub(super) fn network_name(&mut self, node: &Node) -> Option<String> {
        let name = self.scalar(node, |text| Ok(text.to_owned()))?;
        refer(self.report, node.span, name, &self.networks, "networks")
    }

    /// Empty for `none`, unless a network has that name.
    pub(super) fn network_or_none(&mut self, node: &Node) -> Option<String> {
        let is_none =
            node.as_str() == Some(NO_NETWORK) && self.networks.names().is_none_or(|it| !it.contains(NO_NETWORK));
        if is_none { Some(String::new()) } else { self.network_name(node) }
    }

    /// Checks the name of something that is called prefix + name on the host.
    pub(super) fn check_platform_name(&mut self, text: &str, span: Span) -> Option<()> {
        self.report.check(span, name(text))?;
        if self.prefix.len() + text.len() <= limits::PLATFORM_NAME {
            return Some(());
        }
        let message = format!("with the prefix `{}`, this makes a name of more than 63 characters", self.prefix);
        self.refuse(span, Mistake::new(message).help("shorten the name, or set a shorter `prefix`"))
    }
}

fn refer(report: &mut Report, span: Span, name: String, declared: &Declared, section: &str) -> Option<String> {
    let names = declared.names()?;
    if names.contains(&name) {
        // A longer name has been reported where it is declared.
        return (name.len() <= limits::PLATFORM_NAME).then_some(name);
    }
    let mistake = Mistake::new(format!("{} is not one of the spec's `{section}`", Quoted(&name)));
    report.add_unknown(span, mistake.help(declared.choices(section)), &name, names.iter().map(String::as_str));
    None
}

pub fn is_not(text: &str, what: &str, help: &str) -> Mistake {
    Mistake::new(format!("{} is not {what}", Quoted(text))).help(help)
}

pub fn checked(text: &str, is_valid: bool, what: &str, help: &str) -> Result<String, Mistake> {
    if is_valid { Ok(text.into()) } else { Err(is_not(text, what, help)) }
}

/// Letters, digits and `marks`, of which only `_` may come first. Such a word is safe as the value of a Proxmox property,
/// where a comma would begin another, and on a command line.
pub fn is_token(text: &str, marks: &str) -> bool {
    text.len() <= 128
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

pub fn name(text: &str) -> Result<String, Mistake> {
    if is_name(text) {
        return Ok(text.into());
    }
    let mended = text.to_ascii_lowercase().replace(['_', ' ', '.'], "-");
    let help = match is_name(&mended) {
        true => format!("names have lower-case letters, digits and hyphens: try `{mended}`"),
        false => "use up to 63 lower-case letters, digits and inner hyphens".into(),
    };
    checked(text, false, "a valid name", &help)
}

pub fn prefix(text: &str) -> Result<String, Mistake> {
    checked(text, is_name(&format!("{text}x")), "a valid prefix", "use lower-case letters, digits and hyphens")
}

/// An image's name never reaches a host, so it may look like `ubuntu-24.04`.
pub fn image(text: &str) -> Result<String, Mistake> {
    let is_valid = is_name(&text.to_ascii_lowercase().replace(['.', '_'], "x"));
    checked(text, is_valid, "a valid name for an image", "use up to 63 letters, digits, `.`, `_` and inner hyphens")
}

pub fn disk(text: &str) -> Result<String, Mistake> {
    let help = format!("it becomes the disk's serial number, which has at most {} characters", limits::DISK_NAME);
    checked(&name(text)?, text.len() <= limits::DISK_NAME, "short enough for a disk", &help)
}

pub fn hostname(text: &str) -> Result<String, Mistake> {
    let help = "give the first part only, and set `domain` on the network";
    name(&checked(text, !text.contains('.'), "a host name without a domain", help)?.to_ascii_lowercase())
}

pub fn domain(text: &str) -> Result<String, Mistake> {
    // Leaves room for a host name and a dot in DNS's 253.
    const LONGEST: usize = 189;
    let domain = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_valid = domain.len() <= LONGEST && domain.split('.').all(is_name);
    checked(text, is_valid, "a DNS domain", "write it like `lab.example.net`").and(Ok(domain))
}

pub fn user(text: &str) -> Result<String, Mistake> {
    let is_valid = text.len() <= 32
        && text.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-.".contains(c));
    checked(text, is_valid, "a valid user name", "use up to 32 lower-case letters, digits, `_` and `-`, a letter first")
}

pub fn bridge(text: &str) -> Result<String, Mistake> {
    let is_valid = text.len() <= 15 && is_token(text, "._+@-");
    checked(text, is_valid, "the name of a network interface", "`ip link show type bridge` on the host lists them")
}

/// The name of a storage or network that someone else made. On Proxmox it goes into a list of properties.
pub fn on_host(text: &str) -> Result<String, Mistake> {
    let help = "give the name alone, without `,`, `;`, `:` or `=`";
    checked(&volume(text)?, !text.contains([',', ';', ':', '=']), "a name that Steading can use", help)
}

pub fn volume(text: &str) -> Result<String, Mistake> {
    let is_valid = (1..=255).contains(&text.len()) && !text.contains(|c: char| c.is_control() || c == '/');
    checked(text, is_valid, "a name that the hypervisor could have", "give a name, not a path")
}
