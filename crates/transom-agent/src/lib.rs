//! The service that joins ranks into jobs and carries their traffic between nodes.
//!
//! The control plane runs on one tokio thread. Each rank's connection is a `client` task, and
//! the ranks of one job on this node share a `job` task. The job's tasks on all its nodes each
//! keep one `link` to a `coordinator`, which forms the job, relays between engines and decides
//! who is alive.

mod agent;
mod client;
mod config;
mod coordinator;
mod devices;
pub mod engine;
mod http;
mod job;
mod key;
mod link;
mod metrics;
mod quota;
mod select;
mod sockets;
mod state;

pub use agent::{Agent, Running};
pub use config::{Config, DEFAULT_PORT, MAX_NODE_NAME, StartError};
pub use devices::{Devices, HostDevices, Port, parse_fabric};
pub use key::{Key, KeyError};
pub use quota::Quotas;
pub use state::Stage;
