//! The `images` section.

use super::names::{self, Declared};
use super::{Reader, openstack, proxmox};
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use crate::{files, keys, suggest};
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;
use std::path::Path;
use steading_model::normalise_digest;
use steading_model::target::{Image, Volume, image::Source};

const SOURCES: [&str; 4] = ["source", "volume", "proxmox_template", "glance"];

impl Reader<'_> {
    pub(super) fn read_images(&mut self, section: Option<&Node>) -> BTreeMap<String, Image> {
        let entries = self.named(section);
        self.images = Declared::of(entries.as_deref());
        let images = entries.into_iter().flatten().filter_map(|(name, entry)| {
            let name = self.report.check(entry.key_span, names::image(name));
            name.zip(self.image(&entry.value))
        });
        let images: BTreeMap<_, _> = images.collect();
        self.image_sources =
            images.iter().filter_map(|(name, image)| Some((name.clone(), image.source.clone()?))).collect();
        images
    }

    fn image(&mut self, node: &Node) -> Option<Image> {
        let fields = self.fields_or("source", node, &keys::IMAGE)?;
        let digest = self.optional(&fields, "checksum", checksum);
        let given: Vec<_> = SOURCES.into_iter().filter_map(|key| Some((key, fields.get(key)?))).collect();
        let source = match given[..] {
            [("source", node)] => self.source(node),
            [(key, node)] => {
                if let Some(checksum) = fields.get("checksum").filter(|node| node.as_str().is_some()) {
                    self.report.add(
                        checksum.span,
                        Mistake::new(format!("a `{key}` is used as it is, so it takes no `checksum`")),
                    );
                }
                match key {
                    "volume" => self.volume(node),
                    "glance" => self.scalar(node, openstack::name).map(Source::Glance),
                    _ => self.scalar(node, proxmox::template).map(Source::ProxmoxTemplate),
                }
            }
            [(one, _), (other, node), ..] => {
                self.refuse(node.span, Mistake::new(format!("an image has a `{one}` or a `{other}`, not both")))
            }
            [] if fields.has_refused => None,
            [] => self.refuse(fields.span, Mistake::new(format!("an image needs a {}", suggest::one_of(SOURCES)))),
        };
        Some(Image { source: Some(source?), digest: digest?.unwrap_or_default() })
    }

    pub(super) fn source(&mut self, node: &Node) -> Option<Source> {
        if node.as_str().is_some_and(has_credentials) {
            self.report.concealed.push(node.span);
            let mistake = Mistake::new("a URL cannot hold a user or password, since URLs are stored unsealed");
            return self.refuse(node.span, mistake.help("download the image, and give its path"));
        }
        let folder = self.folder;
        self.scalar(node, |text| source(text, folder))
    }

    fn volume(&mut self, node: &Node) -> Option<Source> {
        let fields = self.fields(node, &keys::VOLUME)?;
        let (pool, name) =
            (self.require(&fields, "pool", names::on_host), self.require(&fields, "name", names::volume));
        Some(Source::Volume(Volume { pool: pool?, name: name? }))
    }
}

pub(super) fn checksum(text: &str) -> Result<String, Mistake> {
    normalise_digest(text)
        .map_err(|why| Mistake::new(format!("{} is not a checksum", Quoted(text))).help(why.to_string()))
}

/// What comes between `://` and the path.
fn authority(after_scheme: &str) -> &str {
    after_scheme.split(['/', '?', '#']).next().unwrap_or_default()
}

fn has_credentials(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, rest)| authority(rest).contains('@'))
}

fn source(text: &str, folder: &Path) -> Result<Source, Mistake> {
    let Some((scheme, rest)) = text.split_once("://") else {
        return local(text, folder);
    };
    match scheme.to_ascii_lowercase().as_str() {
        "file" => {
            local(&percent_decode_str(rest.strip_prefix("localhost").unwrap_or(rest)).decode_utf8_lossy(), folder)
        }
        "http" | "https" if authority(rest).is_empty() => Err(Mistake::new("this URL names no server")),
        "http" | "https" if rest.contains(|c: char| c.is_whitespace() || c.is_control()) => {
            Err(Mistake::new("a URL cannot hold spaces or line breaks").help("write a space as `%20`"))
        }
        scheme @ ("http" | "https") => Ok(Source::Url(format!("{scheme}://{rest}"))),
        _ => Err(Mistake::new(format!("images cannot be fetched by {}", Quoted(scheme)))
            .help("give a path, or an http or https URL")),
    }
}

fn local(written: &str, folder: &Path) -> Result<Source, Mistake> {
    let path = files::resolve(folder, written)?;
    files::require_regular(&path).map_err(|mistake| mistake.help("give a URL, or a path relative to the spec"))?;
    let path = path.into_os_string().into_string().map_err(|_| Mistake::new("the image's path is not UTF-8"))?;
    Ok(Source::Path(path))
}
