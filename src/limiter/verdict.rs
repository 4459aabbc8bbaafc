//! From what became of each charge to the answer that the caller gets. No clock, no I/O.

use serde_json::{Map, Value};
use smallvec::SmallVec;

use super::Plan;
use crate::algorithm::{Limit, Terms};
use crate::clock::{Micros, SECOND};
use crate::store::{Charge, Reading, Role, Ruling};

/// What is known of one charge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Read(Reading),
    /// Its counter was not consulted.
    Waived,
    /// By the failure mode `deny`.
    Denied,
}

pub type Answers = SmallVec<[Answer; 2]>;

impl From<Option<Reading>> for Answer {
    fn from(reading: Option<Reading>) -> Self {
        reading.map_or(Self::Waived, Self::Read)
    }
}

impl Answer {
    pub fn fits(&self) -> bool {
        match self {
            Self::Read(reading) => reading.fits,
            Self::Waived => true,
            Self::Denied => false,
        }
    }

    pub fn reading(&self) -> Option<&Reading> {
        if let Self::Read(reading) = self {
            Some(reading)
        } else {
            None
        }
    }

    /// The wait until the same charge would fit.
    pub fn retry_after(&self, terms: &Terms) -> Micros {
        match self {
            Self::Read(reading) if terms.needs_room() => {
                reading.snapshot.retry_after(terms, reading.now)
            }
            Self::Denied => SECOND,
            _ => 0,
        }
    }

    /// Where the limit stands for the caller, if that is known.
    pub fn standing(&self, terms: &Terms) -> Option<Standing> {
        match self {
            Self::Waived => None,
            Self::Read(Reading {
                fits: true,
                snapshot,
                now,
                ..
            }) => Some(Standing {
                exhausted: false,
                remaining: snapshot.remaining(&terms.limit, *now),
                reset_after: snapshot.reset_after(&terms.limit, *now),
            }),
            _ => Some(Standing {
                exhausted: true,
                remaining: 0,
                reset_after: self.retry_after(terms).max(1),
            }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// The charge did not fit.
    pub exhausted: bool,
    pub remaining: u64,
    /// The wait until nothing is in use; if exhausted, until a retry passes.
    pub reset_after: Micros,
}

impl Standing {
    /// The least is the one to show: exhausted with the longest wait, or else with least remaining.
    fn slack(&self) -> (bool, u64) {
        (
            !self.exhausted,
            if self.exhausted {
                u64::MAX - self.reset_after
            } else {
                self.remaining
            },
        )
    }
}

/// Of one descriptor.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Status {
    /// No rule applies, or its counter was not consulted.
    #[default]
    NoLimit,
    Unlimited,
    Limited(Limited),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limited {
    pub limit: Limit,
    /// Empty if the limit has none.
    pub name: String,
    pub role: Role,
    pub standing: Standing,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub refusal: Option<Refusal>,
    /// One for each descriptor.
    pub statuses: Vec<Status>,
    /// The descriptor whose limit the headers show.
    pub headline: Option<usize>,
    /// How long a leaky bucket holds the answer.
    pub delay: Micros,
    /// Of the rules that passed. Earlier descriptors win, and nested maps combine.
    pub metadata: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The refusing rule's label.
    pub rule: String,
    /// The wait until the same request passes; `None` if it is too large ever to.
    pub retry_after: Option<Micros>,
}

impl Verdict {
    pub fn is_allowed(&self) -> bool {
        self.refusal.is_none()
    }

    pub fn headline(&self) -> Option<&Limited> {
        if let Status::Limited(limited) = &self.statuses[self.headline?] {
            Some(limited)
        } else {
            None
        }
    }
}

/// What became of one charge, as metrics tell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Allowed,
    Denied,
    /// It had room, but another rule refused the request.
    DeniedElsewhere,
    /// It would have refused, were it enforced.
    ShadowDenied,
    /// A quota without room, while another had some.
    QuotaExhausted,
    Refunded,
}

impl Outcome {
    pub const NAMES: [&str; 6] = [
        "allowed",
        "denied",
        "denied_elsewhere",
        "shadow_denied",
        "quota_exhausted",
        "refunded",
    ];

    /// With `shadow_mode`, no rule is enforced.
    pub fn of(charge: &Charge, answer: &Answer, ruling: &Ruling, shadow_mode: bool) -> Self {
        match (answer.fits(), charge.role) {
            _ if !charge.terms.needs_room() => Self::Refunded,
            (true, _) if ruling.admitted || shadow_mode => Self::Allowed,
            (true, _) => Self::DeniedElsewhere,
            (false, Role::Quota) if !ruling.quotas_exhausted => Self::QuotaExhausted,
            (false, role) if shadow_mode || role == Role::Shadow => Self::ShadowDenied,
            (false, _) => Self::Denied,
        }
    }
}

impl Plan<'_> {
    pub fn ruling(&self, answers: &[Answer]) -> Ruling {
        Ruling::of(&self.charges, |index| answers[index].fits())
    }

    pub fn verdict(&self, answers: &[Answer], ruling: &Ruling) -> Verdict {
        let mut verdict = Verdict {
            statuses: vec![Status::NoLimit; self.request.descriptors.len()],
            ..Verdict::default()
        };
        for (status, matched) in verdict.statuses.iter_mut().zip(&self.matches) {
            if matched.unlimited.is_some() {
                *status = Status::Unlimited;
            }
        }
        for (index, (charge, answer)) in self.charges.iter().zip(answers).enumerate() {
            if let Some(reading) = answer
                .reading()
                .filter(|_| ruling.spends(index) && charge.role != Role::Shadow)
            {
                verdict.delay = verdict.delay.max(reading.snapshot.delay(&charge.terms));
            }
            let Some(standing) = answer.standing(&charge.terms) else {
                continue;
            };
            let status = &mut verdict.statuses[charge.descriptor];
            if !matches!(status, Status::Limited(shown) if shown.standing.slack() <= standing.slack())
            {
                let name = self.origins[index]
                    .rule
                    .map(|rule| rule.name.clone())
                    .unwrap_or_default();
                *status = Status::Limited(Limited {
                    limit: charge.terms.limit.clone(),
                    name,
                    role: charge.role,
                    standing,
                });
            }
        }
        verdict.metadata = self.metadata(&verdict.statuses);
        if let Some((blamed, retry_after)) = self.blame(answers, ruling) {
            let descriptor = self.charges[blamed].descriptor;
            verdict.headline = Some(descriptor);
            // Envoy makes its own Retry-After from the statuses.
            if let Status::Limited(limited) = &mut verdict.statuses[descriptor] {
                limited.standing.reset_after = retry_after;
            }
            verdict.refusal = Some(Refusal {
                rule: self.origins[blamed].label().to_owned(),
                retry_after: Some(retry_after),
            });
        } else {
            let slack = |(index, status): (usize, &Status)| match status {
                Status::Limited(Limited { role, standing, .. })
                    if *role != Role::Shadow && !standing.exhausted =>
                {
                    Some((standing.slack(), index))
                }
                _ => None,
            };
            verdict.headline = verdict
                .statuses
                .iter()
                .enumerate()
                .filter_map(slack)
                .min()
                .map(|(_, index)| index);
        }
        verdict
    }

    /// For a refusal: the charge that stands in the way longest, and the wait until the whole request passes.
    fn blame(&self, answers: &[Answer], ruling: &Ruling) -> Option<(usize, Micros)> {
        if ruling.admitted {
            return None;
        }
        let wait = |index: usize| {
            (
                answers[index].retry_after(&self.charges[index].terms),
                index,
            )
        };
        let indices: SmallVec<[usize; 16]> = (0..self.charges.len()).collect();
        let descriptors = indices.chunk_by(|left, right| {
            self.charges[*left].descriptor == self.charges[*right].descriptor
        });
        let with_role = |role| {
            descriptors
                .clone()
                .filter(move |charges| self.charges[charges[0]].role == role)
        };
        let enforced = with_role(Role::Enforced).flatten().copied();
        // One quota with room is enough. A limit that had room may have none left, if it records refused costs.
        let soonest_quota =
            with_role(Role::Quota).min_by_key(|charges| charges.iter().copied().map(wait).max());
        let waits: SmallVec<[_; 8]> = enforced
            .chain(soonest_quota.into_iter().flatten().copied())
            .map(wait)
            .collect();
        let refuses = |(_, index): &&(Micros, usize)| !answers[*index].fits();
        let (_, blamed) = waits
            .iter()
            .filter(refuses)
            .min_by_key(|(wait, _)| u64::MAX - wait)
            .or(waits.first())?;
        Some((
            *blamed,
            waits.iter().map(|(wait, _)| *wait).fold(1, u64::max),
        ))
    }

    fn metadata(&self, statuses: &[Status]) -> Option<Map<String, Value>> {
        let mut merged = None;
        for (matched, status) in self.matches.iter().zip(statuses) {
            let passed = match status {
                Status::NoLimit => false,
                Status::Unlimited => true,
                Status::Limited(limited) => {
                    limited.role == Role::Shadow || !limited.standing.exhausted
                }
            };
            if let Some(metadata) = matched
                .node
                .and_then(|node| node.metadata.as_deref())
                .filter(|_| passed)
            {
                merge(merged.get_or_insert_default(), metadata);
            }
        }
        merged
    }
}

fn merge(earlier: &mut Map<String, Value>, later: &Map<String, Value>) {
    for (key, value) in later {
        match (earlier.get_mut(key), value) {
            (Some(Value::Object(earlier)), Value::Object(later)) => merge(earlier, later),
            (Some(_), _) => {}
            (None, _) => drop(earlier.insert(key.clone(), value.clone())),
        }
    }
}
