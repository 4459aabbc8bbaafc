//! Finds the client's address in a descriptor's value, however a proxy wrote it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// An IPv6 form that holds an IPv4 client's address.
struct Carrier {
    network: Ipv6Addr,
    prefix: u8,
    /// Moves the IPv4 address to the lowest 32 bits.
    extract: fn(u128) -> u128,
}

const CARRIERS: [Carrier; 6] = [
    // These are NAT64's well-known prefix, and that for local use.
    Carrier::ending_in_it(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96),
    Carrier::ending_in_it(Ipv6Addr::new(0x64, 0xff9b, 1, 0, 0, 0, 0, 0), 48),
    // These are the IPv4-translated form, and the IPv4-compatible one.
    Carrier::ending_in_it(Ipv6Addr::new(0, 0, 0, 0, 0xffff, 0, 0, 0), 96),
    Carrier::ending_in_it(Ipv6Addr::UNSPECIFIED, 96),
    // 6to4 has it straight after the prefix.
    Carrier {
        network: Ipv6Addr::new(0x2002, 0, 0, 0, 0, 0, 0, 0),
        prefix: 16,
        extract: |bits| bits >> 80,
    },
    // Teredo has it at the end, with every bit flipped.
    Carrier {
        network: Ipv6Addr::new(0x2001, 0, 0, 0, 0, 0, 0, 0),
        prefix: 32,
        extract: |bits| !bits,
    },
];

impl Carrier {
    const fn ending_in_it(network: Ipv6Addr, prefix: u8) -> Self {
        Self {
            network,
            prefix,
            extract: |bits| bits,
        }
    }
}

/// The IPv4 address that this one stands for, and the length of the prefix that says so.
pub(super) fn carried_by(address: Ipv6Addr) -> Option<(Ipv4Addr, u8)> {
    let bits = address.to_bits();
    let holds_it = |carrier: &&Carrier| {
        (bits ^ carrier.network.to_bits()).leading_zeros() >= carrier.prefix.into()
    };
    let carrier = CARRIERS.iter().find(holds_it)?;
    let [.., a, b, c, d] = (carrier.extract)(bits).to_be_bytes();
    // No IPv4 client's address starts with 0, and `::1` is not one.
    (a != 0).then_some((Ipv4Addr::new(a, b, c, d), carrier.prefix))
}

/// Reads an address in any spelling, or the last of a list, which is the one that the client cannot
/// choose. An IPv4-mapped address becomes IPv4.
pub(super) fn parse(value: &[u8]) -> Option<IpAddr> {
    let mut items = value.rsplit(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    let last = str::from_utf8(items.find(|item| !item.is_empty())?).ok()?;
    let address = last.parse().ok().or_else(|| parse_decorated(last))?;
    Some(IpAddr::to_canonical(&address))
}

fn parse_decorated(item: &str) -> Option<IpAddr> {
    let node = forwarded_for(item).unwrap_or(item).trim_matches('"');
    if let Some(bracketed) = node.strip_prefix('[') {
        let (host, _port) = bracketed.split_once(']')?;
        return parse_host(host);
    }
    parse_host(node).or_else(|| parse_host(node.rsplit_once(':')?.0))
}

/// An element of a `Forwarded` header is like `for=192.0.2.1;proto=https`.
fn forwarded_for(element: &str) -> Option<&str> {
    let mut pairs = element.split(';').filter_map(|pair| pair.split_once('='));
    let (_, node) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("for"))?;
    Some(node.trim())
}

/// Allows for an IPv6 zone, and for zeros that pad the parts of an IPv4 address.
fn parse_host(host: &str) -> Option<IpAddr> {
    let without_zone = host.split('%').next()?;
    without_zone.parse().ok().or_else(|| {
        let parts: Vec<u8> = host
            .splitn(5, '.')
            .map(|part| part.parse().ok())
            .collect::<Option<_>>()?;
        <[u8; 4]>::try_from(parts).ok().map(IpAddr::from)
    })
}
