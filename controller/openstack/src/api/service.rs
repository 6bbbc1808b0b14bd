//! The services, and where each one's API begins.

use super::error::ApiError;
use super::session::Session;
use reqwest::Url;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Compute,
    Network,
    Image,
    Volume,
    Balancer,
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "Nova",
            Self::Network => "Neutron",
            Self::Image => "Glance",
            Self::Volume => "Cinder",
            Self::Balancer => "Octavia",
        }
    }

    /// In order of preference.
    fn types(self) -> &'static [&'static str] {
        match self {
            Self::Compute => &["compute"],
            Self::Network => &["network"],
            Self::Image => &["image"],
            Self::Volume => &["block-storage", "volumev3", "volumev2"],
            Self::Balancer => &["load-balancer"],
        }
    }

    fn version(self) -> &'static str {
        match self {
            Self::Compute => "v2.1",
            Self::Network | Self::Balancer => "v2.0",
            Self::Image => "v2",
            Self::Volume => "v3",
        }
    }
}

impl Session {
    fn url_of(&self, service: Service) -> Option<&String> {
        service.types().iter().find_map(|name| self.urls.get(*name))
    }

    pub fn offers(&self, service: Service) -> bool {
        self.url_of(service).is_some()
    }

    /// A catalog may give a URL with or without the version, and with or without the project.
    pub fn root(&self, service: Service) -> Result<Url, ApiError> {
        let (name, region) = (service.name(), &self.region);
        let text = self.url_of(service).ok_or_else(|| ApiError::unusable(format!("region {region} has no {name}")))?;
        let text =
            ["%(project_id)s", "%(tenant_id)s"].iter().fold(text.clone(), |it, key| it.replace(key, &self.project));
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or_else(|| ApiError::unusable(format!("{name}'s endpoint is not an HTTP or HTTPS URL")))?;
        let is_version = |part: &str| part.strip_prefix('v').is_some_and(|number| number.parse::<f32>().is_ok());
        let mut path = url.path().trim_end_matches('/').to_owned();
        if !path.split('/').any(is_version) {
            path = format!("{path}/{}", service.version());
            if service == Service::Volume {
                path = format!("{path}/{}", self.project);
            }
        }
        url.set_path(&path);
        Ok(url)
    }
}
