//! Datatypes, which are ready for use once made.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::LazyLock;

use transom::{Datatype, DatatypeError, ErrorKind, MAX_DATATYPE_BLOCKS, Order, Result, Scalar};

use crate::arguments::{self, answer, create, given, invalid, natural, unknown};
use crate::constants::transom_order;
use crate::status::call;

/// Which bytes of a buffer are meant, and in what order. It never changes, and may be freed while
/// operations or other datatypes use it.
pub struct transom_datatype(pub(crate) Datatype);

/// The measures of a datatype, in bytes.
#[repr(C)]
pub struct transom_measures {
    /// The data, gaps excluded.
    pub size: usize,
    /// The offset at which the extent starts.
    pub lower_bound: isize,
    /// The distance from one copy to the next.
    pub extent: isize,
    /// The offset of the lowest byte of data.
    pub data_start: isize,
    /// The offset past the highest byte of data.
    pub data_end: isize,
}

static BASIC: LazyLock<Vec<transom_datatype>> = LazyLock::new(|| {
    Scalar::ALL.iter().map(|&scalar| transom_datatype(Datatype::scalar(scalar))).collect()
});

/// The one basic type that a reduction's datatypes hold.
#[inline(always)]
pub(crate) fn element(
    first: Option<&transom_datatype>,
    others: &[Option<&transom_datatype>],
) -> Result<Scalar> {
    let found = given(first, "a datatype")?.0.element();
    let mixed = || invalid("a reduction needs datatypes of one basic type, and these have several");
    let others = others.iter().flatten().map(|other| other.0.element());
    let expected = found.or_else(|| others.clone().flatten().next()).ok_or_else(mixed)?;
    match others.chain([found]).find(|&found| found != Some(expected)) {
        Some(found) => Err(ErrorKind::TypeMismatch { expected, found }.into()),
        None => Ok(expected),
    }
}

fn derive(
    old: Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
    wrap: impl FnOnce(&Datatype) -> Result<Datatype>,
) -> c_int {
    call(|| create(made, || wrap(&given(old, "the old datatype")?.0).map(transom_datatype)))
}

/// # Safety
///
/// As for [`arguments::array`].
unsafe fn list<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if natural(count, "a count")? > MAX_DATATYPE_BLOCKS {
        return Err(DatatypeError::TooManyBlocks { blocks: count }.into());
    }
    // SAFETY: the caller's promise.
    unsafe { arguments::array(start, count, name) }
}

/// The datatype of one transom_scalar, or null if `scalar` is none. It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn transom_basic(scalar: c_int) -> Option<&'static transom_datatype> {
    BASIC.get(usize::try_from(scalar).ok()?)
}

/// `count` copies of `old` in a row.
#[unsafe(no_mangle)]
pub extern "C" fn transom_type_contiguous(
    count: usize,
    old: Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
) -> c_int {
    derive(old, made, |old| Ok(old.contiguous(natural(count, "a count")?)?))
}

/// `count` blocks of `length` copies, whose starts are `stride` extents apart.
#[unsafe(no_mangle)]
pub extern "C" fn transom_type_vector(
    count: usize,
    length: usize,
    stride: isize,
    old: Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
) -> c_int {
    derive(old, made, |old| {
        Ok(old.vector(natural(count, "a count")?, natural(length, "a length")?, stride)?)
    })
}

/// An array section. Each of its `dimensions`, the slowest first, has a count and a stride in
/// bytes. Offset 0 is its first element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_type_strided(
    dimensions: usize,
    counts: *const usize,
    strides: *const isize,
    old: Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
) -> c_int {
    derive(old, made, |old| {
        // SAFETY: the caller's promise.
        let (counts, strides) =
            unsafe { (list(counts, dimensions, "counts")?, list(strides, dimensions, "strides")?) };
        Ok(old.strided(&Vec::from_iter(counts.iter().copied().zip(strides.iter().copied())))?)
    })
}

/// `count` blocks, of `lengths[i]` copies at `displacements[i]` extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_type_indexed(
    count: usize,
    lengths: *const usize,
    displacements: *const isize,
    old: Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
) -> c_int {
    derive(old, made, |old| {
        // SAFETY: the caller's promise.
        let (lengths, displacements) = unsafe {
            (list(lengths, count, "lengths")?, list(displacements, count, "displacements")?)
        };
        Ok(old.indexed(lengths, displacements)?)
    })
}

/// `count` blocks, each of `length` copies, at `displacements[i]` extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_type_indexed_block(
    count: usize,
    length: usize,
    displacements: *const isize,
    old: Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
) -> c_int {
    derive(old, made, |old| {
        // SAFETY: the caller's promise.
        let displacements = unsafe { list(displacements, count, "displacements") }?;
        Ok(old.indexed_block(natural(length, "a length")?, displacements)?)
    })
}

/// `count` fields, of `lengths[i]` copies of `types[i]` at `offsets[i]` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_type_struct(
    count: usize,
    lengths: *const usize,
    offsets: *const isize,
    types: *const Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
) -> c_int {
    let build = || {
        // SAFETY: the caller's promise.
        let (lengths, offsets, types) = unsafe {
            let lengths = list(lengths, count, "lengths")?;
            (lengths, list(offsets, count, "offsets")?, list(types, count, "types")?)
        };
        let field = |i: usize| Ok((lengths[i], offsets[i], &given(types[i], "a field's type")?.0));
        let fields = (0..count).map(field).collect::<Result<Vec<_>>>()?;
        Ok(transom_datatype(Datatype::structure(&fields)?))
    };
    call(|| create(made, build))
}

/// The box of `subsizes` elements from `starts` in an array of `sizes`, whose bounds it has.
/// `order` is a transom_order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_type_subarray(
    dimensions: usize,
    sizes: *const usize,
    subsizes: *const usize,
    starts: *const usize,
    order: c_int,
    old: Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
) -> c_int {
    derive(old, made, |old| {
        let order = match order {
            _ if order == transom_order::TRANSOM_ORDER_C as c_int => Order::C,
            _ if order == transom_order::TRANSOM_ORDER_FORTRAN as c_int => Order::Fortran,
            _ => return Err(unknown(order, "transom_order")),
        };
        let [sizes, subsizes, starts] =
            [(sizes, "sizes"), (subsizes, "subsizes"), (starts, "starts")]
                // SAFETY: the caller's promise.
                .map(|(start, name)| unsafe { list(start, dimensions, name) });
        Ok(old.subarray(sizes?, subsizes?, starts?, order)?)
    })
}

/// The same data with other bounds, so that copies lie `extent` bytes apart.
#[unsafe(no_mangle)]
pub extern "C" fn transom_type_resized(
    lower_bound: isize,
    extent: isize,
    old: Option<&transom_datatype>,
    made: Option<&mut MaybeUninit<Option<Box<transom_datatype>>>>,
) -> c_int {
    derive(old, made, |old| Ok(old.resized(lower_bound, extent)?))
}

/// Measures a datatype.
#[unsafe(no_mangle)]
pub extern "C" fn transom_type_measure(
    datatype: Option<&transom_datatype>,
    measures: Option<&mut MaybeUninit<transom_measures>>,
) -> c_int {
    call(|| {
        let of = &given(datatype, "the datatype")?.0;
        let (size, lower_bound, extent) = (of.size(), of.lower_bound(), of.extent());
        let std::ops::Range { start: data_start, end: data_end } = of.layout(1)?.span();
        answer(measures, transom_measures { size, lower_bound, extent, data_start, data_end });
        Ok(())
    })
}

/// Frees a datatype, and sets the handle to null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_type_free(datatype: Option<&mut *mut transom_datatype>) -> c_int {
    call(|| {
        let handle = given(datatype.filter(|handle| !handle.is_null()), "the datatype")?;
        if BASIC.as_ptr_range().contains(&handle.cast_const()) {
            return Err(invalid("a basic datatype is never freed"));
        }
        // SAFETY: every other datatype was boxed by `create`.
        drop(unsafe { Box::from_raw(std::mem::replace(handle, ptr::null_mut())) });
        Ok(())
    })
}
