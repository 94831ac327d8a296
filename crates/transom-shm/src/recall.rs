//! A pair of fences of which one side is free: the other makes the kernel fence for it.
//!
//! If one thread stores, calls [`light`] and loads, while another stores, calls [`Reach::heavy`]
//! and loads, at least one sees the other's store. The heavy side is `membarrier(2)`, which
//! interrupts the cores that are running a registered process.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::sync::{LazyLock, Once};

use rustix::thread::{MembarrierCommand as Command, membarrier, membarrier_query};

use crate::sync::fence;

/// Whose light fences a heavy one pairs with.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reach {
    #[cfg_attr(loom, expect(dead_code, reason = "loom leaves the mutex out"))]
    Process,
    Node,
}

impl Reach {
    /// Returns `false` if the kernel refused.
    pub fn heavy(self) -> bool {
        fence(SeqCst);
        let command = match self {
            Self::Process => Command::PrivateExpedited,
            Self::Node => Command::GlobalExpedited,
        };
        cfg!(loom) || membarrier(command).is_ok()
    }
}

#[inline(always)]
pub(crate) fn light() {
    if cfg!(loom) { fence(SeqCst) } else { compiler_fence(SeqCst) }
}

/// Whether this process may use [`light`] yet. Registering takes milliseconds, so the first call
/// leaves it to another thread.
pub(crate) fn is_registered() -> bool {
    static ASKED: Once = Once::new();
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    let register = || {
        let both = [Command::RegisterPrivateExpedited, Command::RegisterGlobalExpedited];
        REGISTERED.store(both.into_iter().try_for_each(membarrier).is_ok(), Release);
    };
    cfg!(loom) || {
        // Without the thread, locks stay as fast as they were.
        ASKED.call_once(|| drop(std::thread::Builder::new().spawn(register)));
        REGISTERED.load(Acquire)
    }
}

/// Whether this process could take back a lock that another holds on lease.
pub fn can_recall_leases() -> bool {
    static CAN: LazyLock<bool> =
        LazyLock::new(|| membarrier_query().contains_command(Command::GlobalExpedited));
    *CAN
}
