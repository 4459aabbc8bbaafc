//! Reads a file of cases. Each error has its line and its fix.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexSet;
use jiff::tz::TimeZone;

use super::case::{Answer, Case, Expected, Step};
use crate::grants::find_domain;
use crate::limiter::{Descriptor, Request};
use crate::model::Entry;
use crate::model::clock::{Micros, SECOND};
use crate::model::files::time::{LATEST, Times};
use crate::model::text::{choices, quoted};
use crate::policy::values::{self, Read};
use crate::policy::yaml::{self, Kind, Yaml};
use crate::policy::{Diagnostics, Domain, Policy, Position, Source};

/// 2027-01-01T00:00Z, at which a window of any usual length but a week starts.
const USUAL_START: Micros = 1_798_761_600 * SECOND;
const MOST_TIMES: u64 = 10_000_000;

const OF_A_CASE: &[&str] = &["name", "steps", "domain", "at"];
/// The first of each says what a step does.
const OF_STEPS: [&[&str]; 4] = [
    &[
        "send",
        "times",
        "cost",
        "expect",
        "by",
        "remaining",
        "retry_after",
    ],
    &["wait"],
    &["grant", "plan", "set", "resets_on", "block", "allow", "for"],
    &["settle"],
];

pub(crate) fn read(path: &Path, policy: &Policy) -> Result<Vec<Case>, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let mut cases = Vec::new();
    for file in Source::new(path).read(&mut diagnostics) {
        let documents = file
            .text(&mut diagnostics)
            .and_then(|text| yaml::parse_all(&text, &mut diagnostics));
        for document in documents
            .into_iter()
            .flatten()
            .filter(|document| document.kind != Kind::Null)
        {
            let mut reader = Reader {
                diagnostics: &mut diagnostics,
                policy,
            };
            cases.extend(
                reader
                    .list(&document, "the file")
                    .iter()
                    .filter_map(|case| reader.case(case)),
            );
        }
    }
    if cases.is_empty() && !diagnostics.has_errors() {
        diagnostics.error(
            Position::default(),
            "there is no case",
            "start one with `- name: NAME`, and give it `steps`",
        );
    }
    // A repeated key has lost a step or an expectation, so here a warning is as bad as an error.
    if diagnostics.iter().next().is_some() {
        Err(diagnostics)
    } else {
        Ok(cases)
    }
}

struct Reader<'a> {
    diagnostics: &'a mut Diagnostics,
    policy: &'a Policy,
}

/// The values of a mapping, by their keys in small letters.
struct Fields(Vec<(String, Yaml)>);

impl Fields {
    fn of(yaml: &Yaml) -> Self {
        let plain = |key: &Yaml| {
            key.text()
                .unwrap_or_default()
                .to_lowercase()
                .replace(['-', ' '], "_")
        };
        Self(
            yaml.pairs()
                .map(|(key, value)| (plain(&key), value))
                .collect(),
        )
    }

    fn get(&self, key: &str) -> Option<&Yaml> {
        self.0
            .iter()
            .find(|(known, _)| known == key)
            .map(|(_, value)| value)
    }
}

impl Reader<'_> {
    fn list(&mut self, yaml: &Yaml, what: &str) -> Vec<Yaml> {
        if yaml.kind == Kind::List {
            return yaml.items().collect();
        }
        let message = format!("{what} must be a list, but is {}", values::describe(yaml));
        self.diagnostics
            .error(yaml.at, message, "start each item with `- `");
        Vec::new()
    }

    fn refuse_other_keys(&mut self, fields: &Fields, known: &[&str]) {
        for (key, value) in fields.0.iter().filter(|(key, _)| !known.contains(&&**key)) {
            let message = format!("{} does not belong here", quoted(key));
            self.diagnostics
                .error(value.at, message, choices(key, known.iter().copied()));
        }
        let mut seen = HashSet::new();
        for (key, value) in fields.0.iter().filter(|(key, _)| !seen.insert(key)) {
            self.diagnostics.error(
                value.at,
                format!("{} is given twice", quoted(key)),
                "remove one",
            );
        }
    }

    /// A descriptor with a key that the policy lacks would test nothing.
    fn descriptors(
        &mut self,
        fields: &Fields,
        key: &str,
        domain: &Domain,
    ) -> Option<Vec<Vec<Entry>>> {
        let nodes = self
            .policy
            .nodes()
            .iter()
            .filter(|node| node.domain == domain.index);
        let known: IndexSet<&str> = nodes.map(|node| &*node.key).collect();
        self.value(fields, key, |yaml| {
            match values::several(yaml, |yaml| entries(yaml, &known))? {
                none if none.is_empty() => Err("name at least one descriptor".to_owned()),
                descriptors => Ok(descriptors),
            }
        })
    }

    fn value<T>(
        &mut self,
        fields: &Fields,
        key: &str,
        read: impl Fn(&Yaml) -> Read<T>,
    ) -> Option<T> {
        let yaml = fields.get(key)?;
        values::read_or_report(key, yaml, read, self.diagnostics)
    }

    fn case(&mut self, yaml: &Yaml) -> Option<Case> {
        let fields = Fields::of(yaml);
        let Some(steps) = fields.get("steps") else {
            self.diagnostics.error(
                yaml.at,
                "this case has no `steps`",
                "write it like `{name: NAME, steps: [{send: user=ann}]}`",
            );
            return None;
        };
        self.refuse_other_keys(&fields, OF_A_CASE);
        let domain = self.value(&fields, "domain", values::text);
        let domain = find_domain(self.policy, domain.as_deref());
        let domain = domain
            .map_err(|reason| {
                self.diagnostics
                    .error(yaml.at, reason, "give the case a `domain`")
            })
            .ok()?;

        let written = self.list(steps, "`steps`");
        let steps: Vec<_> = written
            .iter()
            .filter_map(|step| Some((step.at.line, self.step(step, domain)?)))
            .collect();
        let starts = self.value(&fields, "at", moment).unwrap_or(USUAL_START);
        let waits = steps.iter().map(|(_, step)| {
            if let Step::Wait(wait) = step {
                *wait
            } else {
                0
            }
        });
        if waits.fold(starts, Micros::saturating_add) >= LATEST {
            self.diagnostics
                .error(yaml.at, "this case goes on past the year 2100", "wait less");
        }
        if steps.len() == written.len()
            && !steps
                .iter()
                .any(|(_, step)| matches!(step, Step::Send { .. }))
        {
            self.diagnostics.error(
                yaml.at,
                "this case sends nothing, so it cannot fail",
                "add a step with `send`",
            );
        }
        Some(Case {
            name: self
                .value(&fields, "name", values::text)
                .unwrap_or(format!("the case on line {}", yaml.at.line)),
            domain: domain.name.clone(),
            starts,
            steps,
        })
    }

    fn step(&mut self, yaml: &Yaml, domain: &Domain) -> Option<Step> {
        let fields = Fields::of(yaml);
        let Some(known) = OF_STEPS.iter().find(|known| fields.get(known[0]).is_some()) else {
            self.diagnostics.error(
                yaml.at,
                "this step does nothing",
                "give it one of `send`, `wait`, `grant` and `settle`",
            );
            return None;
        };
        self.refuse_other_keys(&fields, known);
        match known[0] {
            "send" => self.send(&fields, domain),
            "wait" => self
                .value(&fields, "wait", values::period)
                .map(|wait| Step::Wait(wait.micros())),
            "settle" => self
                .value(&fields, "settle", values::count)
                .map(Step::Settle),
            _ => {
                self.descriptors(&fields, "grant", domain)?;
                let cell = |(key, _): &(String, Yaml)| {
                    Some((
                        key.replace("grant", "caller"),
                        self.value(&fields, key, values::text)?,
                    ))
                };
                fields
                    .0
                    .iter()
                    .map(cell)
                    .collect::<Option<_>>()
                    .map(Step::Grant)
            }
        }
    }

    fn send(&mut self, fields: &Fields, domain: &Domain) -> Option<Step> {
        let cost = self.value(fields, "cost", values::count);
        let descriptors = self.descriptors(fields, "send", domain)?;
        let descriptor = |entries| Descriptor {
            entries,
            cost,
            ..Descriptor::default()
        };
        let expected = Expected {
            answer: self
                .value(fields, "expect", answer)
                .unwrap_or(Answer::Allowed),
            by: self.value(fields, "by", values::text),
            remaining: self.value(fields, "remaining", values::count),
            retry_after: self.value(fields, "retry_after", wait),
        };
        Some(Step::Send {
            request: Request::new(&domain.name, descriptors.into_iter().map(descriptor)),
            times: self.value(fields, "times", times).unwrap_or(1),
            expected,
        })
    }
}

fn entries(yaml: &Yaml, known: &IndexSet<&str>) -> Read<Vec<Entry>> {
    let fix = || "write a descriptor like `tenant=acme user=ann`, and several as a list".to_owned();
    let entries = yaml.text().and_then(Entry::read_all).ok_or_else(fix)?;
    for entry in &entries {
        let [key, value] = [&entry.key, &entry.value].map(|text| String::from_utf8_lossy(text));
        if !known.contains(&*key) {
            return Err(format!(
                "the policy has no key {}; {}",
                quoted(&*key),
                choices(&key, known.iter().copied())
            ));
        }
        let mut after_commas = value
            .split(',')
            .skip(1)
            .filter_map(|rest| rest.split_once('='));
        if after_commas.any(|(key, _)| known.contains(key)) {
            return Err(fix());
        }
    }
    Ok(entries)
}

/// A number alone is seconds, as in `Retry-After`.
fn wait(yaml: &Yaml) -> Read<Micros> {
    let seconds = values::count(yaml).map(|seconds| seconds.saturating_mul(SECOND));
    seconds.or_else(|_| values::period(yaml).map(|wait| wait.micros()))
}

fn answer(yaml: &Yaml) -> Read<Answer> {
    values::choice(yaml, &Answer::ALL, Answer::name)
}

fn times(yaml: &Yaml) -> Read<u64> {
    let times = values::count(yaml)
        .ok()
        .filter(|times| (1..=MOST_TIMES).contains(times));
    times.ok_or_else(|| format!("write a whole number from 1 to {MOST_TIMES}"))
}

fn moment(yaml: &Yaml) -> Read<Micros> {
    let moment = yaml
        .text()
        .and_then(|text| Times::new(None, TimeZone::UTC).read_moment(text));
    moment.ok_or_else(|| "write a time with the year first, such as 2027-01-31T23:59Z".to_owned())
}
