//! What the tasks of one agent share.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tracing::info;
use transom_proto::local::Join;
use transom_proto::private::digest;
use transom_proto::{Cause, Refusal};

use crate::Config;
use crate::coordinator::Registry;
use crate::job::Command;
use crate::metrics::Metrics;
use crate::quota::Ledger;
use crate::sockets::Sockets;

/// How long a new connection may take to say who it is.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Identifies a job among agents: a hash of its user, name and secret.
pub(crate) type Tag = [u8; 32];

/// How far an agent is through its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It takes new jobs.
    Serving,
    /// It takes no new job, and ends with the last.
    Draining,
    /// It drains, and a new agent has its sockets.
    Replaced,
}

pub(crate) struct State {
    pub config: Config,
    /// It serves one user, and ends when its clients have gone.
    pub private: bool,
    pub instance: u64,
    /// Random, and never sent anywhere.
    pub salt: String,
    /// Where agents reach this one to form a job.
    pub listen: SocketAddr,
    /// Where they reach it to regroup. This port does not pass to a new agent.
    pub regroup_port: u16,
    /// The listeners that do pass, until they have.
    pub sockets: Mutex<Option<Sockets>>,
    pub stage: watch::Sender<Stage>,
    /// Jobs, their ranks and their links each hold a receiver, so this closes when all have ended.
    pub work: watch::Sender<()>,
    /// Likewise for connections to the socket.
    pub clients: watch::Sender<()>,
    pub jobs: Mutex<HashMap<Tag, UnboundedSender<Command>>>,
    pub coordinators: Registry,
    pub ledger: Arc<Ledger>,
    pub metrics: Metrics,
}

impl State {
    /// This node's IP address, if the configuration settles it.
    pub fn fixed_ip(&self) -> Option<IpAddr> {
        self.config.address.or(Some(self.listen.ip()).filter(|ip| !ip.is_unspecified()))
    }

    /// Where other agents reach this one, as HOST:PORT.
    pub fn address(&self) -> String {
        let port = self.listen.port();
        match self.fixed_ip() {
            Some(ip) => SocketAddr::new(ip, port).to_string(),
            None => format!("{}:{port}", rustix::system::uname().nodename().to_string_lossy()),
        }
    }

    pub fn tag(&self, uid: u32, join: &Join) -> Tag {
        // A private agent's key already stands for its user, whose number may differ by node.
        let uid = if self.private { 0 } else { uid };
        // With neither key nor secret, any local user could pose as a peer. None can name this.
        let unguarded = self.config.key.is_none() && join.secret.is_empty();
        let secret = if unguarded { &self.salt } else { &join.secret };
        digest("transom job", &[&uid.to_le_bytes(), join.job.as_bytes(), secret.as_bytes()])
    }

    pub fn advance(&self, stage: Stage) {
        if *self.stage.borrow() < stage {
            info!(jobs = self.jobs.lock().len(), "draining: the agent ends with its last job");
            self.stage.send_replace(stage);
        }
    }

    /// Refuses a new job once the agent is on its way out.
    pub fn admit(&self) -> Result<(), Refusal> {
        if *self.stage.borrow() == Stage::Serving { Ok(()) } else { Err(self.draining()) }
    }

    pub fn draining(&self) -> Refusal {
        let address = self.address();
        let reason = format!("the agent at {address} is shutting down; start the job again");
        Refusal::new(Cause::Draining, reason)
    }
}
