//! Writes grants as the JSON Lines that an import reads.

use serde_json::{Value, json};

use super::record::{Kind, Record};
use crate::model::clock::{Micros, as_text};
use crate::policy::Policy;

/// One line for the caller's facts that never end, and one for each time at which others do.
pub(crate) fn export(record: &Record, policy: &Policy, now: Micros) -> String {
    let mut facts: Vec<_> = record.holding(now).collect();
    facts.sort_by_key(|fact| fact.until);
    let mut lines = String::new();
    for ending_together in facts.chunk_by(|left, right| left.until == right.until) {
        let caller = &record.caller;
        let mut line = json!({"domain": caller.domain, "caller": caller.shown(policy), "id": caller.to_text(policy)});
        for fact in ending_together {
            match fact.kind() {
                Kind::Plan => line["plan"] = fact.text.clone().into(),
                Kind::Set => line["set"][&fact.text] = fact.number.into(),
                Kind::ResetsOn => line["resets_on"] = fact.number.into(),
                Kind::Block => line["block"] = Value::Bool(true),
                Kind::Allow => line["allow"] = Value::Bool(true),
                Kind::Label => line["label"] = fact.text.clone().into(),
                Kind::Everything => {}
            }
            if fact.until > 0 {
                line["until"] = as_text(fact.until).into();
            }
        }
        lines += &format!("{line}\n");
    }
    lines
}
