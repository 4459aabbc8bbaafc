//! What a configuration must know beyond the limit.

use std::net::SocketAddr;

/// Where the gateway stands, and how it tells callers apart.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Site {
    /// Count each value of this request header apart [default: each client address]
    #[arg(long, value_name = "NAME")]
    pub header: Option<String>,
    /// Where the gateway listens
    #[arg(long, value_name = "ADDRESS", default_value_t = Site::default().listen)]
    pub listen: SocketAddr,
    /// Where it sends the requests that pass
    #[arg(long, value_name = "ADDRESS", default_value_t = Site::default().backend)]
    pub backend: SocketAddr,
    /// Penstock's gRPC address
    #[arg(long, value_name = "ADDRESS", default_value_t = Site::default().grpc)]
    pub grpc: SocketAddr,
}

impl Default for Site {
    fn default() -> Self {
        let local = |port| SocketAddr::from(([127, 0, 0, 1], port));
        Self {
            header: None,
            listen: local(10_000),
            backend: local(9_000),
            grpc: local(8_081),
        }
    }
}
