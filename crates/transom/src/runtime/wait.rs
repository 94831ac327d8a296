//! The one loop in which a thread waits. It serves the inbox meanwhile, and it always ends:
//! by its event, by the loss of a rank that it depends on, or by its deadline.

use std::time::{Duration, Instant};

use transom_core::wire::Fault;
use transom_core::{Loss, Rank};
use transom_shm::{Pace, Paused, Watchers};

use super::Runtime;
use crate::endpoint::{Endpoint, Outbound, StreamId, Ticket, Trouble};
use crate::{Error, ErrorKind, Result};

/// How long a wait stays awake with nothing happening.
const PATIENCE: Duration = Duration::from_millis(1);
/// How long waits outlast news of a loss, which can overtake the lost rank's last messages.
const GRACE: Duration = Duration::from_millis(50);
/// The longest sleep where no wakeup exists.
const NAP: Duration = Duration::from_micros(200);
/// How long a wait lasts before it is worth asking why.
const STALL: Duration = Duration::from_secs(1);

/// The terms of a wait.
#[derive(Clone, Copy)]
pub(crate) struct Wait<'a> {
    /// The ranks of the job without which the event may never come.
    needs: &'a [Rank],
    watchers: Option<&'a Watchers>,
    deadline: Option<Instant>,
    naps: bool,
    stalls: bool,
}

impl<'a> Wait<'a> {
    /// A wait for something that comes through a ring.
    pub fn on(needs: &'a [Rank]) -> Self {
        Self { needs, watchers: None, deadline: None, naps: false, stalls: false }
    }

    /// For something that these watchers are told of.
    pub fn watching(self, watchers: &'a Watchers) -> Self {
        Self { watchers: Some(watchers), ..self }
    }

    /// For something that wakes nobody.
    pub fn napping(self) -> Self {
        Self { naps: true, ..self }
    }

    /// Times out as well after [`STALL`] asleep.
    pub fn or_stalled(self) -> Self {
        Self { stalls: true, ..self }
    }

    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }
}

impl Runtime {
    /// Waits until `ready` has a value.
    #[inline]
    pub fn wait<T>(
        &self,
        mut terms: Wait<'_>,
        mut ready: impl FnMut(&mut Endpoint) -> Option<T>,
    ) -> Result<T> {
        let (mut pace, mut yields, mut armed) = (Pace::new(PATIENCE), 0u32, None);
        loop {
            let mut endpoint = self.endpoint.lock();
            let worked = endpoint.poll();
            if let Some(value) = ready(&mut endpoint) {
                return Ok(value);
            }
            endpoint.attended = true;
            if !worked && (armed.is_some() || yields % 4 == 3) {
                endpoint.outbound.nudge(armed.is_some());
                yields += 1;
            }
            drop(endpoint);
            let limit = self.time_left(&terms)?;
            let bell = self.board.bell(self.party);
            match armed.take() {
                _ if worked => pace.reset(),
                Some(armed) => {
                    let naps = terms.naps || self.idle_hook.get().is_some();
                    bell.sleep(armed, limit.into_iter().chain(naps.then_some(NAP)).min());
                }
                None => match pace.pause() {
                    Paused::Spun => {}
                    paused => {
                        self.idle_hook.get().inspect(|hook| hook());
                        yields += 1;
                        if paused == Paused::Tired {
                            if std::mem::take(&mut terms.stalls) {
                                let stalled = Instant::now() + STALL;
                                terms.deadline =
                                    Some(terms.deadline.unwrap_or(stalled).min(stalled));
                            }
                            armed = Some(bell.arm());
                            terms.watchers.inspect(|watchers| watchers.add(self.party));
                        }
                    }
                },
            }
        }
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
        self.wait(Wait::on(needs), |endpoint| endpoint.outbound.is_ready(stream).then_some(()))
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
                let loss = self.board.loss(rank).unwrap_or(Loss::LinkLost);
                Err(self.abandon(stream, ErrorKind::PeerLost { rank, loss }.into()))
            }
            Err(error) if error.is_timeout() => Err(error),
            Err(error) => Err(self.abandon(stream, error)),
        }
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
        let _ = self.wait(Wait::on(&[]), |endpoint| {
            let stream = endpoint.outbound.stream(stream);
            stream.cancel(fetch);
            (!stream.lends_memory(transfers)).then_some(())
        });
    }
}
