//! Connects to a server: a control plane, or the service that a command calls.

use std::io;
use std::time::Duration;

use anyhow::Result;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use super::address::Address;
use super::listener::Stream;
use super::tls::ClientTls;

/// A dead peer is found by TCP's keepalive, since gRPC servers drop clients that ping often.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(15))
    .with_retries(3);

/// A server's address, with the TLS to speak to it.
#[derive(Clone)]
pub(crate) struct Target {
    address: Address,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Target {
    /// `alpn` names the protocol that will be spoken. A Unix socket is used without TLS.
    pub(crate) fn new(address: &Address, tls: &ClientTls, alpn: &[u8]) -> Result<Self> {
        let Address::Tcp { host, port } = address else {
            return Ok(Self {
                address: address.clone(),
                tls: None,
            });
        };
        let host = if host.is_empty() { "localhost" } else { host };
        let mut target = Self {
            address: Address::Tcp {
                host: host.to_owned(),
                port: *port,
            },
            tls: None,
        };
        if let Some(connector) = tls.connector(alpn)? {
            let name = tls.server_name.as_deref().unwrap_or(host);
            target.tls = Some((connector, name.to_owned().try_into()?));
        }
        Ok(target)
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub(crate) async fn connect(&self) -> io::Result<Either<Stream, TlsStream<Stream>>> {
        let stream = match &self.address {
            Address::Off => return Err(io::Error::other("there is no address to call")),
            Address::Unix(path) => Either::Right(UnixStream::connect(path).await?),
            Address::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
                Either::Left(stream)
            }
        };
        match &self.tls {
            None => Ok(Either::Left(stream)),
            Some((connector, name)) => connector
                .connect(name.clone(), stream)
                .await
                .map(Either::Right),
        }
    }

    /// Opens a gRPC channel over [`Self::connect`].
    pub(crate) async fn channel(self, connect_timeout: Duration) -> Result<Channel> {
        let authority = match &self.address {
            Address::Tcp { .. } => self.address.to_string(),
            Address::Unix(_) | Address::Off => "localhost".to_owned(),
        };
        // Given an https address, tonic would add TLS of its own. The origin is what calls name.
        let endpoint = Endpoint::from_shared(format!("http://{authority}"))?
            .origin(format!("{}://{authority}", self.scheme()).parse()?)
            .connect_timeout(connect_timeout);
        let connector = tower::service_fn(move |_| {
            let target = self.clone();
            async move { target.connect().await.map(TokioIo::new) }
        });
        Ok(endpoint.connect_with_connector(connector).await?)
    }
}
