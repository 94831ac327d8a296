//! Memory that several processes share, and everything that operates on it.

mod board;
mod control;
mod counters;
mod doorbell;
pub mod kernel;
mod lock;
mod meeting;
mod pace;
mod ring;
mod segment;
mod shared;
mod sync;

pub use board::{Board, MAX_LOCAL_RANKS};
pub use control::{Control, SIGNALS};
pub use counters::Counters;
pub use doorbell::{Armed, Doorbell, Watchers};
pub use lock::{AccumulateLock, Accumulating, Claim, EpochLock, LockMode};
pub use meeting::Meeting;
pub use pace::{Pace, Paused};
pub use ring::{Consumer, Entry, Producer};
pub use segment::{Segment, SegmentError};
pub use shared::Shared;
