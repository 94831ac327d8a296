//! Every operation on every type, against plain scalar code.

use std::collections::HashSet;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use fastrand::Rng;
use transom_core::{
    ComplexF32, ComplexF64, Datatype, DoubleInt, Element, FloatInt, LongInt, Op, OpError, Scalar,
    ShortInt, TwoDouble, TwoInt, TwoReal,
};

use super::{Buffer, levels, noise};
use crate::kernel::{Side, lanes, reduce, reduce_one};

/// Compares the kernels with `expect`, which is `None` for an operation that MPI does not
/// define on `T`. Only the bytes for which `is_data` holds may change.
fn check<T: Element>(
    scalar: Scalar,
    is_data: impl Fn(usize) -> bool,
    draw: impl Fn(&mut Rng) -> T,
    expect: impl Fn(Op, T, T) -> Option<T>,
) -> Scalar {
    let (rng, size) = (&mut Rng::with_seed(scalar as u64), size_of::<T>());
    let dense = Datatype::scalar(scalar);
    let shapes = [(1, 2500 / size + 127), (1, 1), (9, 1), (3, 67)]
        .map(|(count, len)| dense.vector(count, len, len as isize + 1).unwrap());
    for &op in Op::ALL {
        let expect = |a, b| match op {
            Op::Replace => Some(b),
            Op::NoOp => Some(a),
            _ => expect(op, a, b),
        };
        let defined = expect(draw(rng), draw(rng)).is_some();
        let verdict = if defined { Ok(()) } else { Err(OpError::Undefined { op, scalar }) };
        assert_eq!(op.check(scalar), verdict);
        for shape in &shapes {
            let (mut to, len) = (Buffer::of(rng, shape, 1), shape.size());
            let (mut from, mut expected) = (noise(rng, len + 1), to.memory.clone());
            let starts = Vec::from_iter(to.places.iter().copied().step_by(size));
            for (nth, &at) in starts.iter().enumerate() {
                let (a, b) = (draw(rng), draw(rng));
                let result = expect(a, b).unwrap_or(a);
                for byte in (0..size).filter(|&byte| is_data(byte)) {
                    to.memory[at + byte] = bytes_of(&a)[byte];
                    from[1 + nth * size + byte] = bytes_of(&b)[byte];
                    expected[at + byte] = bytes_of(&result)[byte];
                }
            }
            let (before, from) = (to.memory.clone(), Side::packed(from[1..].as_ptr(), len));
            let mut run = |name: &str, kernel: &dyn Fn(Side)| {
                to.memory.copy_from_slice(&before);
                kernel(to.side(0));
                assert!(to.memory == expected, "{op} on {len} bytes of {scalar} by {name}");
            };
            // SAFETY: each side's span lies within its buffer.
            unsafe {
                run("reduce", &|to| reduce(op, scalar, to, from, len));
                run("reduce_one", &|to| {
                    let offsets = to
                        .layout
                        .runs(0)
                        .flat_map(|(at, len)| (at..at + len as isize).step_by(size));
                    for (nth, at) in offsets.enumerate() {
                        reduce_one(op, scalar, to.base.offset(at), from.base.add(nth * size));
                    }
                });
                for level in levels().into_iter().filter(|_| op != Op::Replace) {
                    run(&format!("{level:?}"), &|to| {
                        lanes::reduce(level, op, scalar, &to, &from, len)
                    });
                }
            }
        }
    }
    scalar
}

/// Any bits, but often zero.
fn bits<T: Pod>(rng: &mut Rng) -> T {
    if rng.usize(..4) == 0 { T::zeroed() } else { pod_read_unaligned(&noise(rng, size_of::<T>())) }
}

/// Small halves, so that ties are common and every sum and product is exact.
fn small(rng: &mut Rng) -> f64 {
    f64::from(rng.i8(-6..=6)) / 2.0
}

macro_rules! integer {
    ($type:ty) => {
        integer!($type, <$type>::SCALAR, _)
    };
    ($type:ty, $scalar:expr, $defined:pat) => {
        check::<$type>(
            $scalar,
            |_| true,
            bits,
            |op, a, b| {
                let result = match op {
                    Op::Sum => a.wrapping_add(b),
                    Op::Product => a.wrapping_mul(b),
                    Op::Min => a.min(b),
                    Op::Max => a.max(b),
                    Op::LogicalAnd => (a != 0 && b != 0).into(),
                    Op::LogicalOr => (a != 0 || b != 0).into(),
                    Op::LogicalXor => ((a == 0) != (b == 0)).into(),
                    Op::BitAnd => a & b,
                    Op::BitOr => a | b,
                    Op::BitXor => a ^ b,
                    _ => return None,
                };
                matches!(op, $defined).then_some(result)
            },
        )
    };
}

fn real(op: Op, a: f64, b: f64) -> Option<f64> {
    match op {
        Op::Sum => Some(a + b),
        Op::Product => Some(a * b),
        Op::Min => Some(a.min(b)),
        Op::Max => Some(a.max(b)),
        _ => None,
    }
}

/// Checks a complex type whose parts `narrow` makes from an `f64` and `widen` turns back.
macro_rules! complex {
    ($type:ty, $narrow:expr, $widen:expr, $is_data:expr) => {{
        let new = |re, im| <$type>::new($narrow(re), $narrow(im));
        check(
            <$type>::SCALAR,
            $is_data,
            |rng| new(small(rng), small(rng)),
            |op, x, y| {
                let [a, b, c, d]: [f64; 4] = [x.re, x.im, y.re, y.im].map($widen);
                match op {
                    Op::Sum => Some(new(a + c, b + d)),
                    Op::Product => Some(new(a * c - b * d, a * d + b * c)),
                    _ => None,
                }
            },
        )
    }};
}

macro_rules! pair {
    ($type:ty, $is_data:expr) => {
        pair!($type, $is_data, |value| value as _, |value| value as f64)
    };
    ($type:ty, $is_data:expr, $narrow:expr, $widen:expr) => {{
        let draw = |rng: &mut Rng| <$type>::new($narrow(small(rng)), rng.i8(..).into());
        check(<$type>::SCALAR, $is_data, draw, |op, a, b| {
            let sign = match op {
                Op::MinLoc => 1.0,
                Op::MaxLoc => -1.0,
                _ => return None,
            };
            let key = |pair: $type| (sign * $widen(pair.value), pair.index);
            Some(if key(b) < key(a) { b } else { a })
        })
    }};
}

#[test]
fn every_operation_on_every_type_matches_scalar_code() {
    let single = |op, a: f32, b: f32| Some(real(op, a.into(), b.into())? as f32);
    let checked = [
        integer!(u8, Scalar::Byte, Op::BitAnd | Op::BitOr | Op::BitXor),
        integer!(u8, Scalar::Bool, Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor),
        integer!(i8),
        integer!(i16),
        integer!(i32),
        integer!(i64),
        integer!(i128),
        integer!(u8),
        integer!(u16),
        integer!(u32),
        integer!(u64),
        integer!(u128),
        check(Scalar::F32, |_| true, |rng| rng.f32() - 0.5, single),
        check(Scalar::F64, |_| true, |rng| rng.f64() - 0.5, real),
        complex!(ComplexF32, |part| part as f32, f64::from, |_| true),
        complex!(ComplexF64, f64::from, f64::from, |_| true),
        pair!(FloatInt, |_| true),
        pair!(DoubleInt, |byte| byte < 12),
        pair!(LongInt, |byte| byte < 12),
        pair!(TwoInt, |_| true),
        pair!(ShortInt, |byte| !(2..4).contains(&byte)),
        pair!(TwoReal, |_| true),
        pair!(TwoDouble, |_| true),
    ];
    let checked: HashSet<_> = checked.into_iter().chain(long_double::check_all()).collect();
    assert_eq!(checked, Scalar::ALL.iter().copied().collect());
}

#[test]
fn an_unordered_minimum_or_maximum_keeps_the_target() {
    for op in [Op::Min, Op::Max] {
        let (mut to, from) = ([[1.0, f64::NAN]; 20], [[f64::NAN, 1.0]; 20]);
        let sides =
            [to.as_mut_ptr().cast_const(), from.as_ptr()].map(|at| Side::packed(at.cast(), 320));
        // SAFETY: both arrays hold 320 bytes.
        unsafe { reduce(op, Scalar::F64, sides[0], sides[1], 320) };
        assert!(to.iter().all(|[number, nan]| *number == 1.0 && nan.is_nan()), "{op}");
    }
}

#[test]
fn numbers_on_the_wire_name_the_same_operation_and_type() {
    for number in 0..=u8::MAX {
        let known = |count| (usize::from(number) < count).then_some(number);
        assert_eq!(Op::from_u8(number).map(|op| op as u8), known(14));
        assert_eq!(Scalar::from_u8(number).map(|scalar| scalar as u8), known(26));
    }
}

#[cfg(target_arch = "x86_64")]
mod long_double {
    use transom_core::{ComplexLongDouble, LongDouble, LongDoubleInt};

    use super::*;

    /// The x87 form of a normal number or zero.
    fn extended(value: f64) -> LongDouble {
        let bits = u128::from(value.to_bits());
        let (sign, exponent, fraction) = (bits >> 63, bits >> 52 & 0x7ff, bits & ((1 << 52) - 1));
        let magnitude = (exponent + 16383 - 1023) << 64 | 1 << 63 | fraction << 11;
        LongDouble((sign << 79 | if value == 0.0 { 0 } else { magnitude }).to_le_bytes())
    }

    /// The inverse of `extended`, on what `small` draws.
    fn double(value: LongDouble) -> f64 {
        (-6..=6).map(|half| f64::from(half) / 2.0).find(|&x| extended(x) == value).unwrap()
    }

    pub fn check_all() -> [Scalar; 3] {
        let expect = |op, a, b| real(op, double(a), double(b)).map(extended);
        [
            check(Scalar::LongDouble, |_| true, |rng| extended(small(rng)), expect),
            complex!(ComplexLongDouble, extended, double, |_| true),
            pair!(LongDoubleInt, |byte| byte < 20, extended, double),
        ]
    }

    #[test]
    fn a_sum_keeps_all_64_bits_and_the_padding() {
        let (mut sum, tiny) = (extended(1.0), extended(0.5f64.powi(63)));
        sum.0[10..].fill(0xAA);
        let mut expected = sum;
        expected.0[0] = 1;
        // SAFETY: both are long doubles.
        unsafe { reduce_one(Op::Sum, Scalar::LongDouble, sum.0.as_mut_ptr(), tiny.0.as_ptr()) };
        assert_eq!(sum, expected);
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod long_double {
    use super::{Op, OpError, Scalar};

    pub fn check_all() -> [Scalar; 3] {
        let (real, complex) = (Scalar::LongDouble, Scalar::ComplexLongDouble);
        [(Op::Max, real), (Op::Sum, complex), (Op::MinLoc, Scalar::LongDoubleInt)].map(
            |(op, scalar)| {
                assert_eq!(op.check(scalar), Err(OpError::Unsupported { op, scalar }));
                scalar
            },
        )
    }
}
