//! Serves batches from other nodes: passes their gates, then applies them or forwards them.
//!
//! The engine never waits. A batch that cannot go ahead is parked, with the rest of its stream
//! behind it, and tried again at every step.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use transom_core::Rank;
use transom_core::wire::{self, BindWindow, Fault, FaultCode, Gate, Header, MAILBOX, Malformed};
use transom_shm::{Applied, Board, Claim, Control, Exposure, LockMode, Memory, Segment};

use super::client::Client;
use super::link::Outgoing;
use super::segments::Segments;

/// The most windows that a job's ranks may have on one node.
const MAX_WINDOWS: usize = 1 << 22;

/// How long a lock-all epoch lets queued writers go first. It holds other locks, which those
/// writers may be waiting for at some remove, so waiting for ever could deadlock.
const COURTESY: Duration = Duration::from_millis(100);

/// How soon to try the accumulate lock again. Its release wakes nobody, to keep it cheap.
const RETRY: Duration = Duration::from_micros(200);

/// How long a reply that nobody waits for may wait for other traffic on its link.
const RIDE: Duration = Duration::from_micros(40);

struct Window {
    control: Control,
    /// The memory and what keeps it mapped, unless only the owner can reach it.
    mapped: Option<(Exposure, Arc<Segment>)>,
    /// Origins that waited for a post that will never come.
    shut_out: FxHashSet<Rank>,
}

/// How far the first batch of a stream has come.
#[derive(Default)]
struct Progress {
    claim: Claim,
    since: Option<Duration>,
    admitted: bool,
}

struct Parked {
    progress: Progress,
    batches: VecDeque<Vec<u8>>,
}

/// A stream's target, window and origin.
type StreamKey = (Rank, u32, Rank);

/// What serving one batch touches.
pub(super) struct Context<'a> {
    pub board: &'a Board,
    /// The target, unless it is lost.
    pub owner: Option<&'a mut Client>,
    /// The way back to the origin.
    pub back: &'a mut Outgoing,
    pub now: Duration,
}

#[derive(Default)]
pub(super) struct Targets {
    windows: FxHashMap<(Rank, u32), Window>,
    parked: FxHashMap<StreamKey, Parked>,
    parked_bytes: usize,
    /// The sum of the windows' [`Window::heap_bytes`].
    window_bytes: usize,
}

impl Targets {
    pub fn bind(
        &mut self,
        owner: Rank,
        bind: BindWindow,
        segments: &Segments,
    ) -> Result<(), Malformed> {
        const OUTSIDE: Malformed = Malformed("a window outside its segment");
        if self.windows.len() >= MAX_WINDOWS {
            return Err(Malformed("more windows than a node may have"));
        }
        let segment = segments.memory(bind.control.segment)?;
        let control = Control::at(&segment, bind.control.offset as usize, bind.members as usize);
        let control = control.ok_or(OUTSIDE)?;
        let mut mapped = None;
        if bind.mapped != 0 {
            let (segment, len) = (segments.memory(bind.memory.segment)?, bind.len as usize);
            let base = segment.range(bind.memory.offset as usize, len).ok_or(OUTSIDE)?;
            // SAFETY: the range is inside `segment`, which is stored beside the exposure.
            let exposure = unsafe { Exposure::new(control.clone(), Memory::Range { base, len }) };
            mapped = Some((exposure, segment));
        }
        let window = Window { control, mapped, shut_out: FxHashSet::default() };
        self.unbind(owner, bind.window);
        self.window_bytes += window.heap_bytes();
        self.windows.insert((owner, bind.window), window);
        Ok(())
    }

    pub fn unbind(&mut self, owner: Rank, window: u32) {
        self.window_bytes -= self.windows.remove(&(owner, window)).map_or(0, |w| w.heap_bytes());
    }

    /// Closes every window of a rank that is lost.
    pub fn forget(&mut self, rank: Rank) {
        let closed = self.windows.extract_if(|&(owner, _), _| owner == rank);
        self.window_bytes -= closed.map(|(_, window)| window.heap_bytes()).sum::<usize>();
    }

    /// About how much memory the windows and the parked batches take.
    pub fn heap_bytes(&self) -> usize {
        self.window_bytes + self.parked_bytes
    }

    pub fn parked_bytes(&self) -> usize {
        self.parked_bytes
    }

    /// The streams that are parked.
    pub fn parked(&self) -> Vec<StreamKey> {
        self.parked.keys().copied().collect()
    }

    pub fn receive(&mut self, batch: &[u8], mut context: Context<'_>) -> Result<(), Malformed> {
        let header: Header = wire::take(&mut &*batch)?;
        let key = (header.target, header.window, header.origin);
        if let Some(parked) = self.parked.get_mut(&key) {
            parked.batches.push_back(batch.to_vec());
        } else {
            let (window, mut progress) =
                (self.windows.get_mut(&(key.0, key.1)), Progress::default());
            if serve_counted(window, &mut self.window_bytes, batch, &mut progress, &mut context)? {
                return Ok(());
            }
            self.parked.insert(key, Parked { progress, batches: [batch.to_vec()].into() });
        }
        self.parked_bytes += batch.len();
        Ok(())
    }

    /// Serves what it can of a parked stream, or drops it if there is no `context` because the
    /// origin is out of reach. Returns whether anything moved.
    pub fn retry(
        &mut self,
        key: StreamKey,
        mut context: Option<Context<'_>>,
    ) -> Result<bool, Malformed> {
        let Some(Parked { progress, batches }) = self.parked.get_mut(&key) else {
            return Ok(false);
        };
        let before = batches.len();
        while let Some(batch) = batches.front() {
            let window = self.windows.get_mut(&(key.0, key.1));
            if let Some(context) = &mut context
                && !serve_counted(window, &mut self.window_bytes, batch, progress, context)?
            {
                return Ok(batches.len() < before);
            }
            self.parked_bytes -= batch.len();
            batches.pop_front();
            *progress = Progress::default();
        }
        self.parked.remove(&key);
        Ok(true)
    }

    /// Asks to be woken when a gate may have opened. Returns how soon to look regardless.
    pub fn watch(&self, board: &Board) -> Option<Duration> {
        let waits = self.parked.iter().filter_map(|(key, Parked { progress, .. })| {
            self.windows.get(&(key.0, key.1))?.control.watchers().add(board.agent());
            let courteous = progress.since.is_some() && progress.claim == Claim::New;
            progress.admitted.then_some(RETRY).or(courteous.then_some(COURTESY / 4))
        });
        waits.min()
    }
}

impl Window {
    fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.mapped.as_ref().map_or(0, |(exposure, _)| exposure.heap_bytes())
    }

    /// Tries the gate of a batch, and returns whether it is through.
    fn admit(
        &mut self,
        header: &Header,
        progress: &mut Progress,
        context: &Context<'_>,
    ) -> Result<bool, Malformed> {
        let Self { control, shut_out, .. } = self;
        let (lock, claim) = (control.lock(), &mut progress.claim);
        let gate = Gate::parse(header.gate)?;
        let admitted = match gate {
            Gate::Open => return Ok(true),
            _ if !control.admits(header.member) => {
                return Err(Malformed("a rank outside the window's group"));
            }
            Gate::Shared | Gate::Exclusive => {
                lock.advance(LockMode::of(gate), header.origin, claim)
            }
            Gate::SharedLate
                if context.now < *progress.since.get_or_insert(context.now) + COURTESY =>
            {
                lock.try_lock(LockMode::Shared, header.origin)
            }
            Gate::SharedLate => lock.overtake(claim),
            Gate::OddPost | Gate::EvenPost => {
                let posted = control.has_posted(header.member, gate == Gate::OddPost);
                if posted == Some(false) {
                    shut_out.insert(header.origin);
                }
                return Ok(posted.is_some());
            }
        };
        if admitted {
            control.note_grant(LockMode::of(gate), header.member);
        }
        if admitted && matches!(claim, Claim::Queued(_)) {
            context.board.notify(control.watchers());
        }
        Ok(admitted)
    }
}

/// [`serve`], and brings `total` up to date with what the window keeps.
fn serve_counted(
    mut window: Option<&mut Window>,
    total: &mut usize,
    batch: &[u8],
    progress: &mut Progress,
    context: &mut Context<'_>,
) -> Result<bool, Malformed> {
    *total -= window.as_deref().map_or(0, Window::heap_bytes);
    let served = serve(window.as_deref_mut(), batch, progress, context);
    *total += window.as_deref().map_or(0, Window::heap_bytes);
    served
}

/// Returns whether the batch has been dealt with.
fn serve(
    mut window: Option<&mut Window>,
    batch: &[u8],
    progress: &mut Progress,
    context: &mut Context<'_>,
) -> Result<bool, Malformed> {
    let mut records = batch;
    let header: Header = wire::take(&mut records)?;
    if let Some(window) = &mut window {
        progress.admitted = progress.admitted || window.admit(&header, progress, context)?;
        if !progress.admitted {
            return Ok(false);
        }
    }
    // The origin of a batch for a lost rank learns of the loss from its own agent.
    let Some(owner) = &mut context.owner else { return Ok(true) };
    let room = header.reply_room()?;
    let reply = match window.filter(|window| !window.shut_out.contains(&header.origin)) {
        Some(Window { mapped: Some((exposure, _)), .. }) => {
            match exposure.apply(context.board, header, records, context.back.reserve(room))? {
                Applied::Reply(len) => len,
                Applied::Busy(Some(rank)) if context.board.loss(rank).is_some() => {
                    let fault = Fault { rank, ..Fault::new(FaultCode::Lost, 0, 0) };
                    header.answer(context.back.reserve(room), 0, Some(fault))
                }
                Applied::Busy(_) => return Ok(false),
            }
        }
        None if header.window != MAILBOX => {
            header.answer(context.back.reserve(room), 0, Some(Fault::freed()))
        }
        _ => {
            owner.forward(batch, context.now);
            return Ok(true);
        }
    };
    let unhurried = header.flags & Header::UNHURRIED != 0;
    context.back.commit(reply, if unhurried { context.now + RIDE } else { Duration::ZERO });
    Ok(true)
}
