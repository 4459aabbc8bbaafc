//! Opens connections to one node, and pools them.

use std::path::Path;
use std::time::Duration;

use bb8::{CustomizeConnection, ManageConnection};
use bb8_redis::RedisConnectionManager;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo,
    RedisError, RedisResult, TlsCertificates,
};

use super::address::{Node, Topology, Url};
use super::settings::{Login, RedisSettings, RedisTls};
use super::silence::unless_silent;
use crate::model::Secret;
use crate::model::certificates::explained;

pub(super) type Pool = bb8::Pool<RedisConnectionManager>;

/// Everything about connecting except where to.
#[derive(Clone)]
pub(super) struct Dialer {
    login: Login,
    tls: Option<RedisTls>,
    database: i64,
}

impl Dialer {
    /// For the nodes that hold counters. A login in the settings beats the one in the URL.
    pub(crate) fn for_counters(settings: &RedisSettings, url: &Url) -> Self {
        let given = settings.login.clone();
        let login = Login {
            username: given.username.or(url.username.clone()),
            password: given.password.or(url.password.clone().map(Secret)),
            ..given
        };
        Self {
            login,
            tls: url.tls.then(|| settings.tls.clone()),
            database: url.database,
        }
    }

    /// For the nodes that are asked where counters are. Sentinels have a login of their own.
    pub(crate) fn for_discovery(settings: &RedisSettings, url: &Url) -> Self {
        let dialer = Self::for_counters(settings, url);
        match url.topology {
            Topology::Sentinel { .. } => Self {
                login: settings.sentinel_login.clone(),
                ..dialer.without_database()
            },
            Topology::Single | Topology::Cluster => dialer,
        }
    }

    /// Sentinels have no databases.
    pub(super) fn without_database(&self) -> Self {
        Self {
            database: 0,
            ..self.clone()
        }
    }

    /// Opens one connection outside any pool, and returns it once it has answered a PING.
    pub(crate) async fn dial(&self, node: &Node) -> RedisResult<MultiplexedConnection> {
        let manager = self.manager(node)?;
        let mut connection = manager.connect().await?;
        NoTimeout.on_acquire(&mut connection).await?;
        unless_silent(manager.is_valid(&mut connection)).await?;
        Ok(connection)
    }

    /// Opens `size` connections, or fails at the first that will not open.
    ///
    /// A checkout tests nothing, since that would cost a round trip. bb8-redis cannot tell that a
    /// connection has broken either, so after any failure the caller replaces the whole pool.
    pub(crate) async fn pool(&self, node: &Node, size: u32) -> RedisResult<Pool> {
        Pool::builder()
            .max_size(size)
            .min_idle(size)
            .test_on_check_out(false)
            .max_lifetime(None)
            .idle_timeout(None)
            .retry_connection(false)
            .connection_timeout(Duration::from_secs(1))
            .connection_customizer(Box::new(NoTimeout))
            .build(self.manager(node)?)
            .await
    }

    /// Reads the password and certificate files each time, so that they can be rotated.
    pub(crate) fn manager(&self, node: &Node) -> RedisResult<RedisConnectionManager> {
        let address = match (node.clone(), &self.tls) {
            (Node::Unix(path), _) => ConnectionAddr::Unix(path),
            (Node::Tcp(host, port), None) => ConnectionAddr::Tcp(host, port),
            (Node::Tcp(host, port), Some(_)) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
        };
        let mut info = address
            .into_connection_info()?
            .set_redis_settings(self.greeting()?)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        if let Some(tls) = &self.tls {
            info = with_certificates(info, tls)?;
        }
        RedisConnectionManager::new(info)
    }

    /// What a new connection says first: who it is, and which database it wants.
    fn greeting(&self) -> RedisResult<RedisConnectionInfo> {
        let mut greeting = RedisConnectionInfo::default()
            .set_db(self.database)
            .set_skip_set_lib_name();
        let login = self.current_login()?;
        if let Some(username) = login.username {
            greeting = greeting.set_username(username);
        }
        if let Some(Secret(password)) = login.password {
            greeting = greeting.set_password(password);
        }
        Ok(greeting)
    }

    /// The login with its files read.
    fn current_login(&self) -> std::io::Result<Login> {
        let text_of = |file| read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let mut login = self.login.clone();
        if let Some(file) = &self.login.auth_file {
            login = Login::from_auth(text_of(file)?.trim());
        }
        if let Some(file) = &self.login.password_file {
            let password = text_of(file)?.trim_end_matches(['\r', '\n']).to_owned();
            login.password = Some(Secret(password));
        }
        Ok(login)
    }

    /// Puts an error of connecting into words that name its likely cause.
    pub(super) fn explain(&self, error: &RedisError) -> String {
        let text = explained(error);
        let names_a_user = || {
            self.current_login()
                .is_ok_and(|login| login.username.is_some())
        };
        let cause = if text.contains("WRONGPASS") && names_a_user() {
            "the login is a user name and a password, split at the first colon; \
             for a password alone that holds a colon, put one more in front"
        } else if error.code() == Some("MOVED") {
            "this Redis is part of a cluster, so its URL must start with redis+cluster://"
        } else if text.contains("near '#'") {
            "Redis 7 or later is needed"
        } else {
            return text;
        };
        format!("{text}: {cause}")
    }
}

fn with_certificates(info: ConnectionInfo, tls: &RedisTls) -> RedisResult<ConnectionInfo> {
    let client_tls = match (&tls.cert_file, &tls.key_file) {
        (Some(cert), Some(key)) => Some(ClientTlsConfig {
            client_cert: read(cert)?,
            client_key: read(key)?,
        }),
        _ => None,
    };
    let root_cert = tls.ca_file.as_deref().map(read).transpose()?;
    let client = redis::Client::build_with_tls(
        info,
        TlsCertificates {
            client_tls,
            root_cert,
        },
    )?;
    let info = client.get_connection_info().clone();
    let mut address = info.addr().clone();
    address.set_danger_accept_invalid_hostnames(tls.skip_hostname_check);
    Ok(info.set_addr(address))
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| std::io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Lifts the library's limit of half a second for a reply, which bb8-redis has no setting for. A
/// late reply still says what was charged, and `silence` decides when a node has failed.
#[derive(Debug)]
struct NoTimeout;

impl CustomizeConnection<MultiplexedConnection, RedisError> for NoTimeout {
    fn on_acquire<'a>(
        &'a self,
        connection: &'a mut MultiplexedConnection,
    ) -> BoxFuture<'a, RedisResult<()>> {
        connection.set_response_timeout(Duration::MAX);
        Box::pin(std::future::ready(Ok(())))
    }
}
