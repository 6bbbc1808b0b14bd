//! How a balancer's machine is, from one command.

use super::config::{SOCKET, proxy_name, server_name};
use crate::balancers::picture::Picture;
use crate::balancers::sight::{Health, Report};
use crate::shell::quote;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use steading_model::target::Machine;

const QUESTION: &str = "show info;show stat";
/// Few images have socat, but all that have cloud-init have Python.
const PYTHON: &str = "import _socket, sys
s = _socket.socket(_socket.AF_UNIX); s.settimeout(10); s.connect(sys.argv[1]); s.sendall(sys.stdin.buffer.read())
for part in iter(lambda: s.recv(65536), b\"\"): sys.stdout.buffer.write(part)";

pub fn script(picture: &Picture, machine: &Machine) -> String {
    let vip = picture.vip().map(|vip| vip.to_string()).unwrap_or_default();
    let nic = machine.nics.iter().find(|nic| nic.address_pairs.contains(&vip)).or(machine.nics.first());
    let mac = quote(nic.map_or("", |nic| &nic.mac));
    let (python, vip) = (quote(PYTHON), quote(&format!(" {vip}/")));
    format!(
        r#"set +e
        for name in haproxy keepalived; do command -v $name >/dev/null && echo "has $name: yes"; done
        for file in /etc/haproxy/haproxy.cfg /etc/keepalived/keepalived.conf; do
            [ -f $file.steading ] && echo "$file: $(sha256sum <$file | cut -c-64)"
        done
        pidof keepalived >/dev/null && echo "runs keepalived: yes"
        ip -o address | grep -qF {vip} && echo "holds the VIP: yes"
        for nic in /sys/class/net/*; do
            [ ! -e "$nic/master" ] && read -r mac <"$nic/address" && [ "$mac" = {mac} ] && echo "interface: ${{nic##*/}}"
        done
        if command -v socat >/dev/null; then echo '{QUESTION}' | socat -t 10 - UNIX-CONNECT:{SOCKET}
        elif command -v python3 >/dev/null; then echo '{QUESTION}' | python3 -ISc {python} {SOCKET}
        else echo "lacks socat: yes"; fi
        exit 0"#
    )
}

/// What [`script`] prints: lines of `KEY: VALUE`, as HAProxy's own are, and then its table of servers.
pub struct Survey(pub String);

impl Survey {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
    }

    pub fn says(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Of the config that HAProxy has loaded.
    pub fn version(&self) -> Option<&str> {
        self.get("description").or(self.get("Description"))
    }

    pub fn interface(&self) -> Option<&str> {
        self.get("interface").filter(|name| name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it)))
    }

    /// By the names of proxy and server.
    fn servers(&self) -> BTreeMap<(&str, &str), (IpAddr, Health)> {
        let mut lines = self.0.lines().skip_while(|line| !line.starts_with("# pxname,"));
        let columns: Vec<_> = lines.next().unwrap_or_default().split(',').collect();
        let rows = lines.filter_map(|line| {
            let cell = |name: &str| line.split(',').nth(columns.iter().position(|column| *column == name)?);
            // After a reload, a server counts as up until its first check.
            let health = match cell("check_status")?.trim_start_matches("* ") {
                "" | "INI" | "UNK" => Health::Unknown,
                last if last.ends_with("OK") && cell("status")?.starts_with("UP") => Health::Up,
                _ => Health::Down,
            };
            let address = cell("addr")?.parse::<SocketAddr>().ok()?.ip();
            Some(((cell("# pxname")?, cell("svname")?), (address, health)))
        });
        rows.collect()
    }

    pub fn report(&self, picture: &Picture) -> Report {
        let (found, mut servers) = (self.servers(), BTreeMap::new());
        for (port, server) in picture.ports.iter().flat_map(|port| port.servers.iter().map(move |it| (port, it))) {
            let seen = found.get(&(&proxy_name(port), &server_name(server))).copied();
            servers.extend(seen.map(|seen| ((port.port, server.id.clone()), seen)));
        }
        Report { has_traffic: picture.vip().is_none() || self.says("holds the VIP"), servers, addresses: Vec::new() }
    }
}
