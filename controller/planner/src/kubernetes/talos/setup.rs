//! All that a cluster's members have in common.

use super::versions::Versions;
use crate::kubernetes::endpoint::address_of;
use crate::kubernetes::{Outline, problem};
use steading_model::spec::{self, Problem};
use steading_model::target::{Cluster, Image, Nic, Talos, image::Source};
use steading_spec::Mistake;
use steading_spec::first_boot::Renderer;
use steading_talos_config::{Component, Config, Factory, Platform, Schematic, Secrets};

const ARCHITECTURE: &str = "amd64";
const GUEST_AGENT: &str = "siderolabs/qemu-guest-agent";

/// What does not come from the spec.
#[derive(Clone, Copy)]
pub(super) struct Earlier<'e> {
    pub running: Option<&'e Cluster>,
    /// The stored bundle, or else a new one.
    pub secrets: Option<&'e str>,
}

pub(super) struct Setup<'s> {
    pub name: &'s str,
    pub spec: &'s spec::Cluster,
    pub talos: &'s spec::Talos,
    pub versions: Versions,
    pub secrets: Secrets,
    /// `secrets` as it is stored.
    pub bundle: String,
    pub endpoint: &'s str,
    /// Further names for the certificates of both APIs.
    pub sans: Vec<String>,
    factory: Factory,
    schematic: Schematic,
}

pub(super) fn boots_factory_image(machine: &spec::Machine) -> bool {
    machine.image.is_none() && machine.cdrom.is_none()
}

impl<'s> Setup<'s> {
    pub fn new(outline: &'s Outline<'s>, talos: &'s spec::Talos, earlier: Earlier<'_>) -> Result<Self, Vec<Problem>> {
        let &Outline { name, spec, renderer, ref endpoint, .. } = outline;
        let factory = talos.factory.as_deref().map_or(Ok(Factory::public()), Factory::parse);
        let parts = (
            Versions::choose(name, talos, earlier.running),
            secrets(name, talos, earlier, renderer).map_err(|mistake| problem(name, "talos.secrets", mistake)),
            factory.map_err(|mistake| problem(name, "talos.factory", mistake)),
        );
        let (Ok(versions), Ok((secrets, bundle)), Ok(factory)) = parts else {
            return Err([parts.0.err(), parts.1.err(), parts.2.err()].into_iter().flatten().collect());
        };
        let schematic = Schematic { extensions: talos.extensions.clone(), kernel_args: talos.kernel_args.clone() };
        let host = endpoint.trim_start_matches("https://").rsplit_once(':').map(|(host, _)| host);
        let domain = host.filter(|_| address_of(endpoint).is_none()).map(String::from);
        let sans =
            domain.into_iter().chain(spec.endpoint.iter().flat_map(|it| it.site_vips.values().cloned())).collect();
        Ok(Self { name, spec, talos, versions, secrets, bundle, endpoint, sans, factory, schematic })
    }

    pub fn installer(&self, platform: Platform) -> String {
        self.factory.installer(&self.schematic.id(), &self.versions.talos, platform)
    }

    pub fn image(&self, platform: Platform) -> Image {
        let url = self.factory.image_url(&self.schematic.id(), &self.versions.talos, platform, ARCHITECTURE);
        Image { source: Some(Source::Url(url)), digest: String::new() }
    }

    pub fn body(&self) -> Talos {
        Talos {
            contract: self.versions.contract.to_string(),
            version: self.versions.talos.to_string(),
            installer: self.installer(Platform::NoCloud),
            openstack_installer: self.installer(Platform::OpenStack),
            factory: self.factory.url().into(),
            schematic_id: self.schematic.id(),
            schematic: self.schematic.text(),
            extensions: self.schematic.extensions.clone(),
            kernel_args: self.schematic.kernel_args.clone(),
        }
    }

    /// What may not be as the user expects about a member. No remark names it, so each is made once.
    pub fn remarks(
        &self,
        machine: &spec::Machine,
        nics: &[Nic],
        config: &Config,
        platform: Platform,
    ) -> impl Iterator<Item = String> {
        let (name, version) = (self.name, self.versions.kubernetes.to_string());
        let has_no_agent = !machine.guest_agent
            || (boots_factory_image(machine) && self.talos.extensions.iter().all(|it| it != GUEST_AGENT));
        let lost = (has_no_agent && platform == Platform::NoCloud && nics.iter().all(|nic| nic.addresses.is_empty())).then(|| {
            format!(
                "members of cluster {name} get their addresses by DHCP, which Steading may learn only from the guest \
                 agent; add `{GUEST_AGENT}` to `extensions`, or give their network a `range`"
            )
        });
        let held_back = Component::UPGRADE_ORDER.into_iter().filter_map(move |component| {
            config.image(component).filter(|image| !image.contains(&version))?;
            Some(format!("a patch sets the image of {} in cluster {name}, so `kubernetes` does not", component.name()))
        });
        lost.into_iter().chain(held_back)
    }
}

fn secrets(
    name: &str,
    talos: &spec::Talos,
    earlier: Earlier<'_>,
    renderer: &Renderer<'_>,
) -> Result<(Secrets, String), Mistake> {
    let given = talos.secrets.as_ref().map(|content| Ok((content, renderer.content(content, None)?))).transpose()?;
    let given = given.filter(|(_, filled)| !filled.has_stand_ins).map(|(content, filled)| {
        Secrets::parse(&filled.text).map_err(|mistake| mistake.within(renderer.title(content)))
    });
    let given = given.transpose()?;
    if let Some(given) = given.as_ref().filter(|_| earlier.running.is_none()) {
        return Ok((given.clone(), given.to_yaml()));
    }
    let bundle =
        earlier.secrets.ok_or_else(|| Mistake::new(format!("the controller has no secrets for cluster {name}")))?;
    let secrets = Secrets::parse(bundle)?;
    if given.is_some_and(|given| given != secrets) {
        return Err(Mistake::new(format!(
            "these are not the secrets that cluster {name} was made with, which cannot change"
        ))
        .help("leave `secrets` out: the controller keeps the right ones"));
    }
    Ok((secrets, bundle.into()))
}
