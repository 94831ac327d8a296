//! The C functions that a preloaded library defines in front of the host's.

/// Defines one function under several names. `host` calls the host's function of the first name
/// with the same arguments. The body may rely on whatever MPI requires of the program.
#[macro_export]
macro_rules! entry {
    (
        $(#[$doc:meta])* [$first:expr $(, $name:expr)*]
        fn($($arg:ident: $type:ty),*) -> $result:ty, |$host:ident| $body:expr
    ) => {
        const _: () = {
            type Function = unsafe extern "C" fn($($type),*) -> $result;

            #[inline(never)]
            unsafe extern "C" fn forward($($arg: $type),*) -> $result {
                static SYMBOL: $crate::Symbol = $crate::Symbol::new($first);
                // SAFETY: the host's function has the signature of the one that stands in for it.
                unsafe { ::std::mem::transmute::<::std::ptr::NonNull<::std::ffi::c_void>, Function>(SYMBOL.address())($($arg),*) }
            }

            $(#[$doc])*
            #[inline(always)]
            #[allow(clippy::too_many_arguments, clippy::macro_metavars_in_unsafe)]
            unsafe fn serve($($arg: $type),*) -> $result {
                // SAFETY: the program keeps MPI's rules for the call's handles and pointers.
                unsafe {
                    let $host = move || forward($($arg),*);
                    $body
                }
            }

            $crate::entry!(@names [$first $(, $name)*] ($($arg: $type),*) -> $result);
        };
    };
    (@names [$($name:expr),*] $args:tt -> $result:ty) => {
        $($crate::entry!(@name $name, $args -> $result);)*
    };
    (@name $name:expr, ($($arg:ident: $type:ty),*) -> $result:ty) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn exported($($arg: $type),*) -> $result {
                // SAFETY: as in `serve`.
                unsafe { serve($($arg),*) }
            }
        };
    };
}

/// Defines the `MPI_` and `PMPI_` names of some calls, since bindings use both. In a body, `CALL`
/// is the call's name. Calls `on` a window go to the host unless the window is ours, and their
/// failures to its error handler.
#[doc(hidden)]
#[macro_export]
macro_rules! calls {
    ($suffix:literal, |$host:ident| $($name:literal $args:tt $body:block)*) => {$(
        $crate::entry! {
            [concat!("PMPI_", $name, $suffix), concat!("MPI_", $name, $suffix)]
            fn $args -> c_int,
            |$host| {
                #[allow(dead_code)]
                const CALL: &str = concat!("MPI_", $name, $suffix);
                $body
            }
        }
    )*};
    ($suffix:literal, on $win:ident, |$window:ident| $($name:literal $args:tt $body:block)*) => {
        $crate::calls! { $suffix, |host| $(
            $name $args {
                match $crate::Window::find($crate::Handle::new($win)) {
                    Some($window) => $window.report(CALL, $body),
                    None => host(),
                }
            }
        )*}
    };
}

/// The calls that MPI 4 has twice, with counts of type `$N`.
#[doc(hidden)]
#[macro_export]
macro_rules! counted_calls {
    ($suffix:literal, $H:ty, $N:ty) => {
        const _: () = {
            use ::std::ffi::c_int;
            use $crate::{Data, Handle, Memory, Target, Window};

            #[inline(always)]
            unsafe fn data(base: *mut u8, count: $N, of: $H) -> Data {
                // SAFETY: the program gave the handle.
                Data(base, count as isize, unsafe { Handle::new(of) })
            }

            #[inline(always)]
            unsafe fn target(rank: c_int, at: isize, count: $N, of: $H) -> Target {
                // SAFETY: the program gave the handle.
                Target(rank, at, count as isize, unsafe { Handle::new(of) })
            }

            $crate::calls! { $suffix, |host|
                "Win_create"(base: *mut u8, size: isize, unit: $N, info: $H, comm: $H, win: *mut $H) {
                    let (memory, with) = (Memory::Given(base), (Handle::new(info), Handle::new(comm)));
                    Window::create(CALL, memory, (size, unit as isize), with, win.as_mut()).unwrap_or_else(host)
                }
                "Win_allocate"(size: isize, unit: $N, info: $H, comm: $H, base: *mut *mut u8, win: *mut $H) {
                    let (memory, with) = (Memory::Allocated(base.as_mut()), (Handle::new(info), Handle::new(comm)));
                    Window::create(CALL, memory, (size, unit as isize), with, win.as_mut()).unwrap_or_else(host)
                }
                "Win_allocate_shared"(size: isize, unit: $N, info: $H, comm: $H, base: *mut *mut u8, win: *mut $H) {
                    let (memory, with) = (Memory::Shared(base.as_mut()), (Handle::new(info), Handle::new(comm)));
                    Window::create(CALL, memory, (size, unit as isize), with, win.as_mut()).unwrap_or_else(host)
                }
            }

            // `a`, `n` and `t` are the origin's address, count and type, `b`, `m` and `u` the
            // result's, and `r`, `d`, `c` and `s` the target's rank, displacement, count and type.
            $crate::calls! { $suffix, on win, |window|
                "Win_shared_query"(win: $H, rank: c_int, size: *mut usize, unit: *mut $N, base: *mut *mut u8) {
                    window.shared_query(rank, size.as_mut(), unit.as_mut(), base.as_mut())
                }
                "Put"(a: *mut u8, n: $N, t: $H, r: c_int, d: isize, c: $N, s: $H, win: $H) {
                    window.put(data(a, n, t), target(r, d, c, s))
                }
                "Get"(a: *mut u8, n: $N, t: $H, r: c_int, d: isize, c: $N, s: $H, win: $H) {
                    window.get(data(a, n, t), target(r, d, c, s))
                }
                "Accumulate"(a: *mut u8, n: $N, t: $H, r: c_int, d: isize, c: $N, s: $H, op: $H, win: $H) {
                    window.accumulate(data(a, n, t), target(r, d, c, s), Handle::new(op))
                }
                "Get_accumulate"(
                    a: *mut u8, n: $N, t: $H, b: *mut u8, m: $N, u: $H,
                    r: c_int, d: isize, c: $N, s: $H, op: $H, win: $H
                ) {
                    window.get_accumulate(data(a, n, t), data(b, m, u), target(r, d, c, s), Handle::new(op))
                }
                "Rput"(a: *mut u8, n: $N, t: $H, r: c_int, d: isize, c: $N, s: $H, win: $H, request: *mut $H) {
                    window.request(request.as_mut(), || window.put(data(a, n, t), target(r, d, c, s)))
                }
                "Rget"(a: *mut u8, n: $N, t: $H, r: c_int, d: isize, c: $N, s: $H, win: $H, request: *mut $H) {
                    window.request(request.as_mut(), || window.get(data(a, n, t), target(r, d, c, s)))
                }
                "Raccumulate"(
                    a: *mut u8, n: $N, t: $H,
                    r: c_int, d: isize, c: $N, s: $H, op: $H, win: $H, request: *mut $H
                ) {
                    let (from, to) = (data(a, n, t), target(r, d, c, s));
                    window.request(request.as_mut(), || window.accumulate(from, to, Handle::new(op)))
                }
                "Rget_accumulate"(
                    a: *mut u8, n: $N, t: $H, b: *mut u8, m: $N, u: $H,
                    r: c_int, d: isize, c: $N, s: $H, op: $H, win: $H, request: *mut $H
                ) {
                    let (from, into, at) = (data(a, n, t), data(b, m, u), target(r, d, c, s));
                    window.request(request.as_mut(), || window.get_accumulate(from, into, at, Handle::new(op)))
                }
            }
        };
    };
}

/// Defines the calls that MPI 4 added, for a family that has them. Programs probe for these
/// names, so a family without them must not seem to have them.
#[macro_export]
macro_rules! export_large_counts {
    ($H:ty) => {
        $crate::counted_calls!("_c", $H, isize);
        const _: () = {
            use ::std::ffi::c_int;
            use $crate::{Patience::Test, complete};

            $crate::calls! { "", |host|
                "Request_get_status_all"(count: c_int, all: *mut $H, over: *mut c_int, statuses: *mut u8) {
                    complete(CALL, (all, count), Test, host)
                }
                "Request_get_status_any"(count: c_int, all: *mut $H, index: *mut c_int, over: *mut c_int, status: *mut u8) {
                    complete(CALL, (all, count), Test, host)
                }
                "Request_get_status_some"(count: c_int, all: *mut $H, done: *mut c_int, indices: *mut c_int, statuses: *mut u8) {
                    complete(CALL, (all, count), Test, host)
                }
            }
        };
    };
}

/// Defines the calls of MPI 3 for a family whose handles have type `$H`.
#[macro_export]
macro_rules! export {
    ($H:ty, $abi:expr) => {
        $crate::counted_calls!("", $H, ::std::ffi::c_int);
        const _: () = {
            use ::std::ffi::{c_int, c_void};
            use ::std::mem::transmute;
            use ::std::ptr::NonNull;
            use $crate::Patience::{Test, Wait};
            use $crate::{Handle, Memory, Symbol, Window, complete, complete_some};

            $crate::calls! { "", |host|
                "Init"(argc: *mut c_int, argv: *mut u8) { $crate::init(&$abi, host) }
                "Init_thread"(argc: *mut c_int, argv: *mut u8, level: c_int, given: *mut c_int) {
                    $crate::init(&$abi, host)
                }
                "Finalize"() { $crate::finalize(host) }
                "Comm_split_type"(comm: $H, kind: c_int, key: c_int, info: $H, new: *mut $H) {
                    match host() {
                        0 => $crate::split_by_node(kind, &mut *new),
                        code => code,
                    }
                }
                "Barrier"(comm: $H) { $crate::barrier(Handle::new(comm)).unwrap_or_else(host) }
                "Group_free"(group: *mut $H) {
                    $crate::forget_groups();
                    host()
                }
                "Type_free"(datatype: *mut $H) {
                    datatype.as_ref().inspect(|&&freed| $crate::before_freeing(Handle::new(freed)));
                    host()
                }
                "Type_set_name"(datatype: $H, name: *const u8) {
                    $crate::before_renaming(Handle::new(datatype));
                    host()
                }
                "Error_string"(error: c_int, string: *mut u8, len: *mut c_int) {
                    let code = host();
                    if code == 0 {
                        $crate::explain(error, string, &mut *len);
                    }
                    code
                }
                "Alloc_mem"(size: isize, info: $H, base: *mut *mut u8) {
                    $crate::alloc_mem(size, Handle::new(info), base.as_mut()).unwrap_or_else(host)
                }
                "Free_mem"(base: *mut u8) { $crate::free_mem(base).unwrap_or_else(host) }

                "Win_create_dynamic"(info: $H, comm: $H, win: *mut $H) {
                    let with = (Handle::new(info), Handle::new(comm));
                    Window::create(CALL, Memory::Dynamic, (0, 1), with, win.as_mut()).unwrap_or_else(host)
                }
                "Win_free"(win: *mut $H) {
                    let handle = win.as_ref().map(|&win| Handle::new(win));
                    handle.and_then(|handle| Window::free(handle, host)).unwrap_or_else(host)
                }
                "Win_get_attr"(win: $H, key: c_int, value: *mut isize, found: *mut c_int) {
                    let code = host();
                    Window::correct_attribute(Handle::new(win), key, value.as_mut());
                    code
                }
                "Win_set_name"(win: $H, name: *const u8) {
                    match (host(), Window::find(Handle::new(win))) {
                        (0, Some(window)) => window.report(CALL, window.adopt_name()),
                        (code, _) => code,
                    }
                }

                "Wait"(request: *mut $H, status: *mut u8) { complete(CALL, (request, 1), Wait, host) }
                "Waitall"(count: c_int, all: *mut $H, statuses: *mut u8) {
                    complete(CALL, (all, count), Wait, host)
                }
                "Waitany"(count: c_int, all: *mut $H, index: *mut c_int, status: *mut u8) {
                    static TEST: Symbol = Symbol::new("PMPI_Testany");
                    type Any = unsafe extern "C" fn(c_int, *mut $H, *mut c_int, &mut c_int, *mut u8) -> c_int;
                    let test = || {
                        let (test, mut over) = (transmute::<NonNull<c_void>, Any>(TEST.address()), 0);
                        Some(test(count, all, index, &mut over, status)).filter(|&code| code != 0 || over != 0)
                    };
                    complete_some(CALL, (all, count), test, host)
                }
                "Waitsome"(count: c_int, all: *mut $H, done: *mut c_int, indices: *mut c_int, statuses: *mut u8) {
                    static TEST: Symbol = Symbol::new("PMPI_Testsome");
                    let test = || {
                        let test = transmute::<NonNull<c_void>, Function>(TEST.address());
                        Some(test(count, all, done, indices, statuses)).filter(|&code| code != 0 || *done != 0)
                    };
                    complete_some(CALL, (all, count), test, host)
                }
                "Test"(request: *mut $H, over: *mut c_int, status: *mut u8) {
                    complete(CALL, (request, 1), Test, host)
                }
                "Testall"(count: c_int, all: *mut $H, over: *mut c_int, statuses: *mut u8) {
                    complete(CALL, (all, count), Test, host)
                }
                "Testany"(count: c_int, all: *mut $H, index: *mut c_int, over: *mut c_int, status: *mut u8) {
                    complete(CALL, (all, count), Test, host)
                }
                "Testsome"(count: c_int, all: *mut $H, done: *mut c_int, indices: *mut c_int, statuses: *mut u8) {
                    complete(CALL, (all, count), Test, host)
                }
                "Request_get_status"(request: $H, over: *mut c_int, status: *mut u8) {
                    complete(CALL, (&raw const request, 1), Test, host)
                }
                "Request_free"(request: *mut $H) {
                    request.as_ref().inspect(|&&request| $crate::release(Handle::new(request)));
                    host()
                }
            }

            $crate::calls! { "", on win, |window|
                "Fetch_and_op"(from: *const u8, into: *mut u8, of: $H, rank: c_int, at: isize, op: $H, win: $H) {
                    window.fetch_and_op((from, into), Handle::new(of), (rank, at), Handle::new(op))
                }
                "Compare_and_swap"(new: *const u8, old: *const u8, into: *mut u8, of: $H, rank: c_int, at: isize, win: $H) {
                    window.compare_and_swap((new, old, into), Handle::new(of), (rank, at))
                }
                "Win_attach"(win: $H, base: *mut u8, size: isize) { window.attach(base, size) }
                "Win_detach"(win: $H, base: *const u8) { window.detach(base) }
                "Win_get_group"(win: $H, group: *mut $H) { window.get_group(group.as_mut()) }
                "Win_fence"(assert: c_int, win: $H) { window.fence(assert) }
                "Win_post"(group: $H, assert: c_int, win: $H) { window.post(Handle::new(group), assert) }
                "Win_start"(group: $H, assert: c_int, win: $H) { window.start(Handle::new(group), assert) }
                "Win_complete"(win: $H) { window.complete() }
                "Win_wait"(win: $H) { window.wait() }
                "Win_test"(win: $H, over: *mut c_int) { window.test(over.as_mut()) }
                "Win_lock"(kind: c_int, rank: c_int, assert: c_int, win: $H) { window.lock(kind, rank, assert) }
                "Win_unlock"(rank: c_int, win: $H) { window.unlock(rank) }
                "Win_lock_all"(assert: c_int, win: $H) { window.lock_all(assert) }
                "Win_unlock_all"(win: $H) { window.unlock_all() }
                "Win_flush"(rank: c_int, win: $H) { window.flush(rank) }
                "Win_flush_all"(win: $H) { window.flush_all() }
                "Win_flush_local"(rank: c_int, win: $H) { window.flush_local(rank) }
                "Win_flush_local_all"(win: $H) { window.flush_local_all() }
                "Win_sync"(win: $H) { window.sync() }
            }
        };
    };
}
