//! `MPI_Alloc_mem`, from memory that other ranks can map and devices can reach.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use transom::Group;
use transom::raw::Block;

use crate::failure::{Class, required};
use crate::layer::Layer;
use crate::{Handle, Outcome, symbol};

/// What every block is aligned to.
pub(crate) const ALIGNMENT: usize = 128;

/// By the address that the program was given.
static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

/// Large blocks that the program has freed, the oldest first. Libraries allocate a buffer for each
/// operation, and new shared pages cost a thousand times what `malloc` does.
static SPARES: Mutex<Vec<Block>> = Mutex::new(Vec::new());
/// The least that is worth keeping, and the most that is kept in all.
const LARGE: usize = 64 << 10;
const SPARE_BYTES: usize = 32 << 20;

fn take_spare(len: usize) -> Option<Block> {
    let mut spares = SPARES.lock();
    let nth = spares.iter().rposition(|spare| (spare.size() / 2..=spare.size()).contains(&len))?;
    Some(spares.remove(nth))
}

fn keep_spare(block: Block) {
    if (LARGE..=SPARE_BYTES).contains(&block.size()) {
        let mut spares = SPARES.lock();
        spares.push(block);
        while spares.iter().map(Block::size).sum::<usize>() > SPARE_BYTES {
            spares.remove(0);
        }
    }
}

pub(crate) fn checked_size(size: isize) -> Outcome<usize> {
    size.try_into().map_err(|_| Class::Size.because(format_args!("the size, {size}, is negative")))
}

/// The alignment that `info` asks for, or else the usual one.
pub(crate) fn alignment(layer: &Layer, info: Handle) -> Outcome<usize> {
    let asked = layer.hint(info, c"mpi_minimum_memory_alignment")?.and_then(|n| n.parse().ok());
    Ok(asked.filter(|&n: &usize| n.is_power_of_two()).unwrap_or(0).max(ALIGNMENT))
}

/// A block, and the start of `size` aligned bytes in it.
pub(crate) fn allocate(group: &Group, size: usize, alignment: usize) -> Outcome<(Block, *mut u8)> {
    let len = size.max(1).saturating_add(alignment - ALIGNMENT);
    let block = take_spare(len).map_or_else(|| group.allocate_block(len), Ok)?;
    let start = block.as_ptr().map_addr(|start| start.next_multiple_of(alignment));
    Ok((block, start))
}

/// Whether `info` speaks of a kind of memory other than the CPU's.
pub(crate) fn names_a_device(layer: &Layer, info: Handle) -> Outcome<bool> {
    let kinds = layer.hint(info, c"mpi_assert_memory_alloc_kinds")?.unwrap_or_default();
    let mut kinds = kinds.split(',').filter_map(|kind| kind.split(':').next());
    Ok(kinds.any(|kind| !matches!(kind.trim(), "" | "system" | "mpi")))
}

/// Whether the driver of any GPU is loaded. It is much quicker to ask than [`is_foreign`].
pub(crate) fn may_have_devices() -> bool {
    const DRIVERS: [&str; 3] = ["libcuda.so", "libhsa-runtime64.so", "libze_loader.so"];
    /// The answer in the lowest bit, under the count of loads that it holds for.
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    let loads = symbol::loads();
    if KNOWN.load(Relaxed) >> 1 != loads {
        let is_driver =
            |path: &CString| DRIVERS.iter().any(|name| path.to_string_lossy().contains(name));
        KNOWN
            .store(loads << 1 | u64::from(symbol::loaded_objects().iter().any(is_driver)), Relaxed);
    }
    KNOWN.load(Relaxed) & 1 != 0
}

/// Whether the kernel finds no ordinary memory at `address`, as for a GPU's.
pub(crate) fn is_foreign(address: *mut u8) -> bool {
    let mut byte = 0u8;
    let [local, remote] =
        [&raw mut byte, address].map(|at| libc::iovec { iov_base: at.cast(), iov_len: 1 });
    // SAFETY: the kernel checks `remote`, and writes at most the one byte of `local`.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    read < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
}

/// `MPI_Alloc_mem`, or `None` if it is for the host.
pub fn alloc_mem(size: isize, info: Handle, base: Option<&mut *mut u8>) -> Option<c_int> {
    let layer = Layer::get()?;
    let job = layer.job().filter(|_| matches!(names_a_device(layer, info), Ok(false)))?;
    let outcome = required(base, "baseptr").and_then(|base| {
        let (block, start) = allocate(&job, checked_size(size)?, alignment(layer, info)?)?;
        BLOCKS.lock().insert(start.addr(), block);
        *base = start;
        Ok(())
    });
    Some(layer.report("MPI_Alloc_mem", layer.world, outcome))
}

/// `MPI_Free_mem`, or `None` if the memory is the host's.
pub fn free_mem(base: *mut u8) -> Option<c_int> {
    let block = BLOCKS.lock().remove(&base.addr())?;
    keep_spare(block);
    Some(0)
}
