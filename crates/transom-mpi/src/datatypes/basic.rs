//! MPI's predefined datatypes. They are told apart by the names that the standard gives them,
//! and their sizes, which depend on how the host was built, come from the host.

use transom::{Datatype, Scalar};

use super::Element;
use super::contents::Contents;
use crate::abi::Combiner;
use crate::host::{self, output};
use crate::{Handle, Outcome};

/// The decimal digits of C's `long double` on x86-64. Fortran's wider reals are another format.
const EXTENDED_DIGITS: isize = 18;

const SIGNED: &[Scalar] = &[Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64, Scalar::I128];
const UNSIGNED: &[Scalar] = &[Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64, Scalar::U128];
const REAL: &[Scalar] = &[Scalar::F32, Scalar::F64];
const COMPLEX: &[Scalar] = &[Scalar::ComplexF32, Scalar::ComplexF64];

/// The scalars, of different sizes, that the type called `MPI_name` may be.
fn candidates(name: &str) -> &'static [Scalar] {
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match name {
        "FLOAT_INT" => &[Scalar::FloatInt],
        "DOUBLE_INT" => &[Scalar::DoubleInt],
        "LONG_INT" => &[Scalar::LongInt],
        "SHORT_INT" => &[Scalar::ShortInt],
        "LONG_DOUBLE_INT" => &[Scalar::LongDoubleInt],
        "2INT" | "2INTEGER" => &[Scalar::TwoInt],
        "2REAL" | "2DOUBLE_PRECISION" => &[Scalar::TwoReal, Scalar::TwoDouble],
        "2COMPLEX" | "2DOUBLE_COMPLEX" => &[],
        "LONG_DOUBLE" => &[Scalar::LongDouble],
        "C_BOOL" | "CXX_BOOL" => &[Scalar::Bool],
        _ if name.ends_with("LONG_DOUBLE_COMPLEX") => &[Scalar::ComplexLongDouble],
        _ if name.contains("COMPLEX") => COMPLEX,
        _ if begins(&["FLOAT", "DOUBLE", "REAL"]) => REAL,
        // The standard has no arithmetic on bytes and characters, but hosts do.
        _ if begins(&["UNSIGNED", "UINT", "BYTE"]) => UNSIGNED,
        _ if begins(&["INT", "SHORT", "LONG", "SIGNED", "CHAR", "WCHAR", "LOGICAL"]) => SIGNED,
        "AINT" | "OFFSET" | "COUNT" => SIGNED,
        _ => &[],
    }
}

/// A predefined type's map, its map with padding if it has gaps, and its element.
pub(super) fn decode(
    handle: Handle,
    contents: &Contents<'_>,
) -> Outcome<(Datatype, Option<Datatype>, Option<Element>)> {
    let size = output(|size| host::type_size(handle, size))?.cast_unsigned();
    let extent = output(|extent| host::type_get_extent(handle, &mut 0, extent))?.cast_unsigned();
    let extended = || size > 8 && (16..=EXTENDED_DIGITS).contains(&contents.numbers[0]);
    let candidates = match contents.combiner {
        Combiner::F90Integer => SIGNED,
        Combiner::F90Real if extended() => &[Scalar::LongDouble],
        Combiner::F90Complex if extended() => &[Scalar::ComplexLongDouble],
        Combiner::F90Real => REAL,
        Combiner::F90Complex => COMPLEX,
        _ => host::name(host::type_get_name, handle)?
            .strip_prefix("MPI_")
            .map_or(&[][..], candidates),
    };
    let sized = |among: &[Scalar], opaque| {
        let scalar = *among.iter().find(|scalar| scalar.size() == extent)?;
        Some(Element { scalar, opaque })
    };
    let element = sized(candidates, false).or_else(|| sized(Scalar::ALL, true));
    if size >= extent {
        return Ok((Datatype::bytes(size), None, element));
    }
    // Only a pair has gaps: a value, and then an aligned `int`.
    let (value, index) = (size.saturating_sub(4), Datatype::bytes(4));
    let fields = [(1, 0, &Datatype::bytes(value)), (1, value.next_multiple_of(4) as isize, &index)];
    Ok((Datatype::structure(&fields)?, Some(Datatype::bytes(extent)), element))
}
