//! Redis URLs. No error or display here shows a password.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

/// One server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Node {
    /// Reads `host`, `host:port` or `[address]:port`.
    fn parse(text: &str, default_port: u16) -> Result<Self, UrlError> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, port.parse().map_err(|_| UrlError::Port)?)
            }
            _ => (text, default_port),
        };
        match host.trim_matches(['[', ']']) {
            "" if text.starts_with(':') => Ok(Self::Tcp("localhost".to_owned(), port)),
            "" => Err(UrlError::Host),
            host => Ok(Self::Tcp(host.to_owned(), port)),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        match self {
            Self::Tcp(host, _) => {
                host == "localhost"
                    || host
                        .parse()
                        .is_ok_and(|address: IpAddr| address.is_loopback())
            }
            Self::Unix(_) => true,
        }
    }

    /// A node that this one named. An empty host means this one's own.
    pub(crate) fn neighbour(&self, host: &str, port: u16) -> Self {
        match (host, self) {
            ("", Self::Tcp(own, _)) => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.to_owned(), port),
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Topology {
    Single,
    Sentinel { primary: String },
    Cluster,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Url {
    pub topology: Topology,
    /// The server, the sentinels, or some nodes of the cluster.
    pub nodes: Vec<Node>,
    pub tls: bool,
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: i64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UrlError {
    #[error(
        "it must start with redis://, rediss://, redis+unix://, redis[s]+cluster:// or redis[s]+sentinel://"
    )]
    Scheme,
    #[error(
        "it takes nothing after a ?; write user:password@ before the host, and the database after a /"
    )]
    Query,
    #[error("a host is missing")]
    Host,
    #[error("a port is not a number up to 65535")]
    Port,
    #[error("several hosts need redis+cluster:// or redis+sentinel://")]
    SeveralHosts,
    #[error(
        "the primary's name must follow the sentinels, as in redis+sentinel://host:26379/mymaster"
    )]
    PrimaryName,
    #[error("the database after the last / must be a number, and 0 in a cluster")]
    Database,
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(UrlError::Scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (credentials, rest) = rest
            .rsplit_once('@')
            .filter(|_| !rest.starts_with('/'))
            .unwrap_or(("", rest));
        if rest.contains('?') {
            return Err(UrlError::Query);
        }
        let (username, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let listed = |port| {
            hosts
                .split(',')
                .map(|host| Node::parse(host.trim(), port))
                .collect::<Result<Vec<_>, _>>()
        };
        let (topology, nodes, database) = match (transport, kind) {
            ("redis", "unix") if rest.is_empty() => return Err(UrlError::Host),
            ("redis", "unix") => (Topology::Single, vec![Node::Unix(rest.into())], ""),
            ("redis" | "rediss", "") if hosts.contains(',') => return Err(UrlError::SeveralHosts),
            ("redis" | "rediss", "") => (Topology::Single, listed(6379)?, path),
            ("redis" | "rediss", "cluster") if !matches!(path, "" | "0") => {
                return Err(UrlError::Database);
            }
            ("redis" | "rediss", "cluster") => (Topology::Cluster, listed(6379)?, path),
            ("redis" | "rediss", "sentinel") => {
                let (primary, database) = path.split_once('/').unwrap_or((path, ""));
                (
                    Topology::Sentinel {
                        primary: decoded(primary).ok_or(UrlError::PrimaryName)?,
                    },
                    listed(26379)?,
                    database,
                )
            }
            _ => return Err(UrlError::Scheme),
        };
        let database = if database.is_empty() {
            0
        } else {
            database.parse().map_err(|_| UrlError::Database)?
        };
        let (username, password) = (decoded(username), decoded(password));
        Ok(Self {
            topology,
            nodes,
            tls: transport == "rediss",
            username,
            password,
            database,
        })
    }
}

fn decoded(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self
            .nodes
            .iter()
            .map(Node::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        match &self.topology {
            Topology::Single => write!(formatter, "Redis at {nodes}"),
            Topology::Sentinel { primary } => write!(
                formatter,
                "Redis primary {primary} through sentinels {nodes}"
            ),
            Topology::Cluster => write!(formatter, "Redis Cluster at {nodes}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form_and_hides_the_password() {
        let cases = [
            ("redis://cache", "Redis at cache:6379"),
            ("REDISS://me:s3cret@[::1]:7000/2", "Redis at [::1]:7000"),
            (
                "redis+unix://:s3cret@/run/redis.sock",
                "Redis at /run/redis.sock",
            ),
            ("redis+unix:///run/a@b.sock", "Redis at /run/a@b.sock"),
            ("redis+cluster://a:1,b", "Redis Cluster at a:1, b:6379"),
            (
                "rediss+sentinel://:s3cret@a,b:5/main/3",
                "Redis primary main through sentinels a:26379, b:5",
            ),
        ];
        for (text, shown) in cases {
            assert_eq!(text.parse::<Url>().unwrap().to_string(), shown);
        }
        let url: Url = "rediss://me:p%40s/s:w@rd@host/2".parse().unwrap();
        assert_eq!(
            (url.username.as_deref(), url.password.as_deref()),
            (Some("me"), Some("p@s/s:w@rd"))
        );
        assert_eq!((url.tls, url.database), (true, 2));
    }

    #[test]
    fn names_what_is_wrong() {
        let cases = [
            ("localhost:6379", UrlError::Scheme),
            ("redis://", UrlError::Host),
            ("redis+unix:///a.sock?pass=s3cret", UrlError::Query),
            ("redis://a:b", UrlError::Port),
            ("redis://a,b", UrlError::SeveralHosts),
            ("redis+sentinel://a", UrlError::PrimaryName),
            ("redis+cluster://a/1", UrlError::Database),
        ];
        for (text, error) in cases {
            assert_eq!(text.parse::<Url>().err(), Some(error), "{text}");
        }
    }
}
