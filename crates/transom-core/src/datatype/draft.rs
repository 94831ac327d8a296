//! A datatype under construction: its data, and its explicit bounds if it has any.

use super::Datatype;
use crate::plan::DatatypeError::{self, Overflow};
use crate::plan::{Piece, Plan, reach};
use crate::reduction::Scalar;

/// Explicit lower and upper bounds.
pub type Bounds = Option<(isize, isize)>;

/// `bounds` of copies placed from offset `low` to offset `high`.
pub fn spread(bounds: Bounds, places: impl FnOnce() -> Bounds) -> Result<Bounds, DatatypeError> {
    let Some((lower, upper)) = bounds else { return Ok(None) };
    let (low, high) = places().ok_or(Overflow)?;
    lower.checked_add(low).zip(upper.checked_add(high)).map(Some).ok_or(Overflow)
}

pub fn union(a: Bounds, b: Bounds) -> Bounds {
    a.into_iter().chain(b).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

pub fn scaled(count: impl TryInto<isize>, unit: isize) -> Result<isize, DatatypeError> {
    count.try_into().ok().and_then(|count| count.checked_mul(unit)).ok_or(Overflow)
}

#[derive(Clone)]
pub struct Draft {
    pub piece: Piece,
    pub bounds: Bounds,
}

impl Draft {
    pub fn empty() -> Self {
        Self { piece: Piece::run(0, 0), bounds: None }
    }

    #[inline]
    pub fn repeated(self, count: usize, stride: isize) -> Result<Self, DatatypeError> {
        let bounds = spread(self.bounds.filter(|_| count > 0), || reach(count, stride))?;
        Ok(Self { piece: self.piece.repeated(count, stride)?, bounds })
    }

    pub fn shifted(self, by: isize) -> Result<Self, DatatypeError> {
        Ok(Self { piece: self.piece.shifted(by)?, bounds: spread(self.bounds, || Some((by, by)))? })
    }

    pub fn sequence(
        parts: impl Iterator<Item = Result<Self, DatatypeError>>,
    ) -> Result<Self, DatatypeError> {
        let (mut pieces, mut bounds) = (Vec::with_capacity(parts.size_hint().0), None);
        for part in parts {
            let part = part?;
            bounds = union(bounds, part.bounds);
            pieces.push(part.piece);
        }
        Ok(Self { piece: Piece::sequence(pieces)?, bounds })
    }

    pub fn finish(self, alignment: u8, element: Option<Scalar>) -> Result<Datatype, DatatypeError> {
        let (lower_bound, upper_bound) = self.bounds.map_or_else(|| self.piece.bounds(), Ok)?;
        let mut extent = upper_bound.checked_sub(lower_bound).ok_or(Overflow)?;
        if self.bounds.is_none() {
            let padding = -extent & (isize::from(alignment) - 1);
            upper_bound.checked_add(padding).ok_or(Overflow)?;
            extent = extent.checked_add(padding).ok_or(Overflow)?;
        }
        let whole = |&(offset, len): &(isize, usize)| offset == 0 && extent == len.cast_signed();
        let dense_size = self.piece.as_run().filter(whole).map_or(0, |(_, len)| len);
        let plan = Plan::new(self.piece, extent)?;
        Ok(Datatype {
            plan,
            dense_size,
            lower_bound,
            explicit_bounds: self.bounds.is_some(),
            alignment,
            element,
        })
    }
}
