//! Finds the first of many wildcard patterns that matches a value, without trying them all.
//!
//! Each pattern is filed under its longest piece of fixed text, and tried only on values that have
//! that piece.

use aho_corasick::AhoCorasick;
use foldhash::HashMap;
use indexmap::IndexMap;
use smallvec::SmallVec;

/// Short text lies in the table itself: in a large policy, each pointer to follow is a cache miss.
pub(super) type Text = SmallVec<[u8; 24]>;

/// Text in which each `*` matches any run of bytes.
struct Wildcard {
    /// The text before, between and after the stars; none if having the piece that it is filed
    /// under is enough.
    pieces: Box<[Box<[u8]>]>,
    node: usize,
}

impl Wildcard {
    fn matches(&self, value: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.pieces[..] else {
            return true;
        };
        let inner = value
            .strip_prefix(&**first)
            .and_then(|rest| rest.strip_suffix(&**last));
        let skip_past = |rest: &[u8], piece: &[u8]| {
            memchr::memmem::find(rest, piece).map(|at| at + piece.len())
        };
        inner
            .and_then(|inner| {
                middle
                    .iter()
                    .try_fold(inner, |rest, piece| Some(&rest[skip_past(rest, piece)?..]))
            })
            .is_some()
    }
}

/// In file order.
type Candidates = SmallVec<[Wildcard; 1]>;

fn first_match(candidates: &Candidates, value: &[u8]) -> Option<usize> {
    candidates
        .iter()
        .find(|wildcard| wildcard.matches(value))
        .map(|wildcard| wildcard.node)
}

/// Patterns by the piece at one of their ends.
#[derive(Default)]
struct ByEnd {
    /// The lengths of those pieces, ascending.
    lengths: Vec<usize>,
    patterns: HashMap<Text, Candidates>,
}

impl ByEnd {
    fn candidates(&mut self, piece: &[u8]) -> &mut Candidates {
        if let Err(place) = self.lengths.binary_search(&piece.len()) {
            self.lengths.insert(place, piece.len());
        }
        self.patterns.entry(piece.into()).or_default()
    }

    fn find<'v>(&self, value: &'v [u8], end: impl Fn(usize) -> &'v [u8]) -> Option<usize> {
        let lengths = self
            .lengths
            .iter()
            .take_while(|length| **length <= value.len());
        lengths
            .filter_map(|length| first_match(self.patterns.get(end(*length))?, value))
            .min()
    }
}

/// Nodes are numbered in file order, so the first match is the lowest.
#[derive(Default)]
pub(super) struct Wildcards {
    by_prefix: ByEnd,
    by_suffix: ByEnd,
    by_inner_piece: Option<(AhoCorasick, Vec<Candidates>)>,
}

impl Wildcards {
    /// Takes each pattern with its node, in file order.
    pub(super) fn new<'a>(
        patterns: impl Iterator<Item = (&'a str, usize)>,
    ) -> Result<Self, aho_corasick::BuildError> {
        let (mut index, mut inner) = (Self::default(), IndexMap::<&str, Candidates>::new());
        for (pattern, node) in patterns {
            let pieces: SmallVec<[&str; 4]> = pattern.split('*').collect();
            let longest = (0..pieces.len())
                .rev()
                .max_by_key(|place| pieces[*place].len())
                .unwrap_or_default();
            let piece = pieces[longest];
            let candidates = match longest {
                0 => index.by_prefix.candidates(piece.as_bytes()),
                _ if longest + 1 == pieces.len() => index.by_suffix.candidates(piece.as_bytes()),
                _ => inner.entry(piece).or_default(),
            };
            let to_check = pieces.iter().filter(|_| piece.len() + 1 < pattern.len());
            candidates.push(Wildcard {
                pieces: to_check.map(|piece| piece.as_bytes().into()).collect(),
                node,
            });
        }
        if !inner.is_empty() {
            index.by_inner_piece = Some((
                AhoCorasick::new(inner.keys())?,
                inner.into_values().collect(),
            ));
        }
        Ok(index)
    }

    pub(super) fn find(&self, value: &[u8]) -> Option<usize> {
        let by_prefix = self.by_prefix.find(value, |length| &value[..length]);
        let by_suffix = self
            .by_suffix
            .find(value, |length| &value[value.len() - length..]);
        let by_inner_piece = self
            .by_inner_piece
            .as_ref()
            .and_then(|(pieces, candidates)| {
                let present: foldhash::HashSet<_> = pieces
                    .find_overlapping_iter(value)
                    .map(|found| found.pattern())
                    .collect();
                present
                    .into_iter()
                    .filter_map(|piece| first_match(&candidates[piece.as_usize()], value))
                    .min()
            });
        [by_prefix, by_suffix, by_inner_piece]
            .into_iter()
            .flatten()
            .min()
    }
}
