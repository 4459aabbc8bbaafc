//! Checks `keys`, and finds the descriptors that a proxy must make for the rules.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::model::text::{nearest, quoted};
use crate::policy::keys::{Key, Keys, Kinds, Sequence};
use crate::policy::sources::{KeySource, TrueCost};
use crate::policy::spec::{KeySpec, Named};
use crate::policy::{Diagnostics, Domain, Node, Policy, Position, Selector};

/// A call with more descriptors is refused, and each may be followed by its true cost.
const MOST_SEQUENCES: usize = 64;

pub(super) fn register(
    named: Named<KeySpec>,
    file: &Arc<str>,
    keys: &mut Keys,
    diagnostics: &mut Diagnostics,
) {
    let Named { name, at, spec } = named;
    let key = Key {
        name: name.into(),
        is_secret: spec.secret != Some(false),
        source: spec.from,
        estimate: spec.estimate,
        true_cost: spec.true_cost,
        file: file.clone(),
        at,
    };
    if let Some(earlier) = keys.by_name.get(&key.name) {
        if **earlier != key {
            let message = format!(
                "{} says something else of the key {}",
                earlier.file,
                quoted(&key.name)
            );
            diagnostics.error(at, message, "describe each key in one file");
        }
        return;
    }
    let key = Arc::new(key);
    match &key.source {
        Some(KeySource::Path | KeySource::Host | KeySource::Method) => {
            keys.respelled.push(key.clone())
        }
        Some(KeySource::Header(name)) if !keys.headers.contains(name) => {
            keys.headers.push(name.clone())
        }
        _ => {}
    }
    keys.by_name.insert(key.name.clone(), key);
}

/// Gives each domain whose keys have sources its sequences.
pub(super) fn add_sequences(policy: &mut Policy, diagnostics: &mut Diagnostics) {
    let has_sources = |domain: &Domain| domain.keys.iter().any(|key| key.source.is_some());
    let mut nodes_by_domain: Vec<_> = policy
        .domains
        .iter()
        .map(|domain| has_sources(domain).then(Vec::new))
        .collect();
    for node in &policy.nodes {
        if let Some(nodes) = &mut nodes_by_domain[node.domain] {
            nodes.push(node);
        }
    }
    let mut found = Vec::new();
    for (domain, nodes) in policy.domains.iter().zip(nodes_by_domain) {
        let nodes = nodes.unwrap_or_default();
        warn_of_keys_not_described(&domain.keys, &nodes, diagnostics);
        warn_of_other_spellings(&domain.keys, &nodes, diagnostics);
        let sequences = sequences(policy, &domain.keys, &nodes);
        check_costs(&sequences, diagnostics);
        if let Some(one_too_many) = sequences.get(MOST_SEQUENCES) {
            diagnostics.enter(&one_too_many.keys[0].file);
            let message = format!("each request would need more than {MOST_SEQUENCES} descriptors");
            diagnostics.error(
                Position::default(),
                message,
                "let more rules share one order of keys",
            );
        }
        found.push(sequences);
    }
    for (domain, sequences) in policy.domains.iter_mut().zip(found) {
        domain.keys.sequences = sequences;
        policy.respells |= domain.keys.respells();
    }
}

fn sequences(policy: &Policy, keys: &Keys, nodes: &[&Node]) -> Vec<Sequence> {
    // A grant can give the caller of any rule with a plan any other plan.
    let plans = nodes.iter().filter(|node| node.is_plan);
    let mut of_plans = Kinds::default();
    plans
        .flat_map(|plan| &plan.rules)
        .for_each(|rule| of_plans.note(rule));

    let mut by_names: IndexMap<Vec<&[u8]>, Kinds> = IndexMap::new();
    for node in nodes.iter().filter(|node| node.has_limits() || node.exempt) {
        let names = policy
            .lineage(node)
            .into_iter()
            .map(|step| step.key.as_bytes());
        let kinds = by_names.entry(names.collect()).or_default();
        node.rules.iter().for_each(|rule| kinds.note(rule));
        if node.plan.is_some() {
            kinds.add(of_plans);
        }
    }
    // A grant blocks or allows by the start of a descriptor, so a key that starts none is sent alone.
    let firsts: HashSet<&[u8]> = by_names.keys().map(|names| names[0]).collect();
    let tells_callers_apart = |key: &&Key| !matches!(key.source, Some(KeySource::Value(_)));
    for key in keys
        .iter()
        .filter(tells_callers_apart)
        .filter(|key| !firsts.contains(&key.name[..]))
    {
        by_names.insert(vec![&key.name], Kinds::default());
    }

    let with_source = |name: &[u8]| {
        keys.by_name
            .get(name)
            .filter(|key| key.source.is_some())
            .cloned()
    };
    let sequence = |(names, kinds): (Vec<&[u8]>, Kinds)| {
        let keys = names.into_iter().map(with_source).collect::<Option<_>>()?;
        Some(Sequence { keys, kinds })
    };
    by_names.into_iter().filter_map(sequence).collect()
}

/// No proxy would send such a key, so its limits would be off in silence.
fn warn_of_keys_not_described(keys: &Keys, nodes: &[&Node], diagnostics: &mut Diagnostics) {
    let described: Vec<_> = keys.iter().map(Key::name).collect();
    let mut reported = HashSet::new();
    for node in nodes.iter().filter(|node| !node.is_plan) {
        if keys.by_name.contains_key(node.key.as_bytes()) || !reported.insert(&node.key) {
            continue;
        }
        let fix = match nearest(&node.key, described.iter().map(|name| &**name)) {
            Some(meant) => format!("did you mean {}?", quoted(meant)),
            None => {
                "add it with a `from`; or as `{}`, if only clients of your own send it".to_owned()
            }
        };
        let message = format!(
            "`keys` lacks {}, so no proxy will ask for this rule",
            quoted(&*node.key)
        );
        diagnostics.enter(&node.file);
        diagnostics.warn(node.at, message, fix);
    }
}

fn warn_of_other_spellings(keys: &Keys, nodes: &[&Node], diagnostics: &mut Diagnostics) {
    for node in nodes {
        let (Selector::Exact(written) | Selector::Wildcard(written)) = &node.selector else {
            continue;
        };
        let Some(key) = keys.by_name.get(node.key.as_bytes()) else {
            continue;
        };
        let fix = match (key.spell(written.as_bytes()), &key.source) {
            (Ok(usual), _) if usual != written.as_bytes() => format!("write {}", quoted(usual)),
            (Ok(_), Some(KeySource::Path)) if !written.starts_with(['/', '*']) => {
                "start it with `/`".to_owned()
            }
            (Ok(_), _) => continue,
            (Err(_), _) => "write it without `..`".to_owned(),
        };
        let message = format!(
            "no request's {} is spelt like this value, so the rule never matches",
            quoted(&key.name)
        );
        diagnostics.enter(&node.file);
        diagnostics.warn(node.at, message, fix);
    }
}

fn check_costs(sequences: &[Sequence], diagnostics: &mut Diagnostics) {
    let mut report = |key: &Key, message: String, fix: &str| {
        diagnostics.enter(&key.file);
        diagnostics.error(key.at, message, fix);
    };
    // One receipt covers all reservations with the same first key, and brings back one cost.
    let mut by_first_key = HashMap::new();
    for sequence in sequences {
        let Kinds {
            reserved,
            reported,
            plain,
            ..
        } = sequence.kinds;
        let first = &sequence.keys[0];
        let true_cost = sequence.true_cost();
        if reserved && *by_first_key.entry(&first.name).or_insert(true_cost) != true_cost {
            let message = format!(
                "rules that start with {} share a receipt, but have different true costs",
                quoted(&first.name)
            );
            report(
                first,
                message,
                "start the rules for each kind of cost with a key of their own",
            );
        }

        let Some((key, true_cost)) = sequence.costing_key().zip(true_cost) else {
            continue;
        };
        let name = quoted(&key.name);
        if *true_cost == TrueCost::Failure && (plain || reported) {
            let message =
                format!("the key {name} counts failures, but a limit under it does not reserve");
            report(key, message, "give each of its rates `cost: reserved`");
        } else if plain || (reserved && reported) {
            let message = format!(
                "the key {name} has a `true_cost`, but the limits under it do not agree on how to take it"
            );
            report(
                key,
                message,
                "give all its rates `cost: reserved`, or all `cost: reported`; count requests under another key",
            );
        }
    }
}
