//! What can go wrong, and how it is told.

use std::fmt;
use std::ops::Range;

use transom_core::{DatatypeError, Loss, OpError, Rank, Scalar};
use transom_proto::SessionError;
use transom_shm::SegmentError;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with the rank and window that it happened on. Match on [`Error::kind`].
///
/// `Debug` prints the same sentence as `Display`, so `main` can return it.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    /// The caller's rank in the window's group, and the window's name.
    place: Option<(Rank, String)>,
}

/// The cause of an [`Error`]. Ranks are those of the window's or the call's group, unless stated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum ErrorKind {
    /// The job could not be joined, or the agent refused a request.
    #[error(transparent)]
    Session(#[from] SessionError),
    /// The kernel refused shared memory.
    #[error(transparent)]
    Memory(#[from] SegmentError),
    /// An allocation would have had the process killed.
    #[error(
        "cannot allocate {requested} bytes: {limit} leaves {available}; \
         use a smaller window or raise the limit"
    )]
    MemoryLimit { requested: u64, available: u64, limit: String },
    /// A datatype is invalid or too large.
    #[error(transparent)]
    Datatype(#[from] DatatypeError),
    /// A reduction does not apply to an element type.
    #[error(transparent)]
    Op(#[from] OpError),
    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A rank is not in the group.
    #[error("there is no rank {rank}: the group has ranks 0 to {}", size - 1)]
    NoSuchRank { rank: Rank, size: usize },
    /// An access leaves the target's part of the window. Nothing was changed.
    #[error(
        "{len} bytes at byte offset {offset}{} are outside the {size} bytes that rank {target} exposes",
        block.map_or(String::new(), |block| format!(" (block {block} of the datatype)"))
    )]
    OutOfRange { target: Rank, offset: i128, len: usize, size: usize, block: Option<usize> },
    /// An access to a dynamic window touches memory that is not attached. Nothing was changed.
    #[error("{len} bytes at address {address:#x} are not attached at rank {target}")]
    NotAttached { target: Rank, address: u64, len: u64 },
    /// Memory is attached to the window already.
    #[error("addresses {:#x}..{:#x} overlap memory that is attached already", bytes.start, bytes.end)]
    Overlap { bytes: Range<u64> },
    /// An access leaves the caller's own buffer.
    #[error("{len} bytes at byte offset {offset} are outside the local buffer of {size} bytes")]
    OutOfBuffer { offset: i128, len: usize, size: usize },
    /// The two sides of an operation differ in size.
    #[error("the origin has {origin} bytes and the target {target}; the sizes must agree")]
    SizeMismatch { origin: usize, target: usize },
    /// A datatype is made of other elements than the operation's.
    #[error(
        "the operation is on {expected} but the datatype holds {}",
        found.map_or("several types".into(), |found| found.to_string())
    )]
    TypeMismatch { expected: Scalar, found: Option<Scalar> },
    /// An operation was issued outside an epoch that covers its target.
    #[error("no epoch is open to rank {target}; fence, start or lock first")]
    NoEpoch { target: Rank },
    /// A synchronisation call does not fit the epochs that are open.
    #[error("cannot {call}: {why}")]
    Synchronisation { call: &'static str, why: &'static str },
    /// The ranks of a group made different collective calls. The group is unusable from then on.
    #[error(
        "mismatched collectives: rank {} called {} while rank {} called {}{}",
        ranks[0], calls[0], ranks[1], calls[1],
        if calls[0] == calls[1] { " with other arguments or on another window" } else { "" }
    )]
    Mismatch { ranks: [Rank; 2], calls: [&'static str; 2] },
    /// A collective failed on another rank.
    #[error("rank {rank} failed: {reason}")]
    PeerFailed { rank: Rank, reason: String },
    /// A rank that the call depends on is freeing the window, and will do nothing more with it.
    #[error("rank {rank} is freeing the window, so what this call needs of it will never come")]
    Freed { rank: Rank },
    /// A rank that the call depends on is gone. `rank` is its rank in the job.
    #[error("rank {rank} of the job is lost: {loss}")]
    PeerLost { rank: Rank, loss: Loss },
    /// This rank is cut off from the job.
    #[error("this rank has lost its agent, or was dropped by it; the agent's log may say why")]
    AgentLost,
    /// An epoch failed, so other ranks may still be writing the window.
    #[error("an earlier epoch failed and the window's contents are unreliable, so free it")]
    Poisoned,
    /// With `TRANSOM_CHECK=races`: two accesses conflict. The second was not made.
    #[error(
        "race: ranks {} and {} both access bytes {}..{} of rank {target} in one epoch, \
         and at least one writes",
        origins[0], origins[1], bytes.start, bytes.end
    )]
    Race { origins: [Rank; 2], target: Rank, bytes: Range<u64> },
    /// The caller's time limit passed.
    #[error("the wait timed out")]
    TimedOut,
}

impl Error {
    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The name of the window concerned, if one is.
    pub fn window(&self) -> Option<&str> {
        self.0.place.as_ref().map(|(_, name)| name.as_str())
    }

    pub(crate) fn is_timeout(&self) -> bool {
        matches!(self.kind(), ErrorKind::TimedOut)
    }

    pub(crate) fn is_loss(&self) -> bool {
        matches!(self.kind(), ErrorKind::PeerLost { .. } | ErrorKind::AgentLost)
    }

    pub(crate) fn on(mut self, rank: Rank, window: String) -> Self {
        self.0.place = Some((rank, window));
        self
    }

    pub(crate) fn invalid(what: impl Into<String>) -> Self {
        ErrorKind::Invalid(what.into()).into()
    }
}

impl<K: Into<ErrorKind>> From<K> for Error {
    #[cold]
    fn from(kind: K) -> Self {
        Self(Box::new(Details { kind: kind.into(), place: None }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((rank, window)) = &self.0.place {
            write!(f, "rank {rank}, window {window:?}: ")?;
        }
        self.0.kind.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
