//! The ways in which a job loses a rank.

use std::fmt;

/// Why a rank is out of reach for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Loss {
    /// Its process ended without leaving the job.
    Exited = 1,
    /// Its node's agent died or fell silent.
    NodeLost,
    /// The network between its node and another failed.
    LinkLost,
    /// Its agent dropped it for breaking the protocol, or because its job passed a quota.
    Expelled,
}

impl Loss {
    /// The loss whose discriminant is `code`.
    pub fn from_u8(code: u8) -> Option<Self> {
        [Self::Exited, Self::NodeLost, Self::LinkLost, Self::Expelled]
            .into_iter()
            .find(|&loss| loss as u8 == code)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exited => "its process ended",
            Self::NodeLost => "its node's agent died or fell silent",
            Self::LinkLost => "the link to its node failed",
            Self::Expelled => "its agent dropped it for sending garbage or passing max-heap-bytes",
        })
    }
}
