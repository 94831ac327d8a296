//! Every reduction on every basic type, against arithmetic on small whole numbers.

use transom::raw::{Local, Remote};
use transom::{ErrorKind, Op, Scalar};

use crate::harness::{Memory, everywhere};

/// A number, and its imaginary part or its index.
type Value = (i64, i64);

fn x87(number: i64) -> Vec<u8> {
    let Some(power) = number.unsigned_abs().checked_ilog2() else { return vec![0; 16] };
    let exponent = u128::from(16383 + power) | u128::from(number < 0) << 15;
    (exponent << 64 | u128::from(number.unsigned_abs() << (63 - power))).to_le_bytes().into()
}

/// The types of the fields.
fn fields(scalar: Scalar) -> Option<[Scalar; 2]> {
    use Scalar::*;
    Some(match scalar {
        ComplexF32 | TwoReal => [F32, F32],
        ComplexF64 | TwoDouble => [F64, F64],
        ComplexLongDouble => [LongDouble, LongDouble],
        FloatInt => [F32, I32],
        DoubleInt => [F64, I32],
        LongInt => [I64, I32],
        TwoInt => [I32, I32],
        ShortInt => [I16, I32],
        LongDoubleInt => [LongDouble, I32],
        _ => return None,
    })
}

fn encode(scalar: Scalar, (first, second): Value) -> Vec<u8> {
    let padded = |field, number| {
        let mut bytes = encode(field, (number, 0));
        bytes.resize(scalar.size() / 2, 0);
        bytes
    };
    match (scalar, fields(scalar)) {
        (_, Some([a, b])) => [padded(a, first), padded(b, second)].concat(),
        (Scalar::F32, _) => (first as f32).to_le_bytes().into(),
        (Scalar::F64, _) => (first as f64).to_le_bytes().into(),
        (Scalar::LongDouble, _) => x87(first),
        _ => i128::from(first).to_le_bytes()[..scalar.size()].into(),
    }
}

fn combine(op: Op, scalar: Scalar, (a, i): Value, (b, j): Value) -> Value {
    let plain = |number| (number, 0);
    match op {
        Op::Sum => (a + b, i + j),
        Op::Product if fields(scalar).is_some() => (a * b - i * j, a * j + b * i),
        Op::Product => plain(a * b),
        Op::Min => plain(a.min(b)),
        Op::Max => plain(a.max(b)),
        Op::LogicalAnd => plain((a != 0 && b != 0).into()),
        Op::LogicalOr => plain((a != 0 || b != 0).into()),
        Op::LogicalXor => plain(((a != 0) != (b != 0)).into()),
        Op::BitAnd => plain(a & b),
        Op::BitOr => plain(a | b),
        Op::BitXor => plain(a ^ b),
        Op::MinLoc | Op::MaxLoc if a == b => (a, i.min(j)),
        Op::MinLoc => (a, i).min((b, j)),
        Op::MaxLoc => (a, i).max((b, j)),
        Op::Replace => (b, j),
        Op::NoOp => (a, i),
    }
}

/// Floats get no zero, whose products have a sign.
fn numbers(scalar: Scalar) -> &'static [i64] {
    use Scalar::*;
    match scalar {
        Bool => &[0, 1],
        Byte | U8 | U16 | U32 | U64 | U128 => &[0, 1, 2, 6, 127],
        I8 | I16 | I32 | I64 | I128 => &[-3, -1, 0, 2, 6],
        _ => &[-3, -1, 1, 2, 6],
    }
}

#[test]
fn every_reduction_that_applies_to_a_type_gives_its_value_and_every_other_is_refused() {
    everywhere(2, |job| {
        // Several vectors of the widest kind, and a tail. The last is done by itself.
        const COUNT: usize = 139;
        let (next, mut applied) = (job.neighbour(1), 0);
        let pairs = || Scalar::ALL.iter().flat_map(|&s| Op::ALL.iter().map(move |&op| (s, op)));
        for memory in [Memory::Allocated, Memory::Misaligned] {
            memory.window::<u8>(job, COUNT * 32, &mut |w| {
                for (scalar, op) in pairs() {
                    let mut random = fastrand::Rng::with_seed(1);
                    let mut number = || *random.choice(numbers(scalar)).unwrap();
                    let [held, sent] = [(); 2].map(|()| [(); COUNT].map(|()| (number(), number())));
                    let bytes = |values: &[Value]| -> Vec<u8> {
                        values.iter().flat_map(|&value| encode(scalar, value)).collect()
                    };
                    let (before, data) = (bytes(&held), bytes(&sent));
                    let (mut got, last) = (vec![0; data.len()], data.len() - scalar.size());
                    w.own.store_from(0, &before)?;
                    let (from, into) = (data.as_ptr(), got.as_mut_ptr());
                    let (ours, theirs) = (Local::bytes(from, last), Local::bytes(into, last));
                    let at = Remote { rank: next, displacement: 0, layout: ours.layout };
                    // SAFETY: both buffers hold `COUNT` elements, and outlive the epoch.
                    let outcome = w.fence(|_| unsafe {
                        w.raw().get_accumulate(op, scalar, ours, theirs, at)?;
                        w.raw().fetch_and_op(
                            op,
                            scalar,
                            from.add(last),
                            into.add(last),
                            (next, last),
                        )
                    });
                    if op.check(scalar).is_err() {
                        refused!(outcome, ErrorKind::Op(_));
                        continue;
                    }
                    outcome?;
                    let after = held.iter().zip(sent).map(|(&a, b)| combine(op, scalar, a, b));
                    let after = bytes(&after.collect::<Vec<_>>());
                    assert!(got == before, "what {op} on {scalar} fetched");
                    assert!(w.own.to_vec().starts_with(&after), "what {op} on {scalar} left");
                    applied += 1;
                }
                Ok(())
            })?;
        }
        // MPI's table, with 10 integers, 3 floats, 3 complex types, 8 pairs, byte and bool.
        let table = 10 * 10 + 3 * 4 + 3 * 2 + 8 * 2 + 3 + 3 + 26 * 2;
        assert_eq!(applied, 2 * (table - if cfg!(target_arch = "x86_64") { 0 } else { 8 }));
        Ok(())
    });
}
