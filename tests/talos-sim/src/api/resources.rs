//! COSI: a node's state, as resources.

use std::time::SystemTime;

use futures::StreamExt;
use prost::Message;
use serde_json::{Value, json};
use steading_talos_api::MachineConfigSpec;
use steading_talos_api::cosi::{meta::ResourceDefinitionSpec, state_server::State, *};
use steading_talos_api::resources::{self as known, Kind};
use tonic::{Request, Response, Status};

use super::{Items, Reply, Roles, stream};
use crate::kubernetes;
use crate::simulator::System;
use crate::world::Node;

const DEFINITIONS: Kind = Kind { namespace: "meta", name: "ResourceDefinitions.meta.cosi.dev" };
const LINKS: Kind = Kind { namespace: "network", name: "LinkStatuses.net.talos.dev" };

fn kinds() -> impl Iterator<Item = Kind> {
    let single = [known::MACHINE_STATUS, known::MACHINE_CONFIG, known::MANIFESTS, known::NODENAMES, known::EXTENSIONS];
    single.into_iter().chain(known::STATIC_PODS.map(|(_, kind)| kind)).chain([LINKS, DEFINITIONS])
}

fn definition(kind: Kind) -> ResourceDefinitionSpec {
    let plural = kind.name.split('.').next().unwrap_or_default();
    let singular = plural.strip_suffix(if plural.ends_with("ses") { "es" } else { "s" }).unwrap_or(plural);
    ResourceDefinitionSpec {
        resource_type: kind.name.into(),
        display_type: singular.into(),
        default_namespace: kind.namespace.into(),
        all_aliases: [singular, plural].map(str::to_lowercase).into(),
        ..Default::default()
    }
}

fn resource(kind: Kind, id: &str, version: u64, proto_spec: Vec<u8>, spec: &Value) -> Resource {
    let metadata = Metadata {
        namespace: kind.namespace.into(),
        r#type: kind.name.into(),
        id: id.into(),
        version: version.to_string(),
        phase: "running".into(),
        created: Some(SystemTime::UNIX_EPOCH.into()),
        updated: Some(SystemTime::UNIX_EPOCH.into()),
        ..Default::default()
    };
    let yaml_spec = serde_saphyr::to_string(spec).unwrap_or_default();
    Resource { metadata: Some(metadata), spec: Some(Spec { proto_spec, yaml_spec }) }
}

fn list(Node { boot, disk, machine, .. }: &Node, kind: Kind) -> Vec<Resource> {
    let plain = |id: &str, version, spec| resource(kind, id, version, Vec::new(), &spec);
    match kind {
        DEFINITIONS => {
            let define =
                |it: Kind| resource(kind, &it.name.to_lowercase(), 1, definition(it).encode_to_vec(), &json!({}));
            kinds().map(define).collect()
        }
        known::MACHINE_STATUS => {
            let status = boot.status.status.clone().unwrap_or_default();
            let unmet = status.unmet_conditions.iter().map(|it| json!({"name": it.name, "reason": it.reason}));
            let stage = boot.stage.as_str_name().to_lowercase().replace('_', " ");
            let spec =
                json!({"stage": stage, "status": {"ready": status.ready, "unmetConditions": Value::from_iter(unmet)}});
            vec![resource(kind, known::MACHINE, boot.events.len() as u64, boot.status.encode_to_vec(), &spec)]
        }
        known::MACHINE_CONFIG => {
            let configs = [(known::PERSISTENT, &disk.config), (known::ACTIVE, &boot.config)].into_iter();
            let stored = configs.filter_map(|(id, config)| Some((id, &config.as_ref()?.text))).map(|(id, text)| {
                let spec = MachineConfigSpec { yaml_marshalled: text.clone().into() };
                resource(kind, id, boot.config_version, spec.encode_to_vec(), &json!(text))
            });
            stored.collect()
        }
        known::MANIFESTS => {
            let manifests = boot.manifests.as_deref().map(kubernetes::manifests).unwrap_or_default();
            manifests.into_iter().map(|(id, objects)| plain(&id, boot.config_version, objects.into())).collect()
        }
        known::NODENAMES if boot.config.is_some() => {
            vec![plain(known::NODENAME, 1, json!({"nodename": boot.hostname}))]
        }
        LINKS => {
            let links = [("eth0", machine.mac.as_str()), ("lo", "00:00:00:00:00:00")];
            links.map(|(id, mac)| plain(id, 1, json!({"hardwareAddr": mac}))).into()
        }
        known::EXTENSIONS => {
            let schematic = boot.release.iter().flat_map(|release| &release.schematic);
            schematic.map(|id| plain("0", 1, json!({"metadata": {"name": "schematic", "version": id}}))).collect()
        }
        _ => {
            let pods = known::STATIC_PODS.iter().zip(&boot.static_pods).filter(|((_, its), _)| *its == kind);
            let wanted = pods.filter_map(|((id, _), pod)| Some((id, pod.wanted.as_ref()?)));
            wanted.map(|(id, revision)| plain(id, revision.version, json!({"image": revision.image}))).collect()
        }
    }
}

fn id_of(resource: &Resource) -> &str {
    resource.metadata.as_ref().map_or("", |metadata| &metadata.id)
}

/// Checks that the caller may read it.
fn resolve<T>(request: &Request<T>, namespace: &str, name: &str) -> Result<Kind, Status> {
    let kind = kinds().find(|kind| kind.namespace == namespace && kind.name == name);
    let kind = kind.ok_or_else(|| Status::permission_denied(format!("resource type {name:?} is not supported")))?;
    let is_admin = request.extensions().get::<Roles>().is_some_and(|roles| roles.has("os:admin"));
    if kind == known::MACHINE_CONFIG && !is_admin { Err(Status::permission_denied("not authorized")) } else { Ok(kind) }
}

fn event(kind: EventType, resource: &Resource, old: Option<&Resource>) -> Event {
    Event { event_type: kind.into(), resource: Some(resource.clone()), old: old.cloned(), ..Default::default() }
}

fn differences(old: &[Resource], new: &[Resource]) -> Vec<Event> {
    let changed =
        new.iter().filter(|it| !old.contains(it)).map(|it| match old.iter().find(|old| id_of(old) == id_of(it)) {
            Some(old) => event(EventType::Updated, it, Some(old)),
            None => event(EventType::Created, it, None),
        });
    let gone = old.iter().filter(|old| !new.iter().any(|it| id_of(it) == id_of(old)));
    changed.chain(gone.map(|it| event(EventType::Destroyed, it, None))).collect()
}

#[tonic::async_trait]
impl State for System {
    type ListStream = Items<ListResponse>;
    type WatchStream = Items<WatchResponse>;

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        let GetRequest { namespace, r#type, id } = request.get_ref();
        let kind = resolve(&request, namespace, r#type)?;
        let found = self.read(|_, node| list(node, kind))?.into_iter().find(|resource| id_of(resource) == id);
        let missing = || Status::not_found(format!("resource {}({namespace}/{id}@undefined) doesn't exist", kind.name));
        Ok(Response::new(GetResponse { resource: Some(found.ok_or_else(missing)?) }))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<Self::ListStream> {
        let kind = resolve(&request, &request.get_ref().namespace, &request.get_ref().r#type)?;
        stream(
            self.read(|_, node| list(node, kind))?.into_iter().map(|it| ListResponse { resource: Some(it) }).collect(),
        )
    }

    /// An empty item says that the watch is set up.
    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let kind = resolve(&request, &request.get_ref().namespace, &request.get_ref().r#type)?;
        let WatchRequest { id, options, .. } = request.into_inner();
        let placeholder = resource(kind, id.as_deref().unwrap_or_default(), 0, Vec::new(), &Value::Null);
        let is_single = id.is_some();
        let select = move |node: &Node| -> Vec<_> {
            list(node, kind).into_iter().filter(|it| id.as_ref().is_none_or(|id| id == id_of(it))).collect()
        };
        let now = self.read(|_, node| select(node))?;
        let mut first = differences(&[], &now);
        match (is_single, options.is_some_and(|options| options.bootstrap_contents)) {
            (true, _) if now.is_empty() => first.push(event(EventType::Destroyed, &placeholder, None)),
            (true, _) => {}
            (false, true) => first.push(event(EventType::Bootstrapped, &placeholder, None)),
            (false, false) => first.clear(),
        }
        let later = futures::stream::try_unfold((self.clone(), select, now), |(system, select, old)| async move {
            let new = system.wait_for(|_, node| Some(select(node)).filter(|new| *new != old)).await?;
            Ok(Some((WatchResponse { event: differences(&old, &new) }, (system, select, new))))
        });
        let first = [Vec::new()].into_iter().chain(first.into_iter().map(|event| vec![event]));
        Ok(Response::new(futures::stream::iter(first.map(|event| Ok(WatchResponse { event }))).chain(later).boxed()))
    }
}
