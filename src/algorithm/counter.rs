//! One caller's usage of one limit, under any algorithm.

use smallvec::{SmallVec, smallvec};

use super::ban::Conduct;
use super::bucket::Bucket;
use super::fixed_window::FixedWindow;
use super::limit::{Algorithm, Limit};
use super::sliding_counter::SlidingCounter;
use super::sliding_log::SlidingLog;
use super::snapshot::{Snapshot, View};
use super::terms::{Action, Stamp, Terms};
use crate::model::clock::Micros;

/// [`Counter::newest`] gives the units of a long log in at most so many pieces.
const MOST_PIECES: usize = 8;

#[derive(Clone, Debug)]
pub struct Counter(State);

#[derive(Clone, Debug)]
enum State {
    Bucket(Bucket),
    Fixed(FixedWindow),
    Sliding(SlidingCounter),
    Log(Box<SlidingLog>),
    Ban(Conduct),
}

/// So many units, with the time that they belong to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub units: u64,
    pub stamp: Stamp,
}

impl Counter {
    pub fn new(algorithm: Algorithm) -> Self {
        Self::from_snapshot(algorithm, Snapshot::default(), 0)
    }

    /// Goes on from where another store's counter stood.
    ///
    /// A log's snapshot has only two of its times, so units may be held for longer than they would
    /// be there. `may_stay` is that of the terms that the snapshot was taken for.
    pub fn from_snapshot(algorithm: Algorithm, snapshot: Snapshot, may_stay: u64) -> Self {
        Self(match algorithm {
            Algorithm::Gcra | Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                State::Bucket(snapshot.bucket())
            }
            Algorithm::FixedWindow => State::Fixed(snapshot.fixed_window()),
            Algorithm::SlidingWindowCounter => State::Sliding(snapshot.sliding_counter()),
            Algorithm::SlidingWindowLog | Algorithm::Concurrent => {
                State::Log(Box::new(SlidingLog::from_summary(snapshot.log(), may_stay)))
            }
            Algorithm::Ban => State::Ban(snapshot.conduct()),
        })
    }

    /// The counter as of `now`, with what it takes to answer these terms.
    pub fn snapshot(&self, terms: &Terms, now: Micros) -> Snapshot {
        self.view(&terms.limit, now, terms.may_stay()).snapshot()
    }

    fn view(&self, limit: &Limit, now: Micros, may_stay: u64) -> View {
        match &self.0 {
            State::Bucket(bucket) => View::Bucket(bucket.advanced(limit, now)),
            State::Fixed(window) => View::Fixed(window.advanced(limit, now)),
            State::Sliding(counter) => View::Sliding(counter.advanced(limit, now)),
            State::Log(log) => View::Log(log.summary(limit, now, may_stay)),
            State::Ban(conduct) => View::Ban(conduct.advanced(limit, now)),
        }
    }

    /// The units in use, rounded up.
    pub fn held(&self, limit: &Limit, now: Micros) -> u64 {
        self.view(limit, now, u64::MAX).held(limit, now)
    }

    /// The wait until the counter can be forgotten.
    pub fn empty_after(&self, limit: &Limit, now: Micros) -> Micros {
        self.view(limit, now, u64::MAX).snapshot().lasts(limit, now)
    }

    /// Carries out terms that have no claim, given whether they are spent. False if they change
    /// nothing.
    pub fn record(&mut self, terms: &Terms, spent: bool, now: Micros) -> bool {
        if !terms.takes_effect(spent) && terms.action != Action::Realign {
            return false;
        }
        let Terms { limit, cost, .. } = terms;
        match terms.action {
            Action::Spend => _ = self.add_up_to_ceiling(limit, now, *cost, Stamp::NOW),
            Action::Record(stamp) => _ = self.add_up_to_ceiling(limit, now, *cost, stamp),
            Action::Refund => self.refund(limit, now, *cost),
            Action::GiveBack(charged) => self.give_back(limit, now, *cost, charged),
            Action::Merge(other) => {
                if let State::Ban(conduct) = self.advance(limit, now) {
                    conduct.merge(other.conduct().advanced(limit, now));
                }
            }
            Action::Realign => {
                if let State::Fixed(window) = self.advance(limit, now) {
                    window.ends = FixedWindow::default().advanced(limit, now).ends;
                }
            }
            Action::Settle { .. } | Action::Strike => return false,
        }
        true
    }

    /// Counts one refusal toward a ban.
    pub fn strike(&mut self, limit: &Limit, now: Micros) {
        if let State::Ban(conduct) = self.advance(limit, now) {
            conduct.strike(limit, now);
        }
    }

    /// Returns how many of the units went in.
    pub(super) fn add_up_to_ceiling(
        &mut self,
        limit: &Limit,
        now: Micros,
        units: u64,
        stamp: Stamp,
    ) -> u64 {
        let room = limit.ceiling().saturating_sub(self.held(limit, now));
        let units = units.min(room);
        let counts = self.add(limit, now, Usage { units, stamp });
        if counts { units } else { 0 }
    }

    /// Adds usage whatever the room. False if its time has passed out of the counter.
    pub fn add(&mut self, limit: &Limit, now: Micros, Usage { units, stamp }: Usage) -> bool {
        let Stamp(stamp) = stamp;
        let count = match self.advance(limit, now) {
            State::Bucket(bucket) => (stamp >= bucket.at).then_some(&mut bucket.whole),
            State::Fixed(window) => (stamp >= window.ends).then_some(&mut window.count),
            State::Sliding(counter) => counter.count_of(limit, stamp),
            State::Log(log) => {
                let at = stamp.min(now);
                let counts = at + limit.period.micros() > now;
                if counts {
                    log.add(at, units);
                }
                return counts;
            }
            State::Ban(_) => None,
        };
        count.map(|count| *count += units).is_some()
    }

    /// Takes from the current window, or from the newest entries, and stops at zero.
    pub fn refund(&mut self, limit: &Limit, now: Micros, units: u64) {
        match self.advance(limit, now) {
            State::Bucket(bucket) => bucket.lower(limit, (units, 0)),
            State::Fixed(window) => window.count = window.count.saturating_sub(units),
            State::Sliding(counter) => counter.current = counter.current.saturating_sub(units),
            State::Log(log) => log.refund(units),
            State::Ban(_) => {}
        }
    }

    /// Returns units whose time is not known. A log gives up its oldest, so that none leaves early.
    pub fn release(&mut self, limit: &Limit, now: Micros, units: u64) {
        match self.advance(limit, now) {
            State::Log(log) => log.drop_oldest(units),
            State::Bucket(_) | State::Fixed(_) | State::Sliding(_) | State::Ban(_) => {
                self.refund(limit, now, units)
            }
        }
    }

    /// Returns what is still held of the `units` whose charge left the counter as `charged`.
    pub fn give_back(&mut self, limit: &Limit, now: Micros, units: u64, charged: Snapshot) {
        match self.advance(limit, now) {
            State::Bucket(bucket) => bucket.give_back(limit, units, charged.bucket()),
            State::Fixed(window) => window.give_back(units, charged.fixed_window(), now),
            State::Sliding(counter) => counter.give_back(limit, units, charged.sliding_counter()),
            State::Log(log) => log.give_back(units, charged.log().newest),
            State::Ban(_) => {}
        }
    }

    /// Brings the state up to `now`, as every change needs first.
    fn advance(&mut self, limit: &Limit, now: Micros) -> &mut State {
        match &mut self.0 {
            State::Bucket(bucket) => *bucket = bucket.advanced(limit, now),
            State::Fixed(window) => *window = window.advanced(limit, now),
            State::Sliding(counter) => *counter = counter.advanced(limit, now),
            State::Log(log) => log.advance(limit, now),
            State::Ban(conduct) => *conduct = conduct.advanced(limit, now),
        }
        &mut self.0
    }

    /// The last `at_most` units that went in, as far as they still count. The newest come first.
    ///
    /// Adding them to another counter gives it that usage.
    pub fn newest(&mut self, limit: &Limit, now: Micros, at_most: u64) -> SmallVec<[Usage; 2]> {
        let piece = |units, stamp| Usage {
            units,
            stamp: Stamp(stamp),
        };
        let mut pieces = match self.advance(limit, now) {
            State::Bucket(bucket) => smallvec![Usage {
                units: bucket.held(),
                stamp: Stamp::NOW
            }],
            State::Fixed(window) => smallvec![piece(window.count, window.ends)],
            State::Sliding(counter) => smallvec![
                piece(counter.current, counter.starts),
                piece(
                    counter.previous,
                    counter.starts.saturating_sub(limit.period.micros())
                ),
            ],
            State::Log(log) => log
                .newest_first()
                .map(|(at, units)| piece(units, at))
                .collect::<SmallVec<[Usage; 2]>>(),
            State::Ban(_) => SmallVec::new(),
        };
        let mut wanted = at_most;
        pieces.retain(|piece| {
            piece.units = piece.units.min(wanted);
            wanted -= piece.units;
            piece.units > 0
        });
        if pieces.len() <= MOST_PIECES {
            return pieces;
        }
        // Joined entries take the latest of their times, so that no unit leaves too early.
        let join = |entries: &[Usage]| Usage {
            units: entries.iter().map(|entry| entry.units).sum(),
            stamp: entries[0].stamp,
        };
        pieces
            .chunks(pieces.len().div_ceil(MOST_PIECES))
            .map(join)
            .collect()
    }

    /// Until when a refund that is made `now` can still find the usage that it is for.
    pub fn refundable_until(&self, limit: &Limit, now: Micros) -> Micros {
        let period = limit.period.micros();
        match self.view(limit, now, u64::MAX) {
            View::Fixed(window) => window.ends,
            View::Sliding(counter) => counter.starts + period,
            View::Bucket(_) | View::Log(_) | View::Ban(_) => {
                now + period.max(self.empty_after(limit, now))
            }
        }
    }

    /// The counter as the state file has it: a number for its kind, and then its own.
    pub(crate) fn to_numbers(&self) -> Vec<u64> {
        let (kind, view) = match &self.0 {
            State::Bucket(bucket) => (Algorithm::Gcra, View::Bucket(*bucket)),
            State::Fixed(window) => (Algorithm::FixedWindow, View::Fixed(*window)),
            State::Sliding(counter) => (Algorithm::SlidingWindowCounter, View::Sliding(*counter)),
            State::Ban(conduct) => (Algorithm::Ban, View::Ban(*conduct)),
            State::Log(log) => {
                let entries = log.newest_first().flat_map(|(at, units)| [at, units]);
                return [Algorithm::SlidingWindowLog as u64]
                    .into_iter()
                    .chain(entries)
                    .collect();
            }
        };
        [&[kind as u64][..], &view.snapshot().0].concat()
    }

    pub(crate) fn from_numbers(numbers: &[u64]) -> Option<Self> {
        let (kind, numbers) = numbers.split_first()?;
        let mut kinds = Algorithm::ALL.into_iter().chain([Algorithm::Ban]);
        let kind = kinds.find(|known| *known as u64 == *kind)?;
        if !kind.is_log() {
            return Some(Self::from_snapshot(
                kind,
                Snapshot(numbers.try_into().ok()?),
                0,
            ));
        }
        let mut log = SlidingLog::default();
        for [at, units] in numbers.as_chunks().0.iter().rev() {
            log.add(*at, *units);
        }
        Some(Self(State::Log(Box::new(log))))
    }

    /// The memory in use beyond the counter's own size.
    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            State::Log(log) => log.heap_bytes(),
            State::Bucket(_) | State::Fixed(_) | State::Sliding(_) | State::Ban(_) => 0,
        }
    }
}
