//! Memory that several processes share, and everything that operates on it.

mod activity;
mod board;
mod control;
mod counters;
mod doorbell;
mod exposure;
mod hatch;
pub mod kernel;
mod latch;
mod lock;
mod meeting;
#[cfg(not(loom))]
mod mutex;
mod notice;
pub mod order;
mod outbox;
mod pace;
mod recall;
mod ring;
mod segment;
mod shared;
mod sync;
mod thread;

pub use activity::{Activity, ActivityLog, WaitKind, Waits};
pub use board::{Board, MAX_LOCAL_RANKS};
pub use control::{Control, SIGNALS};
pub use counters::Counters;
pub use doorbell::{Armed, Doorbell, Watchers};
pub use exposure::{Applied, Exposure, Memory};
pub use hatch::{Hatch, Slip};
pub use lock::{AccumulateLock, Accumulating, Claim, EpochLock, LockMode};
pub use meeting::Meeting;
#[cfg(not(loom))]
pub use mutex::{Brief, BriefGuard, BriefLock};
pub use notice::{Notice, Notices, Posted, Subject, WaitNotice, WindowId, WindowNotice};
pub use outbox::Outbox;
pub use pace::{
    Pace, Paused, core_is_shared, cores, excuse_lost_slices, hand_over_core, prefer_prompt_wakeups,
};
pub use recall::can_recall_leases;
pub use ring::{Consumer, Entry, Producer};
pub use segment::{Segment, SegmentError};
pub use shared::Shared;
