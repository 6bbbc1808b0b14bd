//! Names of images and installers at an Image Factory.

use crate::url::Url;
use crate::value::Value;
use crate::{Error, Result, Version};
use ring::digest::{SHA256, digest};
use std::fmt;

/// What goes into an image. The order of each list is part of its identity.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Schematic {
    pub extensions: Vec<String>,
    pub kernel_args: Vec<String>,
}

impl Schematic {
    /// Leaves out all but extensions and kernel arguments, so its ID may be another than that of the text.
    pub fn parse(text: &str) -> Option<Self> {
        let root = Value::of(&steading_yaml::parse_content(text).ok()?);
        let words = |path| root.get("customization").at(path).items().iter().map(|it| it.text().into()).collect();
        Some(Self { extensions: words("systemExtensions.officialExtensions"), kernel_args: words("extraKernelArgs") })
    }

    /// Byte for byte as the factory writes it, since that is what it hashes.
    pub fn text(&self) -> String {
        let sections = [
            ("    extraKernelArgs:\n", "        - ", &self.kernel_args),
            ("    systemExtensions:\n        officialExtensions:\n", "            - ", &self.extensions),
        ];
        let mut body = String::new();
        for (heading, dash, items) in sections.into_iter().filter(|(.., items)| !items.is_empty()) {
            body.push_str(heading);
            body.extend(items.iter().map(|item| format!("{dash}{}\n", scalar(item))));
        }
        if body.is_empty() { "customization: {}\n".into() } else { format!("customization:\n{body}") }
    }

    /// A factory knows it only once the text has been posted to [`Factory::schematics_url`].
    pub fn id(&self) -> String {
        hex::encode(digest(&SHA256, self.text().as_bytes()))
    }
}

/// Quotes only where Go's YAML library does.
fn scalar(text: &str) -> String {
    let looks_typed = Value::literal(text).is_some()
        || steading_yaml::boolean(text).is_some()
        || ["", "~", "null", "y", "n"].contains(&text.to_lowercase().as_str());
    let has_syntax = text.starts_with(|c| "#,[]{}&*!|>'\"%@` ".contains(c))
        || text.ends_with([' ', ':'])
        || ["- ", "? ", "---", "..."].iter().any(|start| format!("{text} ").starts_with(start))
        || text.contains(": ")
        || text.contains(" #");
    match text {
        _ if looks_typed || text.contains(char::is_control) => steading_yaml::quote(text),
        _ if has_syntax => format!("'{}'", text.replace('\'', "''")),
        _ => text.into(),
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Factory {
    /// With its scheme, and no slash at the end.
    url: String,
}

impl Factory {
    pub fn public() -> Self {
        Self { url: "https://factory.talos.dev".into() }
    }

    /// A bare host means HTTPS.
    pub fn parse(text: &str) -> Result<Self> {
        let text = if text.contains("://") { text.into() } else { format!("https://{text}") };
        let is_valid =
            |url: &Url| url.has_scheme(&["http", "https"]) && !url.host().is_empty() && !url.may_hold_secrets();
        let url = Url::parse(&text).filter(|url| is_valid(url) && !text.contains('#')).ok_or_else(|| {
            Error::new("this is not the URL of an Image Factory").help("write it like https://factory.example.com")
        })?;
        Ok(Self { url: url.to_string().trim_end_matches('/').into() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn schematics_url(&self) -> String {
        format!("{}/schematics", self.url)
    }

    /// A raw disk, compressed with xz. `arch` is `amd64` or `arm64`.
    pub fn image_url(&self, schematic: &str, talos: &Version, platform: Platform, arch: &str) -> String {
        format!("{}/image/{schematic}/{talos}/{platform}-{arch}.raw.xz", self.url)
    }

    /// An upgrade with another schematic or platform would lose the image's extensions or its platform.
    pub fn installer(&self, schematic: &str, talos: &Version, platform: Platform) -> String {
        let registry = self.url.split_once("://").map_or("", |(_, rest)| rest);
        format!("{registry}/{platform}-installer/{schematic}:{talos}")
    }
}

/// Where a node looks for its config and its addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    NoCloud,
    OpenStack,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoCloud => "nocloud",
            Self::OpenStack => "openstack",
        })
    }
}
