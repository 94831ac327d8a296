//! What can go wrong between a rank and its agent.

use std::io;
use std::path::PathBuf;

use crate::{Cause, Refusal, Versions};

/// Why a rank could not find its job, reach its agent, or have a request served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SessionError {
    /// The environment describes no usable job.
    #[error("{variable} {problem}")]
    Environment {
        /// The variable at fault.
        variable: &'static str,
        /// What is wrong with it, and the fix.
        problem: String,
    },
    /// Nothing answers at the agent's socket.
    #[error(
        "no agent answers at {socket}: {source}; start `transom agent` there, \
         or unset TRANSOM_AGENT to use a private one"
    )]
    Unreachable {
        /// The socket's path, or `@` and its abstract name.
        socket: String,
        /// The kernel's reason.
        source: io::Error,
    },
    /// A private agent was needed and could not be started.
    #[error(
        "cannot start a private agent from {}: {source}; put `transom` on PATH or set TRANSOM_BIN",
        binary.display()
    )]
    Spawn {
        /// The program that was tried.
        binary: PathBuf,
        /// The kernel's reason.
        source: io::Error,
    },
    /// The two ends have no protocol in common.
    #[error(
        "this end speaks protocol versions {ours} and the other {theirs}; upgrade the older one"
    )]
    Version {
        /// This end's versions.
        ours: Versions,
        /// The other end's.
        theirs: Versions,
    },
    /// The agent said no.
    #[error("{reason}")]
    Refused {
        /// The kind of reason.
        cause: Cause,
        /// The agent's own words.
        reason: String,
    },
    /// The connection to the agent broke.
    #[error("lost this node's agent: {0}; its log may say why")]
    AgentLost(#[from] io::Error),
}

impl From<Refusal> for SessionError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused { cause: refusal.cause(), reason: refusal.reason }
    }
}
