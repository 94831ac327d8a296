//! Ends a fabric's sleep after a while.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

pub(crate) struct Timer(OwnedFd);

impl Timer {
    /// A stopped timer, which reports `key` to `epoll` when it fires.
    pub fn new(epoll: impl AsFd, key: u64) -> io::Result<Self> {
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(epoll, &timer, EventData::new_u64(key), EventFlags::IN)?;
        Ok(Self(timer))
    }

    /// Clears the timer, and has it fire once after `wait`, which must not be zero.
    pub fn set(&self, wait: Option<Duration>) -> io::Result<()> {
        let it_value = Timespec::try_from(wait.unwrap_or_default()).map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }
}
