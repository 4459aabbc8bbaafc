//! What both ends of TLS need: the choice of cryptography, and PEM files.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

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
