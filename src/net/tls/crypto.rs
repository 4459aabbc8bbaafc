//! What both ends of TLS need: the choice of cryptography, and PEM files.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, TrustAnchor};

/// The curve's identifier, 1.3.132.0.35, as it stands in a public key.
const P521: &[u8] = &[0x06, 0x05, 0x2b, 0x81, 0x04, 0x00, 0x23];

/// rustls needs one provider chosen for the whole process.
pub fn install_crypto_provider() {
    // An error means that it is chosen already.
    let _ = provider().install_default();
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in seconds with any C compiler"
)]
pub(super) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(super) fn read(path: &PathBuf) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?)
}

/// Fails if no certificate that these authorities sign could ever be verified.
pub(super) fn authorities(pem: &[u8]) -> Result<RootCertStore> {
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(certificates(pem).context("it is not PEM")?);
    ensure!(!authorities.is_empty(), "it holds no certificate");
    let is_p521 = |authority: &TrustAnchor| {
        memchr::memmem::find(&authority.subject_public_key_info, P521).is_some()
    };
    ensure!(
        !authorities.roots.iter().all(is_p521),
        "its key is ECDSA on P-521, which is not supported; use P-256, P-384, Ed25519 or RSA"
    );
    Ok(authorities)
}
