//! Putting objects into a cluster by server-side apply.

use super::{Kubernetes, Reply, items, text};
use crate::clusters::redact::redact;
use crate::clusters::wait::{Fault, Result};
use hyper::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use std::collections::BTreeMap;
use steading_model::target::Manifest;
use steading_yaml::{Kind, Node, Style};
use tokio::sync::Mutex;

const APPLY: &str = "application/apply-patch+yaml";
/// What other objects are made of, or live in.
const FIRST: [&str; 2] = ["CustomResourceDefinition", "Namespace"];
/// What can run a program that defines further kinds.
const WORKLOADS: [&str; 5] = ["Deployment", "DaemonSet", "StatefulSet", "Job", "Pod"];

pub struct Object {
    origin: String,
    body: Value,
}

impl Object {
    fn kind(&self) -> &str {
        text(&self.body["kind"])
    }

    fn name(&self) -> &str {
        text(&self.body["metadata"]["name"])
    }

    /// Kubernetes quotes the values that it refuses.
    fn refusal(&self, reply: &Reply) -> String {
        let mut values = self.body.clone();
        for public in ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"] {
            values.pointer_mut(public).map(Value::take);
        }
        redact(&reply.message(), &format!("{values:#}").replace("\\n", " "))
    }
}

pub fn escaped(segment: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(segment, UNSAFE).to_string()
}

/// As kubectl reads it, by YAML 1.1: `yes` is true, and `0644` is octal.
fn plain(text: &str) -> Value {
    if !steading_yaml::is_literal(text) {
        return text.into();
    }
    let digits = text.replace('_', "");
    let (sign, digits) = digits.strip_prefix('-').map_or((1, digits.trim_start_matches('+')), |rest| (-1, rest));
    let radixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let integer =
        radixes.into_iter().find_map(|(prefix, radix)| i64::from_str_radix(digits.strip_prefix(prefix)?, radix).ok());
    let float =
        || digits.parse().ok().filter(|number: &f64| number.is_finite()).map(|number| (sign as f64 * number).into());
    let boolean = steading_yaml::boolean(text).map(Value::from);
    boolean.or(integer.map(|number| (sign * number).into())).or_else(float).unwrap_or_else(|| text.into())
}

fn json(node: &Node) -> Value {
    match &node.kind {
        Kind::Null | Kind::Invalid => Value::Null,
        Kind::Scalar(text, Style::Plain) => plain(text),
        Kind::Scalar(text, _) => text.as_ref().into(),
        Kind::List(items) => items.iter().map(json).collect(),
        Kind::Map(map) => map.iter().map(|(key, entry)| (key.to_string(), json(&entry.value))).collect(),
    }
}

/// In the order in which they are to be applied.
pub fn read(manifests: &[Manifest]) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for Manifest { origin, yaml } in manifests {
        let failed = |why: &str| Fault::Failed(format!("{origin}: {why}"));
        let documents = steading_yaml::parse_documents(yaml).map_err(|mistake| failed(&mistake.message))?;
        for document in documents.iter().flat_map(Node::items).filter(|document| !document.is_null()) {
            let is_list = document.get("kind").and_then(Node::as_str).is_some_and(|kind| kind.ends_with("List"));
            for node in document.get("items").filter(|_| is_list).unwrap_or(document).items() {
                let object = Object { origin: origin.clone(), body: json(node) };
                if [text(&object.body["apiVersion"]), object.kind(), object.name()].contains(&"") {
                    return Err(failed("every object needs an `apiVersion`, a `kind` and a `metadata.name`"));
                }
                objects.push(object);
            }
        }
    }
    objects.sort_by_key(|object| !FIRST.contains(&object.kind()));
    Ok(objects)
}

/// A CNI has a pod on every node.
pub fn may_bring_network(objects: &[Object]) -> bool {
    objects.iter().any(|object| object.kind() == "DaemonSet")
}

impl Kubernetes<'_> {
    /// One that is refused for now, by a webhook that is not up or for a kind that is not served yet, does not hold up
    /// those after it.
    pub async fn apply(&self, objects: &[Object]) -> Result<()> {
        let may_define = objects.iter().any(|object| object.kind() == FIRST[0] || WORKLOADS.contains(&object.kind()));
        let left = Mutex::new(objects.iter().collect::<Vec<_>>());
        let pass = || async {
            let (mut left, mut served, mut obstacle) = (left.lock().await, BTreeMap::new(), None);
            self.server().await?;
            for object in std::mem::take(&mut *left) {
                let applied = self.apply_one(object, may_define, &mut served).await;
                match applied.map_err(|it| {
                    it.map(|why| format!("{} {} of {}: {why}", object.kind(), object.name(), object.origin))
                }) {
                    Err(fault @ Fault::NotYet(_)) => {
                        left.push(object);
                        obstacle.get_or_insert(fault);
                    }
                    applied => applied?,
                }
            }
            obstacle.map_or(Ok(()), Err)
        };
        if objects.is_empty() {
            return Ok(());
        }
        self.cluster.until("Kubernetes to take the manifests", self.cluster.patience, pass).await
    }

    /// `served` has the resources of each API version that has been asked about.
    async fn apply_one(&self, object: &Object, may_define: bool, served: &mut BTreeMap<String, Value>) -> Result<()> {
        let version = text(&object.body["apiVersion"]);
        let root = match version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
            None => format!("/api/{}", escaped(version)),
        };
        if !served.contains_key(version) {
            served.insert(version.into(), self.get(&root).await?.if_found()?.unwrap_or_default());
        }
        let is_it = |resource: &&Value| resource["kind"] == object.kind() && !text(&resource["name"]).contains('/');
        let Some(resource) = items(&served[version]["resources"]).iter().find(is_it) else {
            let why = format!("the cluster has no such kind in {version}");
            // Only a group with a dot in its name can be added.
            return Err(if may_define && version.contains('.') { Fault::NotYet(why) } else { Fault::Failed(why) });
        };
        let namespace =
            escaped(object.body["metadata"]["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or("default"));
        let scope = if resource["namespaced"] == true { format!("/namespaces/{namespace}") } else { String::new() };
        let path = format!(
            "{root}{scope}/{}/{}?fieldManager=steading&force=true",
            text(&resource["name"]),
            escaped(object.name())
        );
        let reply = self.send(Method::PATCH, &path, Some((APPLY, &object.body))).await?;
        let is_final = match reply.status {
            status if status.is_success() => return Ok(()),
            // Ours came first, and Kubernetes makes its own as it starts.
            StatusCode::NOT_FOUND => {
                reply.body["details"]["kind"] == "namespaces"
                    && !may_define
                    && !namespace.starts_with("kube-")
                    && namespace != "default"
            }
            StatusCode::FORBIDDEN | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => false,
            status => status.is_client_error() || reply.message().contains("typed patch object"),
        };
        Err(if is_final { Fault::Failed } else { Fault::NotYet }(object.refusal(&reply)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn objects(yaml: &str) -> Result<Vec<Object>> {
        read(&[Manifest { origin: "a.yaml".into(), yaml: yaml.into() }])
    }

    #[test]
    fn lists_are_opened_and_what_others_need_comes_first() {
        let object = |kind| format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: x}}}}");
        let yaml =
            format!("{}\n---\n---\nkind: List\nitems: [{}, {}]", object("Pod"), object("Secret"), object("Namespace"));
        assert_eq!(
            objects(&yaml).unwrap().iter().map(Object::kind).collect::<Vec<_>>(),
            ["Namespace", "Pod", "Secret"]
        );
        assert!(objects("kind: Pod").is_err_and(|fault| fault.to_string().starts_with("a.yaml: ")));
    }

    #[test]
    fn scalars_have_the_types_that_kubectl_gives_them() {
        let texts = ["0644", "0", "-12", "0x10", "1.5", "yes", "False", "1.2.3", "100m", "08"];
        assert_eq!(Value::from_iter(texts.map(plain)), json!([420, 0, -12, 16, 1.5, true, false, "1.2.3", "100m", 8]));
    }

    #[test]
    fn a_refusal_names_the_field_and_not_its_value() {
        let secret =
            objects("{apiVersion: v1, kind: Secret, metadata: {name: my-login}, data: {pin: s3cret!}}").unwrap();
        let body = json!({"message": "Secret \"my-login\" is invalid: data[pin]: Invalid value: \"s3cret!\""});
        let shown = secret[0].refusal(&Reply { status: StatusCode::UNPROCESSABLE_ENTITY, body });
        assert_eq!(shown, "Secret \"my-login\" is invalid: data[pin]: Invalid value: \"…\"");
    }
}
