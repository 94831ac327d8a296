//! How a call ends: a code, and for a failure a message.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use transom::{Error, ErrorKind, Result};

use self::transom_status::*;

/// What a function returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum transom_status {
    /// Success.
    TRANSOM_OK,
    /// An argument is null or makes no sense.
    TRANSOM_ERR_ARGUMENT,
    /// A rank is not in the group.
    TRANSOM_ERR_RANK,
    /// An access leaves the target's memory, or the caller's buffer.
    TRANSOM_ERR_RANGE,
    /// The receiving side of an operation is too small.
    TRANSOM_ERR_SIZE,
    /// A datatype is invalid, or holds other elements than the operation needs.
    TRANSOM_ERR_TYPE,
    /// A reduction does not apply to the elements.
    TRANSOM_ERR_OP,
    /// The call does not fit the epochs that are open.
    TRANSOM_ERR_SYNC,
    /// The ranks made different collective calls.
    TRANSOM_ERR_MISMATCH,
    /// The memory is attached already.
    TRANSOM_ERR_ATTACH,
    /// Memory could not be had.
    TRANSOM_ERR_MEMORY,
    /// The job could not be joined, or the agent refused or is gone.
    TRANSOM_ERR_AGENT,
    /// Another rank failed in this collective, or is freeing the window.
    TRANSOM_ERR_PEER,
    /// A rank that the call depends on is gone.
    TRANSOM_ERR_LOST,
    /// With TRANSOM_CHECK=races in the environment: two accesses conflict.
    TRANSOM_ERR_RACE,
    /// The time limit passed.
    TRANSOM_ERR_TIMEOUT,
    /// A bug in transom.
    TRANSOM_ERR_INTERNAL,
}

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

fn record(message: &str) {
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    // A thread that is ending has nowhere to keep it.
    let _ = MESSAGE.try_with(|slot| slot.replace(message));
}

#[cold]
fn failed(error: Error) -> c_int {
    record(&error.to_string());
    let status = match error.kind() {
        ErrorKind::Invalid(_) => TRANSOM_ERR_ARGUMENT,
        ErrorKind::NoSuchRank { .. } => TRANSOM_ERR_RANK,
        ErrorKind::OutOfRange { .. }
        | ErrorKind::NotAttached { .. }
        | ErrorKind::OutOfBuffer { .. } => TRANSOM_ERR_RANGE,
        ErrorKind::SizeMismatch { .. } => TRANSOM_ERR_SIZE,
        ErrorKind::Datatype(_) | ErrorKind::TypeMismatch { .. } => TRANSOM_ERR_TYPE,
        ErrorKind::Op(_) => TRANSOM_ERR_OP,
        ErrorKind::NoEpoch { .. } | ErrorKind::Synchronisation { .. } => TRANSOM_ERR_SYNC,
        ErrorKind::Mismatch { .. } => TRANSOM_ERR_MISMATCH,
        ErrorKind::Overlap { .. } => TRANSOM_ERR_ATTACH,
        ErrorKind::Memory(_) | ErrorKind::MemoryLimit { .. } => TRANSOM_ERR_MEMORY,
        ErrorKind::Session(_) | ErrorKind::AgentLost => TRANSOM_ERR_AGENT,
        ErrorKind::PeerFailed { .. } | ErrorKind::Freed { .. } => TRANSOM_ERR_PEER,
        ErrorKind::PeerLost { .. } => TRANSOM_ERR_LOST,
        ErrorKind::Race { .. } => TRANSOM_ERR_RACE,
        ErrorKind::TimedOut => TRANSOM_ERR_TIMEOUT,
        _ => TRANSOM_ERR_INTERNAL,
    };
    status as c_int
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> c_int {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
    record(&format!("a bug in transom: {text}"));
    TRANSOM_ERR_INTERNAL as c_int
}

/// Runs the body of a function, whose error or panic becomes its status.
#[inline(always)]
pub fn call(body: impl FnOnce() -> Result<()>) -> c_int {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => TRANSOM_OK as c_int,
        Ok(Err(error)) => failed(error),
        Err(payload) => panicked(payload),
    }
}

/// Why this thread's last failed call failed. The text is valid until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn transom_error_message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Lets a binding for another language report an error of its own. Sets this thread's message,
/// and returns `status`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_fail(status: c_int, message: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let message = if message.is_null() { c"" } else { unsafe { CStr::from_ptr(message) } };
    record(&message.to_string_lossy());
    status
}
