//! Puts, gets and atomics.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use transom::raw::{Layout, Local, Remote, Window};
use transom::{Op, Result, Scalar, Signal};

use crate::arguments::{self, buffer, bytes, invalid, layout, rank};
use crate::datatype::{element, transom_datatype};
use crate::request::{issue, transom_request};
use crate::status::call;
use crate::window::{open, transom_window};

/// Data to send, which is used in place if it is in the window.
#[inline(always)]
fn source<'a>(window: &Window, data: *const c_void, layout: Layout<'a>) -> Result<Local<'a>> {
    let (data, own) = (buffer(data, layout, "the data")?, window.own_part());
    let offset = data.base.addr().wrapping_sub(own.base.addr());
    Ok(Local { lasting: offset.wrapping_add_signed(layout.span().start) < own.size, ..data })
}

#[inline(always)]
fn place(target: c_int, displacement: usize, layout: Layout<'_>) -> Result<Remote<'_>> {
    Ok(Remote { rank: rank(target)?, displacement, layout })
}

/// What an operation that also fetches combines into the target: nothing, for [`Op::NoOp`].
#[inline(always)]
fn operand<'a>(
    op: Op,
    data: *const c_void,
    result: *const c_void,
    layout: impl FnOnce() -> Result<Layout<'a>>,
) -> Result<Local<'a>> {
    if op == Op::NoOp {
        return Ok(Local::bytes(data.cast(), 0));
    }
    let operand = buffer(data, layout()?, "the data")?;
    if data == result && operand.layout.size() > 0 {
        return Err(invalid("the data and the result are one buffer; give each its own"));
    }
    Ok(operand)
}

/// Copies `size` bytes to `displacement` at `target`, where they are after the next flush or the
/// end of the epoch. `data` may change on return, unless it lies in the window itself: then it is
/// sent in place, and must stay as it is until the put is complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_put(
    window: Option<&transom_window>,
    data: *const c_void,
    size: usize,
    target: c_int,
    displacement: usize,
) -> c_int {
    issue(window, None, |window| {
        let layout = bytes(size)?;
        // SAFETY: the caller's promise.
        unsafe { window.put(source(window, data, layout)?, place(target, displacement, layout)?) }
    })
}

/// transom_put of `count` of `datatype` to `target_count` of `target_type`, which must have room.
/// `request` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_put_typed(
    window: Option<&transom_window>,
    data: *const c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
    target: c_int,
    displacement: usize,
    target_count: usize,
    target_type: Option<&transom_datatype>,
    request: Option<&mut MaybeUninit<Option<Box<transom_request>>>>,
) -> c_int {
    issue(window, request, |window| {
        let to = place(target, displacement, layout(target_count, target_type)?)?;
        // SAFETY: the caller's promise.
        unsafe { window.put(source(window, data, layout(count, datatype)?)?, to) }
    })
}

/// transom_put, and then transom_signal_add unless the put is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_put_signal(
    window: Option<&transom_window>,
    data: *const c_void,
    size: usize,
    target: c_int,
    displacement: usize,
    index: usize,
    value: u64,
) -> c_int {
    issue(window, None, |window| {
        let from = source(window, data, bytes(size)?)?;
        let to = place(target, displacement, from.layout)?;
        // SAFETY: the caller's promise.
        unsafe { window.put_signal(from, to, Signal::add(index, value)) }
    })
}

/// Copies `size` bytes from `displacement` at `target`. `result` must be left alone until the next
/// flush or the end of the epoch, which fills it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_get(
    window: Option<&transom_window>,
    result: *mut c_void,
    size: usize,
    target: c_int,
    displacement: usize,
) -> c_int {
    issue(window, None, |window| {
        let into = buffer(result, bytes(size)?, "the result")?;
        // SAFETY: the caller's promise.
        unsafe { window.get(into, place(target, displacement, into.layout)?) }
    })
}

/// transom_get from `target_count` of `target_type` to `count` of `datatype`, which must have
/// room. `request` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_get_typed(
    window: Option<&transom_window>,
    result: *mut c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
    target: c_int,
    displacement: usize,
    target_count: usize,
    target_type: Option<&transom_datatype>,
    request: Option<&mut MaybeUninit<Option<Box<transom_request>>>>,
) -> c_int {
    issue(window, request, |window| {
        let from = place(target, displacement, layout(target_count, target_type)?)?;
        // SAFETY: the caller's promise.
        unsafe { window.get(buffer(result, layout(count, datatype)?, "the result")?, from) }
    })
}

/// As transom_put_typed, but combines each element into the target atomically, with a transom_op.
/// Both datatypes must hold the same basic type. `data` may change on return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_accumulate(
    window: Option<&transom_window>,
    op: c_int,
    data: *const c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
    target: c_int,
    displacement: usize,
    target_count: usize,
    target_type: Option<&transom_datatype>,
    request: Option<&mut MaybeUninit<Option<Box<transom_request>>>>,
) -> c_int {
    issue(window, request, |window| {
        let from = buffer(data, layout(count, datatype)?, "the data")?;
        let to = place(target, displacement, layout(target_count, target_type)?)?;
        let (op, scalar) = (arguments::op(op)?, element(target_type, &[datatype])?);
        // SAFETY: the caller's promise.
        unsafe { window.accumulate(op, scalar, from, to) }
    })
}

/// transom_accumulate, and a transom_get_typed of what the target held before. With TRANSOM_NO_OP
/// it is an atomic read, and the data is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_get_accumulate(
    window: Option<&transom_window>,
    op: c_int,
    data: *const c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
    result: *mut c_void,
    result_count: usize,
    result_type: Option<&transom_datatype>,
    target: c_int,
    displacement: usize,
    target_count: usize,
    target_type: Option<&transom_datatype>,
    request: Option<&mut MaybeUninit<Option<Box<transom_request>>>>,
) -> c_int {
    issue(window, request, |window| {
        let op = arguments::op(op)?;
        let from = operand(op, data, result, || layout(count, datatype))?;
        let into = buffer(result, layout(result_count, result_type)?, "the result")?;
        let at = place(target, displacement, layout(target_count, target_type)?)?;
        let scalar = element(target_type, &[result_type, datatype.filter(|_| op != Op::NoOp)])?;
        // SAFETY: the caller's promise.
        unsafe { window.get_accumulate(op, scalar, from, into, at) }
    })
}

/// Atomically combines one transom_scalar into the target. On return `result` has what the target
/// held before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_fetch_and_op(
    window: Option<&transom_window>,
    op: c_int,
    scalar: c_int,
    data: *const c_void,
    result: *mut c_void,
    target: c_int,
    displacement: usize,
) -> c_int {
    call(|| {
        let (window, op, scalar) = (open(window)?, arguments::op(op)?, arguments::scalar(scalar)?);
        let (one, at) = (Layout::bytes(scalar.size()), (rank(target)?, displacement));
        let from = operand(op, data, result, || Ok(one))?.base;
        let into = buffer(result, one, "the result")?.base;
        // SAFETY: the caller's promise, and the operation ends before this returns.
        window.wait_for(&unsafe { window.fetch_and_op(op, scalar, from, into, at) }?, None)
    })
}

/// Atomically stores one transom_scalar in the target if its bytes equal `expected`. On return
/// `result` has what the target held before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_compare_and_swap(
    window: Option<&transom_window>,
    scalar: c_int,
    expected: *const c_void,
    data: *const c_void,
    result: *mut c_void,
    target: c_int,
    displacement: usize,
) -> c_int {
    call(|| {
        let (window, scalar) = (open(window)?, arguments::scalar(scalar)?);
        let one = |base, name| buffer(base, Layout::bytes(scalar.size()), name).map(|one| one.base);
        let values = [one(expected, "the expected value")?.cast_const(), one(data, "the data")?];
        let (into, at) = (one(result, "the result")?, (rank(target)?, displacement));
        // Only the size matters, and a constant one saves several calls of `memcpy`.
        // SAFETY: the caller's promise, and the operation ends before this returns.
        let ticket = unsafe {
            match scalar.size() {
                4 => window.compare_and_swap(Scalar::U32, values, into, at),
                8 => window.compare_and_swap(Scalar::U64, values, into, at),
                _ => window.compare_and_swap(scalar, values, into, at),
            }
        };
        window.wait_for(&ticket?, None)
    })
}
