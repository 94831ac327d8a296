//! Decides how a thread passes the time until an event: spinning, yielding or asleep.
//!
//! The best choice depends on who else wants the core, which a yield reveals. If it returns
//! at once, nobody does, and spinning sees the event soonest. If it takes microseconds, the
//! core is shared with others who wait (a rank and its agent, or more ranks than cores) and
//! spinning only delays them. If it takes a whole time slice, someone is computing; then only
//! a sleeper gets the core back promptly, because the kernel lets a woken thread preempt.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Polls before the first yield, when the core seems to be ours alone.
const SPINS: u32 = 40;
/// The same, on a core that is shared but that the event does not need.
const SHARED_SPINS: u32 = 100;
/// A yield that takes longer than this ran another thread.
const SWITCHED: Duration = Duration::from_nanos(1200);
/// The kernel runs no thread that is ahead of its share, so this many quick yields prove nothing.
const QUICK: u32 = 8;
/// A yield that takes longer than this ran a thread that does not yield back.
const SLICE: Duration = Duration::from_micros(900);
/// A few such yields happen now and then anywhere. This many in a row mean a rival, even with
/// quick yields for up to [`GAP`] between them, which the kernel allows until it has had its share.
const STRIKES: u32 = 4;
const GAP: Duration = Duration::from_millis(2);
/// How long to avoid yielding after that. If the next attempt loses a slice, so long again.
const WARY: Duration = Duration::from_millis(100);
/// How long to hold on to a contested core, about what a sleep and a wakeup cost.
const HOLD: Duration = Duration::from_micros(20);

#[derive(Clone, Copy)]
enum Core {
    Ours,
    /// With how many yields in a row have returned at once since.
    Shared {
        quick: u32,
    },
    Contested {
        until: Instant,
    },
}

thread_local! {
    static CORE: Cell<Core> = const { Cell::new(Core::Ours) };
    /// How many slices have been lost in a row, and when yielding could resume after the last.
    static LOST: Cell<Option<(u32, Instant)>> = const { Cell::new(None) };
}

/// The state of one wait.
#[derive(Debug)]
pub struct Pace {
    patience: Duration,
    polls: u32,
    since: Option<Instant>,
    returned: Option<Instant>,
    /// Whether another thread is known to need the core.
    wanted: bool,
}

/// What [`Pace::pause`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paused {
    /// It spun for some nanoseconds.
    Spun,
    /// It has spun for a while, and offered the core to other threads if they would give it back.
    Yielded,
    /// Nothing: it is time to sleep.
    Tired,
}

impl Pace {
    /// A wait that stays awake for `patience` at most.
    #[inline]
    pub fn new(patience: Duration) -> Self {
        Self { patience, polls: 0, since: None, returned: None, wanted: false }
    }

    /// Starts afresh, after useful work.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::new(self.patience);
    }

    /// Starts afresh after work that another thread is waiting for, which it lets run at once:
    /// by a yield on a shared core, and by sleeping at the next pause on a contested one.
    pub fn hand_over(&mut self) {
        self.reset();
        self.wanted = true;
        hand_over_core();
    }

    /// When it stopped spinning, if it has.
    #[inline]
    pub fn since(&self) -> Option<Instant> {
        self.since
    }

    /// When the last pause ended, if it was a yield.
    #[inline]
    pub fn returned(&self) -> Option<Instant> {
        self.returned
    }

    /// Passes a little time, after a poll that found nothing.
    #[inline]
    pub fn pause(&mut self) -> Paused {
        self.pause_knowing(|| None)
    }

    /// [`Pace::pause`], for a caller that may know whether the event needs another thread to run
    /// on this core. If not, a yield would only pass the core among those who wait for it too.
    #[inline]
    pub fn pause_knowing(&mut self, needed: impl FnOnce() -> Option<bool>) -> Paused {
        (self.polls, self.returned) = (self.polls + 1, None);
        let spins = match CORE.get() {
            Core::Ours => self.polls <= SPINS,
            Core::Shared { .. } => {
                self.since.is_none() && self.polls <= SHARED_SPINS && needed() == Some(false)
            }
            Core::Contested { .. } => {
                self.wanted |= needed() == Some(true);
                false
            }
        };
        if spins {
            std::hint::spin_loop();
            return Paused::Spun;
        }
        self.give_way()
    }

    fn give_way(&mut self) -> Paused {
        let (core, now) = (CORE.get(), Instant::now());
        let waited = now - *self.since.get_or_insert(now);
        let contested = matches!(core, Core::Contested { until } if now < until);
        if waited > self.patience || contested && (self.wanted || waited >= HOLD) {
            return Paused::Tired;
        } else if contested {
            return Paused::Yielded;
        }
        self.returned = Some(yield_and_learn(now));
        if !core_is_shared() {
            self.polls = SPINS / 2;
        }
        Paused::Yielded
    }
}

/// How many cores the machine has online, whichever this thread is bound to.
pub fn cores() -> usize {
    // SAFETY: it only reads a setting, though from a file, and so once.
    static CORES: LazyLock<i64> =
        LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) });
    (*CORES).try_into().unwrap_or(1)
}

/// Whether this thread has been taking turns on its core with others that wait.
#[inline]
pub fn core_is_shared() -> bool {
    matches!(CORE.get(), Core::Shared { .. })
}

/// On such a core, lets the others run.
pub fn hand_over_core() {
    if core_is_shared() {
        yield_and_learn(Instant::now());
    }
}

/// For a thread that knows that its lost slices kept nobody waiting. They are then no reason to stop
/// yielding, which is several times cheaper than a sleep and a wakeup.
#[inline]
pub fn excuse_lost_slices() {
    LOST.set(None);
}

/// Yields, notes what that shows about the core, and returns when it was back.
fn yield_and_learn(now: Instant) -> Instant {
    std::thread::yield_now();
    let back = Instant::now();
    learn(now, back);
    back
}

fn learn(left: Instant, back: Instant) {
    let away = back - left;
    CORE.set(match CORE.get() {
        _ if away >= SWITCHED => Core::Shared { quick: 0 },
        Core::Shared { quick } if quick < QUICK => Core::Shared { quick: quick + 1 },
        _ => Core::Ours,
    });
    if away > SLICE {
        let earlier = LOST.get().filter(|&(_, last)| left < last + GAP).map_or(0, |(lost, _)| lost);
        if earlier + 1 < STRIKES {
            LOST.set(Some((earlier + 1, back)));
        } else {
            LOST.set(Some((earlier, back + WARY)));
            CORE.set(Core::Contested { until: back + WARY });
        }
    }
}

/// Asks the kernel to give this thread short time slices, so that when it wakes it preempts
/// a computing thread at once. Its share of the core does not change. Linux heeds this from 6.12.
/// It does not suit a thread that takes turns with another by yielding: that needs equal slices.
pub fn prefer_prompt_wakeups() {
    let request = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `request`, for the size that it states. A refusal leaves
    // the thread as it was, which is slower and as correct.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const request, 0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Loses `count` slices from `now`, and says whether that ends the yielding.
    fn lose(now: &mut Instant, count: u32) -> bool {
        for _ in 0..count {
            learn(*now, *now + 2 * SLICE);
            *now += 2 * SLICE;
        }
        matches!(CORE.get(), Core::Contested { .. })
    }

    #[test]
    fn only_lost_slices_without_an_excuse_end_the_yielding() {
        let now = &mut Instant::now();
        assert!(!lose(now, STRIKES - 1));
        excuse_lost_slices();
        assert!(!lose(now, STRIKES - 1));
        assert!(lose(now, 1));
    }

    #[test]
    fn one_lost_slice_shows_that_a_rival_is_still_there() {
        let now = &mut Instant::now();
        assert!(lose(now, STRIKES));
        *now += WARY;
        assert!(lose(now, 1));
        *now += WARY + GAP;
        assert!(!lose(now, 1));
    }
}
