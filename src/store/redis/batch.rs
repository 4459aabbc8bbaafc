//! Packs requests into one call of the script, and unpacks its reply. `lua/decide.lua` is the other side.

use bytes::{Buf, BufMut};
use indexmap::IndexSet;

use super::keyspace::Keyspace;
use super::script;
use super::server_clock::Time;
use crate::algorithm::{Action, Snapshot};
use crate::model::clock::Micros;
use crate::store::{Charge, CounterKey, Reading, Readings};

/// How many of the latest distinct terms a charge is compared with before its own are sent.
const TERMS_LOOKBACK: usize = 8;

pub(super) struct Batch {
    keys: IndexSet<CounterKey, foldhash::fast::RandomState>,
    clock: String,
    terms: Vec<u8>,
    charges: Vec<u8>,
}

impl Batch {
    pub(super) fn new<'a>(
        requests: impl ExactSizeIterator<Item = &'a [Charge]>,
        time: Time,
    ) -> Self {
        let (now, clock) = match time {
            Time::Estimated(now) => (now, String::new()),
            Time::Dictated(now) => (now, now.to_string()),
        };
        let keys = IndexSet::with_capacity_and_hasher(requests.len(), Default::default());
        let mut batch = Self {
            keys,
            clock,
            terms: Vec::new(),
            charges: Vec::with_capacity(5 * requests.len()),
        };
        let mut distinct: Vec<&Charge> = Vec::new();
        for request in requests {
            for (index, charge) in request.iter().enumerate() {
                let same =
                    |other: &&Charge| other.role == charge.role && other.terms == charge.terms;
                let behind = distinct
                    .iter()
                    .rev()
                    .take(TERMS_LOOKBACK)
                    .position(same)
                    .unwrap_or_else(|| {
                        distinct.push(charge);
                        put_terms(&mut batch.terms, charge, now);
                        0
                    });
                put_index(&mut batch.charges, batch.keys.insert_full(charge.key).0);
                put_index(&mut batch.charges, distinct.len() - 1 - behind);
                let ends_descriptor =
                    |next: &Charge| u8::from(next.descriptor != charge.descriptor);
                batch
                    .charges
                    .put_u8(request.get(index + 1).map_or(2, ends_descriptor));
            }
        }
        batch
    }

    /// `with_source` is for a server that does not know the script yet.
    pub(super) fn command(&self, keyspace: &Keyspace, with_source: bool) -> redis::Cmd {
        let (verb, script) = if with_source {
            ("EVAL", script::SOURCE)
        } else {
            ("EVALSHA", script::SHA.as_str())
        };
        let bytes =
            script.len() + 64 * (self.keys.len() + 1) + self.terms.len() + self.charges.len();
        let mut command = redis::Cmd::with_capacity(self.keys.len() + 6, bytes);
        command.arg(verb).arg(script).arg(self.keys.len());
        for key in &self.keys {
            command.arg(&keyspace.name(*key)[..]);
        }
        command
            .arg(&self.clock)
            .arg(&self.terms[..])
            .arg(&self.charges[..]);
        command
    }
}

/// Lua counts from 1. A batch is bounded far below what the field holds.
fn put_index(out: &mut Vec<u8>, index: usize) {
    out.put_u16_le(u16::try_from(index + 1).unwrap_or(u16::MAX));
}

fn put_terms(out: &mut Vec<u8>, Charge { terms, role, .. }: &Charge, now: Micros) {
    let limit = &terms.limit;
    let boundaries = limit.calendar.as_ref().map_or([0; 3], |calendar| {
        [0, 1, 2].map(|n| calendar.boundary(now, n))
    });
    let (action, charged) = match terms.action {
        Action::Spend => (0, [0; 3]),
        Action::Refund => (1, [0; 3]),
        Action::GiveBack(charged) => (2, charged.0),
    };
    out.put_slice(&[limit.algorithm as u8, action, *role as u8]);
    out.put_slice(&[terms.own, terms.always, limit.calendar.is_some()].map(u8::from));
    for number in [
        limit.count,
        limit.capacity,
        limit.period.micros(),
        terms.cost,
        terms.ahead,
    ] {
        out.put_f64_le(number as f64);
    }
    out.put_f64_le(
        terms
            .max_delay
            .filter(|_| terms.takes_a_turn())
            .map_or(-1.0, |delay| delay as f64),
    );
    boundaries
        .into_iter()
        .chain(charged)
        .for_each(|number| out.put_f64_le(number as f64));
}

pub(super) struct Reply<'a> {
    pub now: Micros,
    snapshots: &'a [u8],
    /// The charges that were not spent: each one's number, and whether it fit.
    unspent: &'a [u8],
    taken: usize,
}

impl<'a> Reply<'a> {
    /// `None` unless the reply has a snapshot for each charge.
    pub(super) fn new(reply: &'a [u8], charges: usize) -> Option<Self> {
        let (mut snapshots, unspent) =
            reply.split_at_checked(8 + charges * size_of::<Snapshot>())?;
        Some(Self {
            now: get_number(&mut snapshots),
            snapshots,
            unspent,
            taken: 0,
        })
    }

    /// The readings of the next request.
    pub(super) fn take(&mut self, charges: usize) -> Readings {
        let read = |_| {
            let snapshot = Snapshot(std::array::from_fn(|_| get_number(&mut self.snapshots)));
            let (fits, spent) = match self.unspent {
                [low, high, fits, rest @ ..]
                    if usize::from(u16::from_le_bytes([*low, *high])) == self.taken =>
                {
                    self.unspent = rest;
                    (*fits == 1, false)
                }
                _ => (true, true),
            };
            self.taken += 1;
            Some(Reading {
                fits,
                spent,
                snapshot,
                now: self.now,
            })
        };
        (0..charges).map(read).collect()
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
