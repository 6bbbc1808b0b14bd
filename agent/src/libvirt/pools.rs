//! Directory pools.

use super::connections::{found, name_is_free};
use super::job::Job;
use super::xml::{self, element};
use super::{Context, Fault};
use std::path::Path;
use steading_driver::DriverError;
use steading_model::target::{Object, Pool, Reference};
use steading_proto::daemon::chain;
use virt::connect::Connect;
use virt::storage_pool::StoragePool;

/// The pool that is this object. A pool has no metadata, so its UUID is its only mark.
pub fn find(libvirt: &Connect, job: &Job) -> Result<Option<StoragePool>, Fault> {
    let object = job.object();
    let pool = found(libvirt.lookup_storage_pool_by_uuid_string(&object.id))?;
    if pool.is_none() && !object.adopted.is_empty() {
        return Err(DriverError::Missing { kind: "pool", name: object.platform_name.clone() }.into());
    }
    if pool.is_none() {
        name_is_free(
            job,
            "pool",
            libvirt.lookup_storage_pool_by_name(&object.platform_name).and_then(|it| it.uuid_string()),
        )?;
    }
    Ok(pool)
}

pub fn lookup(libvirt: &Connect, pool: &Reference) -> Result<Option<StoragePool>, Fault> {
    // An adopted disk may be in none.
    if pool.platform_name.is_empty() {
        return Ok(None);
    }
    found(if pool.id.is_empty() {
        libvirt.lookup_storage_pool_by_name(&pool.platform_name)
    } else {
        libvirt.lookup_storage_pool_by_uuid_string(&pool.id)
    })
}

/// A running pool. Only one of ours is started.
pub fn open(libvirt: &Connect, reference: &Reference) -> Result<StoragePool, Fault> {
    let name = &reference.platform_name;
    if name.is_empty() {
        return Err(Fault::failed("its disk is in no pool; make that folder a pool, and name it as `storage`"));
    }
    let pool = lookup(libvirt, reference)?.ok_or_else(|| DriverError::Missing { kind: "pool", name: name.clone() })?;
    if !pool.is_active()? && (reference.id.is_empty() || pool.create(0).is_err()) && !pool.is_active()? {
        return Err(Fault::failed(format!("the pool {name} is not running; `virsh pool-start {name}` starts it")));
    }
    Ok(pool)
}

/// Lets libvirt work on the files of a folder that has no pool. The caller destroys it.
pub fn start_transient(libvirt: &Connect, name: &str, folder: &str, flags: u32) -> Result<StoragePool, Fault> {
    let target = element("target").child(element("path").text(folder));
    let pool = element("pool").with("type", "dir").child(element("name").text(name)).child(target);
    Ok(libvirt.create_storage_pool_xml(&pool.to_string(), flags)?)
}

pub fn folder(pool: &StoragePool) -> Result<String, Fault> {
    xml::read(&pool.xml_desc(0)?, |pool| xml::text(pool, "target/path").trim_end_matches('/').to_owned())
}

/// libvirt declines while a volume is being made. Its list is then as good as it can be.
pub fn refresh(pool: &StoragePool) {
    if let Err(error) = pool.refresh(0) {
        tracing::debug!("a pool was not refreshed: {}", error.message());
    }
}

pub fn ensure(context: &Context, libvirt: &Connect, job: &Job, wanted: &Pool) -> Result<(), Fault> {
    let object = job.object();
    let pool = match find(libvirt, job)? {
        Some(pool) => pool,
        None => {
            let definition = element("pool")
                .with("type", "dir")
                .child(element("name").text(&object.platform_name))
                .child(element("uuid").text(&object.id))
                .child(element("target").child(element("path").text(&wanted.path)));
            libvirt.define_storage_pool_xml(&definition.to_string(), 0)?
        }
    };
    // Building a folder that exists would change its mode, and would make it look like ours to delete.
    if !pool.is_active()? && pool.create(0).is_err() {
        if !Path::new(&wanted.path).exists() {
            // Made anew, it would be empty, and every disk in it would look deleted.
            if job.task.complete || !object.adopted.is_empty() {
                let path = &wanted.path;
                return Err(Fault::failed(format!(
                    "{path} is missing: is it mounted? If it is gone for good, make an empty folder there"
                )));
            }
            let note = context.made_folders.join(&object.id);
            steading_proto::files::replace(&note, wanted.path.as_bytes())
                .map_err(|error| Fault::failed(chain(&error)))?;
            pool.build(0)?;
        }
        pool.create(0)?;
    }
    if object.adopted.is_empty() { Ok(pool.set_autostart(true)?) } else { Ok(()) }
}

/// Never deletes a file, nor a folder that we did not make.
pub fn remove(context: &Context, pool: &StoragePool, object: &Object) -> Result<String, Fault> {
    let (folder, note) = (folder(pool)?, context.made_folders.join(&object.id));
    let mut left = Vec::new();
    if pool.is_active()? {
        pool.refresh(0)?;
        left = pool.list_volumes()?;
        pool.destroy()?;
    }
    // libvirt deletes a directory pool with rmdir, which fails unless the folder is empty.
    if note.exists() && left.is_empty() {
        let _ = pool.delete(0);
    }
    pool.undefine()?;
    let _ = std::fs::remove_file(note);
    Ok(left.first().map(|name| format!("{folder} stays, as it holds other files, such as {name}")).unwrap_or_default())
}
