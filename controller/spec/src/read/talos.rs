//! A cluster's `talos`, and what Talos asks of its members.

use super::clusters::with_v;
use super::content::Reference;
use super::machines::{Machines, Merged};
use super::settings::Setting;
use super::{Reader, names, scalars};
use crate::defaults;
use crate::keys::{self, FirstBoot};
use crate::report::{Mistake, Span};
use crate::yaml::Node;
use std::collections::HashMap;
use steading_model::Size;
use steading_model::spec::{Content, Machine, Talos};
use steading_model::target::{Ready, Role};

impl Reader<'_> {
    /// Which versions there are, and which go together, is for the planner: a running cluster has a say in it.
    pub(super) fn talos(&mut self, node: &Node) -> Option<Talos> {
        let fields = self.fields(node, &keys::TALOS)?;
        let version = self.require(&fields, "version", with_v);
        let kubernetes = self.optional(&fields, "kubernetes", with_v);
        let contract = self.optional(&fields, "contract", |text| Ok(with_v(text)?[1..].to_owned()));
        let extensions = self.words(fields.get("extensions"), extension);
        let kernel_args = self.words(fields.get("kernel_args"), kernel_argument);
        let factory = fields.get("factory").map_or(Some(None), |node| self.factory(node).map(Some));
        let secrets = fields.get("secrets").map_or(Some(None), |node| self.secrets_bundle(node).map(Some));
        let kubespan = self.optional(&fields, "kubespan", scalars::boolean);
        let [patches, control_plane_patches, worker_patches] = ["patches", "control_plane_patches", "worker_patches"]
            .map(|key| self.contents(fields.get(key), &format!("talos.{key}")));
        Some(Talos {
            version: version?,
            kubernetes: kubernetes?,
            contract: contract?,
            extensions: extensions?,
            kernel_args: kernel_args?,
            factory: factory?,
            secrets: secrets?,
            patches: patches?,
            control_plane_patches: control_plane_patches?,
            worker_patches: worker_patches?,
            kubespan: kubespan?.unwrap_or(false),
        })
    }

    /// In the order written, on which the ID of a schematic depends.
    fn words(&mut self, node: Option<&Node>, parse: fn(&str) -> Result<String, Mistake>) -> Option<Vec<String>> {
        node.map_or(Some(Vec::new()), |node| self.many(node, |reader, item| reader.scalar(item, parse)))
    }

    fn factory(&mut self, node: &Node) -> Option<String> {
        if node.as_str().is_some_and(|text| text.contains('@')) {
            self.report.concealed.push(node.span);
            return self.refuse(
                node.span,
                Mistake::new("a URL cannot hold a user or password, since URLs are stored unsealed"),
            );
        }
        self.scalar(node, |text| Ok(text.trim_end_matches('/').to_owned()))
    }

    fn secrets_bundle(&mut self, node: &Node) -> Option<Content> {
        if Reference::of_document(node).is_some() {
            let document = self.document(node)?;
            return Some(self.publish(&document, "talos.secrets".into()));
        }
        self.conceal(node);
        self.mismatch(node, "`{file: PATH}` or `{secret: NAME}`")
    }

    pub(super) fn check_talos_member(&mut self, merged: &Merged, machine: &Machine, role: Role) {
        let settings = &merged.settings;
        let (no_login, no_cloud_init) = ("Talos has no login", "Talos has no cloud-init");
        let unusable = [
            ("cloud_init", true, no_cloud_init, "remove it; `talos_patches` changes a member's config"),
            ("ssh_keys", true, no_login, "remove it"),
            ("ssh_private_key", true, no_login, "remove it"),
            ("user", true, no_login, "remove it"),
            ("first_boot", settings.first_boot.value() == Some(FirstBoot::CloudInit), no_cloud_init, "remove it"),
            ("ready", settings.ready.value() != Some(Ready::Started), "its cluster waits for it", "remove it"),
        ];
        for (key, _, why, help) in unusable.into_iter().filter(|(_, applies, ..)| *applies) {
            if let Some(node) = merged.own(key) {
                self.report
                    .add(node.span, Mistake::new(format!("`{key}` is not for a cluster's member: {why}")).help(help));
            }
        }
        let mut refuse = |key, mistake| self.report.add(merged.origin.locate(key), mistake);
        let sizes = [
            ("memory", machine.memory, defaults::least_memory(role)),
            ("disk", machine.disk_size, defaults::LEAST_DISK),
        ];
        // One that is adopted runs with what it has.
        for (key, size, least) in sizes.into_iter().filter(|_| machine.adopt.is_none()) {
            if let Some(size) = size.filter(|size| *size < least) {
                let whom = if key == "disk" { "Talos".into() } else { format!("a Talos {role}") };
                let mistake = Mistake::new(format!("{} of {key} is too little for {whom}", Size(size)));
                refuse(key, mistake.help(format!("give it at least {}", Size(least))));
            }
        }
        if machine.secure_boot && settings.image.is_absent() && settings.cdrom.is_absent() {
            let mistake = Mistake::new("the Image Factory's usual image is not signed for Secure Boot");
            refuse("secure_boot", mistake.help("name a `secureboot` image as `image`, and its installer in a patch"));
        }
    }

    /// An image in `defaults` that boots other machines with cloud-init is not Talos.
    pub(super) fn check_members_images(&mut self, machines: &Machines, inherited: &[(String, Span)]) {
        let others = machines.list.iter().filter(|machine| !machine.runs_talos() && machine.cloud_init.is_some());
        let users: HashMap<_, _> = others.rev().filter_map(|it| Some((it.image.as_ref()?, &it.name))).collect();
        for (image, span) in inherited {
            let Some(user) = users.get(image) else { continue };
            let message = format!("this member of a cluster inherits the image `{image}`, which `{user}` boots too");
            let help = "add `image: null` for the Image Factory's, or name a Talos image here";
            self.report.add(*span, Mistake::new(message).help(help));
        }
    }

    /// Each layer adds to those below it, and null drops them. Also returns where each patch was written.
    pub(super) fn talos_patches(&mut self, merged: &Merged) -> (Vec<Content>, Vec<Span>) {
        let mut patches = Vec::new();
        for layer in merged.draft.layers.iter().filter(|_| merged.runs_talos() && !merged.draft.is_stand_in) {
            match &layer.talos_patches {
                Setting::Given(own) => patches.extend(own),
                Setting::Unset => patches.clear(),
                Setting::Inherit | Setting::Invalid => {}
            }
        }
        let patches = patches.into_iter().enumerate();
        patches.map(|(index, patch)| (self.publish(patch, format!("talos_patches.{index}")), patch.span)).unzip()
    }
}

fn extension(text: &str) -> Result<String, Mistake> {
    let is_valid = text.contains('/') && names::is_token(text, "/._-");
    names::checked(
        text,
        is_valid,
        "the name of an extension",
        "write it like `siderolabs/iscsi-tools`, with no version",
    )
}

fn kernel_argument(text: &str) -> Result<String, Mistake> {
    let is_valid = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic());
    names::checked(text, is_valid, "one kernel argument", "give each as an item of a list")
}
