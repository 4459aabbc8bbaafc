//! A policy as written, before it is checked. The JSON Schema, and so the list of valid keys, derives from these types.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sources::{Estimate, KeySource, TrueCost};
use super::{Diagnostics, Position};
use crate::algorithm::{Algorithm, MAX_COUNT, MAX_LOG_COUNT, Period, Unit};
use crate::model::FailureMode;

/// The JSON Schema of a policy file.
pub fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<FileSpec>()
}

fn unit_in_any_case(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let names = Unit::ALL.map(Unit::name);
    let spellings = [
        names.map(str::to_owned),
        names.map(str::to_uppercase),
        names.map(|name| name[..1].to_uppercase() + &name[1..]),
    ];
    schemars::json_schema!({"enum": spellings.concat()})
}

/// Where a mapping and its keys stand in their file. A key whose value was faulty has a place but no value.
#[derive(Clone, Debug, Default)]
pub struct Places {
    pub(super) start: Position,
    pub(super) keys: Vec<(&'static str, Position)>,
}

impl Places {
    pub(super) fn of(&self, key: &str) -> Position {
        self.keys
            .iter()
            .find(|(known, _)| *known == key)
            .map_or(self.start, |(_, at)| *at)
    }

    /// Whether required text is empty or absent, rather than faulty and so reported already.
    pub(super) fn lacks(&self, key: &str, text: Option<&String>) -> bool {
        text.map_or(!self.has(key), String::is_empty)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.keys.iter().any(|(known, _)| *known == key)
    }
}

/// Rules that are read one at a time, so that a large policy is never in memory in two forms.
#[derive(Default)]
pub struct Descriptors(Option<Box<ReadNext>>);

type ReadNext = dyn FnMut(&mut Diagnostics) -> Option<NodeSpec>;

impl Descriptors {
    pub(super) fn read_by(
        read_next: impl FnMut(&mut Diagnostics) -> Option<NodeSpec> + 'static,
    ) -> Self {
        Self(Some(Box::new(read_next)))
    }

    pub(crate) fn of(mut specs: impl Iterator<Item = NodeSpec> + 'static) -> Self {
        Self::read_by(move |_| specs.next())
    }

    pub(super) fn next(&mut self, diagnostics: &mut Diagnostics) -> Option<NodeSpec> {
        self.0.as_mut()?(diagnostics)
    }
}

/// The rate limits of one domain.
#[derive(Default, JsonSchema)]
#[schemars(title = "Penstock policy", deny_unknown_fields)]
pub struct FileSpec {
    #[schemars(skip)]
    pub name: Arc<str>,
    /// Room is set aside for so many, since a list that grows needs its memory twice.
    #[schemars(skip)]
    pub most_rules: usize,
    #[schemars(skip)]
    pub places: Places,
    /// The `domain` of Envoy's rate-limit filter.
    #[schemars(required)]
    pub domain: Option<String>,
    /// The algorithm of this file's limits, unless they name their own.
    pub algorithm: Option<Algorithm>,
    /// Lists of limits by name. A rule names its usual one, and a grant may give a caller another.
    #[schemars(with = "Option<BTreeMap<String, Vec<LimitSpec>>>")]
    pub plans: Vec<Named<Vec<LimitSpec>>>,
    /// What is known of the keys of descriptors.
    #[schemars(with = "Option<BTreeMap<String, KeySpec>>")]
    pub keys: Vec<Named<KeySpec>>,
    /// Rules for the first entry of a descriptor.
    #[schemars(with = "Option<Vec<NodeSpec>>")]
    pub descriptors: Descriptors,
}

/// One item of a mapping whose keys the author chooses.
pub struct Named<T> {
    pub name: String,
    pub(super) at: Position,
    pub spec: T,
}

#[derive(Default, JsonSchema)]
#[schemars(rename = "Key", deny_unknown_fields)]
pub struct KeySpec {
    /// With false, its values may appear whole in Redis, events and listings. The default is true.
    pub secret: Option<bool>,
    /// Where its value is in a request: address, method, host, path, header:NAME, query:NAME, cookie:NAME or value:TEXT.
    #[schemars(with = "Option<String>")]
    pub from: Option<KeySource>,
    /// What a descriptor with this key costs before the work: a number, or header:NAME.
    #[schemars(with = "Option<String>", extend("type" = ["string", "integer"]))]
    pub estimate: Option<Estimate>,
    /// Where its cost is after the work: header:NAME, trailer:NAME, metadata:NAMESPACE:KEY or failure.
    #[schemars(with = "Option<String>")]
    pub true_cost: Option<TrueCost>,
}

/// Matches one entry of a descriptor.
#[derive(Default, JsonSchema)]
#[schemars(rename = "Descriptor", deny_unknown_fields)]
pub struct NodeSpec {
    #[schemars(skip)]
    pub places: Places,
    /// The entry's key.
    #[schemars(required, extend("type" = ["string", "number", "boolean"]))]
    pub key: Option<String>,
    /// The entry's value; each `*` matches any text. Without `value`, `cidr` or `regex`, every value matches.
    #[schemars(extend("type" = ["string", "number", "boolean", "null"]))]
    pub value: Option<String>,
    /// Address ranges, such as 10.0.0.0/8. The narrowest range that holds the address wins.
    #[schemars(extend("type" = ["array", "string"]))]
    pub cidr: Option<Vec<String>>,
    /// Under `cidr`, IPv6 addresses with this many leading bits in common share a counter. The default is 64.
    #[schemars(range(max = 128))]
    pub ipv6_prefix: Option<u64>,
    /// A regular expression that must match the whole value.
    pub regex: Option<String>,
    /// The limit of descriptors that end here.
    pub rate_limit: Option<LimitSpec>,
    /// Several limits, decided together.
    pub rate_limits: Option<Vec<LimitSpec>>,
    /// Instead of limits: the plan of callers who have been granted no other.
    pub plan: Option<String>,
    /// Rules for the next entry.
    #[schemars(with = "Option<Vec<NodeSpec>>")]
    pub descriptors: Descriptors,
    /// A request with this descriptor passes and spends nothing.
    pub exempt: Option<bool>,
    /// Count and report, but never refuse.
    pub shadow_mode: Option<bool>,
    /// Refuse only when every quota rule that the request matched is exhausted.
    pub quota_mode: Option<bool>,
    /// All values that match this wildcard, `regex` or `cidr` share one counter.
    pub share_threshold: Option<bool>,
    /// Put every entry's value in the `rule` label of metrics.
    pub detailed_metric: Option<bool>,
    /// Put this entry's value in the `rule` label of metrics.
    pub value_to_metric: Option<bool>,
    /// Returned to Envoy as dynamic metadata when this rule passes.
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

/// How much may pass.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(rename = "Limit", deny_unknown_fields)]
#[schemars(extend("anyOf" = [{"required": ["unit"]}, {"required": ["period"]}, {"required": ["concurrent"]}, {"required": ["unlimited"]}]))]
pub struct LimitSpec {
    #[schemars(skip)]
    pub places: Places,
    /// Stands for the limit in metrics and headers, and in `replaces`.
    pub name: Option<String>,
    /// How many units pass in each period. 0 refuses everything.
    #[schemars(range(max = MAX_COUNT))]
    pub requests_per_unit: Option<u64>,
    /// The period, as one unit of time.
    #[schemars(default, schema_with = "unit_in_any_case")]
    pub unit: Option<Unit>,
    /// Makes the period this many units long.
    #[schemars(range(min = 1))]
    pub unit_multiplier: Option<u64>,
    /// The period, such as 500ms, 10s or 1h30m, instead of `unit`.
    #[schemars(with = "Option<String>")]
    pub period: Option<Period>,
    /// A bucket's whole capacity. The default is `requests_per_unit`.
    #[schemars(range(min = 1, max = MAX_COUNT))]
    pub burst: Option<u64>,
    /// The default is `gcra`, or `fixed_window` for a day or longer without `burst`.
    pub algorithm: Option<Algorithm>,
    /// Whether a fixed window of one day, week, month or year follows the calendar, or else the Unix epoch.
    pub calendar: Option<bool>,
    /// The calendar's time zone, such as Europe/Paris. The default is UTC.
    pub time_zone: Option<String>,
    /// When the cost is recorded.
    pub charge: Option<ChargeMode>,
    /// What this limit's costs are, which decides whether one that is refused is recorded.
    pub cost: Option<CostKind>,
    /// At most so many requests at once, instead of a rate. Each frees its place with its receipt.
    #[schemars(range(max = MAX_LOG_COUNT))]
    pub concurrent: Option<u64>,
    /// How long a receipt can come back. The default is 10m for `concurrent`, and 1h for `cost: reserved`.
    #[schemars(with = "Option<String>")]
    pub hold_for: Option<Period>,
    /// Refuses everything from a caller whom this limit keeps refusing.
    pub ban: Option<BanSpec>,
    /// Shares of the capacity, such as [0.8, 1]. Reaching one makes an event, once for each caller and window.
    #[schemars(extend("type" = ["array", "number"]))]
    pub notify_at: Option<Vec<f64>>,
    /// Response headers that show this limit, beside those that show the tightest.
    pub headers: Option<HeaderNames>,
    /// Only in `rate_limits`: count and report on a counter of its own, but never refuse.
    pub shadow_mode: Option<bool>,
    /// What to answer while Redis does not.
    pub on_store_failure: Option<FailureMode>,
    /// No limit at all.
    pub unlimited: Option<bool>,
    /// Limits that do not apply to a request that matches this one.
    pub replaces: Option<Vec<ReplacesSpec>>,
}

#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(rename = "Ban", deny_unknown_fields)]
pub struct BanSpec {
    #[schemars(skip)]
    pub places: Places,
    /// So many refusals within one period of the limit start a ban.
    #[schemars(required, range(min = 1, max = BanSpec::MOST_STRIKES))]
    pub after: Option<u64>,
    /// How long a ban lasts, such as 15m. With a list, each ban takes the next, and the last repeats.
    #[schemars(required, rename = "for", with = "Vec<String>", extend("type" = ["array", "string"]))]
    pub lengths: Option<Vec<Period>>,
    /// After so long without a ban, the list starts again. The default is 1d.
    #[schemars(with = "Option<String>")]
    pub forget_after: Option<Period>,
}

impl BanSpec {
    pub(super) const MOST_STRIKES: u64 = 1_000_000;
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(rename = "Headers", deny_unknown_fields)]
pub struct HeaderNames {
    /// The header for the limit's capacity.
    pub limit: Option<String>,
    /// The header for the whole units that are left.
    pub remaining: Option<String>,
    /// The header for the seconds until nothing is in use.
    pub reset: Option<String>,
}

#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(rename = "Replaced", deny_unknown_fields)]
pub struct ReplacesSpec {
    /// The `name` of the limit.
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChargeMode {
    /// A refused request spends nothing.
    #[default]
    Allowed,
    /// The cost is recorded whatever the verdict.
    Always,
}

impl ChargeMode {
    pub const ALL: [Self; 2] = [Self::Allowed, Self::Always];

    pub fn name(self) -> &'static str {
        ["allowed", "always"][self as usize]
    }
}

/// Without it, a descriptor's own cost counts as reported, and the request's cost as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CostKind {
    /// Weights that are asked for before the work. One that is refused spends nothing.
    Asked,
    /// Usage that is reported after the work. It is recorded even when it does not fit.
    Reported,
    /// Estimates that are asked for before the work. A receipt puts the true cost in their place.
    Reserved,
}

impl CostKind {
    pub const ALL: [Self; 3] = [Self::Asked, Self::Reported, Self::Reserved];

    pub fn name(self) -> &'static str {
        ["asked", "reported", "reserved"][self as usize]
    }
}
