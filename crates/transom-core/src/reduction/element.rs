//! The Rust types that stand for each [`Scalar`].

use bytemuck::{Pod, Zeroable};

use super::Scalar;

/// A Rust type with the layout of a basic type.
pub trait Element: Pod {
    /// The basic type. Its size is that of `Self`.
    const SCALAR: Scalar;
}

macro_rules! elements {
    ($($type:ty => $scalar:ident),*) => {$(
        impl Element for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }
        const _: () = assert!(size_of::<$type>() == Scalar::$scalar.size());
    )*};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, i128 => I128, isize => I64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, u128 => U128, usize => U64);
elements!(f32 => F32, f64 => F64, LongDouble => LongDouble);

/// The bytes of a C `long double`: on x86-64, an x87 number in the first ten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct LongDouble(pub [u8; 16]);

/// Defines a struct of two fields, with C's padding between and after them spelled out.
macro_rules! two_fields {
    ($($(#[$doc:meta])* $name:ident {
        $a:ident: $A:ty, $([$between:literal],)? $b:ident: $B:ty $(, [$after:literal])?
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(C)]
        #[allow(missing_docs, reason = "the fields' names say it all")]
        pub struct $name {
            pub $a: $A,
            $(padding: [u8; $between],)?
            pub $b: $B,
            $(padding: [u8; $after],)?
        }

        impl $name {
            /// Builds one from its two parts.
            pub const fn new($a: $A, $b: $B) -> Self {
                Self { $a, $b, $(padding: [0; $between])? $(padding: [0; $after])? }
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.$a == other.$a && self.$b == other.$b
            }
        }

        elements!($name => $name);
    )*};
}

two_fields! {
    /// C's `float _Complex`.
    ComplexF32 { re: f32, im: f32 }
    /// C's `double _Complex`.
    ComplexF64 { re: f64, im: f64 }
    /// C's `long double _Complex`.
    ComplexLongDouble { re: LongDouble, im: LongDouble }
    /// `MPI_FLOAT_INT`.
    FloatInt { value: f32, index: i32 }
    /// `MPI_DOUBLE_INT`.
    DoubleInt { value: f64, index: i32, [4] }
    /// `MPI_LONG_INT`.
    LongInt { value: i64, index: i32, [4] }
    /// `MPI_2INT` and `MPI_2INTEGER`.
    TwoInt { value: i32, index: i32 }
    /// `MPI_SHORT_INT`.
    ShortInt { value: i16, [2], index: i32 }
    /// `MPI_LONG_DOUBLE_INT`.
    LongDoubleInt { value: LongDouble, index: i32, [12] }
    /// `MPI_2REAL`.
    TwoReal { value: f32, index: f32 }
    /// `MPI_2DOUBLE_PRECISION`.
    TwoDouble { value: f64, index: f64 }
}
