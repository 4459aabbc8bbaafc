//! Packs requests into one call of the script, and unpacks its reply.
//!
//! This is the one description of what passes between Rust and `lua/decide.lua`. Everything is
//! little-endian, and every number that is not a byte or an index is a double.
//!
//! | Argument | Holds |
//! |---|---|
//! | `KEYS` | The distinct counters and claims |
//! | `ARGV[1]` | The time, if a test dictates it. Otherwise it is empty |
//! | `ARGV[2]` | The distinct terms, without their amounts |
//! | `ARGV[3]` | The charges of all requests in order, 9 bytes each |
//! | `ARGV[4]` | The distinct amounts, which differ between the callers of one limit |
//! | `ARGV[5]` | For each distinct calendar: this window's start, its end, and the next one's end, 8 bytes each |
//! | `ARGV[6]` | For each charge that has a claim, that key's index in 2 bytes. It is left out if none has |
//!
//! | Terms | Bytes | Hold |
//! |---|---|---|
//! | algorithm, action, role | 1 each | The numbers of `Algorithm`, [`action_number`] and `Role` |
//! | asked, always | 1 each | 0 or 1 |
//! | how many further numbers | 1 | |
//! | count, capacity, ceiling, period | 8 each | The limit |
//! | longest delay | 8 | It is -1 if there is no bound on it |
//! | how long a claim lasts | 8 | 0 if there is none |
//! | further numbers | 8 each | For a ban: `forget_after`, and its lengths |
//!
//! | Amounts | Bytes | Hold |
//! |---|---|---|
//! | cost, ahead | 8 each | |
//! | the action's numbers | 3 × 8 | A snapshot; or to settle, the estimate and 1 to leave a mark. Without a snapshot the third is the stamp |
//!
//! | Charge | Bytes | Holds |
//! |---|---|---|
//! | counter, terms, amounts | 2 each | Their indices, from 1 |
//! | ending | 1 | An [`Ending`] |
//! | calendar | 2 | Its index from 1, or 0 if there is none |
//!
//! | Reply | Bytes | Holds |
//! |---|---|---|
//! | time | 8 | Redis's clock |
//! | snapshots | 3 × 8 for each charge | Its counter afterwards |
//! | exceptions | 3 for each charge that was not spent | Its index from 0, and 1 if it fit |

use bytes::{Buf, BufMut};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use redis::Value;

use super::keyspace::Keyspace;
use super::script;
use super::server_clock::Time;
use crate::algorithm::{Action, Calendar, Limit, Snapshot, Stamp, Terms};
use crate::model::clock::Micros;
use crate::store::{Charge, CounterKey, DecidedBy, Reading, Readings};

/// How many of the latest distinct terms a charge is compared with before its own are sent.
const TERMS_LOOKBACK: usize = 8;
const CHARGE_BYTES: usize = 9;

/// What a charge is the last of.
enum Ending {
    Nothing = 0,
    Group = 1,
    Request = 2,
}

fn action_number(action: Action) -> u8 {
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

pub(super) struct Batch {
    keys: IndexSet<CounterKey, RandomState>,
    dictated_time: String,
    terms: Vec<u8>,
    charges: Vec<u8>,
    amounts: Vec<u8>,
    calendars: Vec<u8>,
    claims: Vec<u8>,
}

impl Batch {
    pub(super) fn new<'a>(
        requests: impl ExactSizeIterator<Item = &'a [Charge]>,
        time: Time,
    ) -> Self {
        let (now, dictated_time) = match time {
            Time::Estimated(now) => (now, String::new()),
            Time::Dictated(now) => (now, now.to_string()),
        };
        let mut batch = Self {
            keys: IndexSet::with_capacity_and_hasher(requests.len(), Default::default()),
            dictated_time,
            terms: Vec::new(),
            charges: Vec::with_capacity(CHARGE_BYTES * requests.len()),
            amounts: Vec::new(),
            calendars: Vec::new(),
            claims: Vec::new(),
        };
        let mut distinct_terms = Vec::new();
        let mut distinct_amounts = IndexSet::default();
        let mut distinct_calendars = IndexSet::default();
        for request in requests {
            for (index, charge) in request.iter().enumerate() {
                let ending = match request.get(index + 1) {
                    None => Ending::Request,
                    Some(next) if next.group != charge.group => Ending::Group,
                    Some(_) => Ending::Nothing,
                };
                if charge.is_ban() {
                    // A proxy chooses its server by the first key.
                    batch.keys.insert(charge.home());
                }
                let (counter, _) = batch.keys.insert_full(charge.key);
                if let Some(id) = charge.claim {
                    let (claim, _) = batch.keys.insert_full(charge.key.claim(id));
                    put_index(&mut batch.claims, claim);
                }
                let terms = batch.index_of_terms(charge, &mut distinct_terms);
                let amounts = batch.index_of_amounts(&charge.terms, &mut distinct_amounts);
                put_index(&mut batch.charges, counter);
                put_index(&mut batch.charges, terms);
                put_index(&mut batch.charges, amounts);
                batch.charges.put_u8(ending as u8);
                match &charge.terms.limit.calendar {
                    Some(calendar) => {
                        let index = batch.index_of_calendar(calendar, &mut distinct_calendars, now);
                        put_index(&mut batch.charges, index);
                    }
                    None => batch.charges.put_u16_le(0),
                }
            }
        }
        batch
    }

    /// Packs the charge's terms, unless one of the latest in `packed` differs only in its amounts.
    fn index_of_terms<'a>(&mut self, charge: &'a Charge, packed: &mut Vec<&'a Charge>) -> usize {
        let is_same = |index: &usize| have_the_same_terms(packed[*index], charge);
        if let Some(index) = (0..packed.len()).rev().take(TERMS_LOOKBACK).find(is_same) {
            return index;
        }
        put_terms(&mut self.terms, charge);
        packed.push(charge);
        packed.len() - 1
    }

    fn index_of_amounts(
        &mut self,
        terms: &Terms,
        packed: &mut IndexSet<Amounts, RandomState>,
    ) -> usize {
        let amounts = amounts_of(terms);
        // Most batches have only one, and this spares them the hashing.
        if packed.last() == Some(&amounts) {
            return packed.len() - 1;
        }
        let (index, is_new) = packed.insert_full(amounts);
        if is_new {
            put_numbers(&mut self.amounts, &amounts);
        }
        index
    }

    fn index_of_calendar<'a>(
        &mut self,
        calendar: &'a Calendar,
        packed: &mut IndexSet<&'a Calendar, RandomState>,
        now: Micros,
    ) -> usize {
        let (index, is_new) = packed.insert_full(calendar);
        if is_new {
            put_numbers(&mut self.calendars, &calendar.boundaries(now));
        }
        index
    }

    /// `with_source` is for a server that does not know the script yet.
    pub(super) fn command(&self, keyspace: &Keyspace, with_source: bool) -> redis::Cmd {
        let (verb, script) = if with_source {
            ("EVAL", script::SOURCE)
        } else {
            ("EVALSHA", script::SHA.as_str())
        };
        let bytes = script.len()
            + 64 * (self.keys.len() + 1)
            + self.terms.len()
            + self.charges.len()
            + self.amounts.len()
            + self.calendars.len();
        let mut command = redis::Cmd::with_capacity(self.keys.len() + 9, bytes + self.claims.len());
        command.arg(verb).arg(script).arg(self.keys.len());
        for key in &self.keys {
            command.arg(&keyspace.name(*key)[..]);
        }
        command
            .arg(&self.dictated_time)
            .arg(&self.terms[..])
            .arg(&self.charges[..])
            .arg(&self.amounts[..])
            .arg(&self.calendars[..]);
        if !self.claims.is_empty() {
            command.arg(&self.claims[..]);
        }
        command
    }
}

/// A batch is bounded far below what the two bytes hold.
fn put_index(out: &mut Vec<u8>, index: usize) {
    out.put_u16_le(u16::try_from(index + 1).unwrap_or(u16::MAX));
}

fn put_numbers(out: &mut Vec<u8>, numbers: &[u64]) {
    for number in numbers {
        out.put_f64_le(*number as f64);
    }
}

/// Whether [`put_terms`] would write the same for both.
fn have_the_same_terms(left: &Charge, right: &Charge) -> bool {
    let numbers = |Charge { terms, role, .. }: &Charge| {
        let Limit {
            algorithm,
            count,
            capacity,
            period,
            ..
        } = terms.limit;
        let flags = (
            algorithm,
            action_number(terms.action),
            *role,
            terms.asked,
            terms.always,
        );
        (
            flags,
            count,
            capacity,
            period,
            longest_delay(terms),
            terms.claim_lasts,
        )
    };
    numbers(left) == numbers(right) && left.terms.limit.ban_times == right.terms.limit.ban_times
}

fn longest_delay(terms: &Terms) -> Option<Micros> {
    terms.max_delay.filter(|_| terms.takes_a_turn())
}

fn put_terms(out: &mut Vec<u8>, Charge { terms, role, .. }: &Charge) {
    let limit = &terms.limit;
    let further = further_numbers(limit);
    out.put_slice(&[
        limit.algorithm as u8,
        action_number(terms.action),
        *role as u8,
    ]);
    out.put_slice(&[terms.asked, terms.always].map(u8::from));
    out.put_u8(u8::try_from(further.len()).unwrap_or(u8::MAX));
    put_numbers(
        out,
        &[
            limit.count,
            limit.capacity,
            limit.ceiling(),
            limit.period.micros(),
        ],
    );
    out.put_f64_le(longest_delay(terms).map_or(-1.0, |delay| delay as f64));
    put_numbers(out, &[terms.claim_lasts]);
    put_numbers(out, &further);
}

fn further_numbers(limit: &Limit) -> Vec<u64> {
    let Some(times) = &limit.ban_times else {
        return Vec::new();
    };
    let periods = [&times.forget_after].into_iter().chain(&times.lengths);
    periods.map(|period| period.micros()).collect()
}

type Amounts = [u64; 5];

fn amounts_of(terms: &Terms) -> Amounts {
    let [first, second, third] = match terms.action {
        Action::Spend | Action::Refund | Action::Strike | Action::Realign => [0, 0, Stamp::NOW.0],
        Action::Record(Stamp(stamp)) => [0, 0, stamp],
        Action::GiveBack(Snapshot(numbers)) | Action::Merge(Snapshot(numbers)) => numbers,
        Action::Settle {
            estimate,
            leaves_a_mark,
            stamp,
            ..
        } => [estimate, leaves_a_mark.into(), stamp.0],
    };
    [terms.cost, terms.ahead, first, second, third]
}

pub(super) struct BatchReply<'a> {
    pub now: Micros,
    snapshots: &'a [u8],
    exceptions: &'a [u8],
    next_charge: usize,
}

impl<'a> BatchReply<'a> {
    /// `None` unless the reply has a snapshot for each charge.
    pub(super) fn new(reply: &'a Value, charges: usize) -> Option<Self> {
        let Value::BulkString(bytes) = reply else {
            return None;
        };
        let (mut time, rest) = bytes.split_at_checked(size_of::<f64>())?;
        let (snapshots, exceptions) = rest.split_at_checked(charges * size_of::<Snapshot>())?;
        Some(Self {
            now: get_number(&mut time),
            snapshots,
            exceptions,
            next_charge: 0,
        })
    }

    /// The readings of the next request, which has so many charges.
    pub(super) fn take(&mut self, charges: usize) -> Readings {
        (0..charges).map(|_| self.next_reading()).collect()
    }

    fn next_reading(&mut self) -> Reading {
        let snapshot = Snapshot(std::array::from_fn(|_| get_number(&mut self.snapshots)));
        let mut reading = Reading {
            fits: true,
            spent: true,
            snapshot: Some(snapshot),
            now: self.now,
            decided_by: DecidedBy::Store,
        };
        if let [low, high, fits, rest @ ..] = self.exceptions
            && usize::from(u16::from_le_bytes([*low, *high])) == self.next_charge
        {
            reading.fits = *fits == 1;
            reading.spent = false;
            self.exceptions = rest;
        }
        self.next_charge += 1;
        reading
    }
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the script returns whole numbers"
)]
fn get_number(bytes: &mut &[u8]) -> u64 {
    bytes.get_f64_le() as u64
}
