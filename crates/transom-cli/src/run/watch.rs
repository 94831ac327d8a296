//! Waits for a job's ranks, passes signals on to them, and ends them when one fails.

use std::future::poll_fn;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::task::Poll;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep_until};
use transom_core::Rank;

use super::child::Child;

const FORWARDED: [Signal; 7] = [
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::TSTP,
    Signal::CONT,
];

pub struct Watch {
    /// By rank, until each ends.
    ranks: Vec<Option<Child>>,
    signals: Vec<(Signal, unix::Signal)>,
}

impl Watch {
    /// Catches signals from now on.
    pub fn new() -> io::Result<Self> {
        let catch = |signal: Signal| Ok((signal, unix::signal(SignalKind::from(signal.as_raw()))?));
        let hangup = (!ignores_hangups()).then_some(Signal::HUP);
        let signals = FORWARDED.into_iter().chain(hangup).chain([Signal::CHILD]).map(catch);
        Ok(Self { ranks: Vec::new(), signals: signals.collect::<io::Result<_>>()? })
    }

    pub fn add(&mut self, next_rank: Child) {
        self.ranks.push(Some(next_rank));
    }

    /// Returns the status of the first rank to fail. After `grace` the others are asked to
    /// end, and after as long again they are killed.
    ///
    /// A rank can notice another's loss and exit before that one has finished exiting, so
    /// `exited`, which is told of each exit, says which rank the job lost first.
    pub async fn until_done(
        mut self,
        grace: Option<Duration>,
        exited: impl Fn(Rank) -> Option<Rank>,
    ) -> anyhow::Result<ExitCode> {
        let (mut failures, mut first_lost) = (Vec::new(), None);
        let (mut deadline, mut next_signal) = (None, Signal::TERM);
        while self.ranks.iter().any(Option::is_some) {
            let overdue = async {
                sleep_until(deadline?).await;
                Some(())
            };
            let signal = tokio::select! {
                signal = self.caught() => signal,
                Some(()) = overdue => {
                    deadline = grace.map(|grace| Instant::now() + grace);
                    std::mem::replace(&mut next_signal, Signal::KILL)
                }
            };
            if signal != Signal::CHILD {
                self.ranks.iter_mut().flatten().for_each(|rank| rank.signal(signal));
            }
            if signal == Signal::TSTP {
                kill_process(getpid(), Signal::STOP)?;
            }
            for (rank, slot) in (0..).map(Rank).zip(&mut self.ranks) {
                let Some(status) = slot.as_mut().map(Child::status).transpose()?.flatten() else {
                    continue;
                };
                *slot = None;
                first_lost = first_lost.or(exited(rank));
                // A rank that the launcher has ended did not fail by itself.
                if !status.success() && next_signal == Signal::TERM {
                    failures.push((rank, status));
                    deadline = deadline.or(grace.map(|grace| Instant::now() + grace));
                }
            }
        }
        let first = failures.iter().find(|(rank, _)| Some(*rank) == first_lost);
        let Some((rank, status)) = first.or(failures.first()) else { return Ok(ExitCode::SUCCESS) };
        eprintln!("transom: rank {rank} failed with {status}");
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
    }

    async fn caught(&mut self) -> Signal {
        poll_fn(|context| {
            let mut all = self.signals.iter_mut();
            let caught =
                all.find_map(|(name, at)| at.poll_recv(context).is_ready().then_some(*name));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Whether the launcher runs under `nohup`, which its ranks must then inherit.
fn ignores_hangups() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
