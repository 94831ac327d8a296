//! The graph inside a plan, and the checked sums that describe each part of it.

use std::sync::Arc;

use super::DatatypeError::{self, Overflow};
use super::MAX_DATATYPE_DEPTH;

/// `count` copies of `body`, `stride` bytes apart, from `offset`. The count is at least 1.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub(super) offset: isize,
    pub(super) count: usize,
    pub(super) stride: isize,
    pub(super) body: Body,
}

/// What a loop or list repeats. Only the root of an empty plan has a run of no bytes.
#[derive(Clone, Debug)]
pub(super) enum Body {
    Run(usize),
    Node(Arc<Node>),
}

#[derive(Debug)]
pub(super) struct Node {
    pub summary: Summary,
    depth: usize,
    pub kind: Kind,
}

/// No list is empty. `starts` has each entry's packed position, and then the size of all.
#[derive(Debug)]
pub(super) enum Kind {
    Loop(Piece),
    Indexed { offsets: Vec<isize>, body: Body },
    Ragged { offsets: Vec<isize>, starts: Vec<usize> },
    Sequence { pieces: Vec<Piece>, starts: Vec<usize> },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Summary {
    pub size: usize,
    /// The lowest byte touched.
    pub start: isize,
    /// One past the highest.
    pub end: isize,
    pub runs: usize,
    /// The greatest common divisor of the runs' lengths.
    pub granule: usize,
}

/// The lowest and highest offsets of `count` (at least 1) places `stride` apart, from 0.
#[inline]
pub(crate) fn reach(count: usize, stride: isize) -> Option<(isize, isize)> {
    let last = isize::try_from(count - 1).ok()?.checked_mul(stride)?;
    Some((last.min(0), last.max(0)))
}

#[inline]
fn gcd(mut a: usize, mut b: usize) -> usize {
    if a.is_power_of_two() && b & (a - 1) == 0 {
        return a;
    }
    while a != 0 {
        (a, b) = (b % a, a);
    }
    b
}

impl Summary {
    const NOTHING: Self = Self { size: 0, start: isize::MAX, end: isize::MIN, runs: 0, granule: 0 };

    #[inline]
    pub fn run(len: usize) -> Self {
        let end = isize::try_from(len).unwrap_or(isize::MAX);
        Self { size: len, start: 0, end, runs: usize::from(len != 0), granule: len }
    }

    /// `count` copies, placed from offset `low` to offset `high`.
    #[inline]
    pub fn spread(self, count: usize, (low, high): (isize, isize)) -> Option<Self> {
        let size = self.size.checked_mul(count)?;
        let (start, end) = (self.start.checked_add(low)?, self.end.checked_add(high)?);
        isize::try_from(size).ok()?;
        end.checked_sub(start)?;
        Some(Self { size, start, end, runs: self.runs * count, granule: self.granule })
    }

    /// The summary of `parts` in a row, and their `starts`.
    fn chain(parts: impl ExactSizeIterator<Item = Option<Self>>) -> Option<(Self, Vec<usize>)> {
        let (mut all, mut starts) = (Self::NOTHING, Vec::with_capacity(parts.len() + 1));
        starts.push(0);
        for part in parts {
            let part = part?;
            all = Self {
                size: all.size.checked_add(part.size)?,
                start: all.start.min(part.start),
                end: all.end.max(part.end),
                runs: all.runs + part.runs,
                granule: gcd(all.granule, part.granule),
            };
            starts.push(all.size);
        }
        Some((all.spread(1, (0, 0))?, starts))
    }
}

impl Piece {
    pub(crate) fn run(offset: isize, len: usize) -> Self {
        Self::once(if len == 0 { 0 } else { offset }, Body::Run(len))
    }

    pub(super) fn once(offset: isize, body: Body) -> Self {
        Self { offset, count: 1, stride: 0, body }
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self.body, Body::Run(0))
    }

    /// The offset and length, if this is a single run.
    #[inline]
    pub(crate) fn as_run(&self) -> Option<(isize, usize)> {
        match self.body {
            Body::Run(len) if self.count == 1 => Some((self.offset, len)),
            _ => None,
        }
    }

    /// The lowest byte touched and one past the highest.
    pub(crate) fn bounds(&self) -> Result<(isize, isize), DatatypeError> {
        self.summary().map(|summary| (summary.start, summary.end))
    }

    #[inline]
    pub(super) fn summary(&self) -> Result<Summary, DatatypeError> {
        let placed = || {
            let (low, high) = reach(self.count, self.stride)?;
            let places = (self.offset.checked_add(low)?, self.offset.checked_add(high)?);
            self.body.summary().spread(self.count, places)
        };
        placed().ok_or(Overflow)
    }
}

impl Body {
    #[inline]
    pub fn summary(&self) -> Summary {
        match self {
            Self::Run(len) => Summary::run(*len),
            Self::Node(node) => node.summary,
        }
    }

    fn depth(&self) -> usize {
        match self {
            Self::Run(_) => 0,
            Self::Node(node) => node.depth,
        }
    }

    fn node(summary: Summary, below: usize, kind: Kind) -> Result<Self, DatatypeError> {
        if below >= MAX_DATATYPE_DEPTH {
            return Err(DatatypeError::TooDeep);
        }
        Ok(Self::Node(Arc::new(Node { summary, depth: below + 1, kind })))
    }

    pub fn looped(piece: Piece) -> Result<Self, DatatypeError> {
        Self::node(piece.summary()?, piece.body.depth(), Kind::Loop(piece))
    }

    pub fn indexed(offsets: Vec<isize>, body: Self) -> Result<Self, DatatypeError> {
        let widen = |(low, high): (isize, isize), &at| (low.min(at), high.max(at));
        let places = offsets.iter().fold((isize::MAX, isize::MIN), widen);
        let summary = body.summary().spread(offsets.len(), places).ok_or(Overflow)?;
        Self::node(summary, body.depth(), Kind::Indexed { offsets, body })
    }

    pub fn ragged(offsets: Vec<isize>, lens: &[usize]) -> Result<Self, DatatypeError> {
        let runs =
            offsets.iter().zip(lens).map(|(&at, &len)| Summary::run(len).spread(1, (at, at)));
        let (summary, starts) = Summary::chain(runs).ok_or(Overflow)?;
        Self::node(summary, 0, Kind::Ragged { offsets, starts })
    }

    pub fn sequence(pieces: Vec<Piece>) -> Result<Self, DatatypeError> {
        let parts = pieces.iter().map(|piece| piece.summary().ok());
        let (summary, starts) = Summary::chain(parts).ok_or(Overflow)?;
        let below = pieces.iter().map(|piece| piece.body.depth()).max().unwrap_or(0);
        Self::node(summary, below, Kind::Sequence { pieces, starts })
    }
}
