//! The basic types, the reductions, and which reduction applies to which type.

mod element;

use std::fmt;

pub use element::{
    ComplexF32, ComplexF64, ComplexLongDouble, DoubleInt, Element, FloatInt, LongDouble,
    LongDoubleInt, LongInt, ShortInt, TwoDouble, TwoInt, TwoReal,
};

/// Defines an enum whose variants have a name and, in order from 0, a number on the wire.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$about])* $variant,)*
        }

        impl $name {
            /// Every variant, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The variant that `as u8` turns into `number`.
            #[inline]
            pub fn from_u8(number: u8) -> Option<Self> {
                Self::ALL.get(usize::from(number)).copied()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

numbered! {
    /// A basic type: what a reduction works on, one at a time.
    Scalar {
        /// A byte with no meaning as a number.
        Byte "byte",
        /// One byte: zero is false and anything else true.
        Bool "bool",
        /// `i8`.
        I8 "i8",
        /// `i16`.
        I16 "i16",
        /// `i32`.
        I32 "i32",
        /// `i64`.
        I64 "i64",
        /// `u8`.
        U8 "u8",
        /// `u16`.
        U16 "u16",
        /// `u32`.
        U32 "u32",
        /// `u64`.
        U64 "u64",
        /// `i128`.
        I128 "i128",
        /// `u128`.
        U128 "u128",
        /// `f32`.
        F32 "f32",
        /// `f64`.
        F64 "f64",
        /// [`LongDouble`].
        LongDouble "long double",
        /// [`ComplexF32`].
        ComplexF32 "complex f32",
        /// [`ComplexF64`].
        ComplexF64 "complex f64",
        /// [`ComplexLongDouble`].
        ComplexLongDouble "complex long double",
        /// [`FloatInt`].
        FloatInt "float_int",
        /// [`DoubleInt`].
        DoubleInt "double_int",
        /// [`LongInt`].
        LongInt "long_int",
        /// [`TwoInt`].
        TwoInt "2int",
        /// [`ShortInt`].
        ShortInt "short_int",
        /// [`LongDoubleInt`].
        LongDoubleInt "long_double_int",
        /// [`TwoReal`].
        TwoReal "2real",
        /// [`TwoDouble`].
        TwoDouble "2double",
    }
}

/// The groups of basic types that MPI's table of reductions tells apart.
#[derive(Clone, Copy)]
enum Class {
    Byte,
    Bool,
    Integer,
    Float,
    Complex,
    Pair,
}

impl Scalar {
    /// The class, size and alignment.
    #[inline]
    const fn facts(self) -> (Class, u8, u8) {
        match self {
            Self::Byte => (Class::Byte, 1, 1),
            Self::Bool => (Class::Bool, 1, 1),
            Self::I8 | Self::U8 => (Class::Integer, 1, 1),
            Self::I16 | Self::U16 => (Class::Integer, 2, 2),
            Self::I32 | Self::U32 => (Class::Integer, 4, 4),
            Self::I64 | Self::U64 => (Class::Integer, 8, 8),
            Self::I128 | Self::U128 => (Class::Integer, 16, 16),
            Self::F32 => (Class::Float, 4, 4),
            Self::F64 => (Class::Float, 8, 8),
            Self::LongDouble => (Class::Float, 16, 16),
            Self::ComplexF32 => (Class::Complex, 8, 4),
            Self::ComplexF64 => (Class::Complex, 16, 8),
            Self::ComplexLongDouble => (Class::Complex, 32, 16),
            Self::FloatInt | Self::TwoInt | Self::ShortInt | Self::TwoReal => (Class::Pair, 8, 4),
            Self::DoubleInt | Self::LongInt | Self::TwoDouble => (Class::Pair, 16, 8),
            Self::LongDoubleInt => (Class::Pair, 32, 16),
        }
    }

    /// The size in bytes, a power of two. A pair's includes the padding of its C struct.
    #[inline]
    pub const fn size(self) -> usize {
        self.facts().1 as usize
    }

    /// The alignment that C gives the type.
    #[inline]
    pub const fn alignment(self) -> usize {
        self.facts().2 as usize
    }
}

numbered! {
    /// How an accumulate combines the origin's value with the target's.
    ///
    /// Integer arithmetic wraps. A logical result is 0 or 1. Where a NaN leaves two values
    /// unordered, a minimum or maximum keeps the target's.
    Op {
        /// Addition.
        Sum "sum",
        /// Multiplication.
        Product "product",
        /// The lesser value.
        Min "min",
        /// The greater value.
        Max "max",
        /// Whether both are non-zero.
        LogicalAnd "logical and",
        /// Whether either is non-zero.
        LogicalOr "logical or",
        /// Whether exactly one is non-zero.
        LogicalXor "logical xor",
        /// Bitwise and.
        BitAnd "bitwise and",
        /// Bitwise or.
        BitOr "bitwise or",
        /// Bitwise exclusive or.
        BitXor "bitwise xor",
        /// The pair with the lesser value; of equal values, the lesser index.
        MinLoc "minloc",
        /// The pair with the greater value; of equal values, the lesser index.
        MaxLoc "maxloc",
        /// The origin's value.
        Replace "replace",
        /// The target's value, unchanged.
        NoOp "no-op",
    }
}

impl Op {
    /// Whether this reduction applies to `scalar`, by MPI's table.
    #[inline]
    pub fn check(self, scalar: Scalar) -> Result<(), OpError> {
        use Class::{Bool, Byte, Complex, Float, Integer, Pair};
        let class = scalar.facts().0;
        let defined = match self {
            Self::Replace | Self::NoOp => return Ok(()),
            Self::Sum | Self::Product => matches!(class, Integer | Float | Complex),
            Self::Min | Self::Max => matches!(class, Integer | Float),
            Self::LogicalAnd | Self::LogicalOr | Self::LogicalXor => {
                matches!(class, Integer | Bool)
            }
            Self::BitAnd | Self::BitOr | Self::BitXor => matches!(class, Integer | Byte),
            Self::MinLoc | Self::MaxLoc => matches!(class, Pair),
        };
        let long_double = matches!(
            scalar,
            Scalar::LongDouble | Scalar::ComplexLongDouble | Scalar::LongDoubleInt
        );
        if !defined {
            Err(OpError::Undefined { op: self, scalar })
        } else if long_double && !cfg!(target_arch = "x86_64") {
            Err(OpError::Unsupported { op: self, scalar })
        } else {
            Ok(())
        }
    }

    fn operands(self) -> &'static str {
        match self {
            Self::Sum | Self::Product => "integers, floats and complex numbers",
            Self::Min | Self::Max => "integers and floats",
            Self::LogicalAnd | Self::LogicalOr | Self::LogicalXor => "integers and bool",
            Self::BitAnd | Self::BitOr | Self::BitXor => "integers and bytes",
            Self::MinLoc | Self::MaxLoc => "value-index pairs",
            Self::Replace | Self::NoOp => "every type",
        }
    }
}

/// Why a reduction cannot be applied to a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum OpError {
    #[error("{op} is not defined on {scalar}; it applies to {}", op.operands())]
    Undefined { op: Op, scalar: Scalar },

    #[error("{op} on {scalar} needs an x86-64 CPU; use a type based on f64")]
    Unsupported { op: Op, scalar: Scalar },
}
