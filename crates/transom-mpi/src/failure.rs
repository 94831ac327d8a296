//! Turns errors into MPI's classes, and hands them to the program's error handlers.
//!
//! The code that a program sees is the class itself. Its string is the host's, followed by our
//! message for the latest error of that class.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io::Write;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use transom::{DatatypeError, ErrorKind};

use crate::layer::Layer;
use crate::{Handle, host};

/// The least `MPI_MAX_ERROR_STRING` of any host.
const MAX_ERROR_STRING: usize = 256;

static LATEST: Mutex<BTreeMap<c_int, String>> = Mutex::new(BTreeMap::new());

/// MPI's error classes, without `MPI_ERR_`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Buffer,
    Count,
    Type,
    Rank,
    Group,
    Op,
    Arg,
    Other,
    NoMem,
    Base,
    LockType,
    RmaConflict,
    RmaSync,
    Size,
    Disp,
    Assert,
    RmaRange,
    RmaAttach,
    RmaFlavor,
}

/// The result of a call.
pub type Outcome<T = ()> = Result<T, Failure>;

/// Why a call failed.
pub struct Failure(Box<Cause>);

enum Cause {
    Ours(Class, String),
    /// A code that an error handler has seen already.
    Raised(c_int),
}

/// An object with an error handler.
#[derive(Clone, Copy)]
pub(crate) enum Culprit {
    Window(Handle),
    Communicator(Handle),
}

impl Class {
    #[cold]
    pub fn because(self, message: impl ToString) -> Failure {
        Failure(Box::new(Cause::Ours(self, message.to_string())))
    }
}

/// An output argument, unless the program gave a null pointer for it.
#[inline]
pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Outcome<T> {
    argument.ok_or_else(|| Class::Arg.because(format_args!("{name} is a null pointer")))
}

impl Failure {
    #[cold]
    pub(crate) fn raised(code: c_int) -> Self {
        Self(Box::new(Cause::Raised(code)))
    }

    /// Calls the culprit's error handler, and returns the code for the program.
    #[cold]
    pub(crate) fn raise(self, layer: &Layer, call: &str, culprit: Culprit) -> c_int {
        let (code, message) = match *self.0 {
            Cause::Ours(class, text) => (layer.abi.code(class), format!("transom: {call}: {text}")),
            Cause::Raised(code) => return code,
        };
        let handler = host::output(|handler| match culprit {
            Culprit::Window(win) => host::win_get_errhandler(win, handler),
            Culprit::Communicator(comm) => host::comm_get_errhandler(comm, handler),
        });
        // The host's failures in what follows could only hide ours.
        if let Ok(mut handler) = handler {
            if layer.fatal_handlers.contains(&handler) {
                say_before_abort(&message);
            }
            let _ = host::errhandler_free(&mut handler);
        }
        LATEST.lock().insert(code, message);
        let _ = match culprit {
            Culprit::Window(win) => host::win_call_errhandler(win, code),
            Culprit::Communicator(comm) => host::comm_call_errhandler(comm, code),
        };
        code
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.0 {
            Cause::Ours(_, message) => f.write_str(message),
            Cause::Raised(code) => write!(f, "the MPI library failed with code {code}"),
        }
    }
}

/// Prints a line with one write, so that ranks' lines do not mix.
pub(crate) fn say(line: &str) {
    // There is nowhere to report a failure.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// [`say`], and then waits up to a second for the line to be read. A launcher that hears of an abort
/// first throws away what is still in a rank's pipe.
pub(crate) fn say_before_abort(line: &str) {
    say(line);
    let deadline = Instant::now() + Duration::from_secs(1);
    let unread = || rustix::io::ioctl_fionread(std::io::stderr()).is_ok_and(|bytes| bytes > 0);
    while unread() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl From<transom::Error> for Failure {
    #[cold]
    fn from(error: transom::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Memory(_) | ErrorKind::MemoryLimit { .. } => Class::NoMem,
            ErrorKind::Datatype(_)
            | ErrorKind::SizeMismatch { .. }
            | ErrorKind::TypeMismatch { .. } => Class::Type,
            ErrorKind::Op(_) => Class::Op,
            ErrorKind::Invalid(_) => Class::Arg,
            ErrorKind::NoSuchRank { .. } => Class::Rank,
            ErrorKind::OutOfRange { .. } | ErrorKind::NotAttached { .. } => Class::RmaRange,
            ErrorKind::Overlap { .. } => Class::RmaAttach,
            ErrorKind::NoEpoch { .. }
            | ErrorKind::Synchronisation { .. }
            | ErrorKind::Mismatch { .. }
            | ErrorKind::Freed { .. } => Class::RmaSync,
            ErrorKind::Race { .. } => Class::RmaConflict,
            _ => Class::Other,
        };
        class.because(error)
    }
}

impl From<DatatypeError> for Failure {
    fn from(error: DatatypeError) -> Self {
        Class::Type.because(error)
    }
}

/// Adds our message to the string that the host has given for `code`.
///
/// # Safety
///
/// `string` must hold `len` bytes of text, and have room for `MPI_MAX_ERROR_STRING`.
pub unsafe fn explain(code: c_int, string: *mut u8, len: &mut c_int) {
    let Some(message) = LATEST.lock().get(&code).map(|message| format!("; {message}")) else {
        return;
    };
    let start = usize::try_from(*len).unwrap_or(0);
    let kept = message.floor_char_boundary((MAX_ERROR_STRING - 1).saturating_sub(start));
    // SAFETY: the text and its terminator end within the room that the caller vouches for.
    unsafe {
        string.add(start).copy_from_nonoverlapping(message.as_ptr(), kept);
        string.add(start + kept).write(0);
    }
    *len += kept as c_int;
}
