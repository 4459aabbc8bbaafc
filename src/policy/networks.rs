//! Finds the narrowest of many address ranges that holds an address.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

/// Reads a range, or one address.
pub(crate) fn parse_range(text: &str) -> Option<IpNet> {
    let range = text
        .trim()
        .parse::<IpNet>()
        .or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from))
        .ok()?
        .trunc();
    Some(match range.addr().to_canonical() {
        IpAddr::V4(mapped) if range.addr().is_ipv6() => {
            Ipv4Net::new(mapped, range.prefix_len() - 96).ok()?.into()
        }
        _ => range,
    })
}

/// Ranges either nest or are apart. So in sorted order the last that starts at or before an address
/// is the narrowest that holds it, or lies inside that one.
#[derive(Default)]
pub(super) struct Networks {
    v4: Family<u32>,
    v6: Family<u128>,
}

#[derive(Default)]
struct Family<Bits> {
    /// Apart from the ranges, so that the search stays in cache.
    starts: Vec<Bits>,
    ranges: Vec<Range<Bits>>,
}

struct Range<Bits> {
    last: Bits,
    prefix: u8,
    node: usize,
    enclosing: Option<usize>,
}

impl Networks {
    pub(super) fn new(mut ranges: Vec<(IpNet, usize)>) -> Self {
        ranges.sort_unstable();
        let mut networks = Self::default();
        for (range, node) in ranges {
            match range {
                IpNet::V4(v4) => networks.v4.push(
                    v4.addr().to_bits(),
                    v4.broadcast().to_bits(),
                    v4.prefix_len(),
                    node,
                ),
                IpNet::V6(v6) => networks.v6.push(
                    v6.addr().to_bits(),
                    v6.broadcast().to_bits(),
                    v6.prefix_len(),
                    node,
                ),
            }
        }
        networks
    }

    /// The node, and the length of its range's prefix.
    pub(super) fn find(&self, address: IpAddr) -> Option<(usize, u8)> {
        match address {
            IpAddr::V4(address) => self.v4.find(address.to_bits()),
            IpAddr::V6(address) => self.v6.find(address.to_bits()),
        }
    }
}

impl<Bits: Ord + Copy> Family<Bits> {
    fn push(&mut self, first: Bits, last: Bits, prefix: u8, node: usize) {
        self.ranges.push(Range {
            last,
            prefix,
            node,
            enclosing: self.narrowest(first),
        });
        self.starts.push(first);
    }

    fn find(&self, address: Bits) -> Option<(usize, u8)> {
        self.narrowest(address)
            .map(|index| (self.ranges[index].node, self.ranges[index].prefix))
    }

    fn narrowest(&self, address: Bits) -> Option<usize> {
        let latest = self
            .starts
            .partition_point(|start| *start <= address)
            .checked_sub(1);
        std::iter::successors(latest, |index| self.ranges[*index].enclosing)
            .find(|index| address <= self.ranges[*index].last)
    }
}
