//! The `security_groups` section.

use super::{Reader, names, openstack, scalars};
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use crate::{keys, limits};
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_model::target::{Reference, SecurityGroup, SecurityRule, security_rule::From};

/// As Neutron names them. It takes two rules for one if they differ only in the spelling of this.
const PROTOCOLS: &[(&str, u32)] = &[
    ("icmp", 1),
    ("igmp", 2),
    ("ipip", 4),
    ("tcp", 6),
    ("udp", 17),
    ("dccp", 33),
    ("gre", 47),
    ("esp", 50),
    ("ah", 51),
    ("ipv6-icmp", 58),
    ("ospf", 89),
    ("vrrp", 112),
    ("sctp", 132),
    ("udplite", 136),
];
const WITH_PORTS: [&str; 5] = ["tcp", "udp", "dccp", "sctp", "udplite"];
const ALL_PORTS: (u32, u32) = (0, 0);

impl Reader<'_> {
    /// With the identities of those that are adopted.
    pub(super) fn read_security_groups(
        &mut self,
        section: Option<&Node>,
    ) -> (BTreeMap<String, SecurityGroup>, BTreeMap<String, String>) {
        let mut adopted = BTreeMap::new();
        let groups = self.named(section).into_iter().flatten().filter_map(|(name, entry)| {
            self.check_platform_name(name, entry.key_span);
            let mut listed = Some(&entry.value);
            if keys::SECURITY_GROUP.names().any(|key| entry.value.get(key).is_some()) {
                let fields = self.fields(&entry.value, &keys::SECURITY_GROUP)?;
                adopted.extend(self.adopted_uuid(name, &fields)?.map(|identity| (name.to_owned(), identity)));
                listed = entry.value.get("rules");
            }
            let listed = listed.filter(|listed| !listed.is_null());
            let rules = listed.map_or(Some(Vec::new()), |listed| self.many(listed, Self::rules))?;
            let mut distinct = Vec::new();
            for rule in rules.into_iter().flatten() {
                if distinct.len() == limits::SECURITY_RULES {
                    return self.refuse(entry.key_span, too_many_rules());
                }
                if !distinct.contains(&rule) {
                    distinct.push(rule);
                }
            }
            Some((name.to_owned(), SecurityGroup { rules: distinct }))
        });
        (groups.collect(), adopted)
    }

    /// One for each range of ports and each source.
    fn rules(&mut self, node: &Node) -> Option<Vec<SecurityRule>> {
        let fields = self.fields(node, &keys::SECURITY_RULE)?;
        let protocol = self.optional(&fields, "protocol", protocol);
        let mut list = |key| fields.get(key).map(|node| (node, self.is_filled(node, key)));
        let (listed_ports, listed_sources) = (list("ports"), list("from"));
        let ranges = listed_ports.map_or(Some(vec![ALL_PORTS]), |(node, is_filled)| {
            is_filled.and(self.many(node, |reader, item| reader.scalar(item, ports)))
        });
        let Some((sources, is_filled)) = listed_sources else {
            let help = "give a subnet or a security group; `from: 0.0.0.0/0` lets everyone in";
            return self.refuse(fields.span, Mistake::new("a security rule must say `from`").help(help));
        };
        let sources = is_filled.and(self.many(sources, |reader, item| reader.scalar(item, source)))?;
        let protocol = protocol?.unwrap_or(if listed_ports.is_some() { "tcp" } else { "" }.into());
        if let Some((node, _)) = listed_ports.filter(|_| !WITH_PORTS.contains(&protocol.as_str())) {
            let mistake = Mistake::new("`ports` needs a protocol that has ports");
            return self.refuse(node.span, mistake.help("use `tcp` or `udp`, or leave `ports` out"));
        }
        let ranges = ranges?;
        if ranges.len() * sources.len() > limits::SECURITY_RULES {
            return self.refuse(fields.span, too_many_rules());
        }
        let pairs = ranges.iter().flat_map(|range| sources.iter().map(move |from| (*range, from)));
        let rules = pairs.map(|((first_port, last_port), from)| SecurityRule {
            protocol: protocol.clone(),
            first_port,
            last_port,
            from: Some(from.clone()),
        });
        Some(rules.collect())
    }

    /// An empty list could be meant as all or as none.
    fn is_filled(&mut self, node: &Node, key: &str) -> Option<()> {
        if node.items().is_empty() {
            self.refuse(node.span, Mistake::new(format!("`{key}` is empty")))
        } else {
            Some(())
        }
    }
}

fn too_many_rules() -> Mistake {
    Mistake::new(format!("a security group has at most {} rules", limits::SECURITY_RULES))
        .help("each range of ports counts once for each source")
}

fn protocol(text: &str) -> Result<String, Mistake> {
    let word = text.to_ascii_lowercase().replace("icmpv6", "ipv6-icmp");
    let number = scalars::within(&word, 1..=255, "a protocol").ok();
    match PROTOCOLS.iter().find(|(name, known)| *name == word || number == Some(*known)) {
        Some((name, _)) => Ok((*name).into()),
        None if word == "any" || word == "all" => Ok(String::new()),
        None => number.map(|number| number.to_string()).ok_or_else(|| {
            names::is_not(text, "a protocol", "use `tcp`, `udp`, `icmp`, `any`, or a protocol's number up to 255")
        }),
    }
}

fn ports(text: &str) -> Result<(u32, u32), Mistake> {
    let port = |text: &str| scalars::within(text.trim(), 1..=65_535, "a port");
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    let help = "write ports like `22`, `2379-2380` or `[80, 443]`";
    match (port(first).map_err(|why| why.help(help))?, port(last).map_err(|why| why.help(help))?) {
        (1, 65_535) => Ok(ALL_PORTS),
        (first, last) if first <= last => Ok((first, last)),
        (first, last) => Err(Mistake::new("this range runs backwards").help(format!("write `{last}-{first}`"))),
    }
}

fn source(text: &str) -> Result<From, Mistake> {
    let looks_numeric = text.contains(['/', ':']) || text.chars().all(|c| c.is_ascii_digit() || c == '.');
    match text.parse::<IpNet>().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from)) {
        Some(subnet) if subnet == subnet.trunc() => Ok(From::Subnet(subnet.to_string())),
        Some(subnet) => Err(Mistake::new(format!("{} has host bits set", Quoted(text))).help(format!(
            "write `{}` for the subnet, or `{}` for the one address",
            subnet.trunc(),
            subnet.addr()
        ))),
        None if looks_numeric || ["any", "all", "anywhere", "*"].contains(&text) => {
            Err(names::is_not(text, "a subnet", "write it like `10.0.0.0/24`; `[0.0.0.0/0, \"::/0\"]` is everyone"))
        }
        None => openstack::name(text).map(|name| From::Group(Reference { platform_name: name, id: String::new() })),
    }
}
