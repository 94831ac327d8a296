//! The line that `TRANSOM_REPORT=1` prints when the process exits.

use std::io::Write;

use parking_lot::Mutex;
use transom_core::{Path, Rank};
use transom_shm::Counters;

static JOBS: Mutex<Vec<(Rank, Counters)>> = Mutex::new(Vec::new());

/// Arranges for the line, if the user asked for it.
pub(super) fn at_exit(rank: Rank, counters: Counters) {
    if std::env::var("TRANSOM_REPORT").is_ok_and(|value| !matches!(value.trim(), "" | "0")) {
        JOBS.lock().push((rank, counters));
        // SAFETY: `print` takes nothing, and cannot unwind.
        unsafe { libc::atexit(print) };
    }
}

extern "C" fn print() {
    for (rank, counters) in JOBS.lock().drain(..) {
        let traffic = counters.traffic();
        let paths = Path::ALL.map(|path| format!(" {}={}", path.name(), traffic.on(path).bytes));
        let operations = traffic.total().operations;
        let line =
            format!("transom: rank {rank}: {operations} operations, bytes:{}\n", paths.concat());
        // One write, so that ranks' lines do not mix. There is nowhere to report a failure.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
