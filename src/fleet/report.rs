//! What each replica tells the others of itself, once a second.
//!
//! It goes through Redis, so it names rules by their ids and callers by their hashes: a rule's path
//! may hold a secret value.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limiter::{Calls, Engine, RefusedCaller, RuleRates};
use crate::store::Unavailable;
use crate::store::redis::{OWN_NAME, SharedKeys, roster};

const MOST_RULES: usize = 100;
const MOST_CALLERS: usize = 50;
const LASTS: Duration = Duration::from_secs(4);

/// A replica of another version may write more or less, so every field is optional.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub name: String,
    pub version: String,
    pub policy_version: String,
    pub policy_problem: Option<String>,
    pub store_failing: bool,
    pub grants_problem: Option<String>,
    /// These are for each second.
    pub calls: Calls,
    /// The busiest.
    pub rules: Vec<RuleRates>,
    pub refused: Vec<RefusedRow>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RefusedRow {
    pub caller: String,
    /// There is none for a block or an override.
    pub rule: Option<(u64, usize)>,
    pub limit: Option<String>,
    pub shadow: bool,
    pub cost: u64,
    pub refusals: u64,
}

impl Report {
    /// Takes the traffic since the last report, which was so many seconds ago.
    pub(super) fn of(engine: &Engine, name: &str, seconds: f64) -> Self {
        let (calls, mut rules) = engine.sample(seconds);
        let busy = |rule: &RuleRates| rule.rates.iter().sum::<f64>();
        rules.sort_by(|left, right| busy(right).total_cmp(&busy(left)));
        rules.truncate(MOST_RULES);
        let row = |(refused, refusals): (RefusedCaller, u64)| RefusedRow {
            caller: refused.caller.to_text(&engine.policy()),
            rule: refused.reference,
            limit: refused.limit.and_then(|limit| limit.to_text()),
            shadow: refused.shadow,
            cost: refused.cost,
            refusals,
        };
        Self {
            name: name.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            policy_version: engine.policy().version().to_owned(),
            policy_problem: engine.policy_problem(),
            store_failing: engine.storage.is_failing(),
            grants_problem: None,
            calls,
            rules,
            refused: engine
                .most_refused(MOST_CALLERS)
                .into_iter()
                .map(row)
                .collect(),
        }
    }

    pub(super) async fn publish(&self, keys: &SharedKeys) -> Result<(), Unavailable> {
        keys.put(
            &key_of(*OWN_NAME),
            &serde_json::to_vec(self).unwrap_or_default(),
            LASTS,
        )
        .await
    }

    /// The latest of each other replica.
    pub(super) async fn of_others(keys: &SharedKeys) -> Result<Vec<Self>, Unavailable> {
        let mut others = roster(keys).await?;
        others.retain(|name| *name != *OWN_NAME);
        if others.is_empty() {
            return Ok(Vec::new());
        }
        let reports = keys.get_all(others.into_iter().map(key_of)).await?;
        Ok(reports
            .into_iter()
            .filter_map(|report| serde_json::from_slice(&report?).ok())
            .collect())
    }
}

fn key_of(name: u64) -> String {
    format!("report:{name:016x}")
}
