//! Taking things over and handing them back. Of a domain only the metadata changes.
//!
//! A network or pool is ours by its UUID alone, so adopting one writes nothing.

use super::adoption::Adoption;
use super::connections::found;
use super::job::Job;
use super::notes::{Notes, TAGS, both_definitions};
use super::tree::Element;
use super::xml::{self, MARK_NAMESPACE};
use super::{Context, Fault, adopted_disks, carrier, comparison, definition, networks, pools};
use steading_driver::DriverError;
use steading_model::target::{Handover, Machine, object::Body};
use virt::connect::Connect;
use virt::domain::Domain;
use virt::sys;

/// What all our namespaces begin with.
pub const NAMESPACES: &str = "urn:steading:";

pub fn hand_over(context: &Context, libvirt: &Connect, job: &Job) -> Result<(), Fault> {
    let object = job.object();
    match (&object.body, object.handover()) {
        (Some(Body::Machine(machine)), Handover::Adopt) => {
            context.domains.exclusive(&object.id, |()| adopt(context, libvirt, job, machine))
        }
        (Some(Body::Machine(_)), Handover::Release) => {
            context.domains.exclusive(&object.id, |()| release(libvirt, job))
        }
        (Some(Body::Disk(_)), Handover::Adopt) => adopted_disks::existing(libvirt, &object.adopted).map(drop),
        (Some(Body::Disk(_)), Handover::Release) => Ok(()),
        (Some(Body::Network(_)), Handover::Adopt) => networks::find(libvirt, job).map(drop),
        (Some(Body::Network(_)), Handover::Release) => release_network(libvirt, &object.id),
        (Some(Body::Pool(_)), Handover::Adopt) => pools::find(libvirt, job).map(drop),
        (Some(Body::Pool(_)), Handover::Release) => {
            let _ = std::fs::remove_file(context.made_folders.join(&object.id));
            Ok(())
        }
        _ => Err(Fault::failed("this agent cannot hand over that kind of object")),
    }
}

/// Why a domain cannot be given a mark that lasts.
pub fn obstacle(domain: &Domain, saved: &Element) -> Result<Option<String>, Fault> {
    let name = saved.text_at("name");
    Ok(if !domain.is_persistent()? {
        Some(format!("it is transient; `virsh dumpxml {name} | virsh define /dev/stdin` saves it as it runs"))
    } else if domain.has_managed_save(0)? {
        // It would wake with the metadata that it had then.
        Some("it is suspended to disk; start it first".into())
    } else {
        carrier::is_fenced(saved).then(|| "it is a copy from a move between hosts".into())
    })
}

/// The mark of a domain or network, unless it was copied from another.
pub fn mark(definition: &Element) -> Option<&Element> {
    let id = definition.text_at("uuid");
    let mut metadata = definition.find("metadata")?.elements();
    metadata.find(|child| child.declares(MARK_NAMESPACE) && child.attribute("", "id") == id)
}

/// The mark comes last, so that a domain which has it has all the rest.
fn adopt(context: &Context, libvirt: &Connect, job: &Job, machine: &Machine) -> Result<(), Fault> {
    let object = job.object();
    let domain = found(libvirt.lookup_domain_by_uuid_string(&object.id))?
        .ok_or_else(|| DriverError::Missing { kind: "VM", name: object.platform_name.clone() })?;
    let mut saved = definition::saved(&domain)?;
    if let Some(obstacle) = obstacle(&domain, &saved)? {
        return Err(Fault::failed(obstacle));
    }
    let (adoption, affect) = (Adoption::new(machine, &saved)?, both_definitions(&domain)?);
    adoption.label(&mut saved);
    for (_, drive) in definition::parts(&saved).filter(|(part, _)| part.is_volume()) {
        adopted_disks::remember(context, drive)?;
    }
    // A clone's notes are about the disks of its original.
    let snapshots = mark(&saved).map(|_| Notes::of(&saved).snapshots).unwrap_or_default();
    if mark(&saved).is_none() {
        erase(&domain, |namespace| namespace != TAGS.namespace)?;
    }
    let claimed = comparison::keys_set_by(machine);
    Notes { restarts: machine.restarts, claimed, snapshots, ..Notes::default() }.write(&domain)?;
    adoption.write(&domain, affect)?;
    let (kind, mark) = (sys::VIR_DOMAIN_METADATA_ELEMENT as i32, xml::mark("mark", &job.task, &context.controller_set));
    Ok(domain.set_metadata(kind, Some(&mark.to_string()), Some("steading"), Some(MARK_NAMESPACE), affect)?)
}

fn release(libvirt: &Connect, job: &Job) -> Result<(), Fault> {
    let Some(domain) = found(libvirt.lookup_domain_by_uuid_string(&job.object().id))? else { return Ok(()) };
    let saved = definition::saved(&domain)?;
    if let Some(other) = mark(&saved).filter(|mark| mark.attribute("", "stack-id") != job.task.stack_id) {
        job.remark(format!(
            "it keeps the mark of the stack {}, which has taken it since",
            other.attribute("", "stack")
        ));
        return Ok(());
    }
    if carrier::is_fenced(&saved) {
        return Err(Fault::failed("a move between hosts keeps it from starting; finish or cancel that first"));
    }
    let snapshots: Vec<_> = Notes::of(&saved).whole_snapshots().map(|snapshot| snapshot.name.clone()).collect();
    if !snapshots.is_empty() {
        job.remark(format!("its disks still hold the snapshots {}; see `qemu-img snapshot`", snapshots.join(", ")));
    }
    erase(&domain, |_| true)?;
    // libvirt leaves the element that it made for our metadata.
    let mut saved = definition::saved(&domain)?;
    if saved.find("metadata").is_some_and(|metadata| metadata.elements().next().is_none()) && domain.is_persistent()? {
        saved.remove("metadata");
        // The machine is free by now, whatever libvirt makes of a definition that it took long ago.
        let _ = definition::save(&domain, &saved);
    }
    Ok(())
}

/// Takes the chosen ones of our elements out of both definitions, the mark first.
fn erase(domain: &Domain, chosen: impl Fn(&str) -> bool) -> Result<(), Fault> {
    let saved = domain.is_persistent()?.then(|| definition::saved(domain)).transpose()?;
    for (definition, affect) in
        [(definition::live(domain)?, sys::VIR_DOMAIN_AFFECT_LIVE), (saved, sys::VIR_DOMAIN_AFFECT_CONFIG)]
    {
        let metadata = definition.iter().flat_map(|it| it.all("metadata")).flat_map(Element::elements);
        let mut ours: Vec<_> = metadata.filter_map(|child| child.namespace(NAMESPACES)).collect();
        ours.sort_by_key(|namespace| namespace != MARK_NAMESPACE);
        for namespace in ours.iter().filter(|namespace| chosen(namespace)) {
            domain.set_metadata(sys::VIR_DOMAIN_METADATA_ELEMENT as i32, None, None, Some(namespace), affect)?;
        }
    }
    Ok(())
}

/// A running network shows the mark until it is next started. Only the saved one's counts.
fn release_network(libvirt: &Connect, id: &str) -> Result<(), Fault> {
    let Some(network) = found(libvirt.lookup_network_by_uuid_string(id))? else { return Ok(()) };
    let mut saved = Element::parse(&network.xml_desc(sys::VIR_NETWORK_XML_INACTIVE)?)?;
    let is_ours = |child: &Element| child.declares_any(NAMESPACES);
    if saved.make("metadata").elements().any(is_ours) && network.is_persistent()? {
        saved.make("metadata").remove_if(is_ours);
        saved.remove_if(|child| child.is("metadata") && child.elements().next().is_none());
        libvirt.define_network_xml(&saved.to_string())?;
    }
    Ok(())
}
