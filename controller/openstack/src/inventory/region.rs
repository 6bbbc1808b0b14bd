//! What the region has to offer, which only a plan asks.

use crate::api::{Listed, Resource, Service, Tolerate};
use crate::mark::Marked;
use crate::resources::{Balancer, Flavor, Image, VolumeType};
use crate::survey::Kind;
use crate::{OpenStack, Result, octavia};
use futures::future::try_join_all;
use serde_json::Value;
use std::collections::BTreeMap;
use steading_model::inventory::{self, GlanceImage, Query, Quota, Region, Storage};
use steading_model::target::Object;
use steading_model::{GIB, MIB};

/// What a cloud answers about something that it does not have, or does not show to this login.
const HIDDEN: [u16; 2] = [403, 404];

/// Each quota's name, and the keys of its limit and its use.
const COMPUTE_LIMITS: [[&str; 3]; 5] = [
    ["instances", "maxTotalInstances", "totalInstancesUsed"],
    ["cores", "maxTotalCores", "totalCoresUsed"],
    ["ram", "maxTotalRAMSize", "totalRAMUsed"],
    ["server_groups", "maxServerGroups", "totalServerGroupsUsed"],
    ["server_group_members", "maxServerGroupMembers", ""],
];
const VOLUME_LIMITS: [[&str; 3]; 2] = [
    ["volumes", "maxTotalVolumes", "totalVolumesUsed"],
    ["gigabytes", "maxTotalVolumeGigabytes", "totalGigabytesUsed"],
];

impl OpenStack {
    pub(super) async fn offer(&self, query: &Query, objects: &[&Object]) -> Result<(Region, Vec<Storage>)> {
        if query.for_destroy {
            return Ok((Region { load_balancers: self.balancers(objects).await?, ..Default::default() }, Vec::new()));
        }
        let (flavors, images, quotas, availability_zones, load_balancers, storages) = futures::try_join!(
            self.visible::<Flavor>(true),
            try_join_all(query.glance_images.iter().map(|name| self.find_images(name))),
            self.quotas(),
            self.zones(Service::Compute),
            self.balancers(objects),
            self.volume_types(),
        )?;
        let flavor = |it: &Flavor| inventory::Flavor {
            id: it.id.clone(),
            name: it.name.clone(),
            cpus: it.vcpus,
            memory: it.ram * MIB,
            disk: it.disk * GIB,
        };
        let image = |it: Image| GlanceImage {
            created: it.created_at.parse().map_or(0, jiff::Timestamp::as_second),
            disk: it.disk(),
            memory: it.min_ram * MIB,
            id: it.id,
            name: it.name,
        };
        let images: BTreeMap<_, _> = images.into_iter().flatten().map(|it| (it.id.clone(), image(it))).collect();
        let flavors = flavors.iter().filter(|it| !it.is_disabled).map(flavor).collect();
        let images = images.into_values().collect();
        Ok((Region { flavors, images, quotas, availability_zones, load_balancers, ..Default::default() }, storages))
    }

    /// Null where there is no such thing.
    async fn read_optional(&self, service: Service, path: &str) -> Result<Value> {
        if !self.api.session().await?.offers(service) {
            return Ok(Value::Null);
        }
        Ok(self.api.read(service, path).await.tolerate(&HIDDEN)?.unwrap_or_default())
    }

    async fn list_optional<T: Resource>(&self) -> Result<Listed<T>> {
        if !self.api.session().await?.offers(T::SERVICE) {
            return Ok(Listed::default());
        }
        Ok(self.api.list(&[]).await.tolerate(&HIDDEN)?.unwrap_or_default())
    }

    pub(crate) async fn zones(&self, service: Service) -> Result<Vec<String>> {
        let answer = self.read_optional(service, "os-availability-zone").await?;
        let zones = answer["availabilityZoneInfo"].as_array().into_iter().flatten();
        let available = zones.filter(|zone| zone["zoneState"]["available"] == true);
        Ok(available.filter_map(|zone| zone["zoneName"].as_str()).map(String::from).collect())
    }

    async fn quotas(&self) -> Result<BTreeMap<String, Quota>> {
        let details = format!("quotas/{}/details", self.api.session().await?.project);
        let (compute, volume, network) = futures::try_join!(
            self.read_optional(Service::Compute, "limits"),
            self.read_optional(Service::Volume, "limits"),
            self.read_optional(Service::Network, &details),
        )?;
        // No limit is -1.
        let quota = |name: &str, limit: &Value, used: &Value| {
            Some((name.to_owned(), Quota { limit: limit.as_u64()?, used: used.as_u64().unwrap_or(0) }))
        };
        let mut quotas = BTreeMap::new();
        for (answer, keys) in [(compute, &COMPUTE_LIMITS[..]), (volume, &VOLUME_LIMITS[..])] {
            let figures = &answer["limits"]["absolute"];
            quotas.extend(keys.iter().filter_map(|[name, limit, used]| quota(name, &figures[limit], &figures[used])));
        }
        let network = network["quota"].as_object().into_iter().flatten();
        quotas.extend(network.filter_map(|(name, it)| quota(name, &it["limit"], &it["used"])));
        Ok(quotas)
    }

    async fn volume_types(&self) -> Result<Vec<Storage>> {
        let (types, usual) = futures::try_join!(
            self.list_optional::<VolumeType>(),
            self.read_optional(Service::Volume, "types/default")
        )?;
        let storage = |it: &VolumeType| Storage {
            id: it.id.clone(),
            platform_name: it.name.clone(),
            active: true,
            usual: usual["volume_type"]["id"] == it.id,
            holds_disks: true,
            shared: true,
            ..Default::default()
        };
        Ok(types.iter().map(storage).collect())
    }

    /// An Octavia that is down must not stand in the way of a stack that has nothing there.
    async fn balancers(&self, objects: &[&Object]) -> Result<Vec<inventory::LoadBalancer>> {
        if objects.iter().all(|object| object.load_balancer().is_none()) {
            return Ok(Vec::new());
        }
        let all = self.list_optional::<Balancer>().await?;
        let survey = self.survey(if all.is_empty() { &[] } else { &[Kind::FloatingIps] }).await?;
        let balancer = |it: &Balancer| inventory::LoadBalancer {
            id: it.known_as().into(),
            addresses: octavia::addresses(&survey, it).iter().map(ToString::to_string).collect(),
        };
        Ok(all.iter().map(balancer).collect())
    }
}
