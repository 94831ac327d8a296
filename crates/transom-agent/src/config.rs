//! What an agent is told when it starts.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use transom_proto::{SYSTEM_SOCKET, SessionError};

use crate::{Devices, HostDevices, Key, Quotas};

/// The port on which agents that have a cluster key listen for each other.
pub const DEFAULT_PORT: u16 = 7477;

/// The most bytes in a node's name.
pub const MAX_NODE_NAME: usize = 255;

/// An agent's settings.
#[derive(Clone)]
pub struct Config {
    /// Where ranks connect: a path, or `@` and an abstract name.
    pub socket: String,
    /// Where other agents connect. `None` is [`DEFAULT_PORT`] on every interface with a key,
    /// and a free port on loopback without one.
    pub listen: Option<SocketAddr>,
    /// This node's address for other nodes. `None` takes it from each job's connections.
    pub address: Option<IpAddr>,
    /// What metrics and reports call this node. At most [`MAX_NODE_NAME`] bytes.
    pub node_name: String,
    /// Where to serve `/metrics`, `/healthz` and `/readyz`.
    pub metrics: Option<SocketAddr>,
    /// What agents prove to each other that they know.
    pub key: Option<Key>,
    /// The node's networks.
    pub devices: Arc<dyn Devices>,
    /// How long the first rank of a job waits for the last.
    pub join_timeout: Duration,
    /// How long a node may be silent before it counts as lost.
    pub node_timeout: Duration,
    /// What each user may hold.
    pub quotas: Quotas,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            socket: SYSTEM_SOCKET.into(),
            listen: None,
            address: None,
            node_name: rustix::system::uname().nodename().to_string_lossy().into(),
            metrics: None,
            key: None,
            devices: Arc::new(HostDevices::default()),
            join_timeout: Duration::from_secs(600),
            node_timeout: Duration::from_secs(4),
            quotas: Quotas::default(),
        }
    }
}

impl Config {
    /// Where the agent will listen for other agents.
    pub fn peer_address(&self) -> Result<SocketAddr, StartError> {
        match (self.listen, &self.key) {
            (Some(listen), None) if !listen.ip().is_loopback() => Err(StartError::NoKey(listen)),
            (Some(listen), _) => Ok(listen),
            (None, Some(_)) => Ok((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
            (None, None) => Ok((Ipv4Addr::LOCALHOST, 0).into()),
        }
    }
}

/// Why an agent could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// Other machines could connect, and nothing would tell agents from strangers.
    #[error(
        "without a cluster key the agent listens on loopback only, not on {0}; \
         make one with `transom keygen` and set key-file"
    )]
    NoKey(SocketAddr),
    /// The socket is taken.
    #[error(
        "another agent is serving {0}; pass --upgrade to take over from it, \
         or choose another --socket"
    )]
    InUse(String),
    /// A socket could not be opened.
    #[error("cannot listen on {address}: {reason}")]
    Listen {
        /// The path or the address.
        address: String,
        /// The kernel's reason.
        reason: io::Error,
    },
    /// The running agent did not pass on its sockets.
    #[error("cannot take over from the running agent: {0}")]
    Upgrade(SessionError),
    /// The system refused a thread or a descriptor.
    #[error("cannot start the agent: {0}")]
    Os(io::Error),
}
