//! What a node matches.

use regex_syntax::hir::{Hir, Look};

use crate::model::text::quoted;
use crate::policy::networks::parse_range;
use crate::policy::spec::NodeSpec;
use crate::policy::{Diagnostics, Selector};

/// `None` if the node is too faulty to be compared with its siblings.
pub(super) fn read(spec: &NodeSpec, diagnostics: &mut Diagnostics) -> Option<Selector> {
    let places = &spec.places;
    // Envoy Gateway repeats a route's name, stars and all, as key and value, and means both
    // literally.
    if spec.key.as_ref().is_some_and(|key| key.contains('*')) && spec.key != spec.value {
        diagnostics.warn(
            places.of("key"),
            "a `*` in a key matches only itself",
            "write a rule for each key",
        );
    }
    warn_of_mistaken_value(spec, diagnostics);
    let mut refuse = |key, message: &str, fix: &str| {
        diagnostics.error(places.of(key), message, fix);
        None
    };
    let value = spec.value.as_ref().filter(|value| !value.is_empty());
    let selector = match (value, &spec.cidr, &spec.regex) {
        _ if places.lacks("key", spec.key.as_ref()) => refuse(
            "key",
            "this rule has no `key`",
            "add the key of the descriptor's entry",
        ),
        _ if spec.key.is_none() => None,
        (Some(value), None, None) if value.contains('*') => {
            Some(Selector::Wildcard(value.as_str().into()))
        }
        (Some(value), None, None) => Some(Selector::Exact(value.as_str().into())),
        (None, Some(ranges), None) if ranges.is_empty() => {
            refuse("cidr", "`cidr` is empty", "list a range")
        }
        (None, Some(ranges), None) => {
            let fix = "write ranges like 10.0.0.0/8 or \"2001:db8::/32\"";
            let mut parsed: Vec<_> = ranges.iter().filter_map(|text| parse_range(text)).collect();
            for text in ranges.iter().filter(|text| parse_range(text).is_none()) {
                refuse(
                    "cidr",
                    &format!("{} is not an address range", quoted(text)),
                    fix,
                );
            }
            parsed.sort_unstable();
            parsed.dedup();
            Some(Selector::Ranges(parsed.into()))
        }
        (None, None, Some(regex)) => match parse_regex(regex) {
            Ok(_) => Some(Selector::Regex(regex.as_str().into())),
            Err(reason) => {
                let fix =
                    "correct it; patterns match bytes, and have no look-around or back-references";
                refuse(
                    "regex",
                    &format!(
                        "{} is not a valid regular expression: {reason}",
                        quoted(regex)
                    ),
                    fix,
                )
            }
        },
        // A faulty one has been reported, and must not pass for a rule on the key alone.
        (None, None, None)
            if spec.value.is_none()
                && ["value", "cidr", "regex"].iter().any(|key| places.has(key)) =>
        {
            None
        }
        (None, None, None) => Some(Selector::Any),
        _ => refuse(
            "key",
            "a rule matches by only one of `value`, `cidr` and `regex`",
            "split it into several rules",
        ),
    }?;
    if spec.share_threshold == Some(true) && matches!(selector, Selector::Any | Selector::Exact(_))
    {
        let message = "`share_threshold` needs a wildcard, `regex` or `cidr`";
        refuse(
            "share_threshold",
            message,
            "write `value: \"*\"` to share one counter among all values",
        );
    }
    match spec.ipv6_prefix {
        Some(_) if spec.cidr.is_none() => refuse(
            "ipv6_prefix",
            "`ipv6_prefix` needs `cidr`",
            "add `cidr: [\"::/0\"]`",
        ),
        Some(129..) => refuse(
            "ipv6_prefix",
            "an IPv6 address has 128 bits",
            "write a number from 0 to 128",
        ),
        _ => Some(selector),
    }
}

/// A `value` that was meant as a pattern or a range matches nothing, and so limits nothing.
fn warn_of_mistaken_value(spec: &NodeSpec, diagnostics: &mut Diagnostics) {
    // Envoy Gateway repeats a key as its value, and Envoy sends a masked address as a range.
    let is_meant = spec.key == spec.value || spec.key.as_deref() == Some("masked_remote_address");
    let Some(value) = spec.value.as_deref().filter(|_| !is_meant) else {
        return;
    };
    let (looks_like, key) = if value.contains('/') && parse_range(value).is_some() {
        ("an address range", "cidr")
    } else if looks_like_a_regex(value) {
        ("a regular expression", "regex")
    } else {
        return;
    };
    diagnostics.warn(
   spec.places.of("value"),
   format!("{} looks like {looks_like}, but a `value` is compared as text, in which only `*` is special", quoted(value)),
   format!("write `{key}` instead of `value`"),
 );
}

fn looks_like_a_regex(value: &str) -> bool {
    const SIGNS: [&str; 11] = [
        "/.*", "/.+", "(.*)", "(?", "[^", "[0-9", "[a-z", "[A-Z", r"\d", r"\w", r"\.",
    ];
    let has_alternatives = value
        .split_once('(')
        .and_then(|(_, rest)| rest.split_once(')'))
        .is_some_and(|(inside, _)| inside.contains('|'));
    value.starts_with('^')
        || value.starts_with(".*")
        || value.ends_with('$')
        || has_alternatives
        || SIGNS.iter().any(|sign| value.contains(sign))
}

/// The expression for the whole of a value, in which `.` is any byte.
pub(super) fn parse_regex(text: &str) -> Result<Hir, String> {
    let mut parser = regex_syntax::ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .dot_matches_new_line(true)
        .build();
    match parser.parse(text) {
        Ok(expression) => Ok(Hir::concat(vec![
            Hir::look(Look::Start),
            expression,
            Hir::look(Look::End),
        ])),
        Err(regex_syntax::Error::Parse(error)) => Err(error.kind().to_string()),
        Err(regex_syntax::Error::Translate(error)) => Err(error.kind().to_string()),
        Err(error) => Err(error.to_string()),
    }
}
