//! What the fabrics that hand work to a device's queues have in common.

mod links;
mod mailbox;

use std::{fs, io};

use rustix::process::{Resource, getrlimit};

pub(crate) use self::links::{Link, Links};
#[cfg(feature = "ofi")]
pub(crate) use self::mailbox::SLOT;
pub(crate) use self::mailbox::{Mailbox, SLOTS};
use crate::{FabricError, Registrar};

/// Pins a link's buffers and lets them go. A limit too low for one link thus refuses the job, which
/// tells every rank why, in place of failing its first link.
pub(crate) fn check_room(registrar: &dyn Registrar) -> Result<(), FabricError> {
    registrar.register(Mailbox::new()?.memory().clone()).map(drop)
}

/// Explains the failure of an `action` that pins `requested` bytes.
pub(crate) fn cannot_pin(action: &'static str, requested: usize, source: io::Error) -> FabricError {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let pinned = status.lines().find_map(|line| {
        line.strip_prefix("VmPin:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    let pinned = pinned.unwrap_or(0) << 10;
    let requested = requested.next_multiple_of(rustix::param::page_size()) as u64;
    // The kernel answers ENOMEM past the limit, and EPERM if the limit is zero.
    match (source.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) if pinned + requested > limit => {
            FabricError::PinLimit { requested, pinned, limit }
        }
        _ => FabricError::Os { action, source },
    }
}
