//! A new VM with its boot disk on the asked storage of this node: a machine, or a base for machines.

use super::{Job, Work};
use crate::inventory::{cluster_for, emulation};
use crate::node::{Method, Parameters, Result, parameters, says};
use crate::settings::disks::{BOOT_SERIAL, EFI, TPM};
use crate::storages;
use crate::vm::mark::{BOOT, Held, Mark};
use crate::vm::properties::family;
use crate::vm::{As, Vm};
use steading_driver::DriverError;
use steading_model::inventory::Template;
use steading_model::route::{Migration, Route};
use steading_model::target::image::Source;

/// The web interface's choice. Proxmox's own default lacks instructions that current distributions are built for.
const CPU_TYPE: &str = "x86-64-v2-AES";

/// What a boot disk is made from.
pub enum Stock {
    Template {
        template: Template,
        route: Route,
    },
    /// A file of this node, or a volume.
    Import {
        source: String,
        digest: String,
        size: u64,
    },
    Blank,
}

impl Stock {
    pub fn digest(&self) -> &str {
        match self {
            Self::Template { template, .. } => &template.digest,
            Self::Import { digest, .. } => digest,
            Self::Blank => "",
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Template { template, .. } => template.size,
            Self::Import { size, .. } => *size,
            Self::Blank => 0,
        }
    }
}

pub struct Newborn<'a> {
    pub name: &'a str,
    pub notes: &'a str,
    pub mark: Mark,
    pub storage: &'a str,
}

impl Job<'_> {
    pub(super) async fn stock(&self) -> Result<Stock> {
        let Some(image) = &self.machine.image else { return Ok(Stock::Blank) };
        match &image.source {
            Some(Source::ProxmoxTemplate(name)) => {
                let name =
                    if self.plan.template_vmid == 0 { name.clone() } else { self.plan.template_vmid.to_string() };
                let storages = self.storages().await?;
                let cluster =
                    cluster_for(self.node, &self.node.guests().await?, std::slice::from_ref(&name), storages).await?;
                let template = cluster.template(&name).map_err(|found| {
                    let places: Vec<_> = found.iter().map(|it| format!("{} on {}", it.vmid, it.node)).collect();
                    DriverError::Failed(match places.as_slice() {
                        [] => format!("no node that is online has the template {name}"),
                        _ => format!("several templates are named {name}: {}; give its VMID", places.join(", ")),
                    })
                })?;
                let route =
                    cluster.route(template, &storages.all, storages.get(&self.machine.storage().platform_name)?);
                Ok(Stock::Template { template: template.clone(), route })
            }
            Some(Source::Volume(volume)) => {
                let source = format!("{}:{}", volume.pool, volume.name);
                let missing = || DriverError::Missing { kind: "volume", name: source.clone() };
                let size = self.node.volume_size(&volume.pool, &volume.name).await?.ok_or_else(missing)?;
                Ok(Stock::Import { digest: source.clone(), source, size })
            }
            _ => {
                let cached = self.step.fetch(&self.proxmox.images, image).await?;
                let source = std::path::absolute(&cached.path).map_err(crate::failed)?.to_string_lossy().into();
                Ok(Stock::Import { source, digest: cached.digest, size: cached.virtual_size })
            }
        }
    }
}

impl Work<'_> {
    /// For a VMID that was just seen to be free.
    pub(super) async fn bear(&self, newborn: &Newborn<'_>, stock: &Stock) -> Result<Vm> {
        let Mark { id, vmid, .. } = &newborn.mark;
        let birthplace = if let Stock::Template { template, .. } = stock { &template.node } else { &self.here };
        for node in std::collections::BTreeSet::from([birthplace, &self.here]) {
            self.check_no_stray_volume(node, *vmid).await?;
        }
        let mut request = parameters([("name", &newborn.name), ("description", &newborn.mark.notes(newborn.notes))]);
        let (path, storage, doing) = match stock {
            Stock::Template { template, route } => {
                request.extend(self.clone_parameters(newborn, template, route).await?);
                let storage = route.clone_storage.as_ref().or(template.storages.first()).map_or("", String::as_str);
                (format!("/nodes/{}/qemu/{}/clone", template.node, template.vmid), storage, "cloning")
            }
            Stock::Import { .. } | Stock::Blank => {
                request.extend(parameters([
                    ("vmid", vmid),
                    ("ostype", &"l26"),
                    ("cpu", &CPU_TYPE),
                    ("scsihw", &"virtio-scsi-single"),
                ]));
                if emulation(&self.node.status(&self.here).await?).is_some() {
                    request.insert("kvm".into(), "0".into());
                }
                (format!("/nodes/{}/qemu", self.here), "", "preparing")
            }
        };
        let turn = self.proxmox.queues.for_storage(storage).await;
        self.proxmox.births.begin(*vmid, id)?;
        let born = self.run(Method::POST, &path, &request, doing).await;
        drop(turn);
        // After any of these the VMID may be anyone's, and only another look can tell.
        let in_doubt = |error: &DriverError| {
            ["unexpected status", "config file already exists", "file exists", "already exists on node"]
                .iter()
                .any(|words| says(error, words))
        };
        match born {
            Err(error) if in_doubt(&error) => return Err(DriverError::Unavailable(error.to_string())),
            Err(error @ DriverError::Unavailable(_)) => return Err(error),
            born => {
                self.proxmox.births.end(*vmid);
                born?;
            }
        }
        let mut vm = Vm { vmid: *vmid, mark: newborn.mark.clone(), ..Vm::default() };
        self.node.reload(&mut vm).await.map(|()| vm)
    }

    async fn clone_parameters(&self, newborn: &Newborn<'_>, template: &Template, route: &Route) -> Result<Parameters> {
        let mut request = parameters([("newid", &newborn.mark.vmid), ("full", &u8::from(!route.linked))]);
        request.extend(route.clone_storage.clone().map(|storage| ("storage".into(), storage)));
        if template.node != self.here && route.migration == Migration::None {
            request.insert("target".into(), self.here.clone());
        }
        // A migration keeps the format, so it must be one that the last storage takes.
        let format = storages::format(self.storages().await?.get(newborn.storage)?);
        match (route.linked, route.clone_storage.is_some(), route.migration) {
            (false, true, _) => request.extend(format.map(|format| ("format".into(), format.into()))),
            (false, false, Migration::WithCopy) if format.is_none() => {
                drop(request.insert("format".into(), "raw".into()))
            }
            _ => {}
        }
        Ok(request)
    }

    /// Takes a VM that is not built yet as far as having its image's disks on `storage` of this node.
    pub(super) async fn raise(&self, vm: &mut Vm, storage: &str, stock: &Stock) -> Result<()> {
        if let Stock::Import { source, .. } = stock
            && vm.first_bootable().is_none()
        {
            let import =
                parameters([("scsi0", &self.allocation(vm, storage, &format!("0,import-from={source}")).await?)]);
            let _turn = self.proxmox.queues.for_storage(storage).await;
            self.step.doing("importing the image");
            self.node.write(vm, import, if source.starts_with('/') { As::Root } else { As::Token }).await?;
        }
        if vm.mark.disks.is_empty() {
            self.take_over(vm).await?;
        }
        self.bring_here(vm, false, &|_| storage.to_owned()).await?;
        let own = vm.mark.disks.iter().filter(|(_, held)| !held.extra).map(|(key, _)| key.clone());
        for key in own.chain([EFI.into(), TPM.into()]).collect::<Vec<_>>() {
            self.move_disk(vm, &key, storage).await?;
        }
        Ok(())
    }

    /// Notes a clone's disks as ours, and drops what it must not inherit. A template's cloud-init drive would compete with
    /// the seed, and a medium on a local storage would tie the VM to the template's node.
    async fn take_over(&self, vm: &mut Vm) -> Result<()> {
        if vm.get("protection") == "1" {
            self.node.write(vm, parameters([("protection", &0)]), As::Token).await?;
        }
        let (mut mark, mut changes, boot) = (vm.mark.clone(), Parameters::new(), vm.first_bootable());
        for mut drive in vm.drives().filter(|drive| drive.is_disk() && drive.belongs_to(vm.vmid)) {
            let is_boot = boot.as_ref().is_some_and(|boot| boot.slot == drive.slot);
            let key = if is_boot { BOOT.into() } else { format!("image-{}", drive.slot) };
            if drive.serial().is_empty() {
                drive.properties.set("serial", &if is_boot { BOOT_SERIAL.into() } else { key.to_ascii_uppercase() });
                changes.insert(drive.slot.clone(), drive.properties.to_string());
            }
            mark.disks.insert(key, Held { serial: drive.serial().into(), ..Held::default() });
        }
        let media = vm.drives().filter(|drive| drive.is_cdrom()).map(|drive| drive.slot);
        let further_nics = vm.saved.keys().filter(|key| family(key) == "net" && *key != "net0").cloned();
        let unwanted: Vec<_> =
            media.chain(further_nics).filter(|slot| !mark.slots.values().any(|ours| ours == slot)).collect();
        if !unwanted.is_empty() {
            changes.insert("delete".into(), unwanted.join(","));
        }
        self.node.write_mark(vm, &mark, changes).await
    }
}
