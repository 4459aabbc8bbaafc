//! Finds the narrowest of many address ranges that holds an address.

use std::net::{IpAddr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};

/// Reads any spelling of an address, with or without a port. IPv4-mapped addresses become IPv4.
pub(super) fn parse_address(value: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(value.trim_ascii()).ok()?;
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    let address = bare.parse().or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip())).ok()?;
    Some(IpAddr::to_canonical(&address))
}

/// Reads a range, or one address.
pub(super) fn parse_range(text: &str) -> Option<IpNet> {
    let range = text.trim().parse::<IpNet>().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from)).ok()?.trunc();
    Some(match range.addr().to_canonical() {
        IpAddr::V4(mapped) if range.addr().is_ipv6() => Ipv4Net::new(mapped, range.prefix_len() - 96).ok()?.into(),
        _ => range,
    })
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Ranges either nest or are apart. So in sorted order the last that starts at or before an address is the narrowest
/// that holds it, or lies inside that one.
#[derive(Default)]
pub(super) struct Networks {
    /// IPv4, then IPv6.
    families: [Family; 2],
}

#[derive(Default)]
struct Family {
    /// Apart from the ranges, so that the search stays in cache.
    starts: Vec<u128>,
    ranges: Vec<Range>,
}

struct Range {
    network: IpNet,
    node: usize,
    enclosing: Option<usize>,
}

impl Networks {
    pub fn new(mut ranges: Vec<(IpNet, usize)>) -> Self {
        ranges.sort_unstable();
        let mut networks = Self::default();
        for (network, node) in ranges {
            let family = &mut networks.families[usize::from(network.addr().is_ipv6())];
            let enclosing = family.narrowest_from(family.ranges.len(), network.addr());
            family.starts.push(bits(network.addr()));
            family.ranges.push(Range { network, node, enclosing });
        }
        networks
    }

    /// The node, and the length of its range's prefix.
    pub fn find(&self, address: IpAddr) -> Option<(usize, u8)> {
        let family = &self.families[usize::from(address.is_ipv6())];
        let started = family.starts.partition_point(|start| *start <= bits(address));
        let range = &family.ranges[family.narrowest_from(started, address)?];
        Some((range.node, range.network.prefix_len()))
    }
}

impl Family {
    fn narrowest_from(&self, started: usize, address: IpAddr) -> Option<usize> {
        std::iter::successors(started.checked_sub(1), |index| self.ranges[*index].enclosing)
            .find(|index| self.ranges[*index].network.contains(&address))
    }
}
