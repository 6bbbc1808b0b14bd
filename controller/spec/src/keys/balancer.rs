//! The keys of a load balancer.

use super::Shape::{Either, Integer, Many, Map, Named, Scalar, Text, Word};
use super::{Table, Words, key, required, spellings};
use steading_model::target::Check;

pub const CHECKS: Words<Check> = &[("tcp", Check::Tcp), ("tls", Check::Tls), ("readyz", Check::Readyz)];

pub static LOAD_BALANCER: Table = Table {
    owner: "a load balancer",
    own: &[
        required("ports", Named(&Either(&[Many(&Text), Map(&PORT)])), "The groups or machines behind each TCP port."),
        key("runs_on", Many(&Text), "The groups or machines that run HAProxy. Without it, the balancer is Octavia's."),
        key("vip", Text, "A free address on their network, which one of them holds at a time; or Octavia's address."),
        key("router_id", Integer, "Tells the VIP from other users of VRRP on the network. By default its last byte."),
        key("drain", Scalar, "How long connections get to end before their member goes down. By default 30s."),
        key("network", Text, "The network that Octavia's address is on. By default the members' first."),
        key("openstack", Map(&OCTAVIA), "What only Octavia has."),
    ],
    planned: &[],
    base: None,
};

pub static PORT: Table = Table {
    owner: "a load balancer's port",
    own: &[
        required("members", Many(&Text), "The groups or machines that get its connections."),
        key("port", Integer, "The members' port. By default the same."),
        key("check", Word(|| spellings(CHECKS)), "How a member is found to be up. By default as suits the port."),
    ],
    planned: &[],
    base: None,
};

pub static OCTAVIA: Table = Table {
    owner: "a load balancer's `openstack`",
    own: &[key("floating_ip", Text, "The external network from which it gets a floating address.")],
    planned: &[],
    base: None,
};
