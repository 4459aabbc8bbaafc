//! Packs the terms of a batch's charges.

use bytes::BufMut;
use foldhash::HashMap;

use crate::algorithm::{Action, Algorithm, Calendar, Snapshot, Stamp, Terms};
use crate::model::clock::Micros;

/// How many of the latest distinct terms a charge's are compared with before its own are packed.
const LOOKBACK: usize = 8;
/// Without any further numbers. `lua/decide.lua` has this too.
const TERMS_BYTES: usize = 108;

/// Algorithms that the script treats alike.
#[derive(Clone, Copy)]
pub(super) enum Family {
    Bucket = 1,
    FixedWindow = 2,
    SlidingCounter = 3,
    SlidingLog = 4,
    Places = 5,
    Ban = 6,
}

impl Family {
    pub(super) const COUNT: usize = 6;

    pub(super) fn of(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Gcra | Algorithm::TokenBucket | Algorithm::LeakyBucket => Self::Bucket,
            Algorithm::FixedWindow => Self::FixedWindow,
            Algorithm::SlidingWindowCounter => Self::SlidingCounter,
            Algorithm::SlidingWindowLog => Self::SlidingLog,
            Algorithm::Concurrent => Self::Places,
            Algorithm::Ban => Self::Ban,
        }
    }
}

/// Terms, and whether another charge of their request has the same counter.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TermsInRequest<'a> {
    pub terms: &'a Terms,
    pub shares_counter: bool,
}

pub(super) struct PackedTerms<'a> {
    pub bytes: Vec<u8>,
    /// What has been packed, and where it starts.
    distinct: Vec<(TermsInRequest<'a>, u32)>,
    /// These take long to work out.
    boundaries: HashMap<&'a Calendar, [Micros; 3]>,
    now: Micros,
}

impl<'a> PackedTerms<'a> {
    pub(super) fn new(now: Micros) -> Self {
        Self {
            bytes: Vec::with_capacity(TERMS_BYTES),
            distinct: Vec::new(),
            boundaries: HashMap::default(),
            now,
        }
    }

    /// Packs the terms unless they are there already, and returns where they start.
    pub(super) fn add(&mut self, wanted: TermsInRequest<'a>) -> u32 {
        let mut latest = self.distinct.iter().rev().take(LOOKBACK);
        if let Some((_, start)) = latest.find(|(packed, _)| *packed == wanted) {
            return *start;
        }
        // A batch is bounded far below what four bytes hold.
        let start = u32::try_from(self.bytes.len() + 1).unwrap_or(u32::MAX);
        self.put(wanted);
        debug_assert_eq!(self.bytes.len() + 1, start as usize + TERMS_BYTES);
        self.put_further_numbers(wanted.terms);
        self.distinct.push((wanted, start));
        start
    }

    fn put(&mut self, in_request: TermsInRequest) {
        let terms = in_request.terms;
        let limit = &terms.limit;
        let [first, second, stamp] = numbers_of(terms.action);
        let longest_delay = terms.max_delay.filter(|_| terms.takes_a_turn());
        let out = &mut self.bytes;

        out.put_slice(&[Family::of(limit.algorithm) as u8, terms.asked.into()]);
        put_numbers(
            out,
            &[limit.count, limit.period.micros(), terms.cost, stamp],
        );
        put_number_or_none(out, may_hold(terms));
        put_number_or_none(out, adds_whole_up_to(in_request));
        put_number_or_none(out, longest_delay);
        put_numbers(out, &[terms.ahead]);

        out.put_slice(&[number_of(terms.action), terms.always.into()]);
        put_numbers(out, &[limit.ceiling(), terms.may_stay(), terms.claim_lasts]);
        put_numbers(out, &[first, second]);
    }

    fn put_further_numbers(&mut self, Terms { limit, .. }: &'a Terms) {
        if limit.algorithm == Algorithm::FixedWindow {
            let boundaries = limit.calendar.as_ref().map(|calendar| {
                let known = self.boundaries.entry(calendar);
                *known.or_insert_with(|| calendar.boundaries(self.now))
            });
            put_numbers(&mut self.bytes, &boundaries.unwrap_or_default());
        }
        if let Some(times) = &limit.ban_times {
            let out = &mut self.bytes;
            put_numbers(
                out,
                &[times.forget_after.micros(), times.lengths.len() as u64],
            );
            for length in &times.lengths {
                put_numbers(out, &[length.micros()]);
            }
        }
    }
}

/// `None` if the terms can never fit.
fn may_hold(terms: &Terms) -> Option<u64> {
    if terms.needs_room() {
        terms.limit.capacity.checked_sub(terms.needed())
    } else {
        Some(u64::MAX)
    }
}

/// `None` if the charge must be left to the second pass.
///
/// One that shares its counter must, because all of a request is judged before any of it counts.
fn adds_whole_up_to(in_request: TermsInRequest) -> Option<u64> {
    let terms = in_request.terms;
    let adds = matches!(terms.action, Action::Spend | Action::Record(_)) && terms.cost > 0;
    let is_plain = terms.claim_lasts == 0 && !terms.limit.algorithm.is_log();
    let may_be_usual = adds && is_plain && !in_request.shares_counter;
    let room = terms.limit.ceiling().checked_sub(terms.cost);
    room.filter(|_| may_be_usual)
}

fn number_of(action: Action) -> u8 {
    match action {
        Action::Spend => 0,
        Action::Refund => 1,
        Action::GiveBack(_) => 2,
        Action::Record(_) => 3,
        Action::Settle { .. } => 4,
        Action::Strike => 5,
        Action::Merge(_) => 6,
        Action::Realign => 7,
    }
}

fn numbers_of(action: Action) -> [u64; 3] {
    match action {
        Action::Spend | Action::Refund | Action::Strike | Action::Realign => [0, 0, Stamp::NOW.0],
        Action::Record(Stamp(stamp)) => [0, 0, stamp],
        Action::GiveBack(Snapshot(numbers)) | Action::Merge(Snapshot(numbers)) => numbers,
        Action::Settle {
            estimate,
            leaves_a_mark,
            stamp,
            ..
        } => [estimate, leaves_a_mark.into(), stamp.0],
    }
}

fn put_numbers(out: &mut Vec<u8>, numbers: &[u64]) {
    for number in numbers {
        out.put_f64_le(*number as f64);
    }
}

pub(super) fn put_number_or_none(out: &mut Vec<u8>, number: Option<u64>) {
    out.put_f64_le(number.map_or(-1.0, |number| number as f64));
}
