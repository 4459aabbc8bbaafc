//! Checks changes against the policy, and makes the records that say them.

use super::caller::Caller;
use super::change::{Change, Revocation, spelled};
use super::record::{Fact, Kind, Record, Records};
use super::subject::{Subject, Who};
use super::table::GrantTable;
use crate::algorithm::Calendar;
use crate::model::clock::{Clock, Micros, as_text};
use crate::model::text::quoted;
use crate::policy::{Policy, Rule};
use crate::store::DescriptorId;

/// Changes that will be stored together, or not at all.
pub(crate) struct Draft<'a> {
    pub(super) policy: &'a Policy,
    table: &'a GrantTable,
    /// The whole record of each caller that is changed.
    staged: GrantTable,
    version: Micros,
    /// The callers whose billing day is changed, each with the id of its rule.
    pub moved: Vec<(DescriptorId, u64)>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(policy: &'a Policy, table: &'a GrantTable) -> Self {
        Self {
            policy,
            table,
            staged: GrantTable::new(Clock::default()),
            version: table.next_version(),
            moved: Vec::new(),
        }
    }

    pub(super) fn now(&self) -> Micros {
        self.table.now()
    }

    /// Returns the caller, and what it has been granted.
    pub(crate) fn grant(
        &mut self,
        who: &Who,
        change: &Change,
    ) -> Result<(Caller, Vec<Fact>), String> {
        who.check()?;
        let subject = who.find(self.policy)?;
        if let Some(past) = change.until.filter(|until| *until <= self.now()) {
            return Err(format!(
                "it would end at {}, which has passed",
                as_text(past)
            ));
        }
        let mut of_limits = self.facts_of_limits(&subject, change)?;
        let mut of_access = facts_of_access(&subject, change)?;
        if let Some(label) = change.label()? {
            if !of_access.is_empty() {
                of_access.push(label.clone());
            }
            if !of_limits.is_empty() || of_access.is_empty() {
                of_limits.push(label);
            }
        }
        if of_limits.is_empty() && of_access.is_empty() {
            return Err("it grants nothing; give a plan, a count, a billing day, a block, an allow or a label".to_owned());
        }

        let caller = if of_limits.is_empty() {
            &subject.covered
        } else {
            subject.caller()
        };
        let mut granted = Vec::new();
        for (caller, mut facts) in [(subject.caller(), of_limits), (&subject.covered, of_access)] {
            for fact in &mut facts {
                fact.until = change.until.unwrap_or(0);
            }
            // Where the two are one, the first knows its rule.
            let known = subject.callers().find(|known| known.id() == caller.id());
            self.stage(known.unwrap_or(caller), facts.clone())?;
            facts.retain(|fact| !granted.contains(fact));
            granted.extend(facts);
        }
        Ok((caller.clone(), granted))
    }

    /// Takes a line of an export as it is. It may hold grants that the policy has since left without
    /// effect, and a backup must not lose those.
    pub(super) fn restore(&mut self, caller: &Caller, change: &Change) -> Result<(), String> {
        let mut facts = change.access();
        facts.extend(
            change
                .plan
                .iter()
                .map(|name| Fact::new(Kind::Plan, name, 0)),
        );
        facts.extend(
            change
                .set
                .iter()
                .map(|(name, count)| Fact::new(Kind::Set, name, *count)),
        );
        facts.extend(change.billing_day()?);
        facts.extend(change.label()?);
        for fact in &mut facts {
            fact.until = change.until.unwrap_or(0);
        }
        self.stage(caller, facts)
    }

    fn facts_of_limits(&self, subject: &Subject, change: &Change) -> Result<Vec<Fact>, String> {
        let mut facts = Vec::new();
        if change.plan.is_none() && change.set.is_empty() && change.resets_on.is_none() {
            return Ok(facts);
        }
        let caller = subject
            .counted
            .as_ref()
            .map_err(|reason| format!("this caller has no limits: {reason}"))?;
        let usual_plan = subject.node.and_then(|node| self.policy.usual_plan(node));
        if let Some(written) = &change.plan {
            let name = spelled(written, "plan", subject.domain.plan_names())?;
            if subject.node.is_some() && usual_plan.is_none() {
                return Err("this caller's rule has limits of its own; give it a `plan` in the policy first".to_owned());
            }
            facts.push(Fact::new(Kind::Plan, name, 0));
        }

        // A count may be for a plan that the caller has now, or returns to.
        let record = self.record_of(caller);
        let granted = facts
            .iter()
            .chain(record.holding(self.now()))
            .filter(|fact| fact.is(Kind::Plan));
        let plans = granted.filter_map(|fact| self.policy.plan(subject.domain, &fact.text));
        let rules: Vec<&Rule> = plans
            .chain(usual_plan)
            .chain(subject.node)
            .flat_map(|node| &node.rules)
            .collect();
        let limits = || {
            rules
                .iter()
                .filter_map(|rule| Some((rule.name(), rule.limit()?)))
        };
        for (written, count) in &change.set {
            let names = limits()
                .map(|(name, _)| name)
                .filter(|name| !name.is_empty());
            let name = spelled(written, "limit of this caller named", names)?;
            let most = limits()
                .find(|(known, _)| *known == name)
                .map_or(0, |(_, limit)| limit.most());
            if *count > most {
                return Err(format!("{} can be at most {most}", quoted(name)));
            }
            facts.push(Fact::new(Kind::Set, name, *count));
        }
        if let Some(day) = change.billing_day()? {
            if !limits().any(|(_, limit)| limit.calendar.as_ref().is_some_and(Calendar::is_monthly))
            {
                return Err(
                    "a billing day moves calendar months, and this caller has no such limit"
                        .to_owned(),
                );
            }
            facts.push(day);
        }
        Ok(facts)
    }

    /// Returns the caller, and what it has lost.
    pub(crate) fn revoke(
        &mut self,
        who: &Who,
        revocation: &Revocation,
    ) -> Result<(Caller, Vec<Fact>), String> {
        let callers: Vec<_> = match who {
            // Its domain may have left the policy.
            Who::Named(caller) => vec![caller.clone()],
            Who::Entries { .. } => who
                .check()
                .and_then(|()| who.find(self.policy))?
                .callers()
                .cloned()
                .collect(),
        };
        let mut lost = Vec::new();
        for caller in &callers {
            let record = self.record_of(caller);
            let revoking = revocation.facts(self.version, &record);
            let is_revoked = |fact: &&Fact| revoking.iter().any(|newer| newer.overtakes(fact));
            lost.extend(record.holding(self.now()).filter(is_revoked).cloned());
            // Even if it has nothing here, another replica may still bring Redis a grant that was lost.
            self.stage(caller, revoking)?;
        }
        Ok((callers[0].clone(), lost))
    }

    fn record_of(&self, caller: &Caller) -> Record {
        let id = caller.id();
        self.staged
            .get(id)
            .or_else(|| self.table.get(id))
            .unwrap_or_default()
    }

    fn stage(&mut self, caller: &Caller, mut facts: Vec<Fact>) -> Result<(), String> {
        if facts.is_empty() {
            return Ok(());
        }
        let mut record = self.record_of(caller);
        for fact in &mut facts {
            fact.version = self.version;
            let rivals = |known: &Fact| {
                known.version == self.version && (known.overtakes(fact) || fact.overtakes(known))
            };
            if let Some(rival) = record.facts.iter().find(|known| rivals(known)) {
                return Err(format!(
                    "an earlier line gives the same caller `{rival}`, and this one `{fact}`"
                ));
            }
        }
        let day = |record: &Record| {
            record
                .newest(Kind::ResetsOn, self.table.now())
                .map(|day| day.number)
        };
        let day_before = day(&record);
        record.merge(Record {
            caller: caller.clone(),
            facts,
        });
        if day(&record) != day_before {
            self.moved.push((caller.id(), record.caller.node));
        }
        self.staged.merge(record);
        Ok(())
    }

    /// The changed records, as they are stored.
    pub(crate) fn pieces(&self) -> Vec<Vec<u8>> {
        let sections = (0..GrantTable::SECTIONS).flat_map(|section| self.staged.take(section));
        Records::pieces(sections).collect()
    }
}

fn facts_of_access(subject: &Subject, change: &Change) -> Result<Vec<Fact>, String> {
    if change.block && change.allow {
        return Err("a caller cannot be both blocked and allowed".to_owned());
    }
    let facts = change.access();
    if !facts.is_empty() && subject.covered.is_shared() {
        return Err(
            "this stands for all who share a counter; name one value, or a range".to_owned(),
        );
    }
    Ok(facts)
}
