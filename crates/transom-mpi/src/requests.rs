//! Requests of one-sided operations, which the host's wait and test calls accept.
//!
//! An operation that is over at once gets a request that the host has completed already. Any
//! other gets a generalized request. The host cannot poll those, so each wait and test call
//! comes here first; while none is pending, that costs one load.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use transom::raw::Ticket;

use crate::host::{self, output};
use crate::{Failure, Handle, Outcome, RawHandle, Window};

#[derive(Clone, Copy)]
struct Pending {
    /// Its requests are completed before it is freed.
    window: &'static Window,
    ticket: Ticket,
}

static PENDING: Mutex<FxHashMap<Handle, Pending>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
/// The size of `PENDING`.
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn change<T>(change: impl FnOnce(&mut FxHashMap<Handle, Pending>) -> T) -> T {
    let mut pending = PENDING.lock();
    let value = change(&mut pending);
    COUNT.store(pending.len(), Relaxed);
    value
}

/// A request for an operation that has been issued.
pub(crate) fn start(window: &'static Window, ticket: Ticket) -> Outcome<Handle> {
    extern "C" fn query(_: usize, status: *mut c_void) -> c_int {
        // SAFETY: the host gives a status to fill in.
        unsafe { host::status_set_cancelled(status, 0) }.map_or(1, |()| 0)
    }
    extern "C" fn free(_: usize) -> c_int {
        0
    }
    extern "C" fn cancel(_: usize, _: c_int) -> c_int {
        0
    }
    let layer = window.layer;
    if ticket.is_done() {
        let (nothing, nobody) = (ptr::null(), layer.abi.proc_null);
        // SAFETY: no data is read.
        return output(|to| unsafe {
            host::isend(nothing, 0, layer.byte, nobody, 0, layer.alone, to)
        });
    }
    let request = output(|request| host::grequest_start(query, free, cancel, 0, request))?;
    change(|pending| pending.insert(request, Pending { window, ticket }));
    Ok(request)
}

/// Tells the host that `request` is over, unless another thread has, and returns its code.
fn finish(call: &str, request: Handle, outcome: transom::Result<()>) -> c_int {
    let Some(Pending { window, .. }) = change(|pending| pending.remove(&request)) else { return 0 };
    window.report(call, host::grequest_complete(request).and(outcome.map_err(Failure::from)))
}

/// Completes the requests of a window that is being freed. The program may still wait on them.
pub(crate) fn finish_all(window: &Window) {
    let mut all: Vec<_> = PENDING.lock().iter().map(|(&request, &of)| (request, of)).collect();
    all.retain(|(_, of)| ptr::eq(of.window, window));
    advance("MPI_Win_free", &all, Patience::Wait);
}

/// What a call does about a request that is not over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It waits.
    Wait,
    /// It moves on.
    Test,
}

/// Those of the `count` requests that are ours and not over.
unsafe fn ours<H: RawHandle>(requests: *const H, count: c_int) -> SmallVec<(Handle, Pending), 4> {
    let (pending, count) = (PENDING.lock(), if requests.is_null() { 0 } else { count });
    // SAFETY: the caller vouches for the array.
    let requests = (0..count).map(|nth| unsafe { Handle::new(*requests.offset(nth as isize)) });
    requests.filter_map(|request| Some((request, *pending.get(&request)?))).collect()
}

/// Finishes what it can, and returns the code of the first failure or 0.
fn advance(call: &str, requests: &[(Handle, Pending)], patience: Patience) -> c_int {
    for (_, Pending { window, ticket }) in requests.iter().skip(1) {
        // Their round trips overlap. A failure shows again below.
        let _ = window.raw.hasten(ticket);
    }
    let codes = requests.iter().map(|&(request, Pending { window, ticket })| {
        let state = match patience {
            Patience::Wait => Poll::Ready(window.raw.wait_for(&ticket, None)),
            Patience::Test => window.raw.poll(&ticket, None),
        };
        if let Poll::Ready(outcome) = state { finish(call, request, outcome) } else { 0 }
    });
    codes.fold(0, or)
}

fn or(code: c_int, next: c_int) -> c_int {
    if code == 0 { next } else { code }
}

/// A call that tests requests, or waits for all of them: ours, and then `host`.
///
/// # Safety
///
/// `requests` must be null or hold `count` requests.
#[inline]
pub unsafe fn complete<H: RawHandle>(
    call: &str,
    (requests, count): (*const H, c_int),
    patience: Patience,
    host: impl FnOnce() -> c_int,
) -> c_int {
    if COUNT.load(Relaxed) == 0 {
        return host();
    }
    // SAFETY: the caller's promise.
    let requests = unsafe { ours(requests, count) };
    let code = advance(call, &requests, patience);
    if patience == Patience::Test && !requests.is_empty() && COUNT.load(Relaxed) != 0 {
        // The agent that would finish them may share this core.
        std::thread::yield_now();
    }
    or(code, host())
}

/// A call that waits for some requests. While any is ours it repeats `test`, which returns the
/// host's code once there is something to report. After that it leaves the rest to `wait`.
///
/// # Safety
///
/// As for [`complete`].
#[inline]
pub unsafe fn complete_some<H: RawHandle>(
    call: &str,
    (requests, count): (*const H, c_int),
    mut test: impl FnMut() -> Option<c_int>,
    wait: impl FnOnce() -> c_int,
) -> c_int {
    while COUNT.load(Relaxed) != 0 {
        // SAFETY: the caller's promise.
        let requests = unsafe { ours(requests, count) };
        if requests.is_empty() {
            break;
        }
        let ours = advance(call, &requests, Patience::Test);
        match test() {
            Some(code) => return or(ours, code),
            None => std::thread::yield_now(),
        }
    }
    wait()
}

/// Lets go of a request that the program frees. Its operation ends with the epoch.
#[inline]
pub fn release(request: Handle) {
    if COUNT.load(Relaxed) != 0 {
        finish("MPI_Request_free", request, Ok(()));
    }
}
