//! Making, describing and freeing windows.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use transom::Result;
use transom::raw::{Attached, Flavor, Local, Window};

use crate::arguments::{self, answer, buffer, create, given, invalid, layout, natural, release};
use crate::datatype::transom_datatype;
use crate::group::{self, transom_group};
use crate::status::call;

/// Memory of every rank in a group, which any of them can read and write. Any thread may use it.
pub struct transom_window {
    raw: Window,
    attached: Mutex<FxHashMap<Section, Attached>>,
}

/// Tells one attachment from another: its lowest address, its reach and its bytes of data.
#[derive(PartialEq, Eq, Hash)]
struct Section(usize, usize, usize);

impl Section {
    fn of(Local { base, layout, .. }: Local<'_>) -> Self {
        let span = layout.span();
        Self(base.addr().wrapping_add_signed(span.start), span.len(), layout.size())
    }
}

#[inline(always)]
pub(crate) fn open(window: Option<&transom_window>) -> Result<&Window> {
    Ok(&given(window, "the window")?.raw)
}

/// # Safety
///
/// As for [`Window::new`].
unsafe fn make(
    group: Option<&transom_group>,
    flavor: Result<Flavor<'_>>,
    unit: usize,
) -> Result<transom_window> {
    // SAFETY: the caller's promise.
    let raw = unsafe { Window::new(group::open(group)?, flavor?, natural(unit, "the unit")?) }?;
    Ok(transom_window { raw, attached: Mutex::default() })
}

/// Collective. A window with `size` zeroed bytes here, at `*base`, in which displacements count
/// `unit` bytes. This is the fastest kind. If all ranks ask for `contiguous`, the parts of each
/// node's ranks lie one after another. `base` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn transom_window_allocate(
    group: Option<&transom_group>,
    size: usize,
    unit: usize,
    contiguous: bool,
    base: Option<&mut MaybeUninit<*mut c_void>>,
    window: Option<&mut MaybeUninit<Option<Box<transom_window>>>>,
) -> c_int {
    let flavor = if contiguous { Flavor::AllocateContiguous } else { Flavor::Allocate };
    call(|| {
        create(window, || {
            // SAFETY: the memory is the window's own.
            let made = unsafe { make(group, natural(size, "a size").map(flavor), unit) }?;
            answer(base, made.raw.own_part().base.cast());
            Ok(made)
        })
    })
}

/// Collective. A window on `count` of `datatype` at `base`, which must have no gaps and must
/// outlive the window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_window_create(
    group: Option<&transom_group>,
    base: *mut c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
    unit: usize,
    window: Option<&mut MaybeUninit<Option<Box<transom_window>>>>,
) -> c_int {
    let memory = || buffer(base, layout(count, datatype)?, "the memory").map(Flavor::Create);
    // SAFETY: the caller's promise.
    call(|| create(window, || unsafe { make(group, memory(), unit) }))
}

/// Collective. A window with no memory until some is attached. Its displacements are addresses.
#[unsafe(no_mangle)]
pub extern "C" fn transom_window_dynamic(
    group: Option<&transom_group>,
    window: Option<&mut MaybeUninit<Option<Box<transom_window>>>>,
) -> c_int {
    // SAFETY: there is no memory yet.
    call(|| create(window, || unsafe { make(group, Ok(Flavor::Dynamic), 1) }))
}

/// Exposes exactly the bytes of `count` of `datatype` at `base` in a dynamic window. They must
/// stay valid until they are detached or the window is freed. It is a local call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_attach(
    window: Option<&transom_window>,
    base: *mut c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
) -> c_int {
    call(|| {
        let window = given(window, "the window")?;
        let memory = buffer(base, layout(count, datatype)?, "the memory")?;
        // SAFETY: the caller's promise.
        let attached = unsafe { window.raw.attach(memory) }?;
        window.attached.lock().insert(Section::of(memory), attached);
        Ok(())
    })
}

/// Withdraws what was attached with the same arguments. Any later access to it is refused.
#[unsafe(no_mangle)]
pub extern "C" fn transom_detach(
    window: Option<&transom_window>,
    base: *const c_void,
    count: usize,
    datatype: Option<&transom_datatype>,
) -> c_int {
    call(|| {
        let transom_window { raw, attached } = given(window, "the window")?;
        let section = Section::of(buffer(base, layout(count, datatype)?, "the memory")?);
        match (attached.lock().remove(&section), section) {
            (Some(attached), _) => raw.detach(attached),
            (None, Section(_, _, 0)) => Ok(()),
            (None, Section(address, reach, size)) => Err(raw.fail(invalid(format_args!(
                "no attachment has {size} bytes spread over {reach} from address {address:#x}; \
                 detach exactly what was attached"
            )))),
        }
    })
}

/// Describes the part of `rank`. `*base` is null unless this process can load and store it. Any
/// answer's place may be null.
#[unsafe(no_mangle)]
pub extern "C" fn transom_window_part(
    window: Option<&transom_window>,
    rank: c_int,
    base: Option<&mut MaybeUninit<*mut c_void>>,
    size: Option<&mut MaybeUninit<usize>>,
    unit: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    call(|| {
        let part = open(window)?.part(arguments::rank(rank)?)?;
        answer(base, part.base.cast());
        answer(size, part.size);
        answer(unit, part.unit);
        Ok(())
    })
}

/// Gives the window a name, which this rank's errors will use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transom_window_set_name(
    window: Option<&transom_window>,
    name: *const c_char,
) -> c_int {
    call(|| {
        // SAFETY: the caller's promise.
        let name = given((!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }), "the name")?;
        open(window).map(|window| window.set_name(&name.to_string_lossy()))
    })
}

/// Collective. Ends any open epochs, frees the window once every rank has called this, and sets
/// the handle to null.
#[unsafe(no_mangle)]
pub extern "C" fn transom_window_free(window: Option<&mut Option<Box<transom_window>>>) -> c_int {
    call(|| release(window, "the window")?.raw.free())
}
