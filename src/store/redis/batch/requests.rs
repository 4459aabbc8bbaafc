//! Packs requests into the arguments of one script call.

use bytes::BufMut;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::terms::{Family, PackedTerms, TermsInRequest, put_number_or_none};
use crate::algorithm::Action;
use crate::store::redis::keyspace::Keyspace;
use crate::store::redis::script;
use crate::store::redis::server_clock::Time;
use crate::store::{Charge, CounterKey};

/// Where the header's flags are. Those of the families follow, in the order of their numbers.
const SETTLES_TABS: usize = 8;
const HAS_CLAIMS: usize = 9;
const HEADER_BYTES: usize = HAS_CLAIMS + 1 + Family::COUNT;
const CHARGE_BYTES: usize = 10;
/// Lua can pass only so many arguments at once.
const MOST_KEYS_IN_A_RUN: usize = 4_000;

/// What a charge is the last of.
enum Ending {
    Nothing = 0,
    Group = 1,
    Request = 2,
}

/// The latest request that charges a counter, and how many of its charges do.
#[derive(Clone, Copy, Default)]
struct Uses {
    request: usize,
    times: usize,
}

pub(crate) struct Batch {
    keys: IndexMap<CounterKey, Uses, RandomState>,
    /// The header, and then the charges.
    charges: Vec<u8>,
    terms: Vec<u8>,
}

impl Batch {
    pub(crate) fn new<'a>(
        requests: impl ExactSizeIterator<Item = &'a [Charge]>,
        time: Time,
    ) -> Self {
        let (now, dictated) = match time {
            Time::Estimated(now) => (now, None),
            Time::Dictated(now) => (now, Some(now)),
        };
        let mut batch = Self {
            keys: IndexMap::with_capacity_and_hasher(requests.len(), Default::default()),
            charges: Vec::with_capacity(HEADER_BYTES + CHARGE_BYTES * requests.len()),
            terms: Vec::new(),
        };
        put_number_or_none(&mut batch.charges, dictated);
        batch.charges.resize(HEADER_BYTES, 0);

        let mut terms = PackedTerms::new(now);
        for (number, request) in requests.enumerate() {
            batch.add_request(number, request, &mut terms);
        }
        batch.terms = terms.bytes;
        batch
    }

    fn add_request<'a>(
        &mut self,
        number: usize,
        request: &'a [Charge],
        terms: &mut PackedTerms<'a>,
    ) {
        let counters: SmallVec<[usize; 8]> = request
            .iter()
            .map(|charge| self.add_counter(charge, number))
            .collect();
        for (index, (charge, counter)) in request.iter().zip(counters).enumerate() {
            let ending = match request.get(index + 1) {
                None => Ending::Request,
                Some(next) if next.group != charge.group => Ending::Group,
                Some(_) => Ending::Nothing,
            };
            let terms_start = terms.add(TermsInRequest {
                terms: &charge.terms,
                shares_counter: self.keys[counter].times > 1,
            });
            debug_assert_eq!(charge.claim.is_some(), charge.terms.claim_lasts > 0);
            let claim = charge.claim.map(|id| self.add_key(charge.key.claim(id)));

            self.charges.put_u16_le(two_bytes(counter + 1));
            self.charges.put_u32_le(terms_start);
            self.charges.put_slice(&[ending as u8, charge.role as u8]);
            self.charges
                .put_u16_le(claim.map_or(0, |claim| two_bytes(claim + 1)));
            self.note_in_header(charge);
        }
    }

    /// Returns the index of the charge's key.
    fn add_counter(&mut self, charge: &Charge, request: usize) -> usize {
        if charge.is_ban() {
            // A proxy chooses its server by the first key.
            self.add_key(charge.home());
        }
        let index = self.add_key(charge.key);
        let uses = &mut self.keys[index];
        let earlier = if uses.request == request {
            uses.times
        } else {
            0
        };
        *uses = Uses {
            request,
            times: earlier + 1,
        };
        index
    }

    fn add_key(&mut self, key: CounterKey) -> usize {
        let entry = self.keys.entry(key);
        let index = entry.index();
        entry.or_default();
        index
    }

    fn note_in_header(&mut self, charge: &Charge) {
        let header = &mut self.charges[..HEADER_BYTES];
        header[SETTLES_TABS] |= u8::from(matches!(charge.terms.action, Action::Record(_)));
        header[HAS_CLAIMS] |= u8::from(charge.claim.is_some());
        header[HAS_CLAIMS + Family::of(charge.terms.limit.algorithm) as usize] = 1;
    }

    /// `with_source` is for a server that does not know the script yet.
    ///
    /// With `spans_tags`, the keys of each hash tag must stand together. Only the first tag's are
    /// declared, since a node of a cluster refuses a command that names two slots.
    pub(crate) fn command(
        &self,
        keyspace: &Keyspace,
        spans_tags: bool,
        with_source: bool,
    ) -> redis::Cmd {
        let (verb, script) = if with_source {
            ("EVAL", script::SOURCE)
        } else {
            ("EVALSHA", script::SHA.as_str())
        };
        let runs = self.runs(keyspace, spans_tags);
        let declared = if spans_tags { runs[0] } else { self.keys.len() };
        let bytes =
            script.len() + 64 * (self.keys.len() + 1) + self.charges.len() + self.terms.len();
        let mut command = redis::Cmd::with_capacity(self.keys.len() + 6, bytes);
        let mut names = self.keys.keys().map(|key| keyspace.name(*key));

        command.arg(verb).arg(script).arg(declared);
        for name in names.by_ref().take(declared) {
            command.arg(&name[..]);
        }
        command.arg(&self.charges[..]).arg(&self.terms[..]);
        if runs.len() > 1 {
            let lengths = runs
                .into_iter()
                .flat_map(|run| two_bytes(run).to_le_bytes());
            command.arg(&lengths.collect::<Vec<u8>>()[..]);
        }
        for name in names {
            command.arg(&name[..]);
        }
        command
    }

    /// How many keys each `MGET` of the script reads.
    fn runs(&self, keyspace: &Keyspace, spans_tags: bool) -> SmallVec<[usize; 2]> {
        let mut runs = SmallVec::new();
        let mut previous_tag = None;
        for key in self.keys.keys() {
            let tag = spans_tags.then(|| keyspace.tag(*key));
            match runs.last_mut() {
                Some(run) if tag == previous_tag && *run < MOST_KEYS_IN_A_RUN => *run += 1,
                _ => runs.push(1),
            }
            previous_tag = tag;
        }
        runs
    }

    /// A call of the script that reads this key, and does nothing else.
    pub(crate) fn trial(key: &[u8]) -> redis::Cmd {
        let nothing = Self::new(std::iter::empty(), Time::Estimated(0));
        let mut command = redis::cmd("EVAL");
        command.arg(script::SOURCE).arg(1).arg(key);
        command.arg(&nothing.charges[..]).arg(&nothing.terms[..]);
        command
    }
}

/// A batch is bounded far below what two bytes hold.
fn two_bytes(number: usize) -> u16 {
    u16::try_from(number).unwrap_or(u16::MAX)
}
