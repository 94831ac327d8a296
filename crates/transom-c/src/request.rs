//! Waiting for one operation.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;
use std::task::Poll;

use transom::raw::{Ticket, Window};
use transom::{ErrorKind, Result};

use crate::arguments::{deadline, given, invalid};
use crate::status::call;
use crate::window::{open, transom_window};

/// An operation in progress. The handle is null once it is complete, which it may be at once.
pub struct transom_request {
    /// Only ever compared.
    window: *const Window,
    ticket: Ticket,
}

/// Runs an operation, and gives the caller its request if there is a place for one.
#[inline(always)]
pub(crate) fn issue(
    window: Option<&transom_window>,
    request: Option<&mut MaybeUninit<Option<Box<transom_request>>>>,
    operation: impl FnOnce(&Window) -> Result<Ticket>,
) -> c_int {
    call(|| {
        let (request, window) = (request.map(|request| request.write(None)), open(window)?);
        let ticket = operation(window)?;
        if let Some(request) = request.filter(|_| !ticket.is_done()) {
            *request = Some(Box::new(transom_request { window, ticket }));
            window.hasten(&ticket)?;
        }
        Ok(())
    })
}

/// Frees the request if `progress` finds that its operation has ended.
fn settle(
    window: Option<&transom_window>,
    request: Option<&mut Option<Box<transom_request>>>,
    progress: impl FnOnce(&Window, &Ticket) -> Result<Poll<Result<()>>>,
) -> Result<()> {
    let (window, handle) = (open(window)?, given(request, "the place of the request")?);
    let Some(request) = handle else { return Ok(()) };
    if !ptr::eq(request.window, window) {
        return Err(window.fail(invalid("the request belongs to another window")));
    }
    let Poll::Ready(outcome) = progress(window, &request.ticket)? else { return Ok(()) };
    *handle = None;
    outcome
}

/// Waits until an operation is complete at both ends, frees its request and sets the handle to
/// null. Unless `seconds` are negative it gives up after them, and the request stays.
#[unsafe(no_mangle)]
pub extern "C" fn transom_request_wait(
    window: Option<&transom_window>,
    request: Option<&mut Option<Box<transom_request>>>,
    seconds: f64,
) -> c_int {
    let wait = |window: &Window, ticket: &_| match window.wait_for(ticket, deadline(seconds)?) {
        Err(error) if matches!(error.kind(), ErrorKind::TimedOut) => Err(error),
        outcome => Ok(Poll::Ready(outcome)),
    };
    call(|| settle(window, request, wait))
}

/// Frees a request and sets the handle to null, if its operation is complete. It never waits.
#[unsafe(no_mangle)]
pub extern "C" fn transom_request_test(
    window: Option<&transom_window>,
    request: Option<&mut Option<Box<transom_request>>>,
) -> c_int {
    call(|| settle(window, request, |window, ticket| Ok(window.poll(ticket, None))))
}

/// Frees a request and sets the handle to null. The operation may still take effect at the
/// target, but it will not touch the caller's buffers again.
#[unsafe(no_mangle)]
pub extern "C" fn transom_request_cancel(
    window: Option<&transom_window>,
    request: Option<&mut Option<Box<transom_request>>>,
) -> c_int {
    let cancel = |window: &Window, ticket: &_| Ok(Poll::Ready(window.cancel(ticket)));
    call(|| settle(window, request, cancel))
}
