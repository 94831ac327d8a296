//! One array spread over the ranks of a group.

use std::ops::Range;

use bytemuck::Pod;
use transom_core::{Element, Op, Rank};

use crate::raw::Assert;
use crate::window::scoped;
use crate::{Epoch, Error, Group, Passive, Result, View, Window};

/// An array of which each rank owns a consecutive stretch, of any length, and which all reach by
/// global index at any time.
///
/// ```
/// let job = transom::join()?;
/// let array = job.global_array::<i64>(4)?;
/// array.accumulate(1, transom::Op::Sum, &[5, 6])?;
/// array.sync()?;
/// let mut values = [0; 3];
/// array.get(0, &mut values)?;
/// assert_eq!(values, [0, 5, 6].map(|value| value * job.size() as i64));
/// # Ok::<(), transom::Error>(())
/// ```
#[derive(Debug)]
pub struct GlobalArray<T> {
    /// In a lock-all epoch for life.
    window: Window<T>,
    /// The global index of each rank's first element, and then the length.
    starts: Vec<usize>,
}

impl Group {
    /// Collective. A zeroed [`GlobalArray`] of which this rank owns `len` elements.
    pub fn global_array<T: Pod>(&self, len: usize) -> Result<GlobalArray<T>> {
        let (window, mut starts) = (self.allocate(len)?, vec![0]);
        for rank in self.ranks() {
            starts.push(starts[rank.index()] + window.len_of(rank)?);
        }
        window.raw().lock_all(Assert::NO_CHECK)?;
        Ok(GlobalArray { window, starts })
    }
}

impl<T: Pod> GlobalArray<T> {
    /// Gives the array a name, which this rank's errors will use.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { window: self.window.named(name), ..self }
    }

    /// The number of elements on all ranks together.
    pub fn len(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The global indices that `rank` owns.
    pub fn range_of(&self, rank: Rank) -> Result<Range<usize>> {
        self.window.group().job_rank(rank)?;
        Ok(self.starts[rank.index()]..self.starts[rank.index() + 1])
    }

    /// The elements that this rank owns.
    pub fn local(&self) -> View<'_, T> {
        self.window.local()
    }

    /// The owner, its displacement and the length of each piece of `len` elements from `start`.
    #[inline]
    fn pieces(
        &self,
        start: usize,
        len: usize,
    ) -> Result<impl Iterator<Item = (Rank, usize, usize)>> {
        let Some(end) = start.checked_add(len).filter(|&end| end <= self.len()) else {
            let what =
                format!("{len} elements at index {start} are outside the array of {}", self.len());
            return Err(self.window.raw().fail(Error::invalid(what)));
        };
        let first = self.starts.partition_point(|&owned| owned <= start) - 1;
        let owners = self
            .starts
            .windows(2)
            .zip(0..)
            .skip(first)
            .take_while(move |(owned, _)| owned[0] < end);
        let pieces = owners.map(move |(owned, rank)| {
            let from = start.max(owned[0]);
            (Rank(rank), from - owned[0], end.min(owned[1]) - from)
        });
        Ok(pieces.filter(|&(_, _, len)| len > 0))
    }

    /// Runs operations in the array's epoch, and waits for those that fetch.
    #[inline]
    fn operate<'env>(
        &self,
        body: impl for<'e> FnOnce(Epoch<'e, 'env, T, Passive>) -> Result<()>,
    ) -> Result<()> {
        scoped(self.window.raw(), body, || Ok(()))
    }

    /// Calls `send` with each owner's share of `values`.
    #[inline]
    fn scatter(
        &self,
        start: usize,
        mut values: &[T],
        send: impl Fn(Epoch<'_, '_, T, Passive>, Rank, usize, &[T]) -> Result<()>,
    ) -> Result<()> {
        self.operate(|epoch| {
            self.pieces(start, values.len())?.try_for_each(|(rank, at, len)| {
                let share;
                (share, values) = values.split_at(len);
                send(epoch, rank, at, share)
            })
        })
    }

    /// Stores `values` from global index `start`. They are there after [`GlobalArray::flush`].
    pub fn put(&self, start: usize, values: &[T]) -> Result<()> {
        self.scatter(start, values, |epoch, rank, at, share| epoch.put(rank, at, share))
    }

    /// Fills `into` from global index `start`, asking all the owners at once.
    pub fn get(&self, start: usize, into: &mut [T]) -> Result<()> {
        let pieces = self.pieces(start, into.len())?;
        self.operate(move |epoch| {
            let (mut rest, mut requests) = (into, smallvec::SmallVec::<_, 4>::new());
            for (rank, at, len) in pieces {
                let share;
                (share, rest) = rest.split_at_mut(len);
                match rest.is_empty() {
                    true => epoch.read(rank, at, share)?,
                    false => requests.push(epoch.get(rank, at, share)?),
                }
            }
            requests.into_iter().try_for_each(|request| request.wait().map(drop))
        })
    }

    /// Completes this rank's puts and accumulates.
    pub fn flush(&self) -> Result<()> {
        self.window.raw().flush_all()
    }

    /// Collective. Completes every rank's operations and stores, so that all ranks see them.
    pub fn sync(&self) -> Result<()> {
        self.flush().and(self.window.group().barrier())
    }

    /// Collective. As [`Window::free`].
    pub fn free(self) -> Result<()> {
        self.window.free()
    }
}

impl<T: Element> GlobalArray<T> {
    /// Combines `values` into the elements from global index `start`, each atomically.
    pub fn accumulate(&self, start: usize, op: Op, values: &[T]) -> Result<()> {
        self.scatter(start, values, |epoch, rank, at, share| epoch.accumulate(rank, at, op, share))
    }
}
