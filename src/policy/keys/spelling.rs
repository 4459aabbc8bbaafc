//! One spelling for each path, host and method, so that a caller gains nothing by choosing another.
//!
//! Spelling a value twice gives the same as spelling it once.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

/// A path that servers resolve in different ways. No one counter is the right one for it.
#[derive(Debug, PartialEq)]
pub(crate) struct Unclear;

/// Those that Envoy's `normalize_path` escapes, and the percent sign.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// Drops the query, merges slashes, resolves dots, and escapes only what must be.
pub(crate) fn path(target: &[u8]) -> Result<Cow<'_, [u8]>, Unclear> {
    let end = memchr::memchr2(b'?', b'#', target).unwrap_or(target.len());
    let written = &target[..end];
    if is_plain(written) {
        return Ok(Cow::Borrowed(written));
    }

    let decoded: Vec<u8> = percent_decode(written).collect();
    let segments: Vec<_> = decoded.split(|byte| matches!(byte, b'/' | b'\\')).collect();
    // What `..` takes away depends on whether a server sees such slashes before or after the dots.
    let slashes = memchr::memchr_iter(b'/', written).count();
    let has_odd_slashes =
        segments.len() != slashes + 1 || written.windows(2).any(|pair| pair == b"//");
    // Java's servers drop what follows a `;`, and so see dots where others see none.
    let has_hidden_dots = segments.iter().any(|segment| segment.starts_with(b"..;"));
    if has_hidden_dots || (has_odd_slashes && segments.contains(&&b".."[..])) {
        return Err(Unclear);
    }

    let mut kept = Vec::new();
    for segment in &segments {
        match *segment {
            b"" | b"." => {}
            b".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    let ends_with_a_slash = matches!(segments.last(), Some(&(b"" | b"." | b"..")));
    if ends_with_a_slash {
        kept.push(b"");
    }
    let starts_with_a_slash = segments.first().is_some_and(|first| first.is_empty());
    if starts_with_a_slash {
        kept.insert(0, b"");
    }
    let resolved = kept.join(&b'/');
    Ok(percent_encode(&resolved, ESCAPED)
        .to_string()
        .into_bytes()
        .into())
}

/// Whether it has a `..`, which some servers do not resolve.
pub(super) fn climbs(target: &[u8]) -> bool {
    let written = target
        .split(|byte| matches!(byte, b'?' | b'#'))
        .next()
        .unwrap_or_default();
    let decoded: Cow<[u8]> = percent_decode(written).into();
    decoded
        .split(|byte| *byte == b'/')
        .any(|segment| segment == b"..")
}

/// Nearly every path is, and then needs no copy.
fn is_plain(path: &[u8]) -> bool {
    let is_ordinary = |byte: &u8| byte.is_ascii_alphanumeric() || b"/-_.~:@,=+".contains(byte);
    let is_odd = |pair: &[u8]| matches!(pair, b"//" | b"/." | b"./");
    path.iter().all(is_ordinary) && !path.windows(2).any(is_odd)
}

/// In small letters, without a port or a final dot.
pub(crate) fn host(authority: &[u8]) -> Cow<'_, [u8]> {
    let end = match authority {
        [b'[', ..] => memchr::memchr(b']', authority).map(|bracket| bracket + 1),
        _ => memchr::memchr(b':', authority),
    };
    let mut name = &authority[..end.unwrap_or(authority.len())];
    while let Some(shorter) = name.strip_suffix(b".") {
        name = shorter;
    }
    if name.iter().any(u8::is_ascii_uppercase) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

pub(super) fn method(name: &[u8]) -> Cow<'_, [u8]> {
    if name.iter().any(u8::is_ascii_lowercase) {
        name.to_ascii_uppercase().into()
    } else {
        name.into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn spelled(target: &str) -> Result<String, Unclear> {
        path(target.as_bytes()).map(|path| String::from_utf8(path.into_owned()).unwrap())
    }

    #[test]
    fn paths_that_reach_one_page_have_one_spelling() {
        for (usual, others) in [
            (
                "/a/b",
                "/a/b?c /a/b#c //a///b /a/./b /x/../a/b /../a/b /%61/%2e/b /a%2Fb /a\\b /a/x/%2E./b",
            ),
            ("/a/", "/a// /a/. /a/b/.. /a%2f"),
            ("/", "// /. /.. /a/.. /?a"),
            ("/caf%C3%A9", "/café /caf%c3%a9"),
            ("/m:run", "/m%3Arun"),
            ("/100%25", "/100%"),
            ("/%2541/.well-known", "/%2541//.well-known"),
        ] {
            for written in others.split(' ').chain([usual]) {
                assert_eq!(spelled(written).as_deref(), Ok(usual), "{written}");
            }
        }
    }

    #[test]
    fn dots_beside_odd_slashes_are_unclear() {
        for written in [
            "/a//../b",
            "/a/..;/b",
            "/a%2fb/../c",
            "/a/..%2Fb",
            "/a\\..\\b",
        ] {
            assert_eq!(spelled(written), Err(Unclear), "{written}");
        }
        assert_eq!(spelled("/a/../b?next=//c/..").as_deref(), Ok("/b"));
    }

    #[test]
    fn a_host_loses_its_port_its_capitals_and_its_final_dot() {
        assert_eq!(*host(b"API.Example.com.:443"), *b"api.example.com");
        assert_eq!(*host(b"[::1]:443"), *b"[::1]");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn spelling_twice_changes_nothing(written in r"(/|/|\.|\.\.|a|%|%2e|%2f|%25|%3f|2|5|é|\\|\?){0,10}") {
            if let Ok(once) = spelled(&written) {
                prop_assert_eq!(spelled(&once), Ok(once));
            }
        }
    }
}
