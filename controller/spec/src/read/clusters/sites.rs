//! The keys of a cluster that spans sites, or is in OpenStack.

use crate::keys;
use crate::read::content::Reference;
use crate::read::{Reader, addresses, names};
use crate::report::Mistake;
use crate::yaml::Node;
use std::collections::BTreeMap;
use steading_model::spec::{CloudController, Content};

impl Reader<'_> {
    pub(super) fn site_vips(&mut self, node: Option<&Node>) -> Option<BTreeMap<String, String>> {
        let entries = self.named(node)?;
        let vips = entries.into_iter().map(|(site, entry)| {
            self.report.check(entry.key_span, names::name(site))?;
            Some((site.to_owned(), self.scalar(&entry.value, addresses::address)?.to_string()))
        });
        vips.collect::<Vec<_>>().into_iter().collect()
    }

    pub(super) fn cloud_controller(&mut self, node: &Node) -> Option<CloudController> {
        let fields = self.fields(node, &keys::CLOUD_CONTROLLER)?;
        let Some(node) = fields.get("openstack") else {
            let mistake = Mistake::new("`cloud_controller` needs `openstack`");
            return if fields.has_refused { None } else { self.refuse(fields.span, mistake) };
        };
        self.conceal(node);
        let fields = self.fields(node, &keys::CLOUD_ACCOUNT)?;
        let [username, password, id, secret] =
            ["username", "password", "application_credential_id", "application_credential_secret"]
                .map(|key| fields.get(key).map_or(Some(None), |node| self.credential(node, key).map(Some)));
        let (username, password, id, secret) = (username?, password?, id?, secret?);
        match [&username, &password, &id, &secret].map(Option::is_some) {
            [true, true, false, false] | [false, false, true, true] => Some(CloudController {
                username,
                password,
                application_credential_id: id,
                application_credential_secret: secret,
            }),
            _ if fields.has_refused => None,
            _ => {
                let help = "give `username` and `password`, or `application_credential_id` and `application_credential_secret`";
                self.refuse(fields.span, Mistake::new("the cloud controller needs one whole account").help(help))
            }
        }
    }

    fn credential(&mut self, node: &Node, key: &str) -> Option<Content> {
        let value = match (Reference::of_document(node), node.as_str()) {
            (Some(reference), _) => self.follow(&reference)?,
            (None, Some(text)) => crate::value::text(text),
            (None, None) => return self.mismatch(node, "text, `{secret: NAME}` or `{file: PATH}`"),
        };
        let id = self.documents.add(value, node.span, self.report)?;
        let key = format!("cloud_controller.openstack.{key}");
        Some(Content { document: self.documents.publish(id), file: String::new(), key })
    }
}
