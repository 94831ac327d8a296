//! Makes and frees windows, and decides with the other ranks which the host must serve.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::ReentrantMutex;
use transom::raw::{self, Local};
use transom::{Job, Rank};

use super::{Attributes, Flavor, WINDOWS, Window};
use crate::failure::{Class, required, say};
use crate::host::{self, output};
use crate::layer::Layer;
use crate::{Failure, Handle, Outcome, RawHandle, memory, requests};

/// Held while a host's window is made or freed: they are all made on one communicator, and a
/// handle must leave our table before it can be given out again. Freeing runs the program's
/// callbacks, which may free other windows.
static HANDLES: ReentrantMutex<()> = ReentrantMutex::new(());

/// Where a window's memory comes from.
pub enum Memory<'a> {
    /// `MPI_Win_create`, at this address.
    Given(*mut u8),
    /// `MPI_Win_allocate`, which returns the address here.
    Allocated(Option<&'a mut *mut u8>),
    /// `MPI_Win_allocate_shared`, likewise.
    Shared(Option<&'a mut *mut u8>),
    /// `MPI_Win_create_dynamic`.
    Dynamic,
}

/// Why a window is left to the host.
#[derive(Clone, Copy)]
enum Reason {
    Hint,
    Device,
    Apart,
    Strangers,
    Sessions,
}

impl Reason {
    /// Tells the user, once for each reason.
    fn announce(self, call: &str, comm: Handle) {
        static TOLD: [AtomicBool; 5] = [const { AtomicBool::new(false) }; _];
        let why = match self {
            Self::Hint => "it has the hint transom=false",
            Self::Device => "its memory is a device's, or none that the CPU can reach",
            Self::Apart => "it shares memory between ranks that transom has on different nodes",
            Self::Strangers => "some of its ranks are not in MPI_COMM_WORLD",
            Self::Sessions => "the program has not called MPI_Init",
        };
        let first = matches!(output(|rank| host::comm_rank(comm, rank)), Ok(0));
        if first && !TOLD[self as usize].swap(true, Relaxed) {
            say(&format!(
                "transom: {call}: the MPI library serves this window and any like it: {why}"
            ));
        }
    }
}

/// What the ranks have agreed to make.
struct Plan {
    members: Vec<Rank>,
    serial: i64,
    alignment: usize,
    contiguous: bool,
}

/// Collective, but for the reasons that every rank can see for itself: the others may not have
/// this layer.
fn agree(
    (layer, job): (&Layer, &Job),
    memory: &Memory<'_>,
    size: usize,
    (info, comm): (Handle, Handle),
) -> Outcome<Result<Plan, Reason>> {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    let Some(members) = layer.members(comm)? else { return Ok(Err(Reason::Strangers)) };
    let near = |&rank: &Rank| job.node_of(rank).ok() == job.node_of(job.rank()).ok();
    if matches!(memory, Memory::Shared(_)) && !members.iter().all(near) {
        return Ok(Err(Reason::Apart));
    }
    let foreign = matches!(*memory, Memory::Given(base) if size > 0 && memory::is_foreign(base));
    let [serial, hint, device, contiguous] = layer.greatest(
        comm,
        [
            i64::from(job.rank().0) << 32 | i64::from(SERIAL.fetch_add(1, Relaxed)),
            layer.hint(info, c"transom")?.is_some_and(|value| value == "false").into(),
            (foreign || memory::names_a_device(layer, info)?).into(),
            layer.hint(info, c"alloc_shared_noncontig")?.is_none_or(|value| value != "true").into(),
        ],
    )?;
    let alignment = memory::alignment(layer, info)?;
    Ok(match (hint, device) {
        (0, 0) => Ok(Plan { members, serial, alignment, contiguous: contiguous != 0 }),
        (0, _) => Err(Reason::Device),
        _ => Err(Reason::Hint),
    })
}

impl Window {
    /// Any of the calls that make a window. Returns `None` if the host is to make it.
    ///
    /// # Safety
    ///
    /// Memory that is given must be valid until the window is freed.
    pub unsafe fn create<H: RawHandle>(
        call: &str,
        memory: Memory<'_>,
        (size, unit): (isize, isize),
        (info, comm): (Handle, Handle),
        win: Option<&mut H>,
    ) -> Option<c_int> {
        let Some((layer, job)) = Layer::get().and_then(|layer| Some((layer, layer.job()?))) else {
            Reason::Sessions.announce(call, comm);
            return None;
        };
        let outcome = (|| {
            // The host has its own errors for these.
            if comm == layer.comm_null || output(|inter| host::comm_test_inter(comm, inter))? != 0 {
                return Ok(false);
            }
            let (win, size) = (required(win, "win")?, memory::checked_size(size)?);
            if unit <= 0 {
                let why = format_args!("the displacement unit is {unit}; it must be at least 1");
                return Err(Class::Disp.because(why));
            }
            if matches!(memory, Memory::Allocated(None) | Memory::Shared(None)) {
                return required(None, "baseptr");
            }
            let plan = agree((layer, &job), &memory, size, (info, comm))?;
            let Ok(plan) = plan.inspect_err(|reason| reason.announce(call, comm)) else {
                return Ok(false);
            };
            // SAFETY: the caller's promise.
            let handle =
                unsafe { Self::open((layer, &job), plan, memory, (size, unit), (info, comm))? };
            *win = H::narrow(handle);
            Ok(true)
        })();
        (!matches!(outcome, Ok(false))).then(|| layer.report(call, comm, outcome.map(drop)))
    }

    unsafe fn open(
        (layer, job): (&'static Layer, &Job),
        Plan { members, serial, alignment, contiguous }: Plan,
        memory: Memory<'_>,
        (size, unit): (usize, isize),
        (info, comm): (Handle, Handle),
    ) -> Outcome<Handle> {
        let (group, mut aligned) = (job.subgroup(&members, serial.cast_unsigned())?, None);
        // If this fails, so does the window's own allocation, which all ranks hear of.
        let mut allocate = || match (alignment > memory::ALIGNMENT)
            .then(|| memory::allocate(job, size, alignment))
        {
            Some(Ok((block, start))) => {
                aligned = Some(block);
                raw::Flavor::Create(Local::bytes(start, size))
            }
            Some(Err(_)) => raw::Flavor::Allocate(size.saturating_add(alignment)),
            None => raw::Flavor::Allocate(size),
        };
        let (flavor, source, address) = match memory {
            Memory::Given(base) => {
                (Flavor::Create, raw::Flavor::Create(Local::bytes(base, size)), None)
            }
            Memory::Allocated(to) => (Flavor::Allocate, allocate(), to),
            Memory::Shared(to) if contiguous => {
                (Flavor::Shared, raw::Flavor::AllocateContiguous(size), to)
            }
            Memory::Shared(to) => (Flavor::Shared, allocate(), to),
            Memory::Dynamic => (Flavor::Dynamic, raw::Flavor::Dynamic, None),
        };
        // SAFETY: the caller vouches for its memory, and `aligned` is dropped after the window.
        let raw = unsafe { raw::Window::new(&group, source, unit.cast_unsigned())? };
        let base = raw.own_part().base;
        if let Some(address) = address {
            *address = base;
        }
        let make =
            if flavor == Flavor::Shared { host::win_allocate_shared } else { host::win_allocate };
        let (group, _handles) = (output(|group| host::comm_group(comm, group))?, HANDLES.lock());
        let handle = output(|handle| make(0, 1, info, layer.alone, &mut 0, handle))?;
        raw.set_name(&format!("#{}", serial as u32));
        let attributes = Attributes {
            base: base.expose_provenance(),
            size: size.cast_signed(),
            unit: unit.try_into().unwrap_or(crate::abi::UNDEFINED),
            flavor,
            model: layer.abi.unified,
        };
        let (polls, groups, attached) = Default::default();
        let window = Self {
            raw,
            layer,
            handle,
            serial,
            group,
            attributes,
            polls,
            groups,
            attached,
            _aligned: aligned,
        };
        WINDOWS.insert(handle, window);
        Ok(handle)
    }

    /// `MPI_Win_free`, or `None` if the window is the host's. `host` frees the handle.
    pub fn free(handle: Handle, host: impl FnOnce() -> c_int) -> Option<c_int> {
        const CALL: &str = "MPI_Win_free";
        let window = Self::find(handle)?;
        if let Err(error) = window.raw.check_idle() {
            return Some(window.report::<()>(CALL, Err(error.into())));
        }
        requests::finish_all(window);
        // An attribute's callback may free the memory, so the others must be done with it.
        let met = window.report(CALL, window.raw.group().barrier().map_err(Failure::from));
        let handles = HANDLES.lock();
        if let code @ 1.. = host() {
            return Some(code);
        }
        let mut window = WINDOWS.remove(handle)?;
        drop(handles);
        // The handler is gone, and no data is at stake: a rank that is lost now shows elsewhere.
        let _ = host::group_free(&mut window.group);
        Some(met)
    }

    /// Frees what the program has not, in an order that all ranks share.
    pub(crate) fn free_all() {
        let mut left: Vec<_> =
            WINDOWS.handles().into_iter().filter_map(|h| WINDOWS.remove(h)).collect();
        left.sort_by_key(|window| window.serial);
    }
}
