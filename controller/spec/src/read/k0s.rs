//! A cluster's `k0s`, and what k0s asks of its members.

use super::machines::Merged;
use super::{Reader, images, scalars};
use crate::k0s::{RELEASES, Version};
use crate::keys::{self, FirstBoot};
use crate::report::Mistake;
use crate::yaml::Node;
use steading_model::spec::K0s;
use steading_model::target::{Image, image::Source};

impl Reader<'_> {
    pub(super) fn k0s(&mut self, node: &Node) -> Option<K0s> {
        let fields = self.fields(node, &keys::K0S)?;
        let version = self.require(&fields, "version", str::parse::<Version>);
        let binary = fields.get("binary").map_or(Some(None), |node| self.binary(node).map(Some));
        let releases = match fields.get("releases") {
            Some(node) if fields.get("binary").is_some() => {
                self.refuse(node.span, Mistake::new("`k0s` has a `binary` or `releases`, not both"))
            }
            Some(node) => self.releases(node),
            None => Some(RELEASES.into()),
        };
        let config = fields.get("config").map_or(Some(None), |node| self.document(node).map(Some));
        let controllers_work = self.optional(&fields, "controllers_work", scalars::boolean);
        Some(K0s {
            version: version?.to_string(),
            binary: binary?,
            releases: releases?,
            config: config?.map(|document| self.publish(&document, "k0s.config".into())),
            controllers_work: controllers_work?.unwrap_or(false),
        })
    }

    fn binary(&mut self, node: &Node) -> Option<Image> {
        let fields = self.fields_or("source", node, &keys::K0S_BINARY)?;
        let digest = self.optional(&fields, "checksum", images::checksum);
        self.require(&fields, "source", |_| Ok(()))?;
        let (source, digest) = (self.source(fields.get("source")?)?, digest?);
        if matches!(source, Source::Url(_)) && digest.is_none() {
            let mistake = Mistake::new("a program that is downloaded and run as root needs a `checksum`");
            return self.refuse(node.span, mistake.help("write `binary: {source: URL, checksum: sha256:HEX}`"));
        }
        Some(Image { source: Some(source), digest: digest.unwrap_or_default() })
    }

    fn releases(&mut self, node: &Node) -> Option<String> {
        if node.as_str().is_some_and(|text| !text.starts_with("http://") && !text.starts_with("https://")) {
            return self
                .refuse(node.span, Mistake::new("`releases` is an http or https URL").help("`binary` takes a path"));
        }
        if let Source::Url(url) = self.source(node)? { Some(url.trim_end_matches('/').into()) } else { None }
    }

    pub(super) fn check_k0s_member(&mut self, merged: &Merged) {
        if merged.first_boot.is_some_and(|first_boot| first_boot != FirstBoot::CloudInit) {
            let mistake =
                Mistake::new("k0s is installed over SSH, and only cloud-init gives this machine the stack's key");
            self.report.add(merged.origin.locate("first_boot"), mistake.help("give it an `image` that has cloud-init"));
        }
    }
}
