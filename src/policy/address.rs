//! Finds the client's address in a descriptor's value, however a proxy wrote it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use smallvec::SmallVec;

/// The IPv4 address that this one stands for, and the length of the prefix that says so.
pub(crate) fn carried_by(address: Ipv6Addr) -> Option<(Ipv4Addr, u8)> {
    let (halves, prefix, is_tunnel) = match address.segments() {
        // These are NAT64's well-known prefix, and any /96 of that for local use.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => ([high, low], 96, false),
        [0x64, 0xff9b, 1, _, 0, 0, high, low] => ([high, low], 48, false),
        // These are the IPv4-translated form, and the IPv4-compatible one.
        [0, 0, 0, 0, 0xffff | 0, 0, high, low] => ([high, low], 96, false),
        // These are 6to4 and Teredo.
        [0x2002, high, low, ..] => ([high, low], 16, true),
        [0x2001, 0, .., high, low] => ([!high, !low], 32, true),
        _ => return None,
    };
    let carried = Ipv4Addr::from_bits(u32::from(halves[0]) << 16 | u32::from(halves[1]));
    // A tunnel's client writes this part itself, and must not pass for somebody on the inside.
    let is_inside = carried.is_private() || carried.is_loopback() || carried.is_link_local();
    // No IPv4 client's address starts with 0, and `::1` is not one.
    let is_a_client = carried.octets()[0] != 0 && !(is_tunnel && is_inside);
    is_a_client.then_some((carried, prefix))
}

/// Reads an address in any spelling, or the last of a list, which is the one that the client cannot
/// choose. An IPv4-mapped address becomes IPv4.
pub(crate) fn parse(value: &[u8]) -> Option<IpAddr> {
    let last = items_from_the_end(value, b',').find(|item| !item.is_empty())?;
    let node = str::from_utf8(forwarded_for(last).unwrap_or(last)).ok()?;
    let address = node.parse().ok().or_else(|| parse_decorated(node))?;
    Some(IpAddr::to_canonical(&address))
}

/// Splits at each separator that is not within quotes, since a quoted `host` is the caller's text.
///
/// It starts from the end, so that no quote which the caller left open can hide what a proxy added.
fn items_from_the_end(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let mut position = list.len();
    let ends_an_item = move |byte: &u8| {
        position -= 1;
        if *byte == b'"' {
            let before = list[..position].iter().rev();
            let backslashes = before.take_while(|byte| **byte == b'\\').count();
            is_quoted ^= backslashes % 2 == 0;
        }
        *byte == separator && !is_quoted
    };
    list.rsplit(ends_an_item).map(<[u8]>::trim_ascii)
}

fn parse_decorated(node: &str) -> Option<IpAddr> {
    let node = node.trim_matches('"');
    if let Some(bracketed) = node.strip_prefix('[') {
        let (host, _port) = bracketed.split_once(']')?;
        return parse_host(host);
    }
    parse_host(node).or_else(|| parse_host(node.rsplit_once(':')?.0))
}

/// An element of a `Forwarded` header is like `for=192.0.2.1;proto=https`.
fn forwarded_for(element: &[u8]) -> Option<&[u8]> {
    items_from_the_end(element, b';').find_map(|pair| {
        let (name, node) = pair.split_at_checked("for=".len())?;
        name.eq_ignore_ascii_case(b"for=")
            .then(|| node.trim_ascii())
    })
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

/// The range of this prefix round the address, as it goes into a caller's identity.
pub(crate) fn network_bytes(address: IpAddr, prefix: u8) -> SmallVec<[u8; 24]> {
    let first = IpNet::new(address, prefix).map_or(address, |range| range.network());
    match first {
        IpAddr::V4(address) if prefix == 32 => SmallVec::from_slice(&address.octets()),
        IpAddr::V4(address) => address.octets().into_iter().chain([prefix]).collect(),
        IpAddr::V6(address) => address.octets().into_iter().chain([prefix]).collect(),
    }
}
