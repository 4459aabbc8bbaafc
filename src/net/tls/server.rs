//! TLS for the gRPC listener, with certificates that are replaced in place.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arc_swap::ArcSwap;
use parking_lot::Mutex;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::crypto::{authorities, certificates, provider, read};
use crate::model::certificates::explained;
use crate::model::throttle::warn_throttled;
use crate::net::loss::Loss;

/// PEM files, read again when they change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ServerTls {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Clients must show a certificate from this authority, and no other.
    pub client_ca_file: Option<PathBuf>,
    /// And it must be valid for this name.
    pub client_name: Option<String>,
}

#[derive(PartialEq)]
struct Pem {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

pub(crate) struct Tls {
    files: ServerTls,
    client_name: Option<ServerName<'static>>,
    loaded: Mutex<Pem>,
    config: ArcSwap<ServerConfig>,
}

impl Tls {
    /// `None` if the settings ask for no TLS.
    pub(crate) fn new(files: &ServerTls) -> Result<Option<Self>> {
        if let ServerTls {
            cert_file: None,
            key_file: None,
            client_ca_file: None,
            client_name: None,
        } = files
        {
            return Ok(None);
        }
        ensure!(
            files.client_name.is_none() || files.client_ca_file.is_some(),
            "client_name needs client_ca_file"
        );
        let client_name = files
            .client_name
            .clone()
            .map(ServerName::try_from)
            .transpose();
        let pem = Pem::read(files)?;
        Ok(Some(Self {
            files: files.clone(),
            client_name: client_name.context("client_name is neither a DNS name nor an address")?,
            config: ArcSwap::from_pointee(pem.config()?),
            loaded: Mutex::new(pem),
        }))
    }

    /// Files that are missing or do not fit together, as in the middle of a rotation, leave the
    /// last good ones in use.
    pub(crate) fn reload(&self) {
        let reloaded = Pem::read(&self.files).and_then(|pem| {
            if pem != *self.loaded.lock() {
                self.config.store(Arc::new(pem.config()?));
                *self.loaded.lock() = pem;
                tracing::info!("loaded new TLS certificates");
            }
            Ok(())
        });
        if let Err(error) = reloaded {
            warn_throttled!(
                error = explained(error),
                "keeping the last good TLS certificates"
            );
        }
    }

    pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        patience: Duration,
    ) -> Result<TlsStream<S>> {
        let in_time = timeout(patience, self.shake_hands(stream)).await;
        let handshake =
            in_time.unwrap_or_else(|_| Err(anyhow!("it did not finish within the read timeout")));
        handshake.inspect_err(|error| {
            // A TCP health check connects, and hangs up.
            let hung_up = |error: &io::Error| error.kind() != io::ErrorKind::InvalidData;
            if !error.downcast_ref().is_some_and(hung_up) {
                Loss::TlsHandshake.note(explained(error));
            }
        })
    }

    async fn shake_hands<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> Result<TlsStream<S>> {
        let stream = TlsAcceptor::from(self.config.load_full())
            .accept(stream)
            .await?;
        if let Some(name) = &self.client_name {
            let certificate = stream
                .get_ref()
                .1
                .peer_certificates()
                .and_then(<[_]>::first)
                .context("no certificate")?;
            rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(stream)
    }
}

impl Pem {
    fn read(files: &ServerTls) -> Result<Self> {
        let (Some(cert), Some(key)) = (&files.cert_file, &files.key_file) else {
            bail!("both cert_file and key_file are needed")
        };
        Ok(Self {
            cert: read(cert)?,
            key: read(key)?,
            client_ca: files.client_ca_file.as_ref().map(read).transpose()?,
        })
    }

    fn config(&self) -> Result<ServerConfig> {
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => {
                let roots = authorities(pem).context("client_ca_file")?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into())
                    .build()?
            }
        };
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .ok()
            .context("key_file holds no PEM private key")?;
        let mut config = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(
                certificates(&self.cert).context("cert_file is not PEM")?,
                key,
            )
            .context("cannot use cert_file and key_file as a certificate and its key")?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }
}
