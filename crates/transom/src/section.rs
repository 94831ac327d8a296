//! ndarray views as the buffers of operations.

use std::marker::PhantomData;

use ndarray::{ArrayView, ArrayViewMut, Dimension};
use transom_core::{Datatype, Element};

use crate::buffers::Described;
use crate::buffers::sealed::Sealed;
use crate::raw::{self, Local};
use crate::{Destination, Result, Source};

/// The elements of an ndarray view, in row-major order, used in place whatever its strides.
///
/// `B` is `&T` for a section that can be read, and `&mut T` for one that can be written too.
///
/// ```
/// use ndarray::{array, s};
///
/// let job = transom::join()?;
/// let window = job.allocate::<i32>(3)?;
/// let values = array![1, 2, 3, 4, 5];
/// let section = transom::Section::of(values.slice(s![..;-2]))?;
/// window.fence(|epoch| epoch.put(job.rank(), 0, section))?;
/// assert_eq!(window.local().to_vec(), [5, 3, 1]);
/// # Ok::<(), transom::Error>(())
/// ```
#[derive(Debug)]
pub struct Section<B> {
    first: *const u8,
    datatype: Datatype,
    borrow: PhantomData<B>,
}

// SAFETY: it stands for the borrow `B`.
unsafe impl<B: Send> Send for Section<B> {}

impl<B> Section<B> {
    fn new<T: Element>(first: *const T, shape: &[usize], strides: &[isize]) -> Result<Self> {
        let bytes = strides.iter().map(|stride| stride.wrapping_mul(size_of::<T>() as isize));
        let dimensions: Vec<_> = shape.iter().copied().zip(bytes).collect();
        let datatype = Datatype::of::<T>().strided(&dimensions)?;
        Ok(Self { first: first.cast(), datatype, borrow: PhantomData })
    }

    fn describe(&self) -> Result<Described<'_, Local<'_>>> {
        let side = Local::new(self.first, self.datatype.layout(1)?);
        Ok(Described { side, datatype: Some(&self.datatype) })
    }
}

impl<'a, T: Element> Section<&'a T> {
    /// A section to send.
    pub fn of<D: Dimension>(view: ArrayView<'a, T, D>) -> Result<Self> {
        Self::new(view.as_ptr(), view.shape(), view.strides())
    }
}

impl<'a, T: Element> Section<&'a mut T> {
    /// A section to fetch into, or to attach.
    pub fn of_mut<D: Dimension>(mut view: ArrayViewMut<'a, T, D>) -> Result<Self> {
        Self::new(view.as_mut_ptr(), view.shape(), view.strides())
    }
}

impl<B> Sealed for Section<B> {}

impl<T: Element> Source<T> for Section<&T> {
    fn source(&self, _: Option<&raw::Window>) -> Result<Described<'_, Local<'_>>> {
        self.describe()
    }
}

impl<T: Element> Destination<T> for Section<&mut T> {
    fn destination(&mut self, _: Option<&raw::Window>) -> Result<Described<'_, Local<'_>>> {
        self.describe()
    }
}
