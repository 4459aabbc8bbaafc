//! Where to listen.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, UnixListener};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Address {
    Off,
    /// An empty host is every interface, IPv4 and IPv6.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not an address; write HOST:PORT, :PORT for every interface, unix:PATH or off", crate::text::quoted(.0))]
pub struct AddressError(String);

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp {
            host: "127.0.0.1".to_owned(),
            port,
        }
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        if text == "off" {
            return Ok(Self::Off);
        }
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let parts = text
            .rsplit_once(':')
            .filter(|(host, _)| !host.contains('/'));
        let tcp = parts.and_then(|(host, port)| {
            Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
        });
        tcp.map(|(host, port)| Self::Tcp { host, port })
            .ok_or_else(|| AddressError(text.to_owned()))
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => formatter.write_str("off"),
            Self::Tcp { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

pub(super) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

/// Not yet tied to a runtime, so that any thread can take it.
pub(super) enum Socket {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Listener {
    /// Binds exclusively: a second process gets an error instead of half the traffic.
    pub async fn bind(address: &Address) -> io::Result<Option<Self>> {
        Ok(Some(match address {
            Address::Off => return Ok(None),
            Address::Tcp { host, port } if host.is_empty() => {
                Self::tcp((Ipv6Addr::UNSPECIFIED, *port).into())
                    .or_else(|_| Self::tcp((Ipv4Addr::UNSPECIFIED, *port).into()))?
            }
            Address::Tcp { host, port } => {
                let resolved = tokio::net::lookup_host((&**host, *port))
                    .await?
                    .min_by_key(|address| address.is_ipv6());
                Self::tcp(resolved.ok_or(io::ErrorKind::AddrNotAvailable)?)?
            }
            Address::Unix(path) => {
                let is_socket = std::fs::symlink_metadata(path)
                    .is_ok_and(|status| status.file_type().is_socket());
                if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
                    // A killed process left it behind.
                    std::fs::remove_file(path)?;
                }
                Self::Unix(UnixListener::bind(path)?, path.clone())
            }
        }))
    }

    fn tcp(address: std::net::SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // Every proxy of a fleet connects at once when a replica appears.
        socket.listen(4096).map(Self::Tcp)
    }

    /// With the port that the system chose, if it was 0.
    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(listener) => listener.local_addr().map(|at| Address::Tcp {
                host: at.ip().to_string(),
                port: at.port(),
            }),
            Self::Unix(_, path) => Ok(Address::Unix(path.clone())),
        }
    }

    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(listener) => listener.local_addr().is_ok_and(|at| at.ip().is_loopback()),
            Self::Unix(..) => true,
        }
    }

    pub async fn accept(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                stream.into_std().map(Socket::Tcp)
            }
            Self::Unix(listener, _) => listener.accept().await?.0.into_std().map(Socket::Unix),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}
