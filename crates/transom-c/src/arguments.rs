//! Checks what C passes, and turns it into Rust's types.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use transom::raw::{Layout, Local};
use transom::{Error, ErrorKind, Group, Op, Rank, Result, Scalar};

use crate::datatype::transom_datatype;

#[cold]
pub fn invalid(what: impl Display) -> Error {
    ErrorKind::Invalid(what.to_string()).into()
}

#[cold]
fn null(name: &str) -> Error {
    invalid(format_args!("{name} is null"))
}

#[inline(always)]
pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| null(name))
}

/// Stores the handle that `make` gives, or null if it fails.
pub fn create<T>(
    out: Option<&mut MaybeUninit<Option<Box<T>>>>,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let out = given(out, "the place for the new handle")?.write(None);
    make().map(|made| *out = Some(Box::new(made)))
}

/// Takes a handle to be freed, and leaves null.
pub fn release<T>(handle: Option<&mut Option<Box<T>>>, name: &str) -> Result<T> {
    given(handle.and_then(Option::take), name).map(|boxed| *boxed)
}

/// Stores an answer, if the caller wants it.
pub fn answer<T>(out: Option<&mut MaybeUninit<T>>, value: T) {
    out.map(|out| out.write(value));
}

/// # Safety
///
/// `start` must be null, or point to `len` values.
pub unsafe fn array<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    buffer(start.cast(), bytes(len.saturating_mul(size_of::<T>()))?, name)?;
    // SAFETY: the caller's promise, and it is not null.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

#[cold]
fn negative(what: &str, value: isize) -> Error {
    invalid(format_args!("{what} is negative or too large: {value}"))
}

/// A size that is not a negative number in disguise.
#[inline(always)]
pub fn natural(value: usize, what: &str) -> Result<usize> {
    if value.cast_signed() < 0 { Err(negative(what, value.cast_signed())) } else { Ok(value) }
}

#[inline(always)]
pub fn bytes(size: usize) -> Result<Layout<'static>> {
    natural(size, "a size").map(Layout::bytes)
}

#[inline(always)]
pub fn layout(count: usize, datatype: Option<&transom_datatype>) -> Result<Layout<'_>> {
    Ok(given(datatype, "a datatype")?.0.layout(natural(count, "a count")?)?)
}

/// A buffer, which may be null only if it is empty.
#[inline(always)]
pub fn buffer<'a>(base: *const c_void, layout: Layout<'a>, name: &str) -> Result<Local<'a>> {
    if base.is_null() && layout.size() > 0 {
        return Err(null(name));
    }
    Ok(Local::new(base.cast(), layout))
}

#[inline(always)]
pub fn rank(rank: c_int) -> Result<Rank> {
    u32::try_from(rank).map(Rank).map_err(|_| negative("a rank", rank as isize))
}

/// # Safety
///
/// As for [`array()`].
pub unsafe fn ranks(
    group: &Group,
    start: *const c_int,
    count: usize,
) -> Result<SmallVec<Rank, 32>> {
    if count > group.size() {
        return Err(invalid(format_args!(
            "{count} ranks are listed in a group of {}",
            group.size()
        )));
    }
    // SAFETY: the caller's promise.
    unsafe { array(start, count, "the list of ranks") }?.iter().copied().map(rank).collect()
}

#[cold]
pub fn unknown(number: c_int, kind: &str) -> Error {
    invalid(format_args!("{number} is not a {kind}"))
}

#[inline(always)]
pub fn op(number: c_int) -> Result<Op> {
    u8::try_from(number).ok().and_then(Op::from_u8).ok_or_else(|| unknown(number, "transom_op"))
}

#[inline(always)]
pub fn scalar(number: c_int) -> Result<Scalar> {
    let scalar = u8::try_from(number).ok().and_then(Scalar::from_u8);
    scalar.ok_or_else(|| unknown(number, "transom_scalar"))
}

/// The end of a wait of `seconds`, which has none if they are negative or beyond reckoning.
pub fn deadline(seconds: f64) -> Result<Option<Instant>> {
    if seconds.is_nan() {
        return Err(invalid("the time limit is not a number"));
    }
    Ok(Duration::try_from_secs_f64(seconds).ok().and_then(|wait| Instant::now().checked_add(wait)))
}
