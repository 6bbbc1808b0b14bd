//! A stack's OpenStack site stands wherever a host's name would. No host's name has a slash.

pub fn cloud_host(stack: &str, site: &str) -> String {
    format!("{stack}/{site}")
}

/// The stack and the site.
pub fn cloud_of(host: &str) -> Option<(&str, &str)> {
    host.split_once('/')
}

pub fn is_cloud(host: &str) -> bool {
    cloud_of(host).is_some()
}
