//! The one loop in which a thread waits. It serves the inbox meanwhile, and it always ends:
//! by its event, by the loss of a rank that it depends on, or by its deadline.

use std::time::{Duration, Instant};

use transom_core::wire::Fault;
use transom_core::{Loss, Rank};
use transom_shm::{
    Armed, Meeting, Pace, Paused, Posted, Subject, WaitKind, WaitNotice, Watchers, WindowId,
    core_is_shared,
};

use super::Runtime;
use crate::endpoint::{Endpoint, Outbound, StreamId, Ticket, Trouble};
use crate::{Error, ErrorKind, Result};

/// How long a wait stays awake with nothing happening.
const PATIENCE: Duration = Duration::from_millis(1);
/// How many times one look polls.
const POLLS: usize = 4;
/// How long waits outlast news of a loss, which can overtake the lost rank's last messages.
const GRACE: Duration = Duration::from_millis(50);
/// A sleep where no wakeup exists lasts a small part of the wait so far, within these bounds.
/// Each waking interrupts an agent that shares the core.
const NAPS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(1)];
/// How long a wait lasts before it is worth asking why.
pub(crate) const STALL: Duration = Duration::from_secs(1);

/// The terms of a wait.
#[derive(Clone, Copy)]
pub(crate) struct Wait<'a> {
    /// The ranks of the job without which the event may never come.
    needs: &'a [Rank],
    subject: Subject,
    watchers: Option<&'a Watchers>,
    /// Where to see who is still absent, if the event is a barrier within this node.
    meeting: Option<&'a Meeting>,
    deadline: Option<Instant>,
    naps: bool,
    stalls: bool,
    began: Option<Instant>,
}

impl<'a> Wait<'a> {
    /// A wait for something that comes through a ring.
    #[inline]
    pub fn on(kind: WaitKind, needs: &'a [Rank]) -> Self {
        let peer = if let [only] = needs { Some(*only) } else { None };
        let subject = Subject { kind, window: None, peer, barrier: None };
        Self {
            needs,
            subject,
            watchers: None,
            meeting: None,
            deadline: None,
            naps: false,
            stalls: false,
            began: None,
        }
    }

    #[inline]
    pub fn for_peer(self, peer: Rank) -> Self {
        Self { subject: Subject { peer: Some(peer), ..self.subject }, ..self }
    }

    #[inline]
    pub fn in_window(self, window: Option<WindowId>) -> Self {
        Self { subject: Subject { window, ..self.subject }, ..self }
    }

    #[inline]
    pub fn at_barrier(self, group: u64, number: u64) -> Self {
        Self {
            subject: Subject { barrier: Some((group, number)), peer: None, ..self.subject },
            ..self
        }
    }

    /// For something that these watchers are told of.
    pub fn watching(self, watchers: &'a Watchers) -> Self {
        Self { watchers: Some(watchers), ..self }
    }

    /// For a barrier that needs nobody but the ranks of `meeting`, if that is given.
    #[inline]
    pub fn among(self, meeting: Option<&'a Meeting>) -> Self {
        Self { meeting, ..self }
    }

    /// For something that wakes nobody.
    pub fn napping(self) -> Self {
        Self { naps: true, ..self }
    }

    /// Times out as well after [`STALL`] asleep. It goes on from a wait that `began` earlier.
    pub fn or_stalled(self, began: Option<Instant>) -> Self {
        Self { stalls: true, began, ..self }
    }

    fn needs_this_core(&self) -> Option<bool> {
        let barrier = self.meeting.zip(self.subject.barrier);
        barrier.map(|(meeting, (_, number))| meeting.lacks_one_from_here(number))
    }

    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }
}

/// A wait in progress.
struct Waiting<'a> {
    terms: Wait<'a>,
    pace: Pace,
    looks: u32,
    yields: u32,
    /// Present if the next look is the last before a sleep.
    armed: Option<Armed>,
    /// Present from the first sleep on.
    notice: Option<Option<Posted>>,
}

impl<'a> Waiting<'a> {
    #[inline]
    fn new(terms: Wait<'a>) -> Self {
        Self { terms, pace: Pace::new(PATIENCE), looks: 0, yields: 0, armed: None, notice: None }
    }

    /// How long it has lasted. The end of a yield just now saves a look at the clock.
    #[inline]
    fn time(&self) -> Duration {
        let now = || self.pace.returned().unwrap_or_else(Instant::now);
        self.terms.began.map_or(Duration::ZERO, |began| now() - began)
    }
}

impl Runtime {
    /// Waits until `ready` has a value.
    #[inline]
    pub fn wait<T>(
        &self,
        terms: Wait<'_>,
        mut ready: impl FnMut(&mut Endpoint) -> Option<T>,
    ) -> Result<T> {
        // On a shared core, every poll delays a rank that has work, and a target is slow to look.
        let (mut waiting, shared) = (Waiting::new(terms), core_is_shared());
        let patience = if shared { 16 } else { 4 };
        loop {
            let (mut endpoint, mut worked) = (self.endpoint.lock(), false);
            for _ in 0..if shared { 1 } else { POLLS } {
                worked |= endpoint.poll();
                if let Some(value) = ready(&mut endpoint) {
                    let time = waiting.time();
                    endpoint.outbound.log.waited(terms.subject.kind, time);
                    endpoint.attended = false;
                    return Ok(value);
                }
            }
            endpoint.attended = true;
            if !worked && (waiting.armed.is_some() || waiting.yields % patience == patience - 1) {
                endpoint.outbound.nudge(waiting.armed.is_some());
                waiting.yields = waiting.yields.wrapping_add(1);
            }
            drop(endpoint);
            self.pass_time(&mut waiting, worked)
                .inspect_err(|_| self.endpoint.lock().attended = false)?;
        }
    }

    /// What a wait does between two looks.
    #[inline(never)]
    fn pass_time(&self, waiting: &mut Waiting<'_>, worked: bool) -> Result<()> {
        let Waiting { terms, pace, looks, yields, armed, notice } = waiting;
        let (limit, bell) = (self.time_left(terms)?, self.board.bell(self.party));
        *looks = looks.wrapping_add(1);
        match armed.take() {
            _ if worked => pace.reset(),
            Some(armed) => {
                let time = terms.began.map_or(Duration::ZERO, |began| began.elapsed());
                notice.get_or_insert_with(|| {
                    self.notices.post_wait(WaitNotice { subject: terms.subject, time })
                });
                let naps = terms.naps || self.idle_hook.get().is_some();
                let nap = naps.then(|| (time / 8).clamp(NAPS[0], NAPS[1]));
                bell.sleep(armed, limit.into_iter().chain(nap).min());
            }
            None => match pace.pause_knowing(|| terms.needs_this_core()) {
                Paused::Spun => {}
                Paused::Yielded => *yields = yields.wrapping_add(1),
                Paused::Tired => {
                    if std::mem::take(&mut terms.stalls) {
                        let stalled = Instant::now() + STALL;
                        terms.deadline = Some(terms.deadline.unwrap_or(stalled).min(stalled));
                    }
                    *armed = Some(bell.arm());
                    terms.watchers.inspect(|watchers| watchers.add(self.party));
                }
            },
        }
        // The clock is too slow for the shortest waits, and the hook for all but long ones.
        if terms.began.is_none() && (pace.since().is_some() || *looks == 16) {
            terms.began = pace.since().or_else(|| Some(Instant::now()));
        }
        if armed.is_some() || *looks % 32 == 0 {
            self.idle_hook.get().inspect(|hook| hook());
        }
        Ok(())
    }

    /// Takes replies and serves batches, unless another thread is doing so.
    #[inline]
    pub fn progress(&self) {
        if let Some(mut endpoint) = self.endpoint.try_lock() {
            endpoint.poll();
        }
    }

    /// How long the wait may sleep, or why it must end.
    #[inline]
    fn time_left(&self, terms: &Wait<'_>) -> Result<Option<Duration>> {
        if self.board.losses() == 0 && terms.deadline.is_none() {
            return Ok(None);
        }
        let now = Instant::now();
        if let Err(lost) = self.check_alive(terms.needs) {
            let (mut noticed, losses) = (self.noticed.lock(), self.board.losses());
            if noticed.0 < losses && now > noticed.1 + 2 * GRACE || noticed.0 == 0 {
                *noticed = (losses, now);
            }
            return (noticed.1 + GRACE).checked_duration_since(now).map(Some).ok_or(lost);
        }
        let left = terms.deadline.map(|deadline| deadline.checked_duration_since(now));
        left.map(|left| left.ok_or(ErrorKind::TimedOut.into())).transpose()
    }

    /// Fails if this rank, or any of these ranks of the job, is lost.
    #[inline]
    pub fn check_alive(&self, ranks: &[Rank]) -> Result<()> {
        if self.board.losses() == 0 { Ok(()) } else { self.name_loss(ranks) }
    }

    #[cold]
    fn name_loss(&self, ranks: &[Rank]) -> Result<()> {
        if self.board.loss(self.rank).is_some() {
            return Err(ErrorKind::AgentLost.into());
        }
        let lost = ranks.iter().find_map(|&rank| Some((rank, self.board.loss(rank)?)));
        lost.map_or(Ok(()), |(rank, loss)| Err(ErrorKind::PeerLost { rank, loss }.into()))
    }

    /// Runs `send` once the stream can take another batch. Any of `needs` may hold it up.
    #[inline(always)]
    pub fn when_ready<T>(
        &self,
        stream: StreamId,
        needs: &[Rank],
        send: impl FnOnce(&mut Endpoint) -> T,
    ) -> Result<T> {
        let mut endpoint = self.endpoint.lock();
        if !endpoint.outbound.is_ready(stream) {
            drop(endpoint);
            self.wait_until_ready(stream, needs)?;
            endpoint = self.endpoint.lock();
        }
        Ok(send(&mut endpoint))
    }

    #[inline(never)]
    fn wait_until_ready(&self, stream: StreamId, needs: &[Rank]) -> Result<()> {
        self.wait(Wait::on(WaitKind::Backpressure, needs), |endpoint| {
            endpoint.outbound.is_ready(stream).then_some(())
        })
    }

    /// Waits for the work that `start` makes a ticket for, and returns the target's refusal,
    /// if any. After a loss, nothing on the stream touches the caller's buffers any more.
    #[inline]
    pub fn complete(
        &self,
        stream: StreamId,
        terms: Wait<'_>,
        start: impl FnOnce(&mut Outbound) -> Ticket,
    ) -> Result<Option<Fault>> {
        let mut endpoint = self.endpoint.lock();
        let ticket = start(&mut endpoint.outbound);
        endpoint.outbound.hasten(stream, &ticket);
        let outcome = |endpoint: &mut Endpoint| endpoint.outbound.stream(stream).outcome(&ticket);
        let early = outcome(&mut endpoint);
        drop(endpoint);
        match early.map_or_else(|| self.wait(terms, outcome), Ok) {
            Ok(Ok(())) => Ok(None),
            Ok(Err(Trouble::Refused(fault))) => Ok(Some(fault)),
            Ok(Err(Trouble::LinkFailed)) => {
                let rank = self.endpoint.lock().outbound.stream(stream).target();
                Err(self.abandon(stream, self.lose_link_to(rank)))
            }
            Err(error) if error.is_timeout() => Err(error),
            Err(error) => Err(self.abandon(stream, error)),
        }
    }

    /// The loss of a rank whose link has failed. The agents usually say why in a moment. If not,
    /// it goes on the board all the same, where every call that fails for a loss must find it.
    #[cold]
    fn lose_link_to(&self, rank: Rank) -> Error {
        let terms = Wait::on(WaitKind::Flush, std::slice::from_ref(&rank));
        let _ = self.wait(terms.until(Some(Instant::now() + GRACE)), |_| self.board.loss(rank));
        self.board.mark_lost(rank, Loss::LinkLost);
        ErrorKind::PeerLost { rank, loss: self.board.loss(rank).unwrap_or(Loss::LinkLost) }.into()
    }

    /// Takes all of the caller's buffers back from a stream that `error` has ended.
    #[cold]
    pub fn abandon(&self, stream: StreamId, error: Error) -> Error {
        self.reclaim(stream, None, u64::MAX);
        error
    }

    /// Cancels a fetch, or all, and waits until no device uses the caller's memory for the
    /// stream's first `transfers`. The agent ends each transfer, even on a link that has failed.
    pub fn reclaim(&self, stream: StreamId, fetch: Option<u64>, transfers: u64) {
        // Fails only if the agent is gone, and its devices with it.
        let _ = self.wait(Wait::on(WaitKind::Flush, &[]), |endpoint| {
            let stream = endpoint.outbound.stream(stream);
            stream.cancel(fetch);
            (!stream.lends_memory(transfers)).then_some(())
        });
    }
}
