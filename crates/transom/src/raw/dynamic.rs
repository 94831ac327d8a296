//! Attaches memory to a dynamic window, and detaches it.

use std::ops::Range;

use smallvec::SmallVec;
use transom_core::Regions;

use super::Local;
use super::window::Window;
use crate::{Error, ErrorKind, Result};

/// Memory that is attached, until this is given to [`Window::detach`].
#[derive(Debug, Default)]
#[must_use]
pub struct Attached(SmallVec<Range<u64>, 1>);

impl Window {
    /// # Safety
    ///
    /// What `change` adds must be valid as [`Window::attach`] says.
    unsafe fn change_regions<T>(&self, change: impl FnOnce(&mut Regions) -> T) -> Result<T> {
        let mut endpoint = self.runtime.endpoint.lock();
        let exposure = endpoint.inbox.served.exposures.get_mut(&self.number());
        // SAFETY: the caller's promise.
        let regions = exposure.and_then(|exposure| unsafe { exposure.regions() });
        let fixed = || self.fail(Error::invalid("only a dynamic window can have memory attached"));
        regions.map(change).ok_or_else(fixed)
    }

    /// Exposes exactly the bytes of `memory`, at their addresses. It is a local call.
    ///
    /// # Safety
    ///
    /// They must be valid for reads and writes of any bytes, from any thread, until they are
    /// detached or the window is freed.
    pub unsafe fn attach(&self, memory: Local<'_>) -> Result<Attached> {
        let base = memory.base.expose_provenance();
        let ranges = memory.layout.runs(0).map(|(offset, len)| {
            let start = base.wrapping_add_signed(offset) as u64;
            start..start.saturating_add(len as u64)
        });
        let ranges: SmallVec<_, _> = ranges.collect();
        // SAFETY: the caller's promise.
        match unsafe { self.change_regions(|regions| regions.attach(&ranges))? } {
            Ok(()) => Ok(Attached(ranges)),
            Err(bytes) => Err(self.fail(ErrorKind::Overlap { bytes })),
        }
    }

    /// Withdraws memory that was attached to this window. From its return, any access to it is
    /// refused.
    pub fn detach(&self, attached: Attached) -> Result<()> {
        // SAFETY: nothing is added.
        unsafe { self.change_regions(|regions| regions.detach(&attached.0)) }
    }
}
