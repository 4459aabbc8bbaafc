//! What loading says of a policy's `keys`.

use penstock::policy::{Defaults, Policy};

const RATE: &str = "unit: hour, requests_per_unit: 9";

fn diagnostics(keys: &str, rules: &str) -> String {
    let text =
        format!("domain: shop\nkeys: {{{keys}}}\ndescriptors: [{rules}]").replace("RATE", RATE);
    Policy::parse(&text, &Defaults::default())
        .diagnostics
        .to_string()
}

#[test]
fn a_source_is_read_whatever_its_letter_case_and_spaces() {
    let keys = "a: {from: 'Header: X-Api-Key'}, b: {from: ' PATH '}, c: {from: 'value:a:b'}, d: {}";
    assert_eq!(diagnostics(keys, "{key: d, rate_limit: {RATE}}"), "");
}

#[test]
fn a_source_that_cannot_work_is_an_error_with_its_fix() {
    for (key, fix) in [
        ("from: header", "did you mean `header:NAME`?"),
        ("from: body", "write one of address, method"),
        ("from: {header: x}", "one piece of text"),
        (
            "from: 'header:a b'",
            "letters, digits, dashes and underscores",
        ),
        (
            "from: 'header:X-Forwarded-For'",
            "a caller can write that header; write `address`",
        ),
        ("from: 'header:host'", "write `host`"),
        (
            "estimate: 'header:content-length'",
            "a proxy leaves that header out",
        ),
        ("estimate: 1000000001", "up to 10^9"),
        ("true_cost: 'metadata:a'", "metadata:NAMESPACE:KEY"),
        ("form: path", "did you mean `from`?"),
    ] {
        let said = diagnostics(&format!("a: {{{key}}}"), "");
        assert!(
            said.contains("error") && said.contains(fix),
            "{key}: {said}"
        );
    }
}

#[test]
fn a_rule_that_no_request_can_reach_gets_a_warning() {
    let keys = "api_key: {from: 'header:k'}, path: {from: path}, host: {from: host}, method: {from: method}";
    for (rule, fix) in [
        ("key: apikey", "did you mean `api_key`?"),
        ("key: tenant", "add it with a `from`"),
        ("key: path, value: /café/*", "write `/caf%C3%A9/*`"),
        ("key: path, value: '/search?q=*'", "write `/search`"),
        ("key: path, value: login", "start it with `/`"),
        ("key: host, value: 'Shop.test:443'", "write `shop.test`"),
        ("key: method, value: post", "write `POST`"),
    ] {
        let said = diagnostics(keys, &format!("{{{rule}, rate_limit: {{RATE}}}}"));
        assert!(
            said.contains("warning") && said.contains(fix),
            "{rule}: {said}"
        );
    }
}

#[test]
fn a_true_cost_that_would_be_charged_wrongly_is_an_error() {
    let keys = "team: {from: host}, tokens: {from: path, true_cost: 'header:t'}, login: {from: address, true_cost: failure}";
    for (rules, cause) in [
        ("{key: tokens, rate_limit: {RATE}}", "do not agree"),
        (
            "{key: tokens, rate_limits: [{RATE, cost: reserved}, {period: 1d, requests_per_unit: 9, cost: reported}]}",
            "do not agree",
        ),
        (
            "{key: login, rate_limit: {RATE, cost: reported}}",
            "does not reserve",
        ),
        (
            "{key: team, rate_limit: {RATE, cost: reserved}, descriptors: [{key: tokens, rate_limit: {RATE, cost: reserved}}]}",
            "share a receipt",
        ),
    ] {
        let said = diagnostics(keys, rules);
        assert!(
            said.contains("error") && said.contains(cause),
            "{rules}: {said}"
        );
    }
    let requests_then_tokens = "{key: team, rate_limit: {RATE}, descriptors: [{key: tokens, rate_limit: {RATE, cost: reserved}}]}";
    assert_eq!(diagnostics(keys, requests_then_tokens), "");
}

#[test]
fn more_descriptors_than_a_call_may_have_are_an_error() {
    let keys = |count| {
        (0..count)
            .map(|index| format!("k{index}: {{from: address}},"))
            .collect::<String>()
    };
    assert_eq!(diagnostics(&keys(64), ""), "");
    assert!(diagnostics(&keys(65), "").contains("more than 64 descriptors"));
}
