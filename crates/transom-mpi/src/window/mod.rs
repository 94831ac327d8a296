//! The windows that transom serves.
//!
//! The program holds the handle of an empty window of the host's, made on this process alone.
//! That keeps its name, hints, attributes and error handler, and converts to Fortran.

mod access;
mod create;
mod sync;

use std::collections::hash_map::Entry;
use std::ffi::c_int;
use std::sync::atomic::AtomicU32;

pub use access::{Data, Target};
pub use create::Memory;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
pub use sync::forget_groups;
use transom::Rank;
use transom::raw::{self, Attached, Block, Local, Part};
use transom_shm::BriefLock;

use crate::failure::{Class, Culprit, required};
use crate::host::{self, output};
use crate::layer::Layer;
use crate::table::Table;
use crate::{Handle, Outcome, RawHandle, memory};

static WINDOWS: Table<Window, 1024> = Table::new();

/// `MPI_WIN_FLAVOR_*`, in both families.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
enum Flavor {
    Create = 1,
    Allocate,
    Dynamic,
    Shared,
}

/// A window's predefined attributes. C programs are given their addresses.
struct Attributes {
    base: usize,
    size: isize,
    unit: c_int,
    flavor: Flavor,
    model: c_int,
}

/// A window that transom serves.
pub struct Window {
    pub(crate) raw: raw::Window,
    pub(crate) layer: &'static Layer,
    handle: Handle,
    /// The same on all its ranks, and no other window's.
    serial: i64,
    /// The host's group of its ranks.
    group: Handle,
    attributes: Attributes,
    /// Counts the calls that a program may spin on.
    polls: AtomicU32,
    groups: BriefLock<sync::Groups>,
    /// By address. Only empty regions share one.
    attached: BriefLock<FxHashMap<usize, SmallVec<Attached, 1>>>,
    /// Its memory, if that needed more than the usual alignment.
    _aligned: Option<Block>,
}

impl Window {
    /// The window with this handle, unless the host serves it.
    #[inline(always)]
    pub fn find(handle: Handle) -> Option<&'static Self> {
        WINDOWS.get(handle)
    }

    /// The code for the program, after the window's handler has seen any failure.
    #[inline(always)]
    pub fn report<T>(&self, call: &str, outcome: Outcome<T>) -> c_int {
        outcome.err().map_or(0, |error| error.raise(self.layer, call, Culprit::Window(self.handle)))
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn rank(&self, rank: c_int) -> Outcome<Option<Rank>> {
        match u32::try_from(rank) {
            Ok(rank) => Ok(Some(Rank(rank))),
            Err(_) if rank == self.layer.abi.proc_null => Ok(None),
            Err(_) => Err(Class::Rank.because(format!("the rank, {rank}, is negative"))),
        }
    }

    /// A predefined attribute as C has it, and as Fortran does.
    fn attribute(&self, key: c_int) -> Option<(isize, isize)> {
        fn at<T>(field: &T) -> isize {
            std::ptr::from_ref(field).expose_provenance() as isize
        }
        let Attributes { base, size, unit, flavor, model } = &self.attributes;
        let values = [
            (*base as isize, *base as isize),
            (at(size), *size),
            (at(unit), *unit as isize),
            (at(flavor), *flavor as isize),
            (at(model), *model as isize),
        ];
        Some(values[self.layer.abi.window_keys.iter().position(|&known| known == key)?])
    }

    /// Replaces what the host's `MPI_Win_get_attr` has said of its empty window.
    pub fn correct_attribute(handle: Handle, key: c_int, value: Option<&mut isize>) {
        if let Some(((ours, _), value)) =
            Self::find(handle).and_then(|w| w.attribute(key)).zip(value)
        {
            *value = ours;
        }
    }

    /// The same for Fortran, which is given values and not their addresses.
    pub fn correct_fortran_attribute(handle: Handle, key: c_int, value: Option<&mut isize>) {
        if let Some(((_, ours), value)) =
            Self::find(handle).and_then(|w| w.attribute(key)).zip(value)
        {
            *value = ours;
        }
    }

    /// Takes the name that the program has given the host's window, for error messages.
    pub fn adopt_name(&self) -> Outcome {
        host::name(host::win_get_name, self.handle).map(|name| self.raw.set_name(&name))
    }

    /// `MPI_Win_get_group`.
    pub fn get_group<H: RawHandle>(&self, group: Option<&mut H>) -> Outcome {
        let group = required(group, "group")?;
        *group = H::narrow(output(|copy| host::group_union(self.group, self.group, copy))?);
        Ok(())
    }

    /// `MPI_Win_shared_query`. A part with nothing that this process can load has a null base.
    pub fn shared_query<U: TryFrom<usize>>(
        &self,
        rank: c_int,
        size: Option<&mut usize>,
        unit: Option<&mut U>,
        base: Option<&mut *mut u8>,
    ) -> Outcome {
        if self.attributes.flavor == Flavor::Dynamic {
            return Err(Class::RmaFlavor.because("a dynamic window has no memory to share"));
        }
        let reachable = |part: &Part| !part.base.is_null() && part.size > 0;
        let first =
            || self.raw.group().ranks().find(|&r| self.raw.part(r).is_ok_and(|p| reachable(&p)));
        let part = self.raw.part(self.rank(rank)?.or_else(first).unwrap_or(Rank(0)))?;
        let too_large = |_| Class::Disp.because("the unit needs MPI_Win_shared_query_c");
        *required(unit, "disp_unit")? = part.unit.try_into().map_err(too_large)?;
        (*required(size, "size")?, *required(base, "baseptr")?) =
            if reachable(&part) { (part.size, part.base) } else { (0, std::ptr::null_mut()) };
        Ok(())
    }

    fn check_dynamic(&self) -> Outcome {
        match self.attributes.flavor {
            Flavor::Dynamic => Ok(()),
            _ => Err(Class::RmaFlavor.because("the window is not from MPI_Win_create_dynamic")),
        }
    }

    /// `MPI_Win_attach`.
    ///
    /// # Safety
    ///
    /// The memory must be valid until it is detached or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: isize) -> Outcome {
        let size = self.check_dynamic().and(memory::checked_size(size))?;
        if size > 0 && memory::may_have_devices() && memory::is_foreign(base) {
            return Err(Class::RmaAttach.because(format_args!(
                "the CPU cannot reach the memory at {base:p}; if it is a GPU's, \
                 create the window with the hint transom=false"
            )));
        }
        // SAFETY: the caller's promise.
        let region = unsafe { self.raw.attach(Local::bytes(base, size))? };
        self.attached.lock().entry(base.addr()).or_default().push(region);
        Ok(())
    }

    /// `MPI_Win_detach`.
    pub fn detach(&self, base: *const u8) -> Outcome {
        self.check_dynamic()?;
        let mut attached = self.attached.lock();
        let Entry::Occupied(mut regions) = attached.entry(base.addr()) else {
            return Err(Class::Base.because(format_args!("nothing was attached at {base:p}")));
        };
        let region = regions.get_mut().pop().expect("an empty list is removed");
        if regions.get().is_empty() {
            regions.remove();
        }
        Ok(self.raw.detach(region)?)
    }
}
