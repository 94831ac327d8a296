//! One side of a transfer: plain bytes, or a plan repeated.

use std::ops::Range;

use super::node::{Body, Kind, Piece, Summary, reach};
use super::{Cursor, DatatypeError, Lengths, Plan};

/// The bytes that one side of a transfer touches, relative to its base address.
///
/// They form *runs*: contiguous stretches, in the order of the type map. Neighbouring
/// blocks are merged into one run where that pays, and always if all are contiguous.
#[derive(Clone, Copy, Debug)]
pub struct Layout<'a> {
    /// Never an empty plan.
    plan: Option<&'a Plan>,
    /// Repetitions of the plan, at least 1, or else bytes.
    count: usize,
}

impl<'a> Layout<'a> {
    /// `len` contiguous bytes at offset 0.
    #[inline]
    pub const fn bytes(len: usize) -> Self {
        Self { plan: None, count: len }
    }

    /// `count` repetitions of `plan`, one extent apart.
    #[inline]
    pub fn repeat(plan: &'a Plan, count: usize) -> Result<Self, DatatypeError> {
        if count == 0 || plan.size() == 0 {
            return Ok(Self::bytes(0));
        }
        match reach(count, plan.extent()).and_then(|ends| plan.0.summary.spread(count, ends)) {
            Some(_) => Ok(Self { plan: Some(plan), count }),
            None => Err(DatatypeError::Overflow),
        }
    }

    /// The plan and its count, or `None` for plain bytes and for an empty layout.
    #[inline]
    pub fn parts(&self) -> Option<(&'a Plan, usize)> {
        self.plan.map(|plan| (plan, self.count))
    }

    /// The bytes of data.
    #[inline]
    pub fn size(&self) -> usize {
        self.plan.map_or(self.count, |plan| plan.size() * self.count)
    }

    /// From the lowest byte touched to one past the highest; `0..0` if there are none.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        let Some(plan) = self.plan else { return 0..Summary::run(self.count).end };
        let last = (self.count - 1).cast_signed() * plan.extent();
        plan.0.summary.start + last.min(0)..plan.0.summary.end + last.max(0)
    }

    /// The offset of the data, if it is one ascending contiguous run or empty.
    #[inline]
    pub fn as_run(&self) -> Option<isize> {
        let Some(plan) = self.plan else { return Some(0) };
        let Summary { runs, start, size, .. } = plan.0.summary;
        (runs == 1 && (self.count == 1 || plan.extent() == size.cast_signed())).then_some(start)
    }

    /// The first offset, stride, count and length of the blocks, if the layout is one plain loop.
    #[inline]
    pub fn as_strided(&self) -> Option<(isize, isize, usize, usize)> {
        let plan = self.plan?;
        let Piece { offset, body: Body::Run(len), .. } = *plan.piece() else { return None };
        let (count, stride) = plan.piece().fused(self.count, plan.extent())?;
        Some((offset, stride, count, len))
    }

    /// The number of runs, of which some may adjoin.
    #[inline]
    pub fn run_count(&self) -> usize {
        match self.plan {
            Some(plan) if self.as_run().is_none() => plan.0.summary.runs * self.count,
            _ => usize::from(self.count != 0),
        }
    }

    /// Whether every run's length is a multiple of `unit`.
    #[inline]
    pub fn is_granular(&self, unit: usize) -> bool {
        let granule = match self.plan {
            Some(plan) if self.as_run().is_none() => plan.0.summary.granule,
            _ => self.size(),
        };
        if unit.is_power_of_two() {
            granule & (unit - 1) == 0
        } else {
            granule.is_multiple_of(unit)
        }
    }

    /// The offset and length of each run from packed byte `skip` on, which takes
    /// logarithmic time to find.
    #[inline(always)]
    pub fn runs(&self, skip: usize) -> Cursor<'a> {
        match self.plan {
            None => Cursor::bytes(self.count, skip),
            Some(plan) => Cursor::over(plan.piece(), self.size(), self.count, plan.extent(), skip),
        }
    }

    /// The number, offset and length of the first run that is not wholly inside `range`.
    /// The time taken does not depend on any count.
    pub fn first_outside(&self, range: Range<isize>) -> Option<(usize, isize, usize)> {
        let mut search = Search { range, origin: 0, runs_before: 0 };
        match (self.plan, self.as_run()) {
            (Some(plan), None) => {
                search.enter_loop(self.count, plan.extent(), plan.0.summary)?;
                search.piece(plan.piece())
            }
            _ if self.count == 0 => None,
            (_, offset) => search.piece(&Piece::run(offset?, self.size())),
        }
    }
}

/// Descends to the first run outside `range`, passing over whatever lies wholly inside.
struct Search {
    range: Range<isize>,
    origin: i128,
    runs_before: usize,
}

impl Search {
    /// The room below and above `part` at `offset`: negative where it sticks out.
    fn room(&self, offset: isize, part: Summary) -> (i128, i128) {
        let at = self.origin + offset as i128;
        (
            at + part.start as i128 - self.range.start as i128,
            self.range.end as i128 - at - part.end as i128,
        )
    }

    /// Moves to the first copy of `part` that sticks out.
    fn enter_loop(&mut self, count: usize, stride: isize, part: Summary) -> Option<()> {
        let (below, above) = self.room(0, part);
        if below >= 0 && above >= 0 {
            let room = if stride < 0 { below } else { above };
            let index = room.checked_div((stride as i128).abs())? + 1;
            self.runs_before += usize::try_from(index).ok().filter(|&i| i < count)? * part.runs;
            self.origin += index * stride as i128;
        }
        Some(())
    }

    /// Moves to the first of `parts` that sticks out, and returns its number.
    fn enter_list(&mut self, parts: impl Iterator<Item = (isize, Summary)>) -> Option<usize> {
        for (index, (offset, part)) in parts.enumerate() {
            let (below, above) = self.room(offset, part);
            if below < 0 || above < 0 {
                self.origin += offset as i128;
                return Some(index);
            }
            self.runs_before += part.runs;
        }
        None
    }

    fn piece(&mut self, piece: &Piece) -> Option<(usize, isize, usize)> {
        self.origin += piece.offset as i128;
        self.enter_loop(piece.count, piece.stride, piece.body.summary())?;
        self.body(&piece.body)
    }

    fn body(&mut self, body: &Body) -> Option<(usize, isize, usize)> {
        let node = match body {
            Body::Run(len) => return Some((self.runs_before, self.origin as isize, *len)),
            Body::Node(node) => node,
        };
        match &node.kind {
            Kind::Loop(piece) => self.piece(piece),
            Kind::Indexed { offsets, body } => {
                self.enter_list(offsets.iter().map(|&at| (at, body.summary())))?;
                self.body(body)
            }
            Kind::Ragged { offsets, starts } => {
                let run = |index| Body::Run(Lengths::Ragged(starts).at(index));
                let runs =
                    offsets.iter().enumerate().map(|(index, &at)| (at, run(index).summary()));
                let index = self.enter_list(runs)?;
                self.body(&run(index))
            }
            Kind::Sequence { pieces, .. } => {
                let parts = pieces.iter().map_while(|piece| Some((0, piece.summary().ok()?)));
                let index = self.enter_list(parts)?;
                self.piece(&pieces[index])
            }
        }
    }
}
