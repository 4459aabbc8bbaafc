//! What a configuration must know beyond the limit.

use crate::connect::{Addresses, Endpoint};

/// Where the gateway stands, and how it tells callers apart.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Site {
    /// Count each value of this request header apart [default: each client address]
    #[arg(long, value_name = "NAME")]
    pub header: Option<String>,
    #[command(flatten)]
    pub addresses: Addresses,
    /// Penstock's gRPC address
    #[arg(long, value_name = "HOST:PORT", default_value_t = Site::default().grpc)]
    pub grpc: Endpoint,
}

impl Default for Site {
    fn default() -> Self {
        Self {
            header: None,
            addresses: Addresses::default(),
            grpc: Endpoint::loopback(8_081),
        }
    }
}
