//! Tells a proxy's own messages from requests that cannot be read.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

/// Whether a line that is not in the file's format is a message, and so no lost request.
pub(super) fn is_a_message(line: &[u8]) -> bool {
    // Anything but text is likely a compressed log that was joined to this one.
    let Ok(line) = str::from_utf8(line) else {
        return false;
    };
    if line.starts_with('{') {
        // The access logs of Caddy and Traefik have a level too.
        return line.contains(r#""level":"#) && !line.contains(r#""HTTP/"#);
    }
    let may_be_a_request =
        line.contains(" HTTP/") || line.starts_with('"') || line.ends_with("\"}");
    has_a_level(line.as_bytes()) || !may_be_a_request
}

/// As the log of a proxy that has served nobody yet.
pub(super) fn holds_only_messages(text: &[u8]) -> bool {
    let mut lines = text.split(|byte| *byte == b'\n');
    text.trim_ascii().is_empty() || (has_a_level(text) && lines.all(is_a_message))
}

fn has_a_level(text: &[u8]) -> bool {
    const LEVEL: &str = r"(?i-u)[\[:\t ](trace|debug|info|notice|warn|warning|error|crit|critical|alert|emerg)[\]\t]";
    static FINDER: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(LEVEL).ok());
    FINDER.as_ref().is_some_and(|level| level.is_match(text))
}
