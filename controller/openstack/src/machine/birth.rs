//! Making a server, once.

use super::comparison::{DESCRIPTIONS, Fix, compare_volume};
use super::{Job, Wish, port_of};
use crate::api::{Method, Service};
use crate::compare::Mismatches;
use crate::mark::owned;
use crate::resources::{Image, Port, Server, ServerName};
use crate::survey::{Survey, resolve};
use crate::wait::Wait;
use crate::{Result, floating, volumes};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use serde_json::{Value, json};
use std::time::Duration;
use steading_driver::{DriverError, Ensured, Step};
use steading_model::GIB;

/// How long a create that was sent before, by this leader or another, may take to show in a listing.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(10);
/// Builds are watched by one cheap listing of those that have succeeded. Failures are looked for this often.
const FAILURE_INTERVAL: Duration = Duration::from_secs(2);
/// The microversion that takes tags at creation.
const TAGS_AT_BIRTH: u32 = 52;
/// Nova's limit of 65,535 is on the Base64 form.
const LONGEST_USER_DATA: usize = 49_149;

impl Job<'_> {
    /// Its ports are made first. So if they are there without it, a request for it may be on its way.
    pub(super) async fn await_earlier_create(&self) -> Result<()> {
        let mut wait = Wait::within(self.step, "any earlier request for the server to show");
        while wait.elapsed() < ARRIVAL_PATIENCE
            && owned(&self.cloud.api.list::<Server>(&[]).await?, self.id()).is_empty()
        {
            wait.pause().await?;
        }
        Ok(())
    }

    /// `None` if it must be looked at again.
    pub(super) async fn create(&self, survey: &Survey) -> Result<Option<Ensured>> {
        let (api, Wish { object, machine, server }) = (&self.cloud.api, self.wish);
        self.check_filtered(survey)?;
        let mut fields = self.fields(survey)?;
        let mut request = json!({});
        if let Some(group) = &server.server_group {
            request["os:scheduler_hints"] =
                json!({"group": resolve(survey.server_groups.iter(), "server group", group)?.id});
        }
        // Each runs to its end, so that nothing is half sent when another fails.
        let (ports, disks) = futures::join!(self.provide_ports(survey), self.provide_disks(survey));
        fields["networks"] = ports?.iter().map(|port| json!({"port": port.id})).collect();
        let (image, mut devices) = disks?;
        fields["imageRef"] = json!(image);
        if !devices.is_empty() {
            // Once any device is listed, the one to boot from must be.
            let own_disk = json!({"uuid": image, "source_type": "image", "destination_type": "local", "boot_index": 0, "delete_on_termination": true});
            devices.splice(..0, (!image.is_empty()).then_some(own_disk));
            fields["block_device_mapping_v2"] = json!(devices);
        }
        request["server"] = fields;
        // Nova's scheduler sees only the members that have a host. Two at once may get the same, and only some clouds
        // catch that.
        let turn = match &server.server_group {
            Some(group) => {
                self.step.doing("waiting for its turn in its server group");
                Some(self.cloud.turns.lock(&group.id).await)
            }
            None => None,
        };
        if self.step.superseded.is_cancelled() {
            return Err(Step::overtaken());
        }
        self.step.doing("asking for the server");
        let created = api.call(Service::Compute, Method::POST, "servers", request).await;
        let created = created.map_err(|error| error.busy_if_conflict())?;
        let id = created["server"]["id"].as_str().unwrap_or_default();
        self.cloud.remember(object, id);
        if let Some(_turn) = turn {
            let is_placed = |server: &Server| !server.host.is_empty() || server.status != "BUILD";
            self.await_server(id, "the cloud to choose a host", is_placed).await?;
        }
        self.await_build(id).await?;
        let has_namesake =
            api.list::<ServerName>(&[]).await?.iter().any(|it| it.name == object.platform_name && it.id != id);
        let lacks_tags = survey.microversion < TAGS_AT_BIRTH && !machine.tags.is_empty();
        let ensured = if machine.is_to_run() { Ensured::Done } else { Ensured::MustStop };
        Ok((!has_namesake && !lacks_tags).then_some(ensured))
    }

    fn fields(&self, survey: &Survey) -> Result<Value> {
        let Wish { object, machine, server } = self.wish;
        let mut fields =
            json!({"name": object.platform_name, "flavorRef": server.flavor_id, "metadata": self.wish.metadata()});
        let user_data = self.step.task().first_boot.as_ref().map_or("", |data| &data.user_data);
        if user_data.len() > LONGEST_USER_DATA {
            let length = user_data.len();
            return Err(DriverError::Failed(format!(
                "its user data is {length} bytes, and Nova takes {LONGEST_USER_DATA}"
            )));
        }
        let optional = [
            ("user_data", json!(STANDARD.encode(user_data)), !user_data.is_empty()),
            ("config_drive", json!(true), server.config_drive),
            ("availability_zone", json!(server.availability_zone), !server.availability_zone.is_empty()),
            ("description", json!(self.wish.description()), survey.microversion >= DESCRIPTIONS),
            ("tags", json!(machine.tags), survey.microversion >= TAGS_AT_BIRTH),
        ];
        for (key, value, _) in optional.into_iter().filter(|(.., is_given)| *is_given) {
            fields[key] = value;
        }
        Ok(fields)
    }

    /// In the order of the NICs.
    async fn provide_ports(&self, survey: &Survey) -> Result<Vec<Port>> {
        let mut mismatches = Mismatches::new();
        self.wish.compare_nics(survey, None, &mut mismatches);
        let mut all = survey.ports.to_vec();
        for port in owned(&survey.ports, self.id()) {
            self.free_port(port).await?;
        }
        for fix in mismatches.fixes() {
            if let Fix::ReplacePort(old, _) | Fix::DeletePort(old) = &fix {
                all.retain(|port| port.id != old.id);
            }
            all.extend(self.mend(survey, None, &fix).await?);
        }
        let ports: Vec<_> =
            self.wish.machine.nics.iter().filter_map(|nic| port_of(&all, self.id(), nic)).cloned().collect();
        let first = ports.first().map_or("", |port| &port.id);
        for fix in floating::compare(survey, self.id(), &self.wish.server.floating_ip, first).fixes() {
            self.cloud.mend_floating_ip(survey, self.id(), &fix).await?;
        }
        Ok(ports)
    }

    /// The image, unless it boots from a volume, and its block devices.
    async fn provide_disks(&self, survey: &Survey) -> Result<(String, Vec<Value>)> {
        let (cloud, machine) = (self.cloud, self.wish.machine);
        let boot = async {
            if !self.wish.server.boot_volume {
                return Ok((cloud.provide_image(self.step, machine).await?, None));
            }
            let source = async {
                let image = cloud.provide_image(self.step, machine).await?;
                let least = cloud.api.get::<Image>(&image).await?.map_or(0, |image| image.disk());
                let size = steading_driver::boot_disk_size(machine, least)?.div_ceil(GIB);
                Ok(json!({"imageRef": image, "size": size}))
            };
            Ok::<_, DriverError>((String::new(), Some(self.device(survey, self.wish.boot_volume(), 0, source).await?)))
        };
        let extra = machine
            .extra_disks
            .iter()
            .map(|disk| self.device(survey, Wish::extra_volume(disk), -1, async { Ok(json!({})) }));
        let (boot, extra) = futures::join!(boot, join_all(extra));
        let (image, boot) = boot?;
        Ok((image, boot.map(Ok).into_iter().chain(extra).collect::<Result<_>>()?))
    }

    async fn device(
        &self,
        survey: &Survey,
        wish: volumes::Wish<'_>,
        boot_index: i8,
        source: impl Future<Output = Result<Value>>,
    ) -> Result<Value> {
        let volume =
            self.cloud.provide_volume(self.step, survey, &wish, &self.wish.server.availability_zone, source).await?;
        self.cloud.check_unattached(&volume).await?;
        let mut mismatches = Mismatches::new();
        compare_volume(&volume, wish, Default::default(), &mut mismatches);
        for fix in mismatches.fixes() {
            self.mend(survey, None, &fix).await?;
        }
        // Even a boot volume is left for us to delete, since a surplus server must not take it along.
        Ok(json!({
            "uuid": volume.id,
            "source_type": "volume",
            "destination_type": "volume",
            "boot_index": boot_index,
            "delete_on_termination": false,
        }))
    }

    async fn await_build(&self, id: &str) -> Result<()> {
        let mut wait = Wait::within(self.step, "the cloud to build the server");
        loop {
            wait.pause().await?;
            if self.cloud.is_in_state(id, "ACTIVE").await? {
                return Ok(());
            }
            if wait.is_next(FAILURE_INTERVAL) && !self.cloud.is_in_state(id, "BUILD").await? {
                match self.cloud.api.get::<Server>(id).await? {
                    Some(server) if server.status == "ERROR" => return Err(server.failure()),
                    Some(server) if server.status == "BUILD" => {}
                    Some(_) => return Ok(()),
                    None => return Err(DriverError::Unavailable("the server was deleted while it was built".into())),
                }
            }
        }
    }
}
