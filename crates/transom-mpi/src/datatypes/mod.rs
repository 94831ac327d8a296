//! The host's datatypes and reductions as transom's.
//!
//! A datatype is decoded when an operation first uses it. It must be forgotten before its handle
//! is given to another, which `MPI_Type_free` tells us cheaply. That will not do for a type that
//! the program may not hold, nor where one thread may free a reference while another uses a second
//! one. Such a type carries an attribute, which the host deletes with its last reference.

mod basic;
mod contents;
mod darray;

use std::ffi::c_int;

use transom::raw::Layout;
use transom::{Datatype, Op, Scalar};

use self::contents::Contents;
use crate::abi::{Predefined, THREAD_MULTIPLE};
use crate::failure::Class;
use crate::host::{self, output};
use crate::layer::Layer;
use crate::table::Table;
use crate::{Abi, Handle, Outcome, symbol};

/// The most constructors that may be applied one to the result of another.
const MAX_NESTING: usize = 1000;

static TYPES: Table<Type, 4096> = Table::new();
static OPS: Table<Op, 256> = Table::new();

/// What is needed to decode datatypes.
pub(crate) struct Decoder {
    key: c_int,
    /// Whether the host has MPI 4's constructors, whose types only its new calls can decode.
    large_counts: bool,
    /// Whether several threads may be inside MPI.
    threads: bool,
}

impl Decoder {
    pub fn new(abi: &Abi) -> Outcome<Self> {
        extern "C" fn delete(_: usize, _: c_int, datatype: Handle, _: usize) -> c_int {
            TYPES.remove(datatype);
            0
        }
        for (op, predefined) in Predefined::OPS {
            OPS.insert(abi.handle(predefined), op);
        }
        Ok(Self {
            key: output(|key| host::type_create_keyval(host::never_copy, delete, key, 0))?,
            large_counts: symbol::find("PMPI_Type_get_contents_c").is_some(),
            threads: output(host::query_thread)? == THREAD_MULTIPLE,
        })
    }
}

/// The basic type that all of a datatype's data is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element {
    pub scalar: Scalar,
    /// Transom has no arithmetic for it, and `scalar` only has the same size.
    pub opaque: bool,
}

pub(crate) struct Type {
    pub element: Option<Element>,
    /// Whether the host owns it, so that it is never freed.
    pub predefined: bool,
    /// Whether it carries our attribute.
    watched: bool,
    /// MPI's type map.
    map: Datatype,
    /// For value-index pairs with gaps: the same with whole C structs, which reductions work on.
    padded: Option<Datatype>,
}

impl Type {
    /// A datatype that an operation has used before.
    #[inline(always)]
    pub fn known(handle: Handle) -> Option<&'static Self> {
        TYPES.get(handle)
    }

    #[inline(always)]
    pub fn of(layer: &Layer, handle: Handle) -> Outcome<&'static Self> {
        TYPES.get(handle).map_or_else(|| Self::learn(layer, handle, 0), Ok)
    }

    /// See [`Datatype::dense_size`].
    #[inline(always)]
    pub fn dense_size(&self) -> usize {
        self.map.dense_size()
    }

    /// The bytes that `count` copies touch, in a reduction or in a plain transfer.
    #[inline(always)]
    pub fn layout(&self, count: isize, reducing: bool) -> Outcome<Layout<'_>> {
        let Ok(count) = usize::try_from(count) else {
            return Err(Class::Count.because(format_args!("the count, {count}, is negative")));
        };
        Ok(self.padded.as_ref().filter(|_| reducing).unwrap_or(&self.map).layout(count)?)
    }

    #[cold]
    fn learn(layer: &Layer, handle: Handle, depth: usize) -> Outcome<&'static Self> {
        if handle == layer.datatype_null || handle.bits() == 0 {
            return Err(Class::Type.because("a datatype is MPI_DATATYPE_NULL"));
        }
        if depth > MAX_NESTING {
            let why = format_args!("a datatype is nested more than {MAX_NESTING} deep");
            return Err(Class::Type.because(why));
        }
        let decoded = Self::decode(layer, handle, depth)?;
        let watched = decoded.watched;
        if TYPES.insert(handle, decoded) && watched {
            let set = host::type_set_attr(handle, layer.datatypes.key, handle);
            set.inspect_err(|_| drop(TYPES.remove(handle)))?;
        }
        Self::of(layer, handle)
    }

    fn decode(layer: &Layer, handle: Handle, depth: usize) -> Outcome<Self> {
        let contents = Contents::of(layer, handle)?;
        let (mut lower, mut extent) = (0, 0);
        host::type_get_extent(handle, &mut lower, &mut extent)?;
        // Hosts differ in how they pad, and it is theirs that the program has laid out data by.
        let bounded = |ours: Datatype| match (ours.lower_bound(), ours.extent()) == (lower, extent)
        {
            true => Ok(ours),
            false => ours.resized(lower, extent),
        };
        let predefined = contents.is_predefined();
        let (map, padded, element) = if predefined {
            basic::decode(handle, &contents)?
        } else {
            let part =
                |&part| TYPES.get(part).map_or_else(|| Self::learn(layer, part, depth + 1), Ok);
            let parts = contents.parts.iter().map(part).collect::<Outcome<contents::Few<_>>>()?;
            let mut elements = contents.filled(&parts).map(|part| part.element);
            let first = elements.next().unwrap_or_else(|| parts.first()?.element);
            let element = first.filter(|_| elements.all(|element| element == first));
            let has_gaps = element.is_some() && parts.iter().any(|part| part.padded.is_some());
            let padded = |nth: usize| parts[nth].padded.as_ref().unwrap_or(&parts[nth].map);
            let padded = has_gaps.then(|| contents.build(layer.abi, padded)).transpose()?;
            (contents.build(layer.abi, |nth| &parts[nth].map)?, padded, element)
        };
        let (map, padded) = (bounded(map)?, padded.map(bounded).transpose()?);
        let watched = !predefined && (depth > 0 || layer.datatypes.threads);
        Ok(Self { element, predefined, watched, map, padded })
    }
}

/// The reduction that a handle names.
#[inline(always)]
pub(crate) fn op(handle: Handle) -> Outcome<Op> {
    let unknown = || Class::Op.because("one-sided calls take only MPI's predefined operations");
    OPS.get(handle).copied().ok_or_else(unknown)
}

/// Notes that the program is freeing a datatype.
pub fn before_freeing(datatype: Handle) {
    if TYPES.get(datatype).is_some_and(|known| !known.watched && !known.predefined) {
        TYPES.remove(datatype);
    }
}

/// Learns a predefined datatype while it has the name that it is told by.
pub fn before_renaming(datatype: Handle) {
    let Some(layer) = Layer::get().filter(|layer| datatype != layer.datatype_null) else { return };
    if Contents::of(layer, datatype).is_ok_and(|contents| contents.is_predefined()) {
        // An operation that uses it will meet the same failure.
        let _ = Type::of(layer, datatype);
    }
}
