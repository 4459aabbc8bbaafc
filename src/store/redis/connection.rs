//! Opens connections to one node, and pools them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bb8::ManageConnection;
use bb8_redis::RedisConnectionManager;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisResult,
    TlsCertificates,
};

use super::address::Node;
use super::settings::{Login, RedisTls};

/// A node that takes longer than this over a command is given up on, and connected to afresh.
const SILENCE_LIMIT: Duration = Duration::from_secs(1);

/// Everything about connecting except where to.
pub(super) struct Dialer {
    pub login: Login,
    pub tls: Option<RedisTls>,
    pub database: i64,
}

impl Dialer {
    /// Returns a connection that has answered a PING.
    pub async fn dial(&self, node: &Node) -> RedisResult<MultiplexedConnection> {
        let manager = RedisConnectionManager::new(self.connection_info(node)?)?;
        let mut connection = manager.connect().await?;
        connection.set_response_timeout(SILENCE_LIMIT);
        manager.is_valid(&mut connection).await?;
        Ok(connection)
    }

    /// Reads the password and certificate files.
    pub fn connection_info(&self, node: &Node) -> RedisResult<ConnectionInfo> {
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
        let mut login = redis::RedisConnectionInfo::default()
            .set_db(self.database)
            .set_skip_set_lib_name();
        if let Some(username) = &self.login.username {
            login = login.set_username(username);
        }
        if let Some(file) = &self.login.password_file {
            login = login
                .set_password(String::from_utf8_lossy(&read(file)?).trim_end_matches(['\r', '\n']));
        } else if let Some(password) = &self.login.password {
            login = login.set_password(&password.0);
        }
        let tcp = TcpSettings::default().set_nodelay(true);
        let info = address
            .into_connection_info()?
            .set_redis_settings(login)
            .set_tcp_settings(tcp);
        let Some(tls) = &self.tls else {
            return Ok(info);
        };
        let client_tls = match (&tls.cert_file, &tls.key_file) {
            (Some(cert), Some(key)) => Some(ClientTlsConfig {
                client_cert: read(cert)?,
                client_key: read(key)?,
            }),
            _ => None,
        };
        let certificates = TlsCertificates {
            client_tls,
            root_cert: tls.ca_file.as_deref().map(read).transpose()?,
        };
        let info = redis::Client::build_with_tls(info, certificates)?
            .get_connection_info()
            .clone();
        let mut address = info.addr().clone();
        address.set_danger_accept_invalid_hostnames(tls.skip_hostname_check);
        Ok(info.set_addr(address))
    }
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| std::io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

pub(super) struct Manager {
    dialer: Arc<Dialer>,
    node: Node,
}

pub(super) type Pool = bb8::Pool<Manager>;

/// Opens `size` connections, or fails at the first that will not open.
///
/// A checkout tests nothing, since that would cost a round trip: after any failure the whole pool is replaced.
pub(super) async fn pool(dialer: Arc<Dialer>, node: Node, size: u32) -> RedisResult<Pool> {
    Pool::builder()
        .max_size(size)
        .min_idle(size)
        .test_on_check_out(false)
        .max_lifetime(None)
        .idle_timeout(None)
        .retry_connection(false)
        .connection_timeout(SILENCE_LIMIT)
        .build(Manager { dialer, node })
        .await
}

impl ManageConnection for Manager {
    type Connection = MultiplexedConnection;
    type Error = redis::RedisError;

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        self.dialer.dial(&self.node).await
    }

    async fn is_valid(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        redis::cmd("PING").exec_async(connection).await
    }

    fn has_broken(&self, _: &mut MultiplexedConnection) -> bool {
        false
    }
}
