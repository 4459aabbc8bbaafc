//! What this replica knows of the counters in Redis. All its threads share it.
//!
//! Where both tables are locked, the tabs are locked first.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::fleet::Fleet;
use super::lateness::Lateness;
use super::sighting::{FRESH_FOR, Sighting, Skew};
use super::tab::{Item, Tab};
use crate::algorithm::{Action, Counter, Stamp};
use crate::model::Role;
use crate::model::clock::{Clock, Micros, SECOND};
use crate::store::charge::Charge;
use crate::store::key::CounterKey;
use crate::store::reading::{DecidedBy, Reading};
use crate::store::settings::StoreSettings;
use crate::store::table::{Keep, Section, Table};

/// So many refusals in quick succession are a flood.
pub(super) const FLOOD_FROM: u8 = 8;
/// A smaller change in the difference between two clocks is only a slow reply.
const SKEW_TOLERANCE: u64 = 10_000;

pub struct Knowledge {
    pub(super) sightings: Table<Sighting>,
    pub(super) tabs: Table<Tab>,
    pub(super) fleet: Fleet,
    pub(super) lateness: Lateness,
    pub(super) clock: Clock,
    /// The [`Skew`] of the latest reply, for counters that have no sighting.
    skew: AtomicU64,
    /// When Redis last refused a flood.
    pub(super) last_flood: AtomicU64,
    /// How many calls and settlements Redis has yet to answer, though nobody waits for them.
    pub(super) unanswered: AtomicUsize,
    usage_lost_in_flight: AtomicU64,
    usage_lost_with_errands: AtomicU64,
}

impl Knowledge {
    pub fn new(settings: &StoreSettings, clock: Clock) -> Self {
        let max_counters = settings.memory.max_counters;
        Self {
            sightings: Table::new(max_counters),
            // A tab takes over twice the memory of a sighting.
            tabs: Table::new(max_counters.div_ceil(2)),
            fleet: Fleet::new(settings.replicas),
            lateness: Lateness::default(),
            clock,
            skew: AtomicU64::new(0),
            last_flood: AtomicU64::new(0),
            unanswered: AtomicUsize::new(0),
            usage_lost_in_flight: AtomicU64::new(0),
            usage_lost_with_errands: AtomicU64::new(0),
        }
    }

    /// All times here are by the steady clock, unless they are said to be Redis's.
    pub(super) fn now(&self) -> Micros {
        self.clock.steady()
    }

    /// Keeps what Redis showed of a counter, in its reply to a charge that was `sent` at that time.
    pub(super) fn learn(&self, charge: &Charge, reading: &Reading, sent: Micros, now: Micros) {
        if let Some(sighting) = self.keep_sighting(charge, reading, sent, now)
            && !self.tabs.is_empty()
        {
            self.rebase(&mut self.tabs.lock(charge.key), charge, &sighting, now);
        }
    }

    /// Returns the new sighting. `None` if the reading has none, or a newer one is known.
    fn keep_sighting(
        &self,
        charge: &Charge,
        reading: &Reading,
        sent: Micros,
        now: Micros,
    ) -> Option<Sighting> {
        let Charge { key, terms, .. } = charge;
        let mut sighting = Sighting::new(reading.snapshot?, terms, reading.now, now);
        self.follow_skew(sighting.skew());
        let mut keep = Keep::until_empty(sighting.snapshot, &terms.limit, reading.now, charge.rule);
        // Even an empty counter is kept for a moment: a limit of 0 can be flooded too.
        keep.lasts = keep.lasts.max(SECOND);

        let mut section = self.sightings.lock(*key);
        let known = section.get(*key);
        if known.is_some_and(|known| known.supersedes(&sighting, sent)) {
            return None;
        }
        let is_refusal = !reading.fits && charge.role != Role::Shadow;
        if is_refusal && !terms.must_record() {
            let recent = known.filter(|known| known.age(now) < FRESH_FOR);
            sighting.refusals = recent.map_or(0, |known| known.refusals).saturating_add(1);
        }
        if sighting.refusals >= FLOOD_FROM {
            self.last_flood.store(now, Ordering::Relaxed);
        }
        section.insert(*key, sighting, keep, now);
        if is_refusal {
            section.note_refusal(*key);
        }
        Some(sighting)
    }

    /// Every thread reads the skew, so it is written only when it has really changed.
    fn follow_skew(&self, Skew(latest): Skew) {
        let change = latest.wrapping_sub(self.skew.load(Ordering::Relaxed));
        if change.cast_signed().unsigned_abs() > SKEW_TOLERANCE {
            self.skew.store(latest, Ordering::Relaxed);
        }
    }

    /// Brings the counter's tab in line with a sighting. A tab with nothing left on it is closed.
    fn rebase(&self, tabs: &mut Section<Tab>, charge: &Charge, sighting: &Sighting, now: Micros) {
        if tabs.get(charge.key).is_some_and(Tab::is_settled) {
            tabs.remove(charge.key);
            return;
        }
        let replicas = self.fleet.size();
        change_tab(tabs, charge.key, now, |tab| {
            tab.rebase(sighting, &charge.terms, replicas, now)
        });
    }

    /// The tab that a charge would open on its counter.
    pub(super) fn new_tab(&self, charge: &Charge) -> Tab {
        let sighting = self.sightings.lock(charge.key).get(charge.key).copied();
        let (counter, skew) = match sighting {
            Some(sighting) => (sighting.counter(&charge.terms), sighting.skew()),
            None => (
                Counter::new(charge.terms.limit.algorithm),
                Skew(self.skew.load(Ordering::Relaxed)),
            ),
        };
        Tab::open(charge, counter, skew, self.fleet.size())
    }

    /// Changes the charge's tab, which is opened first if there is none.
    pub(super) fn on_tab<T>(
        &self,
        tabs: &mut Section<Tab>,
        charge: &Charge,
        now: Micros,
        change: impl Fn(&mut Tab) -> T,
    ) -> T {
        change_tab(tabs, charge.key, now, &change).unwrap_or_else(|| {
            let mut tab = self.new_tab(charge);
            let result = change(&mut tab);
            let keep = tab.keep(now);
            tabs.insert(charge.key, tab, keep, now);
            result
        })
    }

    pub(super) fn add_errand(&self, tab: &mut Tab, errand: &Charge) {
        let lost = tab.add_errand(errand);
        self.usage_lost_with_errands
            .fetch_add(lost, Ordering::Relaxed);
    }

    /// Squares what this replica decided about a charge with what became of it in Redis.
    ///
    /// The charge has an `item` if it took effect here. Otherwise it must leave no trace there.
    pub(super) fn reconcile(
        &self,
        charge: &Charge,
        item: Option<Item>,
        reading: &Reading,
        sent: Micros,
    ) {
        let now = self.now();
        let mut tabs = self.tabs.lock(charge.key);
        let sighting = self.keep_sighting(charge, reading, sent, now);
        let is_unknown = reading.decided_by == DecidedBy::Unknown;
        if charge.claim.is_none() {
            self.reconcile_units(&mut tabs, charge, item, reading, now);
        } else if item.is_none() && (is_unknown || reading.spent) {
            // A claim that took effect here has its errand already, whatever became of it there.
            self.give_back_on(&mut tabs, charge, reading, now);
        }
        if let Some(sighting) = sighting {
            self.rebase(&mut tabs, charge, &sighting, now);
        }
    }

    fn reconcile_units(
        &self,
        tabs: &mut Section<Tab>,
        charge: &Charge,
        item: Option<Item>,
        reading: &Reading,
        now: Micros,
    ) {
        let Charge { key, terms, .. } = charge;
        let is_unknown = reading.decided_by == DecidedBy::Unknown;
        let took_effect_there =
            reading.decided_by == DecidedBy::Store && terms.takes_effect(reading.spent);
        if is_unknown {
            self.count_lost(charge);
        }
        if let Some(item) = item {
            // A tab that has gone has been reset or evicted, or has nothing left that counts.
            change_tab(tabs, *key, now, |tab| {
                tab.land(terms);
                // What may have run is never sent again.
                if !took_effect_there && !is_unknown {
                    tab.owe_item(terms, item, now);
                }
            });
        }
        // A stall can carry a charge into the next window, which it is no part of.
        let is_misplaced = |item: Item| terms.needs_room() && reading.now >= item.lapses;
        if took_effect_there && item.is_none_or(is_misplaced) {
            self.give_back_on(tabs, charge, reading, now);
        }
    }

    /// Notes that Redis must return a charge, since its request was refused after all.
    pub(super) fn give_back(&self, charge: &Charge, reading: &Reading, now: Micros) {
        self.give_back_on(&mut self.tabs.lock(charge.key), charge, reading, now);
    }

    fn give_back_on(
        &self,
        tabs: &mut Section<Tab>,
        charge: &Charge,
        reading: &Reading,
        now: Micros,
    ) {
        if charge.claim.is_some() {
            let mut errand = charge.clone();
            errand.terms.action = Action::Settle {
                estimate: std::mem::take(&mut errand.terms.cost),
                stamp: Stamp::NOW,
                leaves_a_mark: reading.decided_by != DecidedBy::Store,
                is_current: true,
            };
            self.on_tab(tabs, charge, now, |tab| self.add_errand(tab, &errand));
        } else if let Some(charged) = reading.snapshot {
            self.on_tab(tabs, charge, now, |tab| {
                tab.give_back(charge.terms.cost, charged)
            });
        }
    }

    pub(super) fn is_being_recorded(&self, key: CounterKey) -> bool {
        self.tabs
            .lock(key)
            .get(key)
            .is_some_and(|tab| tab.is_being_recorded)
    }

    /// The charges that tell Redis what is owed on these counters. Those of one stand together.
    pub(super) fn take_owed(&self, keys: impl IntoIterator<Item = CounterKey>) -> Vec<Charge> {
        let now = self.now();
        let mut charges = Vec::new();
        for key in keys {
            let mut tabs = self.tabs.lock(key);
            tabs.update(key, |tab| {
                if tab.is_due(now) {
                    tab.settle_into(key, &mut charges, now);
                }
            });
        }
        charges
    }

    /// Takes in what became of the charges from [`Self::take_owed`] for one counter.
    ///
    /// They share their fate, so the `reading` of the last says it for all.
    pub(super) fn conclude_settlement(
        &self,
        charges: &[Charge],
        reading: &Reading,
        sent: Micros,
        now: Micros,
    ) {
        let Some(last) = charges.last() else { return };
        let mut tabs = self.tabs.lock(last.key);
        let sighting = self.keep_sighting(last, reading, sent, now);
        let (charges, errands) =
            charges.split_at(charges.partition_point(|charge| !charge.can_be_repeated()));
        tabs.update(last.key, |tab| {
            tab.is_being_recorded = false;
            tab.conclude_errands(errands, reading.decided_by == DecidedBy::Store);
            charges.iter().for_each(|charge| tab.land(&charge.terms));
        });
        if reading.decided_by == DecidedBy::Nobody && !charges.is_empty() {
            // The tab has been closed meanwhile if give-backs were all that it had.
            if charges
                .iter()
                .all(|charge| matches!(charge.terms.action, Action::GiveBack(_)))
            {
                self.on_tab(&mut tabs, last, now, |tab| tab.owe_again(charges, now));
            } else {
                change_tab(&mut tabs, last.key, now, |tab| tab.owe_again(charges, now));
            }
            return;
        }
        let is_lost = reading.decided_by == DecidedBy::Unknown;
        for charge in charges {
            if is_lost {
                self.count_lost(charge);
            }
            if let Action::GiveBack(_) = charge.terms.action {
                let result = if is_lost { "lost" } else { "done" };
                metrics::counter!("penstock_give_backs_total", "result" => result).increment(1);
            }
        }
        if let Some(sighting) = sighting {
            self.rebase(&mut tabs, last, &sighting, now);
        }
    }

    fn count_lost(&self, charge: &Charge) {
        self.usage_lost_in_flight
            .fetch_add(charge.terms.cost, Ordering::Relaxed);
    }

    /// After a reset, nothing from before it may be recorded or held against the caller.
    pub(super) fn forget(&self, keys: &[CounterKey]) {
        self.tabs.remove_all(keys);
        self.sightings.remove_all(keys);
    }

    pub fn replicas(&self) -> u16 {
        self.fleet.size()
    }

    /// Takes in how many replicas Redis has heard from lately.
    pub fn count_replicas(&self, counted: u16) {
        self.fleet.count(counted);
    }

    /// How many counters have something that Redis has not confirmed.
    pub fn unrecorded(&self) -> usize {
        let mut counters = 0;
        for mut section in self.tabs.sections() {
            section.for_each(|_, tab| counters += usize::from(!tab.is_settled()));
        }
        counters
    }

    /// The units of cost that Redis may have wrong: those in flight when a connection broke, and
    /// those on tabs that there was no room for.
    pub fn usage_lost(&self) -> [u64; 2] {
        [
            self.usage_lost_in_flight.load(Ordering::Relaxed),
            self.tabs.usage_lost() + self.usage_lost_with_errands.load(Ordering::Relaxed),
        ]
    }

    /// Drops some of what has expired.
    pub fn sweep(&self) {
        let now = self.now();
        self.sightings.sweep(now);
        self.tabs.sweep(now);
    }

    pub fn publish_metrics(&self) {
        metrics::gauge!("penstock_replicas").set(self.fleet.size());
        metrics::gauge!("penstock_unrecorded_counters").set(self.unrecorded() as f64);
        for (cause, units) in ["connection", "no_room"].into_iter().zip(self.usage_lost()) {
            metrics::counter!("penstock_lost_usage_total", "cause" => cause).absolute(units);
        }
        let counters = self.sightings.entries() + self.tabs.entries();
        metrics::gauge!("penstock_memory_counters").set(counters as f64);
        metrics::counter!("penstock_memory_evictions_total").absolute(self.tabs.evictions());
    }
}

/// Changes a tab, if there is one, and keeps it for as long as it then needs.
fn change_tab<T>(
    tabs: &mut Section<Tab>,
    key: CounterKey,
    now: Micros,
    change: impl FnOnce(&mut Tab) -> T,
) -> Option<T> {
    let (result, keep) = tabs.update(key, |tab| (change(tab), tab.keep(now)))?;
    tabs.renew(key, keep, now);
    Some(result)
}
