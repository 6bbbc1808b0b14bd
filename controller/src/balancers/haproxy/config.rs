//! The files that HAProxy and keepalived are given.

use crate::balancers::picture::{Picture, Port, Server};
use ring::digest::{SHA256, digest};
use std::net::SocketAddr;
use steading_model::target::{Check, Machine};

/// In the one folder where SELinux lets HAProxy make it.
pub const SOCKET: &str = "/var/lib/haproxy/steading.sock";
const HEADER: &str = "# Written by Steading, which sets this file aside if anyone else changes it.";
/// A connection has two buffers of 16 KiB, and the kernel needs as much again.
const MEMORY_PER_CONNECTION: u64 = 64 << 10;
const MOST_CONNECTIONS: u64 = 100_000;

pub fn sha256(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

pub struct Config {
    pub text: String,
    /// What a HAProxy that has loaded it calls its description.
    pub version: String,
}

pub fn proxy_name(port: &Port) -> String {
    format!("port_{}", port.port)
}

/// A machine and its replacement have one name.
pub fn server_name(server: &Server) -> String {
    let name = format!("{}_{}", server.name, server.id.get(..8).unwrap_or(&server.id));
    name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_")
}

pub fn haproxy(picture: &Picture, machine: &Machine) -> Config {
    let has_ipv6 = machine.addresses().any(|it| it.contains(':')) || picture.vip().is_some_and(|vip| vip.is_ipv6());
    let connections = (machine.memory / MEMORY_PER_CONNECTION).clamp(1024, MOST_CONNECTIONS);
    let proxies: String = picture.ports.iter().map(|port| proxy(port, has_ipv6)).collect();
    // Watches and shells are idle for long. TCP keepalives find the connections that are dead.
    let body = format!(
        "    user haproxy
    group haproxy
    maxconn {connections}
    log /dev/log daemon notice
    stats socket {SOCKET} mode 600 level admin expose-fd listeners

defaults
    mode tcp
    log global
    balance roundrobin
    option allbackups
    option tcpka
    option redispatch 1
    retries 3
    timeout connect 5s
    timeout check 5s
    timeout client 4h
    timeout server 4h
    timeout client-fin 30s
    default-server inter 2s fall 3 rise 2
{proxies}"
    );
    let version = format!("steading-{}", &sha256(&body)[..16]);
    Config { text: format!("{HEADER}\nglobal\n    description {version}\n{body}"), version }
}

fn proxy(port: &Port, has_ipv6: bool) -> String {
    let mut lines = vec![format!("\nlisten {}", proxy_name(port)), format!("bind 0.0.0.0:{}", port.port)];
    lines.extend(has_ipv6.then(|| format!("bind :::{} v6only", port.port)));
    if port.check == Check::Readyz {
        lines.extend(["option httpchk GET /readyz".into(), "http-check expect status 200".into()]);
    }
    let check = if port.check == Check::Tcp { "check" } else { "check check-ssl verify none" };
    lines.extend(port.servers.iter().filter_map(|server| {
        let address = SocketAddr::new(server.address?, port.to_port.try_into().ok()?);
        let role = if server.is_drained { " backup" } else { "" };
        Some(format!("server {} {address} {check}{role}", server_name(server)))
    }));
    lines.join("\n    ") + "\n"
}

/// All are equals, and none takes the VIP back, since every move of it breaks connections. None for no VIP.
pub fn keepalived(picture: &Picture, interface: &str) -> Option<String> {
    let haproxy = picture.wanted.haproxy().filter(|haproxy| !haproxy.vip.is_empty())?;
    let (vip, router_id) = (&haproxy.vip, haproxy.router_id);
    Some(format!(
        "{HEADER}
global_defs {{
    enable_script_security
    script_user root
}}

vrrp_script haproxy {{
    script \"/bin/sh -c 'pidof haproxy'\"
    interval 2
    timeout 10
    fall 2
}}

vrrp_instance steading {{
    state BACKUP
    nopreempt
    interface {interface}
    virtual_router_id {router_id}
    priority 100
    advert_int 1
    virtual_ipaddress {{
        {vip}
    }}
    track_script {{
        haproxy
    }}
}}
"
    ))
}
