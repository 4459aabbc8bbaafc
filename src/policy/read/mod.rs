//! A file's YAML to its [`spec`](super::spec), carrying on after a fault so that all are reported
//! at once.

mod fields;
pub(crate) mod values;

use self::fields::{Fields, Section};
use super::spec::{
    BanSpec, ChargeMode, CostKind, FileSpec, HeaderNames, KeySpec, LimitSpec, NodeSpec,
    ReplacesSpec,
};
use super::yaml::{self, Document, Kind, Yaml};
use super::{Diagnostics, SourceFile};
use crate::algorithm::{Algorithm, Unit};
use crate::model::FailureMode;

pub(super) fn file(source: &SourceFile, diagnostics: &mut Diagnostics) -> Option<FileSpec> {
    let text = source.text(diagnostics)?;
    let Document { root, mappings } = yaml::parse(&text, diagnostics)?;
    if root.kind == Kind::Null {
        diagnostics.error(root.at, "the file is empty", "start it with `domain: NAME`");
        return None;
    }
    if root.kind == Kind::Map
        && root
            .pairs()
            .any(|(key, _)| key.text() == Some("apiVersion"))
    {
        diagnostics.error(
            root.at,
            "this is a Kubernetes manifest, not a policy",
            "save the text under its `data` as a file",
        );
        return None;
    }
    let mut fields = Fields::new(&root, Section::File, diagnostics)?;
    Some(FileSpec {
        name: source.name.clone(),
        most_rules: mappings,
        domain: fields.value("domain", values::text),
        algorithm: fields.value("algorithm", algorithm),
        plans: fields.named("plans", plan),
        keys: fields.named("keys", key),
        descriptors: fields.descriptors(node),
        places: fields.finish(),
    })
}

fn plan(yaml: &Yaml, diagnostics: &mut Diagnostics) -> Option<Vec<LimitSpec>> {
    if yaml.kind != Kind::List {
        let message = format!(
            "a plan is a list of limits, but this is {}",
            values::describe(yaml)
        );
        diagnostics.error(
            yaml.at,
            message,
            "write it like `[{name: monthly, unit: month, requests_per_unit: 1000}]`",
        );
        return Some(Vec::new());
    }
    Some(
        yaml.items()
            .filter_map(|item| listed_limit(&item, diagnostics))
            .collect(),
    )
}

fn key(yaml: &Yaml, diagnostics: &mut Diagnostics) -> Option<KeySpec> {
    let mut fields = Fields::new(yaml, Section::Key, diagnostics)?;
    let spec = KeySpec {
        secret: fields.value("secret", values::flag),
        from: fields.value("from", values::parsed),
        estimate: fields.value("estimate", values::parsed),
        true_cost: fields.value("true_cost", values::parsed),
    };
    fields.finish();
    Some(spec)
}

fn node(yaml: &Yaml, diagnostics: &mut Diagnostics) -> Option<NodeSpec> {
    let mut fields = Fields::new(yaml, Section::Descriptor, diagnostics)?;
    Some(NodeSpec {
        key: fields.value("key", values::text),
        value: fields.value("value", values::text),
        cidr: fields.value("cidr", |yaml| values::several(yaml, values::text)),
        ipv6_prefix: fields.count("ipv6_prefix"),
        regex: fields.value("regex", values::text),
        rate_limit: fields.section("rate_limit", only_limit),
        rate_limits: fields.list("rate_limits", listed_limit),
        descriptors: fields.descriptors(node),
        plan: fields.value("plan", values::text),
        exempt: fields.value("exempt", values::flag),
        shadow_mode: fields.value("shadow_mode", values::flag),
        quota_mode: fields.value("quota_mode", values::flag),
        share_threshold: fields.value("share_threshold", values::flag),
        detailed_metric: fields.value("detailed_metric", values::flag),
        value_to_metric: fields.value("value_to_metric", values::flag),
        metadata: fields.value("metadata", values::metadata),
        places: fields.finish(),
    })
}

/// envoyproxy/ratelimit ignores `shadow_mode` here, so a file that has it expects to be enforced.
fn only_limit(yaml: &Yaml, diagnostics: &mut Diagnostics) -> Option<LimitSpec> {
    let mut fields = Fields::new(yaml, Section::Limit, diagnostics)?;
    let has_shadow_mode = fields.value("shadow_mode", |_| Ok(())).is_some();
    let spec = limit(fields);
    if has_shadow_mode {
        let at = spec.places.of("shadow_mode");
        diagnostics.warn(
            at,
            "`shadow_mode` has no effect here",
            "move it beside `key`",
        );
    }
    Some(spec)
}

fn listed_limit(yaml: &Yaml, diagnostics: &mut Diagnostics) -> Option<LimitSpec> {
    let mut fields = Fields::new(yaml, Section::Limit, diagnostics)?;
    let shadow_mode = fields.value("shadow_mode", values::flag);
    Some(LimitSpec {
        shadow_mode,
        ..limit(fields)
    })
}

fn limit(mut fields: Fields) -> LimitSpec {
    let unlimited = fields.value("unlimited", values::flag);
    let unit = |yaml: &Yaml| match values::choice(yaml, &Unit::ALL, Unit::name) {
        // envoyproxy/ratelimit loads an unlimited rule with any unit that is not a real one.
        Err(_) if unlimited == Some(true) => Ok(None),
        unit => unit.map(Some),
    };

    LimitSpec {
        name: fields.value("name", values::text),
        requests_per_unit: fields.count("requests_per_unit"),
        unit: fields.value("unit", unit).flatten(),
        unit_multiplier: fields.count("unit_multiplier"),
        period: fields.value("period", values::period),
        burst: fields.count("burst"),
        algorithm: fields.value("algorithm", algorithm),
        calendar: fields.value("calendar", values::flag),
        time_zone: fields.value("time_zone", values::text),
        charge: fields.value("charge", |yaml| {
            values::choice(yaml, &ChargeMode::ALL, ChargeMode::name)
        }),
        cost: fields.value("cost", |yaml| {
            values::choice(yaml, &CostKind::ALL, CostKind::name)
        }),
        on_store_failure: fields.value("on_store_failure", |yaml| {
            values::choice(yaml, &FailureMode::ALL, FailureMode::name)
        }),
        unlimited,
        replaces: fields.list("replaces", replaced),
        concurrent: fields.count("concurrent"),
        hold_for: fields.value("hold_for", values::period),
        ban: fields.section("ban", ban),
        notify_at: fields.value("notify_at", |yaml| values::several(yaml, values::share)),
        headers: fields.section("headers", headers),
        shadow_mode: None,
        places: fields.finish(),
    }
}

fn ban(yaml: &Yaml, diagnostics: &mut Diagnostics) -> Option<BanSpec> {
    let mut fields = Fields::new(yaml, Section::Ban, diagnostics)?;
    Some(BanSpec {
        after: fields.count("after"),
        lengths: fields.value("for", |yaml| values::several(yaml, values::period)),
        forget_after: fields.value("forget_after", values::period),
        places: fields.finish(),
    })
}

fn headers(yaml: &Yaml, diagnostics: &mut Diagnostics) -> Option<HeaderNames> {
    let mut fields = Fields::new(yaml, Section::Headers, diagnostics)?;
    let [limit, remaining, reset] =
        ["limit", "remaining", "reset"].map(|key| fields.value(key, values::header_name));
    fields.finish();
    Some(HeaderNames {
        limit,
        remaining,
        reset,
    })
}

fn replaced(yaml: &Yaml, diagnostics: &mut Diagnostics) -> Option<ReplacesSpec> {
    let mut fields = Fields::new(yaml, Section::Replaced, diagnostics)?;
    let name = fields.value("name", values::text).unwrap_or_default();
    fields.finish();
    Some(ReplacesSpec { name })
}

fn algorithm(yaml: &Yaml) -> values::Read<Algorithm> {
    values::choice(yaml, &Algorithm::ALL, Algorithm::name)
}
