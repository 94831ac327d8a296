//! Applies batches to one rank's part of a window, in the agent and in the owner alike.
//!
//! Nothing in a batch is trusted. An access that leaves the exposed memory is refused whole,
//! even when it comes in pieces, and reported in the reply.

use rustc_hash::FxHashMap;
use transom_core::wire::{self, Code, Fault, FaultCode, Gate, Header, Malformed, Record, Records};
use transom_core::wire::{MAX_PLAN_BYTES, MAX_PLANS, Shape};
use transom_core::{Layout, Op, Plan, Rank, Regions, Scalar};

use crate::kernel::{self, Side};
use crate::{Board, Control, LockMode, SIGNALS};

/// The bytes that origins may touch.
#[derive(Debug)]
pub enum Memory {
    /// `len` bytes from `base`.
    Range {
        /// The first byte.
        base: *mut u8,
        /// How many.
        len: usize,
    },
    /// Whatever is attached, by address.
    Attached(Regions),
}

// SAFETY: the memory is shared with other processes already; the thread makes no difference.
unsafe impl Send for Memory {}

impl Memory {
    /// The address of `offset`, if it is safe to touch `len` packed bytes of `layout` from
    /// `skip` there. The first piece of an access answers for all of it.
    #[inline(always)]
    fn locate(
        &self,
        offset: u64,
        layout: Layout<'_>,
        skip: usize,
        len: usize,
    ) -> Result<*mut u8, Fault> {
        let outside = |offset, len| Fault::new(FaultCode::Range, offset, len);
        match self {
            Self::Range { base, len: exposed } => {
                let (at, span) = (i128::from(offset), layout.span());
                if at + (span.start as i128) < 0 || at + span.end as i128 > *exposed as i128 {
                    return Err(outside(offset.wrapping_add_signed(span.start as i64), span.len()));
                }
                Ok(base.wrapping_add(offset as usize))
            }
            Self::Attached(regions) => {
                let len = if skip == 0 { layout.size() } else { len };
                match regions.first_gap(offset, layout, skip, len) {
                    Some((offset, len)) => Err(outside(offset, len)),
                    None => Ok(std::ptr::with_exposed_provenance_mut(offset as usize)),
                }
            }
        }
    }
}

/// What a target remembers of one stream.
#[derive(Debug, Default)]
struct Stream {
    plans: Vec<Plan>,
    plan_bytes: usize,
    /// The start of a plan that is still arriving.
    partial: Vec<u8>,
    /// Whether the latest access was refused.
    refused: bool,
}

impl Stream {
    /// A decoded plan takes about twice its encoded size.
    fn heap_bytes(&self) -> usize {
        2 * self.plan_bytes + self.plans.len() * size_of::<Plan>()
    }

    fn define(&mut self, piece: &[u8], more: u64) -> Result<(), Malformed> {
        self.plan_bytes += piece.len();
        if self.plans.len() == MAX_PLANS || self.plan_bytes > MAX_PLAN_BYTES {
            return Err(Malformed("more datatypes than a stream may keep"));
        }
        self.partial.extend_from_slice(piece);
        if more == 0 {
            let plan = Plan::decode(&std::mem::take(&mut self.partial));
            self.plans.push(plan.map_err(|_| Malformed("an invalid datatype"))?);
        }
        Ok(())
    }

    fn layout(&self, shape: Shape, len: usize) -> Result<Layout<'_>, Malformed> {
        let count = shape.count as usize;
        let layout = match shape.plan {
            Shape::BYTES => isize::try_from(count).ok().map(|_| Layout::bytes(count)),
            plan => self.plans.get(plan as usize).and_then(|plan| Layout::repeat(plan, count).ok()),
        };
        layout
            .filter(|layout| (shape.skip as usize).saturating_add(len) <= layout.size())
            .ok_or(Malformed("a piece outside its datatype"))
    }
}

/// One rank's part of a window, as the one who applies batches to it sees it.
#[derive(Debug)]
pub struct Exposure {
    control: Control,
    memory: Memory,
    streams: FxHashMap<Rank, Stream>,
    /// The sum of the streams' [`Stream::heap_bytes`].
    plan_bytes: usize,
}

/// The outcome of [`Exposure::apply`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// The reply has this many bytes.
    Reply(usize),
    /// Nothing was done, because the accumulate lock was held: by this rank, if it still is.
    Busy(Option<Rank>),
}

impl Exposure {
    /// Exposes `memory`.
    ///
    /// # Safety
    ///
    /// While the exposure lives, the memory, and any attached later, must be valid for reads
    /// and writes of arbitrary bytes.
    pub unsafe fn new(control: Control, memory: Memory) -> Self {
        Self { control, memory, streams: FxHashMap::default(), plan_bytes: 0 }
    }

    /// The part's control block.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// About how much memory it keeps for origins.
    pub fn heap_bytes(&self) -> usize {
        self.streams.len() * size_of::<Stream>() + self.plan_bytes
    }

    /// The attached memory of a dynamic window.
    ///
    /// # Safety
    ///
    /// Whatever is added must meet the terms of [`Exposure::new`] until it is removed.
    pub unsafe fn regions(&mut self) -> Option<&mut Regions> {
        match &mut self.memory {
            Memory::Attached(regions) => Some(regions),
            Memory::Range { .. } => None,
        }
    }

    /// Applies the records of a batch whose gate has been passed, and writes the reply into
    /// `room`, which has [`Header::reply_room`] bytes.
    pub fn apply(
        &mut self,
        board: &Board,
        header: Header,
        records: &[u8],
        room: &mut [u8],
    ) -> Result<Applied, Malformed> {
        let Self { control, memory, streams, plan_bytes } = self;
        let atomic = header.flags & Header::ATOMIC != 0;
        let _lock = match atomic.then(|| control.accumulate().try_lock(header.target, false)) {
            Some(None) => return Ok(Applied::Busy(control.accumulate().holder())),
            lock => lock,
        };
        let stream = streams.entry(header.origin).or_default();
        let mut fetched = &mut room[size_of::<Header>()..][..header.fetched as usize];
        let (mut records, mut fault) = (Records(records), None);
        while let Some((code, record, shape, payload)) = records.read()? {
            let refusal = if code == Code::Put || code == Code::Get || (atomic && code.is_atomic())
            {
                let reply = fetched.split_off_mut(..record.reply(code));
                let reply = reply.ok_or(Malformed("a batch that understates its reply"))?;
                let refusal = access(memory, stream, code, record, shape, payload, reply)?;
                if refusal.is_none() && records.next_like(record).is_some() {
                    repeat(memory, code, record, &mut records)?;
                }
                refusal
            } else {
                *plan_bytes -= stream.heap_bytes();
                let refusal = synchronise(control, stream, header.member, code, record, payload);
                *plan_bytes += stream.heap_bytes();
                board.notify(control.watchers());
                refusal?
            };
            if refusal.is_some() && fault.is_none() {
                fault = refusal;
            }
        }
        if !fetched.is_empty() {
            return Err(Malformed("a batch that overstates its reply"));
        }
        Ok(Applied::Reply(header.answer(room, header.fetched as usize, fault)))
    }
}

/// Carries out one record that touches memory.
#[inline(always)]
fn access(
    memory: &Memory,
    stream: &mut Stream,
    code: Code,
    record: Record,
    shape: Option<Shape>,
    payload: &[u8],
    mut reply: &mut [u8],
) -> Result<Option<Fault>, Malformed> {
    let len = record.len as usize;
    let (layout, skip) = match shape {
        None => (Layout::bytes(len), 0),
        Some(shape) => (stream.layout(shape, len)?, shape.skip as usize),
    };
    let located = match memory.locate(record.offset, layout, skip, len) {
        Ok(_) if skip > 0 && stream.refused => Err(None),
        located => located.map_err(Some),
    };
    if code.fetches() {
        wire::put(&mut reply, &u64::from(located.is_ok()));
    }
    let base = match located {
        Ok(base) => base,
        Err(fault) => {
            stream.refused = true;
            return Ok(fault);
        }
    };
    let (target, data) = (Side { base, layout, skip }, Side::packed(payload.as_ptr(), len));
    if code.fetches() {
        // SAFETY: `locate` checked the target, and the reply has `len` bytes left.
        unsafe { kernel::pack(reply.as_mut_ptr(), target, len) };
    }
    match code {
        // SAFETY: `locate` checked the target, and the payload has `len` bytes.
        Code::Put if shape.is_none() => unsafe { kernel::copy_bytes(base, data.base, len) },
        // SAFETY: as above.
        Code::Put => unsafe { kernel::copy(target, data, len) },
        Code::Accumulate | Code::GetAccumulate => {
            let (op, scalar) = reduction(record, skip)?;
            if shape.is_none() && len == scalar.size() {
                // SAFETY: as above, and `reduction` checked the operation.
                unsafe { kernel::reduce_one(op, scalar, base, data.base) };
            } else {
                // SAFETY: as above.
                unsafe { kernel::reduce(op, scalar, target, data, len) };
            }
        }
        Code::CompareAndSwap if reply[..len] == payload[len..] => {
            // SAFETY: as above.
            unsafe { kernel::copy(target, data, len) };
        }
        _ => {}
    }
    stream.refused = false;
    Ok(None)
}

/// Carries out the records ahead that differ from `first` only in their offsets and payloads, as
/// in a burst, with the checks that they share made once. It stops at any that would be refused.
#[inline(never)]
fn repeat(
    memory: &Memory,
    code: Code,
    first: Record,
    records: &mut Records,
) -> Result<(), Malformed> {
    #[inline(always)]
    fn each(
        memory: &Memory,
        first: Record,
        records: &mut Records,
        store: impl Fn(*mut u8, *const u8),
    ) {
        let (len, mut ahead) = (first.len as usize, Records(records.0));
        while let Some((offset, payload, rest)) = ahead.next_like(first)
            && let Ok(to) = memory.locate(offset, Layout::bytes(len), 0, len)
        {
            store(to, payload.as_ptr());
            ahead = rest;
        }
        *records = ahead;
    }

    let len = first.len as usize;
    match code {
        _ if first.shaped != 0 => {}
        Code::Put => each(memory, first, records, |to, from| {
            // SAFETY: `each` gives `len` exposed bytes, and a payload of as many.
            unsafe { kernel::copy_bytes(to, from, len) }
        }),
        Code::Accumulate => match reduction(first, 0)? {
            (op, scalar) if len == scalar.size() => each(memory, first, records, |to, from| {
                // SAFETY: as above, and `reduction` checked the operation.
                unsafe { kernel::reduce_one(op, scalar, to, from) }
            }),
            _ => {}
        },
        _ => {}
    }
    Ok(())
}

#[inline(always)]
fn reduction(record: Record, skip: usize) -> Result<(Op, Scalar), Malformed> {
    let named = Op::from_u8(record.op).zip(Scalar::from_u8(record.scalar));
    // Every scalar's size is a power of two.
    let whole = |scalar: Scalar| (record.len as usize | skip) & (scalar.size() - 1) == 0;
    named
        .filter(|&(op, scalar)| op.check(scalar).is_ok() && whole(scalar))
        .ok_or(Malformed("an invalid reduction"))
}

/// Carries out one record that leaves memory alone.
fn synchronise(
    control: &Control,
    stream: &mut Stream,
    member: Rank,
    code: Code,
    record: Record,
    mut payload: &[u8],
) -> Result<Option<Fault>, Malformed> {
    match code {
        Code::Signal | Code::PutSignal if record.offset < SIGNALS as u64 => {
            if code == Code::Signal || !stream.refused {
                control.raise(record.offset as usize, wire::take(&mut payload)?, record.op != 0);
            }
        }
        Code::Unlock if control.admits(member) => {
            control.unlock(LockMode::of(Gate::parse(record.op)?), member, false);
        }
        Code::Complete if control.admits(member) => control.complete(member),
        Code::Probe => return Ok(control.is_closed().then(Fault::freed)),
        Code::Plan => stream.define(payload, record.offset)?,
        Code::ForgetPlans => *stream = Stream { refused: stream.refused, ..Stream::default() },
        _ => return Err(Malformed("a record that has no place in its batch")),
    }
    Ok(None)
}
