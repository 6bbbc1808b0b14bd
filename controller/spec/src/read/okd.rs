//! A cluster's `okd` keys.

use super::Reader;
use super::content::Reference;
use super::groups::Draft;
use crate::keys;
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use steading_model::spec::{Content, Okd};

impl Reader<'_> {
    pub(super) fn okd(&mut self, node: &Node, drafts: &[Draft]) -> Option<Okd> {
        let fields = self.fields(node, &keys::OKD)?;
        let kubeconfig = match fields.get("kubeconfig") {
            Some(node) => self.kubeconfig(node),
            None if fields.has_refused => None,
            None => {
                let help = "add `kubeconfig: {file: auth/kubeconfig}`, from the folder of openshift-install";
                self.refuse(fields.span, Mistake::new("`okd` needs a `kubeconfig`").help(help))
            }
        };
        let bootstrap =
            fields.get("bootstrap").map_or(Some(None), |node| self.scalar(node, |name| only_machine(name, drafts)));
        Some(Okd { kubeconfig: Some(kubeconfig?), bootstrap: bootstrap? })
    }

    fn kubeconfig(&mut self, node: &Node) -> Option<Content> {
        if Reference::of_document(node).is_some() {
            let document = self.document(node)?;
            return Some(self.publish(&document, "okd.kubeconfig".into()));
        }
        self.conceal(node);
        self.mismatch(node, "`{file: PATH}` or `{secret: NAME}`")
    }
}

/// None for a group with `count: 0`.
fn only_machine(name: &str, drafts: &[Draft]) -> Result<Option<String>, Mistake> {
    match drafts.iter().filter(|draft| draft.group == name || draft.name == name).collect::<Vec<_>>()[..] {
        [] => Err(Mistake::new(format!("{} is not a machine of the spec", Quoted(name)))
            .help("once the cluster is installed, `bootstrap` can go with its machine")),
        [only] => Ok((!only.is_stand_in).then(|| only.name.clone())),
        _ => Err(Mistake::new(format!("a cluster has one bootstrap machine, but {} is several", Quoted(name)))),
    }
}
