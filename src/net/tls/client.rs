//! TLS toward a gRPC server: a control plane, or the service that a command calls.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsConnector;

use super::crypto::{authorities, certificates, provider, read};

/// PEM files, read again on each connect. Naming any turns TLS on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientTls {
    pub enabled: bool,
    /// Trusted instead of the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// The name that the server's certificate must have, if not its host's.
    pub server_name: Option<String>,
}

impl ClientTls {
    /// Reads the files. `None` without TLS.
    pub(crate) fn connector(&self, alpn: &[u8]) -> Result<Option<TlsConnector>> {
        if *self == Self::default() {
            return Ok(None);
        }
        let roots = match &self.ca_file {
            Some(file) => authorities(&read(file)?).with_context(|| file.display().to_string())?,
            None => system_authorities(),
        };
        let builder = ClientConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(&read(key)?)
                    .ok()
                    .with_context(|| format!("{} holds no PEM private key", key.display()))?;
                builder.with_client_auth_cert(certificates(&read(cert)?)?, key)?
            }
            (None, None) => builder.with_no_client_auth(),
            _ => bail!("a client certificate and its key must be given together"),
        };
        config.alpn_protocols = vec![alpn.to_vec()];
        Ok(Some(Arc::new(config).into()))
    }
}

fn system_authorities() -> RootCertStore {
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    authorities
}
