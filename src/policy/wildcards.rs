//! Finds the first of many wildcard patterns that matches a value, without trying them all.

use foldhash::HashMap;
use smallvec::SmallVec;

/// Text in which each `*` matches any run of bytes.
struct Wildcard {
    /// The text before, between and after the stars; at least two.
    pieces: Box<[Box<[u8]>]>,
    node: usize,
}

impl Wildcard {
    fn matches(&self, value: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.pieces[..] else { return false };
        let inner = value.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last));
        let skip_past = |rest: &[u8], piece: &[u8]| memchr::memmem::find(rest, piece).map(|at| at + piece.len());
        inner
            .and_then(|inner| middle.iter().try_fold(inner, |rest, piece| Some(&rest[skip_past(rest, piece)?..])))
            .is_some()
    }
}

/// Patterns by the fixed text at one of their ends.
#[derive(Default)]
struct ByEnd {
    /// The lengths of those texts, ascending.
    lengths: Vec<usize>,
    patterns: HashMap<Box<[u8]>, SmallVec<[Candidate; 1]>>,
}

enum Candidate {
    /// The fixed text and a star, which needs no second look.
    Certain(usize),
    Possible(Wildcard),
}

impl ByEnd {
    fn first_match<'v>(&self, value: &'v [u8], end: impl Fn(usize) -> &'v [u8]) -> Option<usize> {
        let first_among = |candidates: &SmallVec<[Candidate; 1]>| {
            candidates.iter().find_map(|candidate| match candidate {
                Candidate::Certain(node) => Some(*node),
                Candidate::Possible(wildcard) => wildcard.matches(value).then_some(wildcard.node),
            })
        };
        let lengths = self.lengths.iter().take_while(|length| **length <= value.len());
        lengths.filter_map(|length| first_among(self.patterns.get(end(*length))?)).min()
    }
}

/// Nodes are numbered in file order, so the first match is the lowest.
#[derive(Default)]
pub(super) struct Wildcards {
    by_prefix: ByEnd,
    by_suffix: ByEnd,
}

impl Wildcards {
    /// Patterns are added in file order.
    pub fn add(&mut self, pattern: &str, node: usize) {
        let pieces: Box<[Box<[u8]>]> = pattern.split('*').map(|piece| piece.as_bytes().into()).collect();
        let (prefix, suffix) = (&pieces[0], &pieces[pieces.len() - 1]);
        let (index, fixed) =
            if suffix.len() > prefix.len() { (&mut self.by_suffix, suffix) } else { (&mut self.by_prefix, prefix) };
        if let Err(place) = index.lengths.binary_search(&fixed.len()) {
            index.lengths.insert(place, fixed.len());
        }
        let (certain, candidates) =
            (fixed.len() + 1 == pattern.len(), index.patterns.entry(fixed.clone()).or_default());
        candidates.push(if certain {
            Candidate::Certain(node)
        } else {
            Candidate::Possible(Wildcard { pieces, node })
        });
    }

    pub fn find(&self, value: &[u8]) -> Option<usize> {
        let by_prefix = self.by_prefix.first_match(value, |length| &value[..length]);
        let by_suffix = self.by_suffix.first_match(value, |length| &value[value.len() - length..]);
        by_prefix.into_iter().chain(by_suffix).min()
    }
}
