//! The control messages of transom, and a rank's [`Session`] with the agent of its node.

mod error;
pub mod frame;
mod launchers;
pub mod private;
mod session;
mod ticket;

pub use error::SessionError;
pub use local::{Cause, Refusal, Versions};
pub use session::{Joined, PRIVATE, SYSTEM_SOCKET, Session, socket_address};
pub use ticket::{Ticket, split_root};

/// Messages between a rank and its agent.
#[allow(missing_docs)]
pub mod local {
    include!(concat!(env!("OUT_DIR"), "/transom.local.rs"));
}

/// Messages between the agents of a job.
#[allow(missing_docs)]
pub mod peer {
    include!(concat!(env!("OUT_DIR"), "/transom.peer.rs"));
}

/// What agents tell of their jobs.
#[allow(missing_docs)]
pub mod status {
    include!(concat!(env!("OUT_DIR"), "/transom.status.rs"));
}

/// The most bytes in an agent's reply.
pub const MAX_REPLY: usize = 32 << 20;

/// The most ranks in one job.
pub const MAX_RANKS: u32 = 1 << 20;

/// Ascending ranks as runs, such as `0-3, 7`. A long list is cut short.
pub fn list_ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    const MAX_RUNS: usize = 16;
    let ranks = Vec::from_iter(ranks);
    let mut runs = ranks.chunk_by(|a, b| b.wrapping_sub(*a) == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut named: Vec<_> = runs.by_ref().take(MAX_RUNS).collect();
    named.extend(runs.next().map(|_| "...".into()));
    named.join(", ")
}

impl Versions {
    /// What this build speaks.
    pub const OURS: Self = Self { oldest: 3, newest: 3 };

    /// The newest version that both ends speak.
    pub fn agree(theirs: Option<Self>) -> Result<u32, SessionError> {
        let (ours, theirs) = (Self::OURS, theirs.unwrap_or_default());
        let version = ours.newest.min(theirs.newest);
        if version < ours.oldest.max(theirs.oldest) {
            return Err(SessionError::Version { ours, theirs });
        }
        Ok(version)
    }
}

impl std::fmt::Display for Versions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} to {}", self.oldest, self.newest)
    }
}

impl Refusal {
    /// A refusal for `cause`, explained to people by `reason`.
    pub fn new(cause: Cause, reason: impl ToString) -> Self {
        Self { cause: cause.into(), reason: reason.to_string() }
    }
}
