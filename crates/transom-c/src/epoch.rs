//! Opening and closing epochs, flushes and signals.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use transom::raw::Assert;
use transom::{LockMode, Result, Signal};

use crate::arguments::{answer, deadline, given, rank, ranks, unknown};
use crate::constants::transom_lock_mode;
use crate::status::call;
use crate::window::{open, transom_window};

fn assertion(bits: c_int) -> Result<Assert> {
    let known = u8::try_from(bits).ok().and_then(Assert::from_bits);
    known.ok_or_else(|| unknown(bits, "set of transom_assertion flags"))
}

/// Collective. Completes every rank's operations since the last fence, and opens an epoch to all.
#[unsafe(no_mangle)]
pub extern "C" fn transom_fence(window: Option<&transom_window>, assertions: c_int) -> c_int {
    call(|| open(window)?.fence(assertion(assertions)?))
}

/// Exposes this rank's part to `count` origins, for one access epoch each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_post(
    window: Option<&transom_window>,
    origins: *const c_int,
    count: usize,
) -> c_int {
    call(|| {
        let window = open(window)?;
        // SAFETY: the caller's promise.
        window.post(&unsafe { ranks(window.group(), origins, count) }?)
    })
}

/// Opens an access epoch to `count` targets. It does not wait for their posts; operations do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_start(
    window: Option<&transom_window>,
    targets: *const c_int,
    count: usize,
) -> c_int {
    call(|| {
        let window = open(window)?;
        // SAFETY: the caller's promise.
        window.start(&unsafe { ranks(window.group(), targets, count) }?)
    })
}

/// Ends the access epoch. This rank's buffers are free on return, and each target has the data
/// when its transom_wait returns.
#[unsafe(no_mangle)]
pub extern "C" fn transom_complete(window: Option<&transom_window>) -> c_int {
    call(|| open(window)?.complete())
}

/// Ends the exposure epoch, once every origin has completed.
#[unsafe(no_mangle)]
pub extern "C" fn transom_wait(window: Option<&transom_window>) -> c_int {
    call(|| open(window)?.wait())
}

/// Ends the exposure epoch if every origin has completed, and says whether it did.
#[unsafe(no_mangle)]
pub extern "C" fn transom_test(
    window: Option<&transom_window>,
    ended: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    call(|| {
        let ended = given(ended, "the place for the answer")?;
        open(window)?.test().map(|over| _ = ended.write(over))
    })
}

/// Opens an epoch to one rank, with a transom_lock_mode. A lock on another node is taken with the
/// first operation, and is known to be held after the first flush.
#[unsafe(no_mangle)]
pub extern "C" fn transom_lock(
    window: Option<&transom_window>,
    target: c_int,
    mode: c_int,
    assertions: c_int,
) -> c_int {
    call(|| {
        let mode = match mode {
            _ if mode == transom_lock_mode::TRANSOM_SHARED as c_int => LockMode::Shared,
            _ if mode == transom_lock_mode::TRANSOM_EXCLUSIVE as c_int => LockMode::Exclusive,
            _ => return Err(unknown(mode, "transom_lock_mode")),
        };
        open(window)?.lock(rank(target)?, mode, assertion(assertions)?)
    })
}

/// Completes this rank's operations on `target`, and releases its lock.
#[unsafe(no_mangle)]
pub extern "C" fn transom_unlock(window: Option<&transom_window>, target: c_int) -> c_int {
    call(|| open(window)?.unlock(rank(target)?))
}

/// Opens an epoch to every rank, with shared locks. It is not collective.
#[unsafe(no_mangle)]
pub extern "C" fn transom_lock_all(window: Option<&transom_window>, assertions: c_int) -> c_int {
    call(|| open(window)?.lock_all(assertion(assertions)?))
}

/// Completes all of this rank's operations, and ends the epoch of transom_lock_all.
#[unsafe(no_mangle)]
pub extern "C" fn transom_unlock_all(window: Option<&transom_window>) -> c_int {
    call(|| open(window)?.unlock_all())
}

/// Completes this rank's operations on a locked `target`, at both ends.
#[unsafe(no_mangle)]
pub extern "C" fn transom_flush(window: Option<&transom_window>, target: c_int) -> c_int {
    call(|| open(window)?.flush(rank(target)?))
}

/// Completes this rank's operations on a locked `target` at this end, which frees their buffers.
#[unsafe(no_mangle)]
pub extern "C" fn transom_flush_local(window: Option<&transom_window>, target: c_int) -> c_int {
    call(|| open(window)?.flush_local(rank(target)?))
}

/// transom_flush for every locked rank.
#[unsafe(no_mangle)]
pub extern "C" fn transom_flush_all(window: Option<&transom_window>) -> c_int {
    call(|| open(window)?.flush_all())
}

/// transom_flush_local for every locked rank.
#[unsafe(no_mangle)]
pub extern "C" fn transom_flush_local_all(window: Option<&transom_window>) -> c_int {
    call(|| open(window)?.flush_local_all())
}

/// Orders this thread's loads and stores of window memory, before against after. It needs no epoch.
#[unsafe(no_mangle)]
pub extern "C" fn transom_sync(window: Option<&transom_window>) -> c_int {
    call(|| open(window).map(|window| window.sync()))
}

/// Adds `value` to counter `index` of `target`, once this rank's earlier operations on it have
/// taken effect. It needs an epoch, and no flush.
#[unsafe(no_mangle)]
pub extern "C" fn transom_signal_add(
    window: Option<&transom_window>,
    target: c_int,
    index: usize,
    value: u64,
) -> c_int {
    call(|| open(window)?.signal(rank(target)?, Signal::add(index, value)))
}

/// As transom_signal_add, but stores `value`.
#[unsafe(no_mangle)]
pub extern "C" fn transom_signal_set(
    window: Option<&transom_window>,
    target: c_int,
    index: usize,
    value: u64,
) -> c_int {
    call(|| open(window)?.signal(rank(target)?, Signal::set(index, value)))
}

/// Waits until this rank's counter `index` is at least `least`, or for `seconds` unless they are
/// negative. It needs no epoch. `value`, which gets the counter, may be null.
#[unsafe(no_mangle)]
pub extern "C" fn transom_signal_wait(
    window: Option<&transom_window>,
    index: usize,
    least: u64,
    seconds: f64,
    value: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    call(|| {
        answer(value, open(window)?.wait_signal(index, least, deadline(seconds)?)?);
        Ok(())
    })
}
