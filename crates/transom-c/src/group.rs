//! Joining a job, groups, their collectives, and registered memory.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use transom::raw::Block;
use transom::{Group, Result};

use crate::arguments::{self, answer, buffer, create, given, layout, natural, release};
use crate::datatype::{element, transom_datatype};
use crate::status::call;

/// An ordered set of ranks. All must make the same collective calls on it in the same order.
pub struct transom_group(Group);

/// An allocation of registered memory.
pub struct transom_memory(Block);

pub(crate) fn open(group: Option<&transom_group>) -> Result<&Group> {
    Ok(&given(group, "the group")?.0)
}

/// Joins the job that this process was started in, and gives the group of all its ranks. A
/// program started alone is a job of one rank.
#[unsafe(no_mangle)]
pub extern "C" fn transom_join(
    world: Option<&mut MaybeUninit<Option<Box<transom_group>>>>,
) -> c_int {
    call(|| create(world, || Ok(transom_group(Group::clone(&*transom::join()?)))))
}

/// Frees a group, and sets the handle to null. Freeing the last group or window leaves the job,
/// which waits for every rank to do the same. A process that exits instead counts as lost.
#[unsafe(no_mangle)]
pub extern "C" fn transom_group_free(group: Option<&mut Option<Box<transom_group>>>) -> c_int {
    call(|| release(group, "the group").map(drop))
}

/// This process's rank in the group, and the number of ranks. Either answer's place may be null.
#[unsafe(no_mangle)]
pub extern "C" fn transom_group_info(
    group: Option<&transom_group>,
    rank: Option<&mut MaybeUninit<c_int>>,
    size: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    call(|| {
        let group = open(group)?;
        answer(rank, group.rank().0 as c_int);
        answer(size, group.size() as c_int);
        Ok(())
    })
}

/// Collective. The group of the ranks that give the same `colour`, ordered by `key` and then rank.
#[unsafe(no_mangle)]
pub extern "C" fn transom_group_split(
    group: Option<&transom_group>,
    colour: c_int,
    key: c_int,
    part: Option<&mut MaybeUninit<Option<Box<transom_group>>>>,
) -> c_int {
    call(|| create(part, || open(group)?.split(colour as u64, key.into()).map(transom_group)))
}

/// Collective. The group of the ranks on this node.
#[unsafe(no_mangle)]
pub extern "C" fn transom_group_split_by_node(
    group: Option<&transom_group>,
    node: Option<&mut MaybeUninit<Option<Box<transom_group>>>>,
) -> c_int {
    call(|| create(node, || open(group)?.split_by_node().map(transom_group)))
}

/// The group of the ranks that are still alive, after TRANSOM_ERR_LOST. All of them call this.
#[unsafe(no_mangle)]
pub extern "C" fn transom_group_survivors(
    group: Option<&transom_group>,
    living: Option<&mut MaybeUninit<Option<Box<transom_group>>>>,
) -> c_int {
    call(|| create(living, || open(group)?.survivors().map(transom_group)))
}

/// Collective. Returns once every rank has called it. It completes no put or get.
#[unsafe(no_mangle)]
pub extern "C" fn transom_barrier(group: Option<&transom_group>) -> c_int {
    call(|| open(group)?.barrier())
}

/// Collective. Copies the `data` of `root` into every other rank's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_broadcast(
    group: Option<&transom_group>,
    root: c_int,
    data: *mut c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
) -> c_int {
    call(|| {
        let data = buffer(data, layout(count, datatype)?, "the data")?;
        // SAFETY: the caller's promise.
        unsafe { open(group)?.broadcast_raw(arguments::rank(root)?, data) }
    })
}

/// Collective. Fills `all` with every rank's `share`, in rank order. `all_count` covers the
/// whole of `all`, which must not overlap `share`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_all_gather(
    group: Option<&transom_group>,
    share: *const c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
    all: *mut c_void,
    all_count: usize,
    all_type: Option<&transom_datatype>,
) -> c_int {
    call(|| {
        let share = buffer(share, layout(count, datatype)?, "the share")?;
        let all = buffer(all, layout(all_count, all_type)?, "the result")?;
        // SAFETY: the caller's promise.
        unsafe { open(group)?.all_gather_raw(share, all) }
    })
}

/// Collective. Combines all ranks' `data` element by element, in place, with a transom_op.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_all_reduce(
    group: Option<&transom_group>,
    op: c_int,
    data: *mut c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
) -> c_int {
    call(|| {
        let data = buffer(data, layout(count, datatype)?, "the data")?;
        // SAFETY: the caller's promise.
        unsafe { open(group)?.all_reduce_raw(arguments::op(op)?, element(datatype, &[])?, data) }
    })
}

/// Allocates `size` zeroed bytes of registered memory at `*base`. RDMA uses it with no copy, and
/// a window created on it is as fast as an allocated one. It is a local call.
#[unsafe(no_mangle)]
pub extern "C" fn transom_memory_allocate(
    group: Option<&transom_group>,
    size: usize,
    base: Option<&mut MaybeUninit<*mut c_void>>,
    memory: Option<&mut MaybeUninit<Option<Box<transom_memory>>>>,
) -> c_int {
    call(|| {
        create(memory, || {
            let base = given(base, "the place for the address")?;
            let memory = transom_memory(open(group)?.allocate_block(natural(size, "a size")?)?);
            base.write(memory.0.as_ptr().cast());
            Ok(memory)
        })
    })
}

/// Frees memory that no window or operation uses any more, and sets the handle to null.
#[unsafe(no_mangle)]
pub extern "C" fn transom_memory_free(memory: Option<&mut Option<Box<transom_memory>>>) -> c_int {
    call(|| release(memory, "the memory").map(drop))
}
