//! Which rule a descriptor gets, and which values share a counter.

use penstock::limiter::{Descriptor, Plan, Request};
use penstock::policy::Policy;
use penstock::store::CounterKey;
use proptest::prelude::*;

use crate::rig::{descriptor, policy};
use crate::support::arbitrary::seeded;

/// A rule that matches as `selector` says, with a limit called `name`.
fn rule(name: &str, selector: &str) -> String {
    format!("{{{selector}, rate_limit: {{name: '{name}', unit: hour, requests_per_unit: 1}}}}")
}

fn named(rules: &[(&str, &str)]) -> Policy {
    let rules: Vec<_> = rules
        .iter()
        .map(|(name, selector)| rule(name, selector))
        .collect();
    policy(&rules.iter().map(String::as_str).collect::<Vec<_>>())
}

fn matched(policy: &Policy, descriptor: Descriptor) -> Option<(String, CounterKey)> {
    let request = Request::new("test", [descriptor]);
    let plan = Plan::new(policy, &request);
    plan.origins
        .first()
        .map(|origin| (origin.label().to_owned(), plan.charges[0].key))
}

#[track_caller]
fn assert_matches(policy: &Policy, cases: &[(&str, &str)]) {
    for (entries, expected) in cases {
        assert_eq!(
            matched(policy, descriptor(entries)).map_or(String::new(), |(name, _)| name),
            *expected,
            "{entries}"
        );
    }
}

#[test]
fn exact_then_narrowest_range_then_first_pattern_then_key() {
    let policy = named(&[
        ("any", "key: k"),
        ("regex", "key: k, regex: '1[0-9]\\..*9'"),
        ("wildcard", "key: k, value: '1*'"),
        ("later regex", "key: k, regex: '[0-9]+'"),
        ("wide", "key: k, cidr: 10.0.0.0/8"),
        ("narrow", "key: k, cidr: [10.1.0.0/16, '2001:db8::/32']"),
        ("exact", "key: k, value: 10.1.1.1"),
    ]);
    let ranges = [
        ("k=10.1.1.1", "exact"),
        ("k=10.1.1.9", "narrow"),
        ("k=10.2.0.9", "wide"),
        ("k=2001:db8::9", "narrow"),
    ];
    let patterns = [
        ("k=11.0.0.9", "regex"),
        ("k=11.0.0.90", "wildcard"),
        ("k=12", "wildcard"),
        ("k=21", "later regex"),
    ];
    assert_matches(
        &policy,
        &[
            &ranges[..],
            &patterns,
            &[("k=21x", "any"), ("k=", "any"), ("K=1", "")],
        ]
        .concat(),
    );
}

#[test]
fn depth_must_be_equal_and_the_walk_never_turns_back() {
    let policy = policy(&[
        &format!(
            "{{key: a, value: x, descriptors: [{}]}}",
            rule("api", "key: path, value: '/api/*'")
        ),
        &rule(
            "a",
            &format!(
                "key: a, descriptors: [{{key: b, descriptors: [{}]}}]",
                rule("abc", "key: c")
            ),
        ),
    ]);
    assert_matches(
        &policy,
        &[
            ("a=x path=/api/v1", "api"),
            ("a=y", "a"),
            ("a=y b c", "abc"),
        ],
    );
    assert_matches(
        &policy,
        &[
            ("a=x", ""),
            ("a=x b c", ""),
            ("c", ""),
            ("a=y b", ""),
            ("a=y b c d", ""),
            ("", ""),
        ],
    );
}

#[test]
fn keys_and_values_are_compared_apart() {
    let policy = named(&[
        ("user", "key: user, value: '*'"),
        ("joined", "key: a_b"),
        ("star", "key: 'x*'"),
    ]);
    assert_matches(
        &policy,
        &[
            ("user_id=1", ""),
            ("a=b", ""),
            ("xy=1", ""),
            ("x*=1", "star"),
            ("user=", "user"),
        ],
    );
}

#[test]
fn a_value_that_equals_a_patterns_text_gets_that_rule() {
    let policy = named(&[
        ("all", "key: k, value: '*'"),
        ("host", "key: k, value: '*.example.com'"),
    ]);
    assert_matches(
        &policy,
        &[("k=*.example.com", "host"), ("k=a.example.com", "all")],
    );
}

#[test]
fn patterns_match_every_byte() {
    let policy = named(&[
        ("regex", "key: r, regex: 'a.b'"),
        ("wildcard", "key: w, value: 'a*b'"),
        ("accent", "key: e, regex: 'é+'"),
    ]);
    for (key, value) in [
        ("r", &b"a\nb"[..]),
        ("r", b"a\xffb"),
        ("w", b"a\0\xffb"),
        ("e", "éé".as_bytes()),
    ] {
        assert!(
            matched(&policy, Descriptor::new([(key, value)])).is_some(),
            "{value:?}"
        );
    }
    assert_eq!(matched(&policy, Descriptor::new([("r", "axb\n")])), None);
}

#[test]
fn an_ipv6_form_of_an_ipv4_client_gets_the_range_that_names_it_most_closely() {
    let policy = named(&[
        ("six", "key: k, cidr: '::/0'"),
        ("teredo", "key: k, cidr: '2001::/32'"),
        ("office", "key: k, cidr: 192.0.2.0/24"),
    ]);
    let cases = [
        ("k=64:ff9b::192.0.2.1", "office"),
        ("k=64:ff9b::198.51.100.1", "six"),
        ("k=2001:0:4136:e378:8000:63bf:3fff:fdfe", "teredo"),
        ("k=192.0.2.1,junk", ""),
    ];
    assert_matches(&policy, &cases);
    let list = Descriptor::new([("k", b"caf\xe9, 198.51.100.9, 192.0.2.20")]);
    assert_eq!(matched(&policy, list).unwrap().0, "office");
}

#[test]
fn counters_follow_the_address_not_its_spelling() {
    let policy = named(&[
        ("each", "key: ip, cidr: [0.0.0.0/0, '::/0']"),
        ("host", "key: ip, cidr: '2001:db8:0:1::5'"),
        ("site", "key: site, cidr: '::/0', ipv6_prefix: 48"),
        (
            "office",
            "key: office, cidr: [10.0.0.0/8, '::ffff:192.168.0.0/112'], share_threshold: true",
        ),
        (
            "files",
            "key: path, value: '/files/*', share_threshold: true",
        ),
    ]);
    let groups = [
        &[
            "ip=192.0.2.1",
            "ip=::ffff:192.0.2.1",
            "ip=::FFFF:C000:201",
            "ip=192.0.2.1:443",
            "ip=192.000.002.001",
            "ip=198.51.100.9,192.0.2.1",
            "ip=junk,192.0.2.1:80,",
            "ip=for=198.51.100.9,by=a;For=192.0.2.1;proto=https",
            r#"ip=for=192.0.2.1;host="a,for=10.0.0.1""#,
            r#"ip=host="a\";for=10.0.0.1";for=192.0.2.1"#,
            r#"ip=for="open,for=192.0.2.1"#,
            "ip=64:ff9b:1:fffe::192.0.2.1",
            "ip=::192.0.2.1",
            "ip=::ffff:0:192.0.2.1",
            "ip=64:ff9b::192.0.2.1",
            "ip=[64:ff9b:1::c000:201]:80",
            "ip=2002:c000:201:7::1",
            "ip=2001:0:4136:e378:8000:63bf:3fff:fdfe",
        ][..],
        &["ip=192.0.2.2", "ip=64:ff9b::192.0.2.2"],
        &["ip=::1"],
        &["ip=10.0.0.0"],
        &["ip=64:ff9b:1:0:c0:2:a00:0"],
        &["ip=2002:a00::1"],
        &[
            "ip=2001:db8:0:1::1",
            "ip=[2001:DB8:0:1:ffff::]",
            "ip=[2001:db8:0:1::2]:80",
            "ip=2001:db8:0:1::2%eth0",
            "ip=2001:db8:0:1:0:0:0:2:46532",
            r#"ip=for="[2001:db8:0:1::2]:80""#,
        ],
        &["ip=2001:db8:0:2::1"],
        &["ip=2001:db8:0:1::5"],
        &["site=2001:db8:0:1::1", "site=2001:db8:0:2::1"],
        &["office=10.1.2.3", "office=192.168.7.7"],
        &["path=/files/a", "path=/files/b"],
    ];
    let counters = groups.map(|group| {
        let keys: Vec<_> = group
            .iter()
            .map(|entries| matched(&policy, descriptor(entries)).unwrap().1)
            .collect();
        assert!(keys.iter().all(|key| *key == keys[0]), "{group:?}");
        keys[0]
    });
    assert_eq!(
        std::collections::HashSet::from(counters).len(),
        groups.len()
    );
    assert_matches(
        &policy,
        &[("ip=not-an-address", ""), ("site=192.0.2.1", "")],
    );
}

fn glob(pattern: &[u8], value: &[u8]) -> bool {
    match pattern.split_first() {
        None => value.is_empty(),
        Some((b'*', rest)) => (0..=value.len()).any(|skipped| glob(rest, &value[skipped..])),
        Some((byte, rest)) => value.first() == Some(byte) && glob(rest, &value[1..]),
    }
}

/// Names each rule by the text that it matches with.
fn policy_of(field: &str, texts: &[String]) -> Policy {
    let selectors: Vec<_> = texts
        .iter()
        .map(|text| format!("key: k, {field}: '{text}'"))
        .collect();
    named(
        &texts
            .iter()
            .zip(&selectors)
            .map(|(text, selector)| (&**text, &**selector))
            .collect::<Vec<_>>(),
    )
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_wildcard_index_agrees_with_trying_each(patterns in prop::collection::btree_set("[ab*]{0,4}\\*[ab*]{0,4}", 1..10).prop_map(Vec::from_iter).prop_shuffle(), value in "[ab]{0,7}") {
        let expected = patterns.iter().find(|pattern| glob(pattern.as_bytes(), value.as_bytes()));
        let found = matched(&policy_of("value", &patterns), Descriptor::new([("k", &value)])).map(|(name, _)| name);
        prop_assert_eq!(found.as_ref(), expected);
    }

    #[test]
    fn the_range_index_agrees_with_trying_each(ranges in prop::collection::vec((any::<u8>(), 24u8..=30), 1..20), last: u8) {
        let network = |(last, prefix)| ipnet::Ipv4Net::new([10, 0, 0, last].into(), prefix).unwrap().trunc();
        let ranges: std::collections::BTreeSet<_> = ranges.into_iter().map(network).collect();
        let address = std::net::Ipv4Addr::new(10, 0, 0, last);
        let expected = ranges.iter().filter(|range| range.contains(&address)).max_by_key(|range| range.prefix_len());
        let policy = policy_of("cidr", &ranges.iter().map(ToString::to_string).collect::<Vec<_>>());
        let found = matched(&policy, Descriptor::new([("k", address.to_string())])).map(|(name, _)| name);
        prop_assert_eq!(found, expected.map(ToString::to_string));
    }
}
