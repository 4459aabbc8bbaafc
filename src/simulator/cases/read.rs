//! Reads a file of cases. Each error has its line and its fix.

use std::path::Path;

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
use crate::policy::{Diagnostics, Policy, Position, Source};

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
    }

    fn value<T>(
        &mut self,
        fields: &Fields,
        key: &str,
        read: impl FnOnce(&Yaml) -> Read<T>,
    ) -> Option<T> {
        let yaml = fields.get(key)?;
        let report = |fix| {
            self.diagnostics.error(
                yaml.at,
                format!("`{key}` cannot be {}", values::describe(yaml)),
                fix,
            )
        };
        read(yaml).map_err(report).ok()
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
        let domain = find_domain(self.policy, domain.as_deref()).map(|domain| domain.name.clone());
        let domain = domain
            .map_err(|reason| {
                self.diagnostics
                    .error(yaml.at, reason, "give the case a `domain`")
            })
            .ok()?;

        let written = self.list(steps, "`steps`");
        let steps: Vec<_> = written
            .iter()
            .filter_map(|step| Some((step.at.line, self.step(step, &domain)?)))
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
            domain,
            starts,
            steps,
        })
    }

    fn step(&mut self, yaml: &Yaml, domain: &str) -> Option<Step> {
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

    fn send(&mut self, fields: &Fields, domain: &str) -> Option<Step> {
        let cost = self.value(fields, "cost", values::count);
        let descriptors = self.value(fields, "send", |yaml| values::several(yaml, entries))?;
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
            retry_after: self
                .value(fields, "retry_after", values::period)
                .map(|wait| wait.micros()),
        };
        Some(Step::Send {
            request: Request::new(domain, descriptors.into_iter().map(descriptor)),
            times: self.value(fields, "times", times).unwrap_or(1),
            expected,
        })
    }
}

fn entries(yaml: &Yaml) -> Read<Vec<Entry>> {
    let fix = || "write a descriptor like `tenant=acme user=ann`, and several as a list".to_owned();
    yaml.text().and_then(Entry::read_all).ok_or_else(fix)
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
