//! Decides how a thread passes the time until an event: spinning, yielding or asleep.
//!
//! The best choice depends on who else wants the core, which a yield reveals. If it returns
//! at once, nobody does, and spinning sees the event soonest. If it takes microseconds, the
//! core is shared with others who wait (a rank and its agent, or more ranks than cores) and
//! spinning only delays them. If it takes a whole time slice, someone is computing; then only
//! a sleeper gets the core back promptly, because the kernel lets a woken thread preempt.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Polls before the first yield, when the core seems to be ours alone.
const SPINS: u32 = 40;
/// A yield that takes longer than this ran another thread.
const SWITCHED: Duration = Duration::from_nanos(1200);
/// A yield that takes longer than this ran a thread that does not yield back.
const SLICE: Duration = Duration::from_micros(900);
/// How long to avoid yielding after that. Each new attempt may cost a slice.
const WARY: Duration = Duration::from_millis(50);
/// How long to hold on to a contested core, about what a sleep and a wakeup cost.
const HOLD: Duration = Duration::from_micros(20);

#[derive(Clone, Copy)]
enum Core {
    Ours,
    Shared,
    /// A yield lost a slice, which happens now and then anywhere.
    Suspect,
    Contested {
        until: Instant,
    },
}

thread_local! {
    static CORE: Cell<Core> = const { Cell::new(Core::Ours) };
}

/// The state of one wait.
#[derive(Debug)]
pub struct Pace {
    patience: Duration,
    polls: u32,
    since: Option<Instant>,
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
        Self { patience, polls: 0, since: None }
    }

    /// Starts afresh, after useful work.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::new(self.patience);
    }

    /// When it stopped spinning, if it has.
    #[inline]
    pub fn since(&self) -> Option<Instant> {
        self.since
    }

    /// Passes a little time, after a poll that found nothing.
    #[inline]
    pub fn pause(&mut self) -> Paused {
        self.polls += 1;
        if self.polls <= SPINS && matches!(CORE.get(), Core::Ours) {
            std::hint::spin_loop();
            return Paused::Spun;
        }
        self.give_way()
    }

    fn give_way(&mut self) -> Paused {
        let (core, now) = (CORE.get(), Instant::now());
        let waited = now - *self.since.get_or_insert(now);
        let contested = matches!(core, Core::Contested { until } if now < until);
        if waited > if contested { self.patience.min(HOLD) } else { self.patience } {
            return Paused::Tired;
        } else if contested {
            return Paused::Yielded;
        }
        std::thread::yield_now();
        let away = now.elapsed();
        CORE.set(match core {
            _ if away < SWITCHED => Core::Ours,
            _ if away < SLICE => Core::Shared,
            Core::Ours | Core::Shared => Core::Suspect,
            Core::Suspect | Core::Contested { .. } => Core::Contested { until: now + WARY },
        });
        if away < SWITCHED {
            self.polls = SPINS / 2;
        }
        Paused::Yielded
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
