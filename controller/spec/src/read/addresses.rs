//! IP and MAC addresses, subnets and ranges, each taken by itself.

use crate::report::{Mistake, Quoted};
use ipnet::IpNet;
use std::fmt;
use std::net::IpAddr;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// The key of a network that gives this family's subnet.
    pub fn key(self) -> &'static str {
        match self {
            Self::V4 => "ipv4",
            Self::V6 => "ipv6",
        }
    }
}

/// An address, with the prefix length if one was written.
#[derive(Clone, Copy)]
pub struct Given {
    pub address: IpAddr,
    pub subnet: Option<IpNet>,
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subnet {
            Some(subnet) => write!(f, "{}/{}", self.address, subnet.prefix_len()),
            None => self.address.fmt(f),
        }
    }
}

pub fn address(text: &str) -> Result<IpAddr, Mistake> {
    text.parse().map_err(|_| {
        Mistake::new(format!("{} is not an IP address", Quoted(text))).help("write it like `10.0.0.5` or `fd00::5`")
    })
}

/// An address that a machine or a router can have.
pub fn unicast(text: &str) -> Result<IpAddr, Mistake> {
    let address = address(text)?;
    if is_special(address) {
        Err(Mistake::new(format!("no machine can have the address {address}")))
    } else {
        Ok(address)
    }
}

fn is_special(address: IpAddr) -> bool {
    let is_reserved = matches!(address, IpAddr::V4(v4) if v4.is_broadcast() || v4.octets()[0] == 0);
    is_reserved || address.is_unspecified() || address.is_loopback() || address.is_multicast()
}

pub fn given(text: &str) -> Result<Given, Mistake> {
    let Some((address, length)) = text.split_once('/') else {
        return Ok(Given { address: unicast(text)?, subnet: None });
    };
    let address = unicast(address)?;
    let subnet = length.parse().ok().filter(|length| *length > 0).and_then(|length| IpNet::new(address, length).ok());
    let subnet =
        subnet.ok_or_else(|| Mistake::new(format!("{} is not a prefix length for {address}", Quoted(length))))?;
    Ok(Given { address, subnet: Some(subnet.trunc()) })
}

pub fn subnet(text: &str, family: Family) -> Result<IpNet, Mistake> {
    let written = given(text).ok().filter(|given| Family::of(given.address) == family);
    let Some(Given { address, subnet: Some(subnet) }) = written else {
        let example = if family == Family::V4 { "10.0.0.0/24" } else { "fd00:1::/64" };
        let mistake = Mistake::new(format!("{} is not a usable `{}` subnet", Quoted(text), family.key()));
        return Err(mistake.help(format!("write it like `{example}`")));
    };
    if address != subnet.network() {
        let mistake = Mistake::new(format!("{} has host bits set", Quoted(text)));
        return Err(mistake.help(format!("write `{subnet}`; a router's address goes in `gateway`")));
    }
    Ok(subnet)
}

pub fn range(text: &str) -> Result<(IpAddr, IpAddr), Mistake> {
    let ends = text.split_once('-').and_then(|(first, last)| unicast(first.trim()).ok().zip(unicast(last.trim()).ok()));
    match ends.filter(|(first, last)| Family::of(*first) == Family::of(*last)) {
        Some((first, last)) if first <= last => Ok((first, last)),
        Some((first, last)) => Err(Mistake::new("this range runs backwards").help(format!("write `{last}-{first}`"))),
        None => Err(Mistake::new(format!("{} is not a range of addresses", Quoted(text)))
            .help("write both ends in full, like `10.0.0.50-10.0.0.99`")),
    }
}

/// Puts IPv4 first.
pub fn one_per_family<T>(mut items: Vec<T>, address: fn(&T) -> IpAddr) -> Result<Vec<T>, Mistake> {
    items.sort_by_key(address);
    if items.windows(2).any(|pair| Family::of(address(&pair[0])) == Family::of(address(&pair[1]))) {
        return Err(Mistake::new("give at most one for IPv4 and one for IPv6"));
    }
    Ok(items)
}

/// Whether `address` is one that a host in `subnet` can have.
pub fn check_host(address: IpAddr, subnet: IpNet) -> Result<(), Mistake> {
    // Point-to-point subnets reserve no addresses.
    let has_reserved = subnet.max_prefix_len() - subnet.prefix_len() > 1;
    let fault = match () {
        () if !subnet.contains(&address) => "outside",
        () if has_reserved && address == subnet.network() => "the network address of",
        () if has_reserved && address.is_ipv4() && address == subnet.broadcast() => "the broadcast address of",
        () => return Ok(()),
    };
    Err(Mistake::new(format!("{address} is {fault} the subnet {subnet}")))
}

pub fn to_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

pub fn mac(text: &str) -> Result<String, Mistake> {
    let mac = text.to_ascii_lowercase().replace('-', ":");
    let is_octet = |part: &str| part.len() == 2 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let fault = match () {
        () if mac.len() != 17 || !mac.split(':').all(is_octet) || mac == "00:00:00:00:00:00" => "is not a MAC address",
        () if u8::from_str_radix(&mac[..2], 16).is_ok_and(|first| first & 1 == 1) => "is a multicast address",
        () if mac.starts_with("fe") => "starts with `fe`, which libvirt keeps for the host's side of a NIC",
        () => return Ok(mac),
    };
    Err(Mistake::new(format!("{} {fault}", Quoted(text))).help("write it like `52:54:00:12:34:56`"))
}
