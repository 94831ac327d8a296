//! Datatypes: MPI's constructors, compiled as they are built.

mod draft;
#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use self::draft::{Bounds, Draft, scaled, spread, union};
use crate::plan::DatatypeError::{self, Overflow};
use crate::plan::{Layout, MAX_DATATYPE_BLOCKS, Piece, Plan};
use crate::reduction::{Element, Scalar};

/// Blocks that average this many copies or fewer are listed copy by copy.
const COPIES_PER_BLOCK: usize = 16;

/// Which index of a multi-dimensional array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last: row-major.
    C,
    /// The first: column-major.
    Fortran,
}

/// Describes data that need not be contiguous: which bytes, and in what order.
///
/// Start from a basic type and wrap it. A datatype is ready for use once built, never
/// changes, and is cheap to clone.
///
/// ```
/// # use transom_core::Datatype;
/// // One column of a row-major matrix with 3 rows of 5.
/// let column = Datatype::of::<f64>().vector(3, 1, 5)?;
/// assert_eq!(column.size(), 24);
/// assert!(column.layout(1)?.runs(0).eq([(0, 8), (40, 8), (80, 8)]));
/// # Ok::<(), transom_core::DatatypeError>(())
/// ```
///
/// Bounds are MPI's. Copies of a type lie one [`extent`](Self::extent) apart, which is the
/// distance from its lowest byte to past its highest, rounded up to the alignment of its
/// basic types. Bounds set by [`resized`](Self::resized) or [`subarray`](Self::subarray)
/// override that, also in every type built on top.
///
/// Building fails if a size or offset exceeds `isize::MAX`, and past
/// [`MAX_DATATYPE_DEPTH`](crate::MAX_DATATYPE_DEPTH) or
/// [`MAX_DATATYPE_BLOCKS`](crate::MAX_DATATYPE_BLOCKS).
#[derive(Clone, Debug)]
pub struct Datatype {
    plan: Plan,
    lower_bound: isize,
    /// Whether the bounds were set, and not derived from the data.
    explicit_bounds: bool,
    alignment: u8,
    element: Option<Scalar>,
    dense_size: usize,
}

impl Datatype {
    /// One `T`.
    pub fn of<T: Element>() -> Self {
        Self::scalar(T::SCALAR)
    }

    /// One value of a basic type.
    pub fn scalar(scalar: Scalar) -> Self {
        static PLANS: [OnceLock<Plan>; Scalar::ALL.len()] = [const { OnceLock::new() }; _];
        Self::dense(PLANS[scalar as usize].get_or_init(|| Plan::run(scalar.size())).clone(), scalar)
    }

    /// `len` untyped bytes.
    pub fn bytes(len: usize) -> Self {
        Self::dense(Plan::run(len), Scalar::Byte)
    }

    fn dense(plan: Plan, scalar: Scalar) -> Self {
        let alignment = scalar.alignment() as u8;
        let (dense_size, element) = (plan.size(), Some(scalar));
        Self { plan, lower_bound: 0, explicit_bounds: false, alignment, element, dense_size }
    }

    /// `count` copies in a row.
    pub fn contiguous(&self, count: usize) -> Result<Self, DatatypeError> {
        self.derive(self.block(count)?)
    }

    /// `count` blocks of `block_len` copies, whose starts are `stride` extents apart.
    pub fn vector(
        &self,
        count: usize,
        block_len: usize,
        stride: isize,
    ) -> Result<Self, DatatypeError> {
        self.hvector(count, block_len, scaled(stride, self.extent())?)
    }

    /// Like [`vector`](Self::vector), with the stride in bytes.
    pub fn hvector(
        &self,
        count: usize,
        block_len: usize,
        stride: isize,
    ) -> Result<Self, DatatypeError> {
        self.derive(self.block(block_len)?.repeated(count, stride)?)
    }

    /// A block of `lengths[i]` copies at each `displacements[i]`, counted in extents.
    ///
    /// ```
    /// # use transom_core::Datatype;
    /// // The upper triangle of a 3 x 3 matrix.
    /// let triangle = Datatype::of::<f32>().indexed(&[3, 2, 1], &[0, 4, 8])?;
    /// assert!(triangle.layout(1)?.runs(0).eq([(0, 12), (16, 8), (32, 4)]));
    /// # Ok::<(), transom_core::DatatypeError>(())
    /// ```
    pub fn indexed(
        &self,
        lengths: &[usize],
        displacements: &[isize],
    ) -> Result<Self, DatatypeError> {
        self.ragged(lengths, displacements, self.extent())
    }

    /// Like [`indexed`](Self::indexed), with the displacements in bytes.
    pub fn hindexed(
        &self,
        lengths: &[usize],
        displacements: &[isize],
    ) -> Result<Self, DatatypeError> {
        self.ragged(lengths, displacements, 1)
    }

    /// A block of `block_len` copies at each of `displacements`, counted in extents.
    pub fn indexed_block(
        &self,
        block_len: usize,
        displacements: &[isize],
    ) -> Result<Self, DatatypeError> {
        self.listed(block_len, displacements, self.extent())
    }

    /// Like [`indexed_block`](Self::indexed_block), with the displacements in bytes.
    pub fn hindexed_block(
        &self,
        block_len: usize,
        displacements: &[isize],
    ) -> Result<Self, DatatypeError> {
        self.listed(block_len, displacements, 1)
    }

    /// Fields of different types, each given as `(count, displacement in bytes, type)`.
    ///
    /// ```
    /// # use transom_core::Datatype;
    /// // struct { double position[3]; char kind; }
    /// let (double, char) = (Datatype::of::<f64>(), Datatype::of::<u8>());
    /// let particle = Datatype::structure(&[(3, 0, &double), (1, 24, &char)])?;
    /// assert_eq!((particle.size(), particle.extent()), (25, 32));
    /// # Ok::<(), transom_core::DatatypeError>(())
    /// ```
    pub fn structure(fields: &[(usize, isize, &Self)]) -> Result<Self, DatatypeError> {
        DatatypeError::check_blocks(fields.len())?;
        let draft =
            Draft::sequence(fields.iter().map(|&(count, at, of)| of.block(count)?.shifted(at)))?;
        let filled = fields.iter().filter(|(count, _, of)| *count > 0 && of.size() > 0);
        let element = match filled.clone().next().or(fields.first()) {
            Some((.., first)) if filled.clone().all(|f| f.2.element == first.element) => {
                first.element
            }
            _ => None,
        };
        draft.finish(filled.map(|(.., of)| of.alignment).max().unwrap_or(1), element)
    }

    /// The box of `subsizes` elements from `starts` in an array of `sizes`. Its bounds are
    /// those of the whole array.
    ///
    /// ```
    /// # use transom_core::{Datatype, Order};
    /// // The inner 2 x 2 of a 4 x 4 matrix.
    /// let inner = Datatype::of::<u8>().subarray(&[4, 4], &[2, 2], &[1, 1], Order::C)?;
    /// assert!(inner.layout(1)?.runs(0).eq([(5, 2), (9, 2)]));
    /// assert_eq!(inner.extent(), 16);
    /// # Ok::<(), transom_core::DatatypeError>(())
    /// ```
    pub fn subarray(
        &self,
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
    ) -> Result<Self, DatatypeError> {
        if subsizes.len() != sizes.len() || starts.len() != sizes.len() {
            let (sizes, subsizes, starts) = (sizes.len(), subsizes.len(), starts.len());
            return Err(DatatypeError::Dimensions { sizes, subsizes, starts });
        }
        let (mut piece, mut stride) = (self.plan.piece().clone(), self.extent());
        for nth in 0..sizes.len() {
            let dimension = if order == Order::C { sizes.len() - 1 - nth } else { nth };
            let (size, subsize, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            if start.checked_add(subsize).is_none_or(|end| end > size) {
                return Err(DatatypeError::OutsideArray { dimension, start, subsize, size });
            }
            piece = piece.repeated(subsize, stride)?.shifted(scaled(start, stride)?)?;
            stride = scaled(size, stride)?;
        }
        self.derive(Draft { piece, bounds: Some((0, stride)) })
    }

    /// An array section: `(count, stride in bytes)` for each dimension, the slowest first.
    /// Offset 0 is the section's first element.
    ///
    /// ```
    /// # use transom_core::Datatype;
    /// // Every other element of two rows, each backwards.
    /// let section = Datatype::of::<u8>().strided(&[(2, 100), (2, -2)])?;
    /// assert!(section.layout(1)?.runs(0).eq([(0, 1), (-2, 1), (100, 1), (98, 1)]));
    /// # Ok::<(), transom_core::DatatypeError>(())
    /// ```
    pub fn strided(&self, dimensions: &[(usize, isize)]) -> Result<Self, DatatypeError> {
        let repeat = |draft: Draft, &(count, stride): &_| draft.repeated(count, stride);
        self.derive(dimensions.iter().try_rfold(self.draft(), repeat)?)
    }

    /// The same data with other bounds, so that copies lie `extent` bytes apart.
    ///
    /// ```
    /// # use transom_core::Datatype;
    /// // The columns of a 2 x 3 matrix, one after another: its transpose.
    /// let column = Datatype::of::<u8>().vector(2, 1, 3)?.resized(0, 1)?;
    /// assert!(column.layout(3)?.runs(0).map(|run| run.0).eq([0, 3, 1, 4, 2, 5]));
    /// # Ok::<(), transom_core::DatatypeError>(())
    /// ```
    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Self, DatatypeError> {
        let bounds = Some((lower_bound, lower_bound.checked_add(extent).ok_or(Overflow)?));
        self.derive(Draft { bounds, ..self.draft() })
    }

    /// The bytes of data, gaps excluded.
    #[inline]
    pub fn size(&self) -> usize {
        self.plan.size()
    }

    /// The offset in bytes at which the extent starts.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.lower_bound
    }

    /// The distance in bytes from one copy to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.plan.extent()
    }

    /// The basic type, if all the data is of one. Accumulates need that.
    #[inline]
    pub fn element(&self) -> Option<Scalar> {
        self.element
    }

    /// The compiled form.
    #[inline]
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The bytes that `count` copies touch.
    #[inline]
    pub fn layout(&self, count: usize) -> Result<Layout<'_>, DatatypeError> {
        match self.dense_size.checked_mul(count).map(isize::try_from) {
            // Plain bytes take the quickest paths.
            Some(Ok(len @ 1..)) => Ok(Layout::bytes(len.cast_unsigned())),
            _ => Layout::repeat(&self.plan, count),
        }
    }

    /// The size, if any number of copies are just that many bytes from offset 0; otherwise 0.
    #[inline]
    pub fn dense_size(&self) -> usize {
        self.dense_size
    }

    fn bounds(&self) -> Bounds {
        self.explicit_bounds.then(|| (self.lower_bound, self.lower_bound + self.extent()))
    }

    fn draft(&self) -> Draft {
        Draft { piece: self.plan.piece().clone(), bounds: self.bounds() }
    }

    #[inline]
    fn block(&self, count: usize) -> Result<Draft, DatatypeError> {
        self.draft().repeated(count, self.extent())
    }

    fn derive(&self, draft: Draft) -> Result<Self, DatatypeError> {
        draft.finish(self.alignment, self.element)
    }

    /// Equal blocks at `displacements` times `unit` bytes.
    fn listed(
        &self,
        block_len: usize,
        displacements: &[isize],
        unit: isize,
    ) -> Result<Self, DatatypeError> {
        DatatypeError::check_blocks(displacements.len())?;
        let Some(&first) = displacements.first() else { return self.derive(Draft::empty()) };
        let widen = |(low, high): (isize, isize), &at| (low.min(at), high.max(at));
        let (low, high) = displacements.iter().fold((first, first), widen);
        let (low, high) = (scaled(low, unit)?, scaled(high, unit)?);
        let Draft { piece, bounds } = self.block(block_len)?;
        let bounds = spread(bounds, || Some((low.min(high), low.max(high))))?;
        let piece = piece.indexed(displacements.iter().map(|at| at * unit).collect())?;
        self.derive(Draft { piece, bounds })
    }

    /// Blocks of `lengths` at `displacements` times `unit` bytes.
    fn ragged(
        &self,
        lengths: &[usize],
        displacements: &[isize],
        unit: isize,
    ) -> Result<Self, DatatypeError> {
        if lengths.len() != displacements.len() {
            let (lengths, displacements) = (lengths.len(), displacements.len());
            return Err(DatatypeError::BlockLists { lengths, displacements });
        }
        DatatypeError::check_blocks(lengths.len())?;
        if lengths.windows(2).all(|pair| pair[0] == pair[1]) {
            return self.listed(lengths.first().copied().unwrap_or(0), displacements, unit);
        }
        let blocks = lengths.iter().zip(displacements).filter(|block| *block.0 > 0);
        let dense =
            |&(_, len): &(isize, usize)| len > 0 && usize::try_from(self.extent()) == Ok(len);
        let Some((offset, len)) = self.plan.piece().as_run().filter(dense) else {
            return self.ragged_with_gaps(blocks.map(|(&count, &at)| (count, at)), unit);
        };
        let mut offsets = Vec::with_capacity(lengths.len());
        let (mut lens, mut bounds) = (Vec::with_capacity(lengths.len()), None);
        for (&count, &at) in blocks {
            let (at, bytes) = (scaled(at, unit)?, scaled(count, self.extent())?);
            let last = || at.checked_add(bytes - len.cast_signed());
            bounds = union(bounds, spread(self.bounds(), || Some((at, last()?)))?);
            offsets.push(at);
            lens.push(bytes.cast_unsigned());
        }
        self.derive(Draft { piece: Piece::runs(offsets, lens)?.shifted(offset)?, bounds })
    }

    /// The same for `(count, displacement)` blocks of a type whose copies are not one run.
    fn ragged_with_gaps(
        &self,
        blocks: impl Iterator<Item = (usize, isize)> + Clone,
        unit: isize,
    ) -> Result<Self, DatatypeError> {
        let copies = blocks.clone().fold(0, |sum: usize, block| sum.saturating_add(block.0));
        if copies <= (blocks.clone().count() * COPIES_PER_BLOCK).min(MAX_DATATYPE_BLOCKS) {
            let mut places = Vec::with_capacity(copies);
            for (count, at) in blocks {
                let first = scaled(at, unit)?;
                for nth in 0..count {
                    places.push(first.checked_add(scaled(nth, self.extent())?).ok_or(Overflow)?);
                }
            }
            return self.listed(1, &places, 1);
        }
        let copy = Draft { piece: self.plan.piece().clone().wrapped()?, bounds: self.bounds() };
        let block =
            |(count, at)| copy.clone().repeated(count, self.extent())?.shifted(scaled(at, unit)?);
        self.derive(Draft::sequence(blocks.map(block))?)
    }
}
