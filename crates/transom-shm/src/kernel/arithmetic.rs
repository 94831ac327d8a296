//! The arithmetic of each reduction, and the table that finds it.

use std::marker::PhantomData;
use std::ptr;

#[cfg(not(target_arch = "x86_64"))]
use transom_core::LongDouble;
use transom_core::{
    ComplexF32, ComplexF64, DoubleInt, FloatInt, LongDoubleInt, LongInt, Op, Scalar, ShortInt,
    TwoDouble, TwoInt, TwoReal,
};

#[cfg(target_arch = "x86_64")]
use super::x87::{self, ComplexLongDouble, LongDouble};

/// One operation on one type.
pub trait Combine {
    /// The type, for its size. Any bits are a valid value.
    type Value;

    /// Whether vectors help, and every byte of a value may be written.
    const VECTORISES: bool;

    /// Sets `to = to op from`. Both must point to a value, at any alignment.
    unsafe fn apply(to: *mut u8, from: *const u8);
}

/// Something to do with the [`Combine`] that [`select`] finds.
pub trait Visitor {
    type Output;

    fn visit<C: Combine>(self) -> Self::Output;
}

/// Defines operations as functions of the target's value and the origin's.
macro_rules! operations {
    ($($name:ident for $types:tt: |$a:ident, $b:ident| $result:expr;)*) => {$(
        struct $name<T>(PhantomData<T>);
        operations!(@impl $name $types |$a, $b| $result);
    )*};
    (@impl $name:ident [$($(#[$only:meta])? $type:ident),*] |$a:ident, $b:ident| $result:expr) => {$(
        $(#[$only])?
        impl Combine for $name<$type> {
            type Value = $type;
            const VECTORISES: bool = align_of::<$type>() <= 8;

            #[inline(always)]
            unsafe fn apply(to: *mut u8, from: *const u8) {
                type T = $type;
                // SAFETY: the caller vouches for a value at each, and any bits are one.
                let ($a, $b) = unsafe { (to.cast::<T>().read_unaligned(), from.cast::<T>().read_unaligned()) };
                let result: T = $result;
                // SAFETY: as above.
                unsafe { to.cast::<T>().write_unaligned(result) }
            }
        }
    )*};
}

// Signed integers share the unsigned versions wherever the bits come out the same.
operations! {
    WrappingSum for [u8, u16, u32, u64, u128]: |a, b| a.wrapping_add(b);
    WrappingProduct for [u8, u16, u32, u64, u128]: |a, b| a.wrapping_mul(b);
    Both for [u8, u16, u32, u64, u128]: |a, b| ((a != 0) & (b != 0)).into();
    Either for [u8, u16, u32, u64, u128]: |a, b| (a | b != 0).into();
    Differ for [u8, u16, u32, u64, u128]: |a, b| ((a != 0) ^ (b != 0)).into();
    And for [u8, u16, u32, u64, u128]: |a, b| a & b;
    Or for [u8, u16, u32, u64, u128]: |a, b| a | b;
    Xor for [u8, u16, u32, u64, u128]: |a, b| a ^ b;
    Min for [u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, f32, f64, #[cfg(target_arch = "x86_64")] LongDouble]:
        |a, b| if b < a { b } else { a };
    Max for [u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, f32, f64, #[cfg(target_arch = "x86_64")] LongDouble]:
        |a, b| if b > a { b } else { a };
    Sum for [f32, f64]: |a, b| a + b;
    Product for [f32, f64]: |a, b| a * b;
    ComplexSum for [ComplexF32, ComplexF64]:
        |a, b| T::new(a.re + b.re, a.im + b.im);
    ComplexProduct for [ComplexF32, ComplexF64, #[cfg(target_arch = "x86_64")] ComplexLongDouble]:
        |a, b| T::new(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

/// Defines operations on x87 numbers, which lie at these offsets in a value.
macro_rules! in_place {
    ($($name:ident for $type:ident: $update:ident at $offsets:expr;)*) => {$(
        #[cfg(target_arch = "x86_64")]
        impl Combine for $name<$type> {
            type Value = $type;
            const VECTORISES: bool = false;

            #[inline(always)]
            unsafe fn apply(to: *mut u8, from: *const u8) {
                for at in $offsets {
                    // SAFETY: the caller vouches for a value at each.
                    unsafe { x87::$update(to.add(at), from.add(at)) };
                }
            }
        }
    )*};
}

in_place! {
    Sum for LongDouble: add_to at [0];
    Product for LongDouble: multiply_by at [0];
    ComplexSum for ComplexLongDouble: add_to at [0, size_of::<LongDouble>()];
}

/// A value-index pair.
trait Pair {
    type Value: Copy;
    type Index: Copy + PartialOrd;
    const INDEX_AT: usize;
}

macro_rules! pairs {
    ($($pair:ty: $value:ty, $index:ty;)*) => {$(
        impl Pair for $pair {
            type Value = $value;
            type Index = $index;
            const INDEX_AT: usize = std::mem::offset_of!($pair, index);
        }
    )*};
}

pairs! {
    FloatInt: f32, i32;
    DoubleInt: f64, i32;
    LongInt: i64, i32;
    TwoInt: i32, i32;
    ShortInt: i16, i32;
    LongDoubleInt: LongDouble, i32;
    TwoReal: f32, f32;
    TwoDouble: f64, f64;
}

/// `MaxLoc` if `MAX`, else `MinLoc`.
struct Locate<P, const MAX: bool>(PhantomData<P>);

impl<P: Pair<Value: PartialOrd>, const MAX: bool> Combine for Locate<P, MAX> {
    type Value = P;
    const VECTORISES: bool = false;

    #[inline(always)]
    unsafe fn apply(to: *mut u8, from: *const u8) {
        // SAFETY: the caller vouches for a pair at each, and any bits are valid fields.
        unsafe {
            let value = |pair: *const u8| pair.cast::<P::Value>().read_unaligned();
            let index = |pair: *const u8| pair.add(P::INDEX_AT).cast::<P::Index>().read_unaligned();
            let (a, b) = (value(to), value(from));
            let better = if MAX { b > a } else { b < a };
            if better || (a == b && index(from) < index(to)) {
                ReplacePair::<P>::apply(to, from);
            }
        }
    }
}

/// Replaces a pair's fields and not its padding.
struct ReplacePair<P>(PhantomData<P>);

impl<P: Pair> Combine for ReplacePair<P> {
    type Value = P;
    const VECTORISES: bool = false;

    #[inline(always)]
    unsafe fn apply(to: *mut u8, from: *const u8) {
        // SAFETY: both fields lie within the pairs that the caller vouches for.
        unsafe {
            ptr::copy(from, to, size_of::<P::Value>());
            ptr::copy(from.add(P::INDEX_AT), to.add(P::INDEX_AT), size_of::<P::Index>());
        }
    }
}

/// Whether `scalar` is a pair with padding, so that replacing it is not a plain copy.
#[inline(always)]
pub fn is_padded(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::DoubleInt | Scalar::LongInt | Scalar::ShortInt | Scalar::LongDoubleInt)
}

/// Visits the arithmetic of `op` on `scalar`. There is none for a pair that [`Op::check`]
/// refuses, for `NoOp`, or for a `Replace` that is a plain copy.
#[inline(always)]
pub fn select<V: Visitor>(op: Op, scalar: Scalar, visitor: V) -> Option<V::Output> {
    macro_rules! table {
        ($($op:ident => $combine:ty),* $(,)?) => {
            match op {
                $(Op::$op => Some(visitor.visit::<$combine>()),)*
                _ => None,
            }
        };
    }
    macro_rules! integer {
        ($type:ty, $bits:ty) => {
            table! {
                Sum => WrappingSum<$bits>, Product => WrappingProduct<$bits>,
                Min => Min<$type>, Max => Max<$type>,
                LogicalAnd => Both<$bits>, LogicalOr => Either<$bits>, LogicalXor => Differ<$bits>,
                BitAnd => And<$bits>, BitOr => Or<$bits>, BitXor => Xor<$bits>,
            }
        };
    }
    macro_rules! float {
        ($type:ty) => {
            table!(Sum => Sum<$type>, Product => Product<$type>, Min => Min<$type>, Max => Max<$type>)
        };
    }
    macro_rules! complex {
        ($type:ty) => {
            table!(Sum => ComplexSum<$type>, Product => ComplexProduct<$type>)
        };
    }
    macro_rules! pair {
        ($type:ty $(, $replace:ident)?) => {
            table! {
                MinLoc => Locate<$type, false>, MaxLoc => Locate<$type, true>,
                $($replace => ReplacePair<$type>)?
            }
        };
    }
    match scalar {
        Scalar::Byte => table!(BitAnd => And<u8>, BitOr => Or<u8>, BitXor => Xor<u8>),
        Scalar::Bool => {
            table!(LogicalAnd => Both<u8>, LogicalOr => Either<u8>, LogicalXor => Differ<u8>)
        }
        Scalar::I8 => integer!(i8, u8),
        Scalar::I16 => integer!(i16, u16),
        Scalar::I32 => integer!(i32, u32),
        Scalar::I64 => integer!(i64, u64),
        Scalar::I128 => integer!(i128, u128),
        Scalar::U8 => integer!(u8, u8),
        Scalar::U16 => integer!(u16, u16),
        Scalar::U32 => integer!(u32, u32),
        Scalar::U64 => integer!(u64, u64),
        Scalar::U128 => integer!(u128, u128),
        Scalar::F32 => float!(f32),
        Scalar::F64 => float!(f64),
        Scalar::ComplexF32 => complex!(ComplexF32),
        Scalar::ComplexF64 => complex!(ComplexF64),
        Scalar::FloatInt => pair!(FloatInt),
        Scalar::DoubleInt => pair!(DoubleInt, Replace),
        Scalar::LongInt => pair!(LongInt, Replace),
        Scalar::TwoInt => pair!(TwoInt),
        Scalar::ShortInt => pair!(ShortInt, Replace),
        Scalar::TwoReal => pair!(TwoReal),
        Scalar::TwoDouble => pair!(TwoDouble),
        #[cfg(target_arch = "x86_64")]
        Scalar::LongDouble => float!(LongDouble),
        #[cfg(target_arch = "x86_64")]
        Scalar::ComplexLongDouble => complex!(ComplexLongDouble),
        #[cfg(target_arch = "x86_64")]
        Scalar::LongDoubleInt => pair!(LongDoubleInt, Replace),
        #[cfg(not(target_arch = "x86_64"))]
        Scalar::LongDoubleInt => table!(Replace => ReplacePair<LongDoubleInt>),
        #[cfg(not(target_arch = "x86_64"))]
        Scalar::LongDouble | Scalar::ComplexLongDouble => None,
    }
}
