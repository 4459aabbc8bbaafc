//! Puts into plain words why TLS failed with a certificate that Go and OpenSSL accept.
//!
//! Several libraries wrap rustls's errors, and keep only their text. So that is what is matched.

const KEYS: &str =
    "keys must be RSA of 2048 bits or more, ECDSA on P-256 or P-384, or Ed25519, and not P-521";

const CAUSES: [(&str, &str); 7] = [
    (
        "ServerNameMustContainOneHostName",
        "the client's server name (SNI) is no host name; in Envoy, set `authority` on the gRPC service, or `sni` without `auto_sni`",
    ),
    (
        "UnsupportedCertVersion",
        "the certificate is X.509 version 1; issue it again with a subjectAltName, which makes it version 3",
    ),
    (
        "CaUsedAsEndEntity",
        "the certificate is itself an authority (CA:TRUE), as a plain self-signed one is; issue one with CA:FALSE",
    ),
    ("UnsupportedSignatureAlgorithm", KEYS),
    ("NoSignatureSchemesInCommon", KEYS),
    ("failed to parse private key", KEYS),
    (
        "HandshakeFailure",
        "the other side has a kind of key that is not supported, such as P-521, or it wants a client certificate",
    ),
];

/// `Some` if the error will stay until somebody changes a certificate or its key.
pub(crate) fn cause_of(error: &str) -> Option<&'static str> {
    let known = CAUSES.iter().find(|(sign, _)| error.contains(sign));
    known.map(|(_, cause)| *cause)
}

/// The error with its sources, and its cause if that is known.
pub(crate) fn explained(error: impl std::fmt::Display) -> String {
    let error = format!("{error:#}");
    match cause_of(&error) {
        Some(cause) => format!("{error}: {cause}"),
        None => error,
    }
}
