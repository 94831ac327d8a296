//! The host's functions that the layer itself calls.
//!
//! Those that take only handles and references are safe. The host raises its own errors, so a
//! failure here is only passed on.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;

use crate::{Failure, Handle, Outcome, Symbol};

/// Room for an `MPI_Status` of either family.
pub(crate) type Status = [u64; 4];
/// Room for any object's name.
pub(crate) type Name = [u8; 256];
/// Says whether an attribute is copied to a duplicate.
pub(crate) type Copier = extern "C" fn(usize, c_int, usize, usize, usize, &mut c_int) -> c_int;
/// Is given an object that is being destroyed, the key, and the attribute's value.
pub(crate) type Deleter = extern "C" fn(usize, c_int, Handle, usize) -> c_int;

macro_rules! functions {
    ($($(@$unsafety:tt)? $name:ident = $symbol:literal($($arg:ident: $type:ty),*);)*) => {$(
        #[allow(clippy::too_many_arguments, reason = "they are MPI's")]
        pub(crate) $($unsafety)? fn $name($($arg: $type),*) -> Outcome {
            static SYMBOL: Symbol = Symbol::new(concat!("PMPI_", $symbol));
            type Function = unsafe extern "C" fn($($type),*) -> c_int;
            // SAFETY: this is the standard's signature. `Handle` and references vouch for
            // themselves, and the caller for any raw pointer.
            match unsafe { transmute::<NonNull<c_void>, Function>(SYMBOL.address())($($arg),*) } {
                0 => Ok(()),
                code => Err(Failure::raised(code)),
            }
        }
    )*};
}

functions! {
    abort = "Abort"(comm: Handle, status: c_int);
    query_thread = "Query_thread"(level: &mut c_int);
    comm_rank = "Comm_rank"(comm: Handle, rank: &mut c_int);
    comm_size = "Comm_size"(comm: Handle, size: &mut c_int);
    comm_dup = "Comm_dup"(comm: Handle, new: &mut Handle);
    comm_split = "Comm_split"(comm: Handle, colour: c_int, key: c_int, new: &mut Handle);
    comm_free = "Comm_free"(comm: &mut Handle);
    comm_group = "Comm_group"(comm: Handle, group: &mut Handle);
    comm_test_inter = "Comm_test_inter"(comm: Handle, inter: &mut c_int);
    comm_get_errhandler = "Comm_get_errhandler"(comm: Handle, handler: &mut Handle);
    comm_call_errhandler = "Comm_call_errhandler"(comm: Handle, code: c_int);
    comm_create_keyval = "Comm_create_keyval"(
        copy: Copier, delete: Deleter, key: &mut c_int, state: usize);
    comm_get_attr = "Comm_get_attr"(comm: Handle, key: c_int, value: &mut usize, found: &mut c_int);
    comm_set_attr = "Comm_set_attr"(comm: Handle, key: c_int, value: usize);
    errhandler_free = "Errhandler_free"(handler: &mut Handle);
    group_size = "Group_size"(group: Handle, size: &mut c_int);
    group_union = "Group_union"(first: Handle, second: Handle, new: &mut Handle);
    group_free = "Group_free"(group: &mut Handle);
    @unsafe group_translate_ranks = "Group_translate_ranks"(
        from: Handle, count: c_int, ranks: *const c_int, to: Handle, translated: *mut c_int);
    @unsafe info_get = "Info_get"(
        info: Handle, key: *const c_char, room: c_int, value: *mut u8, found: &mut c_int);

    @unsafe allreduce = "Allreduce"(
        from: *const i64, into: *mut i64, count: c_int, of: Handle, op: Handle, comm: Handle);
    @unsafe bcast = "Bcast"(data: *mut u8, count: c_int, of: Handle, root: c_int, comm: Handle);
    ibarrier = "Ibarrier"(comm: Handle, request: &mut Handle);
    test = "Test"(request: &mut Handle, over: &mut c_int, status: &mut Status);
    iprobe = "Iprobe"(from: c_int, tag: c_int, comm: Handle, found: &mut c_int, status: &mut Status);
    @unsafe isend = "Isend"(
        data: *const u8, count: c_int, of: Handle, to: c_int, tag: c_int, comm: Handle,
        request: &mut Handle);
    grequest_start = "Grequest_start"(
        query: extern "C" fn(usize, *mut c_void) -> c_int, free: extern "C" fn(usize) -> c_int,
        cancel: extern "C" fn(usize, c_int) -> c_int, state: usize, request: &mut Handle);
    grequest_complete = "Grequest_complete"(request: Handle);
    @unsafe status_set_cancelled = "Status_set_cancelled"(status: *mut c_void, cancelled: c_int);

    win_allocate = "Win_allocate"(
        size: isize, unit: c_int, info: Handle, comm: Handle, base: &mut usize, win: &mut Handle);
    win_allocate_shared = "Win_allocate_shared"(
        size: isize, unit: c_int, info: Handle, comm: Handle, base: &mut usize, win: &mut Handle);
    win_get_name = "Win_get_name"(win: Handle, name: &mut Name, len: &mut c_int);
    win_get_errhandler = "Win_get_errhandler"(win: Handle, handler: &mut Handle);
    win_call_errhandler = "Win_call_errhandler"(win: Handle, code: c_int);

    type_get_name = "Type_get_name"(of: Handle, name: &mut Name, len: &mut c_int);
    type_size = "Type_size_x"(of: Handle, size: &mut isize);
    type_get_extent = "Type_get_extent_x"(of: Handle, lower: &mut isize, extent: &mut isize);
    type_free = "Type_free"(of: &mut Handle);
    type_create_keyval = "Type_create_keyval"(
        copy: Copier, delete: Deleter, key: &mut c_int, state: usize);
    type_set_attr = "Type_set_attr"(of: Handle, key: c_int, value: Handle);
    type_get_envelope = "Type_get_envelope"(
        of: Handle, integers: &mut c_int, addresses: &mut c_int, types: &mut c_int,
        combiner: &mut c_int);
    type_get_envelope_c = "Type_get_envelope_c"(
        of: Handle, integers: &mut usize, addresses: &mut usize, counts: &mut usize,
        types: &mut usize, combiner: &mut c_int);
    @unsafe type_get_contents = "Type_get_contents"(
        of: Handle, max_integers: c_int, max_addresses: c_int, max_types: c_int,
        integers: *mut c_int, addresses: *mut isize, types: *mut usize);
    @unsafe type_get_contents_c = "Type_get_contents_c"(
        of: Handle, max_integers: usize, max_addresses: usize, max_counts: usize, max_types: usize,
        integers: *mut c_int, addresses: *mut isize, counts: *mut isize, types: *mut usize);
}

pub(crate) extern "C" fn never_copy(
    _: usize,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    keep: &mut c_int,
) -> c_int {
    *keep = 0;
    0
}

pub(crate) fn window_from_fortran(window: c_int) -> Handle {
    static SYMBOL: Symbol = Symbol::new("PMPI_Win_f2c");
    type Function = extern "C" fn(c_int) -> Handle;
    // SAFETY: this is the standard's signature, and any number is allowed.
    unsafe { transmute::<NonNull<c_void>, Function>(SYMBOL.address())(window) }
}

/// What `call` stores in its output.
#[inline]
pub(crate) fn output<T: Default>(call: impl FnOnce(&mut T) -> Outcome) -> Outcome<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// The name that `get` gives an object.
pub(crate) fn name(
    get: fn(Handle, &mut Name, &mut c_int) -> Outcome,
    of: Handle,
) -> Outcome<String> {
    let mut name = [0; _];
    get(of, &mut name, &mut 0).map(|()| text(&name))
}

/// The C string at the start of `bytes`.
pub(crate) fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into()
}

/// What each member of the group `from` is called in the group `to`, or `None` if one is not in it.
pub(crate) fn translate(from: Handle, to: Handle) -> Outcome<Option<Vec<transom::Rank>>> {
    let size = output(|size| group_size(from, size))?;
    let (ranks, mut translated): (Vec<_>, _) = ((0..size).collect(), vec![0; size as usize]);
    // SAFETY: both lists have `size` entries.
    unsafe { group_translate_ranks(from, size, ranks.as_ptr(), to, translated.as_mut_ptr())? };
    Ok(translated.into_iter().map(|rank| rank.try_into().ok().map(transom::Rank)).collect())
}
