//! Listens on a TCP port or a Unix socket.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use super::address::Address;

/// A connection on the runtime that serves it.
pub(crate) type Stream = Either<TcpStream, UnixStream>;

/// A connection that is not yet tied to a runtime, so that any thread can take it.
pub(crate) enum Socket {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Socket {
    /// Ties it to the current runtime.
    pub(crate) fn into_stream(self) -> io::Result<Stream> {
        match self {
            Self::Tcp(socket) => TcpStream::from_std(socket).map(Either::Left),
            Self::Unix(socket) => UnixStream::from_std(socket).map(Either::Right),
        }
    }
}

pub(crate) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

impl Listener {
    /// Binds exclusively: a second process gets an error instead of half the traffic.
    pub(crate) async fn bind(address: &Address) -> io::Result<Option<Self>> {
        let listener = match address {
            Address::Off => return Ok(None),
            Address::Tcp { host, port } if host.is_empty() => {
                // The first serves both families, but not every machine has IPv6.
                Self::tcp((Ipv6Addr::UNSPECIFIED, *port).into())
                    .or_else(|_| Self::tcp((Ipv4Addr::UNSPECIFIED, *port).into()))?
            }
            Address::Tcp { host, port } => {
                let found = tokio::net::lookup_host((host.as_str(), *port)).await?;
                let ipv4_first = found.min_by_key(SocketAddr::is_ipv6);
                Self::tcp(ipv4_first.ok_or(io::ErrorKind::AddrNotAvailable)?)?
            }
            Address::Unix(path) => {
                remove_if_abandoned(path)?;
                Self::Unix(UnixListener::bind(path)?, path.clone())
            }
        };
        Ok(Some(listener))
    }

    fn tcp(address: SocketAddr) -> io::Result<Self> {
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
    pub(crate) fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(listener) => listener.local_addr().map(|at| Address::Tcp {
                host: at.ip().to_string(),
                port: at.port(),
            }),
            Self::Unix(_, path) => Ok(Address::Unix(path.clone())),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        match self {
            Self::Tcp(listener) => listener.local_addr().is_ok_and(|at| at.ip().is_loopback()),
            Self::Unix(..) => true,
        }
    }

    pub(crate) async fn accept(&self) -> io::Result<Socket> {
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

/// Removes a socket that a killed process left behind.
fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let is_socket =
        std::fs::symlink_metadata(path).is_ok_and(|status| status.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    Ok(())
}

/// The usual soft limit of 1,024 is less than a fleet of proxies connects with.
pub(crate) fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
