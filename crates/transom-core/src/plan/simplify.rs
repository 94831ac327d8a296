//! Builds pieces in their simplest form, so that a walk meets few, long strips.
//!
//! Contiguous data always ends up as one run, however it was described.

use super::DatatypeError::{self, Overflow};
use super::node::{Body, Piece};
use super::{Cursor, MAX_DATATYPE_BLOCKS};

/// A list of this many runs or fewer is a record: always flattened, always merged.
const RECORD_RUNS: usize = 32;

/// A longer list is flattened if its entries average this many runs or fewer.
const RUNS_PER_ENTRY: usize = 4;

impl Piece {
    /// The count and stride of the one loop over this piece's body that equals `count`
    /// copies of the piece `stride` apart, if there is one.
    #[inline]
    pub(super) fn fused(&self, count: usize, stride: isize) -> Option<(usize, isize)> {
        if count == 1 {
            Some((self.count, self.stride))
        } else if self.count == 1 {
            Some((count, stride))
        } else if self.stride.checked_mul(isize::try_from(self.count).ok()?)? == stride {
            Some((self.count.checked_mul(count)?, self.stride))
        } else {
            None
        }
    }

    /// The same bytes, as a piece whose count is 1.
    pub(crate) fn wrapped(self) -> Result<Self, DatatypeError> {
        if self.count == 1 { Ok(self) } else { Ok(Self::once(0, Body::looped(self)?)) }
    }

    pub(crate) fn shifted(mut self, by: isize) -> Result<Self, DatatypeError> {
        if !self.is_empty() {
            self.offset = self.offset.checked_add(by).ok_or(Overflow)?;
        }
        Ok(self)
    }

    /// `count` copies, `stride` bytes apart.
    #[inline]
    pub(crate) fn repeated(self, count: usize, stride: isize) -> Result<Self, DatatypeError> {
        if count == 0 || self.is_empty() {
            return Ok(Self::run(0, 0));
        }
        let piece = match self.fused(count, stride) {
            Some((count, stride)) => Self { count, stride, ..self },
            None => Self { count, stride, ..self.wrapped()? },
        };
        match piece.body {
            Body::Run(len) if usize::try_from(piece.stride) == Ok(len) => {
                Ok(Self::run(piece.offset, len.checked_mul(piece.count).ok_or(Overflow)?))
            }
            _ => Ok(piece),
        }
    }

    /// A copy at each of `offsets`.
    pub(crate) fn indexed(self, offsets: Vec<isize>) -> Result<Self, DatatypeError> {
        if offsets.is_empty() || self.is_empty() {
            return Ok(Self::run(0, 0));
        }
        let step = |pair: &[isize]| pair[1].checked_sub(pair[0]);
        if let Some(stride) = offsets.get(..2).map_or(Some(0), step)
            && offsets.windows(2).all(|pair| step(pair) == Some(stride))
        {
            return self.repeated(offsets.len(), stride)?.shifted(offsets[0]);
        }
        if let Some((offset, len)) = self.as_run() {
            let joins = offsets.windows(2).filter(|p| touches(p[0], len, p[1])).count();
            if worth_merging(joins, offsets.len()) {
                let lens = vec![len; offsets.len()];
                return Self::runs(offsets, lens)?.shifted(offset);
            }
        }
        let Self { offset, body, .. } = self.wrapped()?;
        Ok(Self::once(offset, Body::indexed(offsets, body)?))
    }

    /// A run of `lens[i]` bytes, not 0, at each `offsets[i]`.
    pub(crate) fn runs(
        mut offsets: Vec<isize>,
        mut lens: Vec<usize>,
    ) -> Result<Self, DatatypeError> {
        let pairs = offsets.windows(2).zip(&lens);
        let joins = pairs.filter(|&(pair, &len)| touches(pair[0], len, pair[1])).count();
        if joins > 0 && (lens.len() <= RECORD_RUNS || worth_merging(joins, lens.len())) {
            let mut last = 0;
            for next in 1..lens.len() {
                if touches(offsets[last], lens[last], offsets[next]) {
                    lens[last] = lens[last].checked_add(lens[next]).ok_or(Overflow)?;
                } else {
                    last += 1;
                    (offsets[last], lens[last]) = (offsets[next], lens[next]);
                }
            }
            offsets.truncate(last + 1);
            lens.truncate(last + 1);
        }
        if lens.windows(2).all(|pair| pair[0] == pair[1]) {
            return Self::run(0, lens.first().copied().unwrap_or(0)).indexed(offsets);
        }
        Ok(Self::once(0, Body::ragged(offsets, &lens)?))
    }

    /// One piece after another.
    pub(crate) fn sequence(mut pieces: Vec<Self>) -> Result<Self, DatatypeError> {
        pieces.retain(|piece| !piece.is_empty());
        if pieces.len() == 1 {
            return Ok(pieces.remove(0));
        }
        let mut runs = 0usize;
        for piece in &pieces {
            runs = runs.saturating_add(piece.summary()?.runs);
        }
        if runs > (pieces.len() * RUNS_PER_ENTRY).clamp(RECORD_RUNS, MAX_DATATYPE_BLOCKS) {
            return Ok(Self::once(0, Body::sequence(pieces)?));
        }
        let mut lists = (Vec::with_capacity(runs), Vec::with_capacity(runs));
        for piece in &pieces {
            match piece.as_run() {
                Some(run) => lists.extend([run]),
                None => lists.extend(Cursor::over(piece, piece.summary()?.size, 1, 0, 0)),
            }
        }
        Self::runs(lists.0, lists.1)
    }
}

fn touches(offset: isize, len: usize, next: isize) -> bool {
    offset.checked_add_unsigned(len) == Some(next)
}

/// A few chance neighbours stay apart: equal blocks copy faster than ragged ones, and
/// an error can then name a block by the number that its caller knows it by.
fn worth_merging(joins: usize, blocks: usize) -> bool {
    joins * 2 >= blocks
}
