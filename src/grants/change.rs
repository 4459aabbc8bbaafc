//! Checks what an operator asks for, and makes the records that say it.

use indexmap::IndexMap;
use jiff::tz::TimeZone;

use super::caller::Caller;
use super::record::{Fact, Kind, Record, Records};
use super::subject::{Subject, Who};
use super::table::GrantTable;
use crate::algorithm::{Calendar, Period};
use crate::model::clock::{Clock, Micros, as_text};
use crate::model::files::time::Times;
use crate::model::text::{choices, quoted};
use crate::policy::{Policy, Rule};
use crate::store::DescriptorId;

const LONGEST_LABEL: usize = 200;

/// What to grant one caller.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub plan: Option<String>,
    /// For the name of a limit, its count.
    pub set: IndexMap<String, u64>,
    pub resets_on: Option<u64>,
    pub block: bool,
    pub allow: bool,
    pub label: Option<String>,
    /// When all of these end.
    pub until: Option<Micros>,
}

impl Change {
    fn label(&self) -> Result<Option<Fact>, String> {
        let Some(label) = self.label.as_deref().map(str::trim) else {
            return Ok(None);
        };
        if label.is_empty()
            || label.chars().count() > LONGEST_LABEL
            || label.contains(char::is_control)
        {
            return Err(format!(
                "a label has 1 to {LONGEST_LABEL} characters, on one line"
            ));
        }
        Ok(Some(Fact::new(Kind::Label, label, 0)))
    }

    fn billing_day(&self) -> Result<Option<Fact>, String> {
        match self.resets_on {
            Some(0 | 32..) => Err("a billing day is from 1 to 31".to_owned()),
            day => Ok(day.map(|day| Fact::new(Kind::ResetsOn, "", day))),
        }
    }

    fn access(&self) -> Vec<Fact> {
        let kinds = [
            self.block.then_some(Kind::Block),
            self.allow.then_some(Kind::Allow),
        ];
        kinds
            .into_iter()
            .flatten()
            .map(|kind| Fact::new(kind, "", 0))
            .collect()
    }
}

/// What to take from one caller. With nothing chosen, it is everything.
#[derive(Clone, Debug, Default)]
pub struct Revocation {
    pub plan: bool,
    /// The names of limits.
    pub set: Vec<String>,
    pub resets_on: bool,
    pub block: bool,
    pub allow: bool,
    pub label: bool,
}

/// When a grant ends, from a time or from how long it lasts.
pub fn read_end(
    until: Option<&str>,
    lasts: Option<&str>,
    now: Micros,
) -> Result<Option<Micros>, String> {
    match (until, lasts) {
        (Some(_), Some(_)) => Err("give `until` or `for`, and not both".to_owned()),
        (Some(until), None) => read_until(until, &mut Times::new(None, TimeZone::UTC)).map(Some),
        (None, Some(lasts)) => match lasts.parse::<Period>() {
            Ok(lasts) => Ok(Some(now + lasts.micros())),
            Err(error) => Err(format!("`for` cannot be {}; {error}", quoted(lasts))),
        },
        (None, None) => Ok(None),
    }
}

pub(super) fn read_until(text: &str, times: &mut Times) -> Result<Micros, String> {
    times.read_moment(text.trim()).ok_or_else(|| {
        format!("`until` cannot be {}; write a time before 2100 with the year first, such as 2027-02-05T00:00Z", quoted(text))
    })
}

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

/// The known name that was written, in any letter case.
fn spelled<'a>(
    written: &str,
    what: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<&'a str, String> {
    let exact = known.clone().find(|name| *name == written);
    exact
        .or_else(|| {
            known
                .clone()
                .find(|name| name.eq_ignore_ascii_case(written.trim()))
        })
        .ok_or_else(|| {
            format!(
                "there is no {what} {}; {}",
                quoted(written),
                choices(written, known)
            )
        })
}

impl Revocation {
    fn facts<'a>(&'a self, version: Micros, record: &'a Record) -> Vec<Fact> {
        let counts = record.facts.iter().filter(|fact| fact.is(Kind::Set));
        let limit = |written: &'a String| {
            spelled(written, "", counts.clone().map(|fact| &*fact.text)).unwrap_or(written)
        };
        let flags = [
            (self.plan, Kind::Plan),
            (self.resets_on, Kind::ResetsOn),
            (self.block, Kind::Block),
            (self.allow, Kind::Allow),
            (self.label, Kind::Label),
        ];
        let kinds = flags
            .into_iter()
            .filter(|(is_chosen, _)| *is_chosen)
            .map(|(_, kind)| (kind, ""));
        let mut chosen: Vec<_> = kinds
            .chain(self.set.iter().map(|name| (Kind::Set, limit(name))))
            .collect();
        if chosen.is_empty() {
            chosen.push((Kind::Everything, ""));
        }
        let fact = |(kind, name)| Fact {
            version,
            is_revocation: true,
            ..Fact::new(kind, name, 0)
        };
        chosen.into_iter().map(fact).collect()
    }
}
