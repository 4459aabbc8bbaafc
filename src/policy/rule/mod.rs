//! One limit of a node: checked, and with its defaults filled in.

mod ban;
mod claims;
mod rate;

use std::sync::Arc;

use super::spec::{ChargeMode, CostKind, HeaderNames, LimitSpec};
use super::{Defaults, Diagnostics};
use crate::algorithm::{Algorithm, Limit, Period};
use crate::model::FailureMode;
use crate::model::text::quoted;
use crate::store::{LimitId, RuleId};

pub struct Rule {
    /// Numbers the rules of a policy from 0.
    pub index: usize,
    /// Unlike the index, this stays the same across reloads.
    pub id: RuleId,
    /// Stands for the rule in metrics: its name, or else where it is in the tree.
    pub label: Box<str>,
    /// Where the name begins in the label, if it has one. In a plan, that plan's name goes first.
    pub(super) name_start: Option<u8>,
    /// `None` is unlimited.
    pub limit: Option<(Limit, LimitId)>,
    pub charge: ChargeMode,
    pub cost: Option<CostKind>,
    pub on_store_failure: FailureMode,
    pub replaces: Box<[String]>,
    /// It is tried beside the other limits of its node, on a counter of its own.
    pub shadow: bool,
    /// A policy may have a million rules, and few have any of these.
    extras: Option<Box<Extras>>,
}

#[derive(Default, PartialEq)]
struct Extras {
    hold_for: Option<Period>,
    ban: Option<Limit>,
    headers: Option<Arc<HeaderNames>>,
    notify_at: Vec<f64>,
}

impl Rule {
    /// It is empty if the rule has none.
    pub fn name(&self) -> &str {
        self.name_start
            .map_or("", |start| &self.label[start.into()..])
    }

    /// `None` if the rule is unlimited.
    pub fn limit(&self) -> Option<&Limit> {
        self.limit.as_ref().map(|(limit, _)| limit)
    }

    pub fn is_concurrent(&self) -> bool {
        self.limit()
            .is_some_and(|limit| limit.algorithm == Algorithm::Concurrent)
    }

    /// How long a request's claim lasts. `None` if this limit gives no receipts.
    pub fn hold_for(&self) -> Option<Period> {
        self.extras.as_ref()?.hold_for
    }

    pub fn ban(&self) -> Option<&Limit> {
        self.extras.as_ref()?.ban.as_ref()
    }

    pub(crate) fn has_extras(&self) -> bool {
        self.extras.is_some()
    }

    pub fn notify_at(&self) -> &[f64] {
        self.extras.as_ref().map_or(&[], |extras| &extras.notify_at)
    }

    pub fn headers(&self) -> Option<&Arc<HeaderNames>> {
        self.extras.as_ref()?.headers.as_ref()
    }

    /// `None` after an error. The index, the id and the label of an unnamed rule are left for the caller.
    pub(super) fn new(
        spec: LimitSpec,
        defaults: &Defaults,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        // A YAML block ends with a line break.
        let clean = |name: &str| name.trim_end_matches('\n').to_owned();
        let name = clean(spec.name.as_deref().unwrap_or_default());
        if name.contains(char::is_control) {
            let message = format!(
                "the name {} has a control character, and names go into headers",
                quoted(&name)
            );
            diagnostics.error(spec.places.of("name"), message, "remove the character");
        }
        let replaces: Vec<String> = spec
            .replaces
            .iter()
            .flatten()
            .map(|replaced| clean(&replaced.name))
            .collect();
        if replaces.iter().any(String::is_empty) {
            diagnostics.error(
                spec.places.of("replaces"),
                "`replaces` has an empty name",
                "name the limit to replace",
            );
        } else if replaces.contains(&name) {
            diagnostics.error(
                spec.places.of("replaces"),
                "this limit replaces itself",
                "remove its own name",
            );
        }
        let limit = if spec.unlimited == Some(true) {
            if spec.unit.is_some() || spec.period.is_some() || spec.concurrent.is_some() {
                let message = "an unlimited rule cannot have a `unit`, a `period` or `concurrent`";
                diagnostics.error(
                    spec.places.of("unlimited"),
                    message,
                    "remove one or the other",
                );
            }
            None
        } else if spec.places.has("concurrent") {
            Some(claims::concurrent(&spec, diagnostics)?)
        } else {
            Some(rate::rate(&spec, defaults, diagnostics)?)
        };
        let extras = Extras {
            hold_for: claims::hold_for(&spec, limit.as_ref(), diagnostics),
            ban: spec
                .ban
                .as_ref()
                .and_then(|ban| ban::ban(ban, limit.as_ref(), diagnostics)),
            headers: spec.headers.map(Arc::new),
            notify_at: spec.notify_at.unwrap_or_default(),
        };
        let shadow = spec.shadow_mode == Some(true);
        let id_of = if shadow {
            LimitId::of_shadow
        } else {
            LimitId::of
        };
        // A request that is refused has no receipt, so it must not be charged.
        let usual_charge = if extras.hold_for.is_some() {
            ChargeMode::Allowed
        } else {
            defaults.charge
        };
        Some(Self {
            index: 0,
            id: RuleId::default(),
            name_start: (!name.is_empty()).then_some(0),
            label: name.into(),
            limit: limit.map(|limit| (limit.clone(), id_of(&limit))),
            charge: spec.charge.unwrap_or(usual_charge),
            cost: spec.cost,
            on_store_failure: spec.on_store_failure.unwrap_or(defaults.on_store_failure),
            replaces: replaces.into(),
            shadow,
            extras: (extras != Extras::default()).then(|| Box::new(extras)),
        })
    }
}
