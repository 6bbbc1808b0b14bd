//! What can be told about Kubernetes manifests without asking a cluster.

use crate::report::{Mistake, position};
use crate::yaml::{Kind, Node};

/// The mistake gives a line, and none of the text.
pub fn check(text: &str) -> Result<(), Mistake> {
    let documents = steading_yaml::parse_documents(text)?;
    if documents.is_empty() {
        return Err(Mistake::new("there is no Kubernetes object here"));
    }
    documents.iter().try_for_each(|document| check_object(document, text))
}

fn check_object(object: &Node, text: &str) -> Result<(), Mistake> {
    let at_its_line =
        |mistake: Mistake| Err(mistake.within(format_args!("line {}", position(text, object.span.start).0)));
    if !matches!(object.kind, Kind::Map(_)) {
        let mistake = Mistake::new("expected a Kubernetes object, which is a map");
        return at_its_line(mistake.help("put `---` between objects"));
    }
    let at = |path: &str| path.split('.').try_fold(object, Node::get)?.as_str().filter(|text| !text.is_empty());
    if let Some(items) = object.get("items").filter(|_| at("kind").is_some_and(|kind| kind.ends_with("List"))) {
        return items.items().iter().filter(|item| !item.is_null()).try_for_each(|item| check_object(item, text));
    }
    if at("kind") == Some("Kustomization") && at("apiVersion").is_none_or(|it| it.starts_with("kustomize.config.")) {
        return at_its_line(
            Mistake::new("a Kustomization is no object").help("give the output of `kubectl kustomize`"),
        );
    }
    match ["apiVersion", "kind", "metadata.name"].into_iter().find(|path| at(path).is_none()) {
        Some(path) => at_its_line(
            Mistake::new(format!("this object has no `{path}`"))
                .help("a manifest is what `kubectl apply -f` takes, such as the output of `helm template`"),
        ),
        None => Ok(()),
    }
}
