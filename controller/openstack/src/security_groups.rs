//! Security groups and their rules.

use crate::api::{Method, Resource, Service};
use crate::compare::Mismatches;
use crate::mark::{self, Marked, owned};
use crate::resources::{Rule, SecurityGroup};
use crate::survey::{Kind, Survey, name_of};
use crate::{OpenStack, Result};
use futures::future::try_join_all;
use ipnet::IpNet;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use steading_driver::DriverError;
use steading_model::target::{self, Object, Reference, security_rule::From as Source};

/// Neutron takes a protocol's name and its number for the same rule.
const PROTOCOLS: [(&str, &str); 20] = [
    ("1", "icmp"),
    ("2", "igmp"),
    ("4", "ipip"),
    ("6", "tcp"),
    ("8", "egp"),
    ("17", "udp"),
    ("33", "dccp"),
    ("41", "ipv6-encap"),
    ("46", "rsvp"),
    ("47", "gre"),
    ("50", "esp"),
    ("51", "ah"),
    ("58", "icmp"),
    ("89", "ospf"),
    ("112", "vrrp"),
    ("113", "pgm"),
    ("132", "sctp"),
    ("136", "udplite"),
    ("ipv6-icmp", "icmp"),
    ("icmpv6", "icmp"),
];
const ALL_PORTS: (u32, u32) = (1, 65535);

/// A rule in the one form in which equal rules look equal.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening {
    is_egress: bool,
    is_ipv6: bool,
    protocol: String,
    ports: (Option<u32>, Option<u32>),
    /// `None` for anywhere.
    subnet: Option<IpNet>,
    /// The cloud's ID.
    group: String,
}

pub enum Fix {
    Rename,
    Add(Opening),
    Delete(String),
}

impl Opening {
    fn normalised(mut self) -> Self {
        self.protocol.make_ascii_lowercase();
        if let Some((_, name)) = PROTOCOLS.iter().find(|(other, _)| *other == self.protocol) {
            self.protocol = (*name).into();
        }
        if self.ports == (Some(ALL_PORTS.0), Some(ALL_PORTS.1)) {
            self.ports = (None, None);
        }
        self.subnet = self.subnet.map(|subnet| subnet.trunc()).filter(|subnet| subnet.prefix_len() > 0);
        self
    }

    fn of(rule: &Rule) -> Self {
        let opening = Self {
            is_egress: rule.direction == "egress",
            is_ipv6: rule.ethertype == "IPv6",
            protocol: match &rule.protocol {
                Value::Number(number) => number.to_string(),
                name => name.as_str().unwrap_or_default().into(),
            },
            ports: (rule.port_range_min, rule.port_range_max),
            subnet: rule.remote_ip_prefix.parse().ok(),
            group: format!("{}{}", rule.remote_group_id, rule.remote_address_group_id),
        };
        opening.normalised()
    }

    fn fields(&self, group: &str) -> Value {
        let protocol = if self.is_ipv6 && self.protocol == "icmp" { "ipv6-icmp" } else { &self.protocol };
        json!({
            "security_group_id": group,
            "direction": if self.is_egress { "egress" } else { "ingress" },
            "ethertype": if self.is_ipv6 { "IPv6" } else { "IPv4" },
            "protocol": Some(protocol).filter(|it| !it.is_empty()),
            "port_range_min": self.ports.0,
            "port_range_max": self.ports.1,
            "remote_ip_prefix": self.subnet.map(|subnet| subnet.to_string()),
            "remote_group_id": Some(&self.group).filter(|it| !it.is_empty()),
        })
    }

    /// The nearest that a spec has.
    fn rule(&self, survey: &Survey) -> Option<target::SecurityRule> {
        let from = match self.subnet {
            Some(subnet) => Source::Subnet(subnet.to_string()),
            None if self.group.is_empty() => Source::Subnet(if self.is_ipv6 { "::/0" } else { "0.0.0.0/0" }.into()),
            None => {
                let group = survey.security_groups.iter().find(|it| it.id == self.group)?;
                Source::Group(Reference { platform_name: group.name.clone(), id: group.id.clone() })
            }
        };
        // Those of ICMP are a type and a code.
        let (first_port, last_port) =
            self.ports.0.zip(self.ports.1).filter(|_| self.protocol != "icmp").unwrap_or_default();
        Some(target::SecurityRule { protocol: self.protocol.clone(), first_port, last_port, from: Some(from) })
    }

    fn describe(&self, survey: &Survey) -> String {
        let protocol = if self.protocol.is_empty() { "anything" } else { &self.protocol };
        let ports = match self.ports {
            (Some(first), Some(last)) if first != last => format!(" {first}-{last}"),
            (first, _) => first.map(|port| format!(" {port}")).unwrap_or_default(),
        };
        let peer = match self.subnet {
            Some(subnet) => subnet.to_string(),
            None if self.group.is_empty() => if self.is_ipv6 { "::/0" } else { "0.0.0.0/0" }.into(),
            None => format!(
                "{}{}",
                name_of(&survey.security_groups, &self.group),
                if self.is_ipv6 { " (IPv6)" } else { "" }
            ),
        };
        format!("{protocol}{ports} {} {peer}", if self.is_egress { "to" } else { "from" })
    }
}

impl SecurityGroup {
    /// Whether a rule is about the members of that group.
    pub fn names(&self, group: &str) -> bool {
        self.security_group_rules.iter().any(|rule| rule.remote_group_id == group)
    }
}

/// What a group lets in, as far as a spec can say it.
pub fn rules_of(survey: &Survey, group: &SecurityGroup) -> Vec<target::SecurityRule> {
    let openings = group.security_group_rules.iter().map(Opening::of).filter(|it| !it.is_egress);
    // A spec's rule from a group is for both families.
    let openings = openings.map(|it| Opening { is_ipv6: it.is_ipv6 && it.group.is_empty(), ..it });
    BTreeSet::from_iter(openings).iter().filter_map(|opening| opening.rule(survey)).collect()
}

fn rules(object: &Object) -> &[target::SecurityRule] {
    object.security_group().map_or(&[], |group| &group.rules)
}

fn sources(object: &Object) -> impl Iterator<Item = &Reference> {
    rules(object).iter().filter_map(|rule| if let Some(Source::Group(group)) = &rule.from { Some(group) } else { None })
}

fn wanted(survey: &Survey, object: &Object) -> BTreeSet<Opening> {
    let both = |opening: Opening| [false, true].map(|is_ipv6| Opening { is_ipv6, ..opening.clone() });
    let mut wanted = BTreeSet::from(both(Opening { is_egress: true, ..Default::default() }));
    for rule in rules(object) {
        let has_ports = rule.last_port > 0;
        let ports = (has_ports.then_some(rule.first_port), has_ports.then_some(rule.last_port));
        let opening = Opening { protocol: rule.protocol.clone(), ports, ..Default::default() };
        // Both kinds of ICMP have one name in an opening, so this one must not reach IPv4.
        let applies = |opening: &Opening| opening.is_ipv6 || rule.protocol != "ipv6-icmp";
        match &rule.from {
            Some(Source::Group(group)) => {
                let group = survey.security_group(group).map_or(&group.platform_name, |found| &found.id).clone();
                wanted.extend(both(Opening { group, ..opening }.normalised()).into_iter().filter(applies));
            }
            // A source that cannot be read opens nothing.
            Some(Source::Subnet(subnet)) => {
                let from =
                    |subnet: IpNet| Opening { is_ipv6: subnet.addr().is_ipv6(), subnet: Some(subnet), ..opening };
                wanted.extend(subnet.parse().ok().map(from).map(Opening::normalised).filter(applies));
            }
            None => {}
        }
    }
    wanted
}

pub fn compare(survey: &Survey, object: &Object, group: &SecurityGroup) -> Mismatches<Fix> {
    let (mut mismatches, wanted) = (Mismatches::new(), wanted(survey, object));
    mismatches.check("name", &group.name, &object.platform_name, Fix::Rename);
    let found: Vec<_> = group.security_group_rules.iter().map(Opening::of).collect();
    for missing in wanted.iter().filter(|opening| !found.contains(opening)) {
        mismatches.add("rules", "", missing.describe(survey), Fix::Add(missing.clone()));
    }
    for (opening, rule) in found.iter().zip(&group.security_group_rules).filter(|(it, _)| !wanted.contains(it)) {
        mismatches.add("rules", opening.describe(survey), "", Fix::Delete(rule.id.clone()));
    }
    mismatches
}

impl OpenStack {
    pub(crate) async fn ensure_security_group(&self, object: &Object) -> Result<()> {
        let own = Reference { platform_name: object.platform_name.clone(), id: object.id.clone() };
        if object.is_adopted() {
            self.to_adopt::<SecurityGroup>("security group", &object.adopted).await?;
        }
        let (mut survey, group) = self.find_or_create_security_group(&own).await?;
        // Groups may name each other, so whichever comes first makes the other, still without its rules.
        for source in sources(object) {
            match survey.security_group(source) {
                Ok(_) => {}
                Err(error) if source.id.is_empty() => return Err(error),
                Err(_) => survey = self.find_or_create_security_group(source).await?.0,
            }
        }
        let (mut additions, mut deletions) = (Vec::new(), Vec::new());
        for fix in compare(&survey, object, &group).fixes() {
            match fix {
                Fix::Rename => self.api.update::<SecurityGroup>(&group.id, json!({"name": own.platform_name})).await?,
                Fix::Add(opening) => additions.push(opening.fields(&group.id)),
                Fix::Delete(rule) => deletions.push(rule),
            }
        }
        // Adding first keeps up the traffic that both the old rules and the new allow.
        if !additions.is_empty() {
            let added = self.api.call(Service::Network, Method::POST, Rule::PATH, json!({Rule::MANY: additions})).await;
            added.map_err(|error| error.busy_if_conflict())?;
        }
        try_join_all(deletions.iter().map(|rule| self.api.delete::<Rule>(rule))).await?;
        self.delete_surplus(&survey.security_groups, &object.id).await
    }

    async fn find_or_create_security_group(&self, group: &Reference) -> Result<(Survey, SecurityGroup)> {
        let _turn = self.turns.lock(&group.id).await;
        let mut survey = self.survey(&[Kind::SecurityGroups]).await?;
        if let Ok(found) = survey.security_group(group).cloned() {
            return Ok((survey, found));
        }
        let fields = json!({"name": group.platform_name, "description": mark::text(&group.id, "")});
        let created: SecurityGroup = self.api.create(fields).await?;
        Arc::make_mut(&mut survey.security_groups).push(created.clone());
        Ok((survey, created))
    }

    pub(crate) async fn remove_security_group(&self, object: &Object) -> Result<()> {
        let all = self.api.list::<SecurityGroup>(&[]).await?;
        for group in owned(&all, &object.id) {
            let name = format!("security group {}", group.name);
            // Neutron would delete that rule along with it.
            let mut strangers = all.iter().filter(|it| it.id != group.id && it.mark().is_none());
            if let Some(other) = strangers.find(|it| object.is_adopted() && it.names(&group.id)) {
                return Err(DriverError::InUse { name, user: format!("a rule of security group {}", other.name) });
            }
            match self.api.delete::<SecurityGroup>(&group.id).await {
                Err(error) if error.is(409) => {
                    let survey = self.survey(&[Kind::Ports, Kind::Servers]).await?;
                    let user = survey.ports.iter().find(|port| port.security_groups.contains(&group.id));
                    let user = user.map(|port| survey.user_of(port));
                    let user = user.or_else(|| object.is_adopted().then(|| "a port of another project".into()));
                    return Err(user.map_or(error.into(), |user| DriverError::InUse { name, user }));
                }
                deleted => deleted?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::survey::by_name;
    use steading_model::target::object::Body;

    #[test]
    fn icmp_for_ipv6_opens_nothing_to_ipv4() {
        let sources = [Source::Subnet("0.0.0.0/0".into()), Source::Subnet("::/0".into()), Source::Group(by_name("db"))];
        let rule = |from| target::SecurityRule { protocol: "ipv6-icmp".into(), from: Some(from), ..Default::default() };
        let body = Some(Body::SecurityGroup(target::SecurityGroup { rules: sources.map(rule).into() }));
        let survey = Survey::default();
        let openings = wanted(&survey, &Object { body, ..Default::default() });
        let ingress: Vec<_> = openings.iter().filter(|it| !it.is_egress).map(|it| it.describe(&survey)).collect();
        assert_eq!(ingress, ["icmp from ::/0", "icmp from db (IPv6)"]);
    }
}
