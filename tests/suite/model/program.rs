//! Makes up one legal epoch of every rank, and works out what it does, an element at a time.
//!
//! Each rank's memory is cut into regions, and each region is used in one way. So the order in
//! which different ranks' operations arrive changes nothing.

use std::ops::Range;

use fastrand::Rng;
use transom::{Element, Op, Rank};

use super::shape::Shape;

const COMMUTATIVE: [Op; 7] =
    [Op::Sum, Op::Product, Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor];

/// An unsigned integer.
pub trait Word: Element + Into<u64> + PartialEq + Send {
    fn wrap(value: u64) -> Self {
        bytemuck::pod_read_unaligned(&value.to_le_bytes()[..size_of::<Self>()])
    }
}

impl<T: Element + Into<u64> + PartialEq + Send> Word for T {}

fn combine<T: Word>(op: Op, held: T, sent: T) -> T {
    let (a, b) = (held.into(), sent.into());
    T::wrap(match op {
        Op::Sum => a.wrapping_add(b),
        Op::Product => a.wrapping_mul(b),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        Op::BitXor => a ^ b,
        Op::Replace => b,
        _ => a,
    })
}

#[derive(Clone, Copy, Debug)]
pub enum Action<T> {
    Put,
    /// A put from this element of the origin's own part of the window.
    Relay(usize),
    Get,
    Accumulate(Op),
    GetAccumulate(Op),
    FetchAndOp(Op),
    CompareAndSwap(T),
}

pub struct Step<T> {
    pub origin: Rank,
    pub target: Rank,
    /// Whether the origin must first flush the target.
    pub flush: bool,
    pub action: Action<T>,
    /// The target's elements: `there`, from `start`.
    pub start: usize,
    pub there: Shape,
    /// The elements of both of the origin's buffers.
    pub here: Shape,
    pub data: Vec<T>,
    /// What a buffer that starts as a copy of `data` must hold after a fetch.
    pub fetched: Vec<T>,
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Anyone reads it.
    Read,
    /// Anyone accumulates, with one commutative reduction.
    Reduce(Op),
    /// One origin's atomic operations, which keep their order.
    Atomics(Rank),
    /// One origin's puts and gets, with flushes between.
    Copies(Rank),
}

struct Region {
    target: Rank,
    cells: Range<usize>,
    usage: Use,
    used: bool,
}

fn regions(random: &mut Rng, memory: &[Vec<impl Word>]) -> Vec<Region> {
    let mut regions = Vec::new();
    for (target, part) in (0..).map(Rank).zip(memory) {
        let mut start = 0;
        while start < part.len() {
            let end = part.len().min(start + random.usize(1..=part.len()));
            let origin = Rank(random.u32(..memory.len() as u32));
            let op = random.choice(COMMUTATIVE).unwrap();
            let uses = [Use::Read, Use::Reduce(op), Use::Atomics(origin), Use::Copies(origin)];
            let usage = uses[random.usize(..5).min(3)];
            regions.push(Region { target, cells: start..end, usage, used: false });
            start = end;
        }
    }
    regions
}

/// A shape that fits `room` elements: tiny, about a power of two, or of any size.
fn fitting<T: Word>(random: &mut Rng, room: usize, most: usize) -> Shape {
    let power = 1 << random.u32(..=most.ilog2());
    let lens = [random.usize(1..9), power + random.usize(..3) - 1, random.usize(1..=most)];
    let mut len = random.choice(lens).unwrap().clamp(1, most);
    loop {
        let depth = random.u32(..4);
        match Shape::random::<T>(random, len, depth) {
            shape if shape.span <= room => return shape,
            _ => len = len.div_ceil(2),
        }
    }
}

/// Applies a new epoch of about `count` steps to `memory`. With `flushes` it is passive, and
/// with `relays` the window's own memory may be sent.
pub fn epoch<T: Word>(
    random: &mut Rng,
    memory: &mut [Vec<T>],
    count: usize,
    flushes: bool,
    relays: bool,
) -> Vec<Step<T>> {
    let (mut regions, mut steps) = (regions(random, memory), Vec::new());
    for _ in 0..if regions.is_empty() { 0 } else { count } {
        let chosen = random.usize(..regions.len());
        let again = std::mem::replace(&mut regions[chosen].used, true);
        let Region { target, ref cells, usage, .. } = regions[chosen];
        let anyone = Rank(random.u32(..memory.len() as u32));
        let op = random.choice([Op::Replace, Op::NoOp, Op::Sum, Op::BitXor, Op::Max]).unwrap();
        let (origin, mut action) = match (usage, random.u8(..4)) {
            (Use::Read, _) => (anyone, Action::Get),
            (Use::Reduce(op), _) => (anyone, Action::Accumulate(op)),
            (Use::Atomics(origin), 0) => (origin, Action::Accumulate(op)),
            (Use::Atomics(origin), 1) => (origin, Action::GetAccumulate(op)),
            (Use::Atomics(origin), 2) => (origin, Action::FetchAndOp(op)),
            (Use::Atomics(origin), _) => (origin, Action::CompareAndSwap(T::wrap(0))),
            (Use::Copies(_), _) if again && !flushes => continue,
            (Use::Copies(origin), 0) => (origin, Action::Get),
            (Use::Copies(origin), _) => (origin, Action::Put),
        };
        let single = matches!(action, Action::FetchAndOp(_) | Action::CompareAndSwap(_));
        let there = fitting::<T>(random, cells.len(), if single { 1 } else { cells.len() });
        let (start, depth) = (random.usize(cells.start..=cells.end - there.span), random.u32(..3));
        let here = Shape::random::<T>(random, there.cells.len(), depth);
        let mut data = vec![T::wrap(0); here.span];
        random.fill(bytemuck::cast_slice_mut(&mut data));

        let sendable = |r: &&Region| (r.target, r.usage) == (origin, Use::Read);
        let source = regions.iter().filter(sendable).find(|r| r.cells.len() >= here.span);
        match (&mut action, source.map(|region| region.cells.start)) {
            (Action::Put, Some(from)) if relays => {
                data.copy_from_slice(&memory[origin.index()][from..][..here.span]);
                action = Action::Relay(from);
            }
            (Action::CompareAndSwap(expected), _) if random.bool() => {
                *expected = memory[target.index()][start];
            }
            _ => {}
        }
        let mut fetched = data.clone();
        for (&ours, &theirs) in here.cells.iter().zip(&there.cells) {
            let cell = &mut memory[target.index()][start + theirs];
            fetched[ours] = *cell;
            *cell = match action {
                Action::Put | Action::Relay(_) => data[ours],
                Action::CompareAndSwap(expected) if expected == *cell => data[ours],
                Action::Get | Action::CompareAndSwap(_) => *cell,
                Action::Accumulate(op) | Action::GetAccumulate(op) | Action::FetchAndOp(op) => {
                    combine(op, *cell, data[ours])
                }
            };
        }
        let flush = again && matches!(usage, Use::Copies(_));
        steps.push(Step { origin, target, flush, action, start, there, here, data, fetched });
    }
    steps
}
