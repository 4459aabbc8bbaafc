//! TLS toward a gRPC server: a control plane, or the service that a command calls.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsConnector;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::tls;
use crate::text::quoted;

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
    /// `address` is `host:port`, or `unix:path`, which needs no TLS.
    pub fn endpoint(&self, address: &str) -> Result<Endpoint> {
        if address.starts_with("unix:") {
            return Ok(Endpoint::from_shared(address.to_owned())?);
        }
        let address = &if address.starts_with(':') {
            format!("localhost{address}")
        } else {
            address.to_owned()
        };
        let endpoint = |scheme| {
            Endpoint::from_shared(format!("{scheme}://{address}"))
                .with_context(|| format!("{} is not HOST:PORT", quoted(address)))
        };
        if *self == Self::default() {
            return endpoint("http");
        }
        let mut config = match &self.ca_file {
            Some(file) => {
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(tls::read(file)?))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((cert, key)) = self.identity()? {
            config = config.identity(Identity::from_pem(cert, key));
        }
        if let Some(name) = &self.server_name {
            config = config.domain_name(name);
        }
        Ok(endpoint("https")?.tls_config(config)?)
    }

    /// For a client that makes its own connections. `None` without TLS.
    pub fn connector(&self, alpn: &[u8]) -> Result<Option<TlsConnector>> {
        if *self == Self::default() {
            return Ok(None);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(file) => tls::certificates(&tls::read(file)?)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(tls::provider().into())
            .with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(roots);
        let mut config = match self.identity()? {
            Some((cert, key)) => builder.with_client_auth_cert(
                tls::certificates(&cert)?,
                PrivateKeyDer::from_pem_slice(&key)?,
            )?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![alpn.to_vec()];
        Ok(Some(Arc::new(config).into()))
    }

    fn identity(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => Ok(Some((tls::read(cert)?, tls::read(key)?))),
            (None, None) => Ok(None),
            _ => bail!("a client certificate and its key must be given together"),
        }
    }
}
