//! Every grant, in this replica's memory. Many threads read it, and one task at a time changes it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::HashSet;
use parking_lot::RwLock;

use super::coverage::{Access, Shape};
use super::record::{Fact, Kind, Record, Records};
use super::section::Section;
use crate::algorithm::{Limit, Unit};
use crate::model::Entry;
use crate::model::clock::{Clock, Micros};
use crate::model::text::printable;
use crate::model::throttle::warn_throttled;
use crate::policy::{Domain, Node, Policy};
use crate::store::DescriptorId;
use prost::Message;

/// A record outlives its last fact by so many days, to overrule any older copy that turns up.
const DAYS_REMEMBERED: u64 = 30;

pub struct GrantTable {
    sections: Box<[RwLock<Section>]>,
    /// Those of the blocks and allows.
    shapes: RwLock<HashSet<Shape>>,
    /// Without these, a service that has no grants would take locks for each call.
    has_records: AtomicBool,
    has_shapes: AtomicBool,
    latest_version: AtomicU64,
    clock: Clock,
}

/// How grants change one caller's limits.
#[derive(Default)]
pub(crate) struct Entitlement<'p> {
    pub plan: Option<&'p Node>,
    /// The billing day, or 0.
    resets_on: u8,
    /// Of two for the same limit, the later wins.
    counts: Box<[Fact]>,
}

impl Entitlement<'_> {
    /// What the caller has instead of the limit with this name.
    pub(crate) fn limit(&self, name: &str, usual: &Limit) -> Limit {
        let mut limit = usual.clone();
        if let Some(set) = self.counts.iter().rfind(|set| set.text == name) {
            limit.set_count(set.number);
        }
        if self.resets_on > 0 {
            limit.calendar = limit
                .calendar
                .map(|calendar| calendar.with_first_day(self.resets_on));
        }
        limit
    }
}

impl GrantTable {
    pub(crate) const SECTIONS: usize = 256;

    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            sections: (0..Self::SECTIONS).map(|_| RwLock::default()).collect(),
            shapes: RwLock::default(),
            has_records: false.into(),
            has_shapes: false.into(),
            latest_version: 0.into(),
            clock,
        }
    }

    pub(crate) fn now(&self) -> Micros {
        self.clock.now()
    }

    fn section(&self, id: DescriptorId) -> &RwLock<Section> {
        &self.sections[usize::from(id.0[0])]
    }

    pub(crate) fn entitlement<'p>(
        &self,
        id: DescriptorId,
        policy: &'p Policy,
        domain: &Domain,
    ) -> Entitlement<'p> {
        if !self.has_records.load(Ordering::Relaxed) {
            return Entitlement::default();
        }
        let section = self.section(id).read();
        let Some(slot) = section.slot(id) else {
            return Entitlement::default();
        };
        let plan = |name: &str| {
            let plan = policy.plan(domain, name);
            if plan.is_none() {
                note_missing_plan(name);
            }
            plan
        };
        if !slot.needs_unpacking() {
            return Entitlement {
                plan: section.plan(slot).and_then(plan),
                resets_on: slot.resets_on,
                counts: Box::default(),
            };
        }
        let record = section.unpack(slot);
        let now = self.now();
        let day = record.newest(Kind::ResetsOn, now).map(|day| day.number);
        Entitlement {
            plan: record
                .newest(Kind::Plan, now)
                .and_then(|fact| plan(&fact.text)),
            resets_on: day.and_then(|day| day.try_into().ok()).unwrap_or(0),
            counts: record
                .holding(now)
                .filter(|fact| fact.is(Kind::Set))
                .cloned()
                .collect(),
        }
    }

    /// What covers a request whose descriptors have these entries. A block beats an allow, and of
    /// two blocks, the longer counts.
    pub(crate) fn access<'e>(
        &self,
        domain: &str,
        descriptors: impl Iterator<Item = &'e [Entry]>,
    ) -> Option<Box<Access>> {
        if !self.has_shapes.load(Ordering::Relaxed) {
            return None;
        }
        let shapes = self.shapes.read();
        let covering = descriptors.enumerate().flat_map(|(descriptor, entries)| {
            let ids = shapes
                .iter()
                .filter_map(|shape| shape.id_for(domain, entries));
            ids.filter_map(move |id| self.access_of(id, descriptor))
        });
        covering
            .max_by_key(|access| (access.is_block, access.lasts.unwrap_or(Micros::MAX)))
            .map(Box::new)
    }

    /// The block or allow that was granted to this very caller.
    pub(crate) fn access_of(&self, id: DescriptorId, descriptor: usize) -> Option<Access> {
        let section = self.section(id).read();
        let record = section.unpack(section.slot(id).filter(|slot| slot.has_access())?);
        let now = self.now();
        let longest = |kind| {
            let facts = record.holding(now).filter(|fact| fact.is(kind));
            facts.max_by_key(|fact| (fact.until == 0, fact.until))
        };
        let fact = longest(Kind::Block).or_else(|| longest(Kind::Allow))?;
        Some(Access {
            is_block: fact.is(Kind::Block),
            descriptor,
            lasts: (fact.until > 0).then(|| fact.until - now),
            caller: record.caller.clone(),
        })
    }

    pub(crate) fn get(&self, id: DescriptorId) -> Option<Record> {
        let section = self.section(id).read();
        section.slot(id).map(|slot| section.unpack(slot))
    }

    pub(crate) fn label(&self, id: DescriptorId) -> Option<String> {
        self.get(id)?.label(self.now()).map(str::to_owned)
    }

    /// Takes in a piece that has been stored. False if it cannot be read.
    pub(crate) fn merge_piece(&self, piece: &[u8]) -> bool {
        let records = Records::decode(piece);
        records
            .map(|records| {
                records
                    .list
                    .into_iter()
                    .for_each(|record| self.merge(record))
            })
            .is_ok()
    }

    pub(super) fn merge(&self, record: Record) {
        let id = record.caller.id();
        let version = record.facts.last().map_or(0, |fact| fact.version);
        self.latest_version.fetch_max(version, Ordering::Relaxed);
        self.has_records.store(true, Ordering::Relaxed);
        if let Some(shape) = shape_of(&record, self.now()) {
            self.shapes.write().insert(shape);
            self.has_shapes.store(true, Ordering::Relaxed);
        }

        let mut section = self.section(id).write();
        let Some(slot) = section.slot(id) else {
            return section.put(record, false);
        };
        let known = section.unpack(slot);
        if known.facts == record.facts {
            return section.stop_doubting(id);
        }
        let mut merged = known.clone();
        merged.merge(record.clone());
        if merged.facts != known.facts {
            let is_in_doubt = slot.is_in_doubt() && merged.facts != record.facts;
            section.put(merged, is_in_doubt);
        }
    }

    /// A version that is newer than every fact here.
    pub(super) fn next_version(&self) -> Micros {
        self.now()
            .max(self.latest_version.load(Ordering::Relaxed) + 1)
    }

    /// The records of one section, by its index.
    pub(crate) fn records(&self, section: usize) -> Vec<Record> {
        let section = self.sections[section].read();
        section.slots().map(|slot| section.unpack(slot)).collect()
    }

    /// All records, in no particular order.
    pub(crate) fn all(&self) -> impl Iterator<Item = Record> {
        (0..Self::SECTIONS).flat_map(|section| self.records(section))
    }

    /// Redis may have lost some. Each is in doubt until it has been merged again.
    pub(crate) fn doubt_all(&self) {
        for section in &self.sections {
            section.write().doubt_all();
        }
    }

    pub(crate) fn records_in_doubt(&self, section: usize) -> Vec<Record> {
        let section = self.sections[section].read();
        let slots = section.slots().filter(|slot| slot.is_in_doubt());
        slots.map(|slot| section.unpack(slot)).collect()
    }

    /// Empties one section, and returns its records.
    pub(super) fn take(&self, section: usize) -> Vec<Record> {
        let records = self.records(section);
        *self.sections[section].write() = Section::default();
        records
    }

    /// How many callers have a record, whether or not it still grants anything.
    pub(crate) fn callers(&self) -> usize {
        self.sections
            .iter()
            .map(|section| section.read().slots().len())
            .sum()
    }

    pub(crate) fn stored_bytes(&self) -> usize {
        self.sections
            .iter()
            .map(|section| section.read().stored_bytes())
            .sum()
    }

    /// Forgets the records that have long been over, and the shapes that are no longer in use.
    pub(crate) fn sweep(&self) {
        let now = self.now();
        let forgets_before = now.saturating_sub(DAYS_REMEMBERED * Unit::Day.micros());
        let mut shapes = HashSet::default();
        for section in &self.sections {
            let kept = section.read().only(|record| {
                shapes.extend(shape_of(record, now));
                record.ends_at() >= forgets_before
            });
            *section.write() = kept;
        }
        self.has_shapes.store(!shapes.is_empty(), Ordering::Relaxed);
        *self.shapes.write() = shapes;
    }
}

fn shape_of(record: &Record, now: Micros) -> Option<Shape> {
    let has_access = record
        .holding(now)
        .any(|fact| fact.is(Kind::Block) || fact.is(Kind::Allow));
    has_access.then(|| Shape::of(&record.caller))
}

#[cold]
fn note_missing_plan(name: &str) {
    metrics::counter!("penstock_missing_plans_total").increment(1);
    warn_throttled!(
        plan = printable(name, 128),
        "a caller was granted a plan that the policy no longer has, and gets its rule's own"
    );
}
