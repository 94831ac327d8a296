//! Random datatypes, each with the plain list of the elements that it means.

use fastrand::Rng;
use transom::{Datatype, Element, Order};

/// A datatype that touches no element twice, and whose extent is `0..span` elements.
pub struct Shape {
    pub datatype: Datatype,
    pub cells: Vec<usize>,
    pub span: usize,
}

fn divisor(random: &mut Rng, of: usize) -> usize {
    let small: Vec<_> = (1..=of.isqrt()).filter(|&divisor| of.is_multiple_of(divisor)).collect();
    let divisor = small[random.usize(..small.len())];
    if random.bool() { divisor } else { of / divisor }
}

impl Shape {
    /// A shape of `len` elements, nested up to `depth` deep.
    pub fn random<T: Element>(random: &mut Rng, len: usize, depth: u32) -> Self {
        let (datatype, cells) = match random.u8(..5) {
            choice if choice == 0 || depth == 0 || len == 1 => {
                (Datatype::of::<T>().contiguous(len).unwrap(), (0..len).collect())
            }
            1 => {
                let cut = random.usize(1..len);
                let [a, b] = [cut, len - cut].map(|len| Self::random::<T>(random, len, depth - 1));
                let after = b.span + random.usize(..3);
                let bytes = (after * size_of::<T>()) as isize;
                let both = Datatype::structure(&[(1, bytes, &a.datatype), (1, 0, &b.datatype)]);
                (both.unwrap(), a.cells.iter().map(|cell| cell + after).chain(b.cells).collect())
            }
            _ => {
                let copies = divisor(random, len);
                let inner = Self::random::<T>(random, len / copies, depth - 1);
                let (datatype, places) = repeat(random, &inner.datatype, copies);
                let copy = |place| inner.cells.iter().map(move |cell| place * inner.span + cell);
                (datatype, places.into_iter().flat_map(copy).collect::<Vec<_>>())
            }
        };
        let span = cells.iter().max().unwrap() + 1;
        let datatype = datatype.resized(0, (span * size_of::<T>()) as isize).unwrap();
        Self { datatype, cells, span }
    }
}

/// `copies` of `inner`, and where each lies, in extents.
fn repeat(random: &mut Rng, inner: &Datatype, copies: usize) -> (Datatype, Vec<usize>) {
    let width = divisor(random, copies);
    let (rows, pitch) = (copies / width, width + random.usize(..2));
    let grid =
        |first: usize, row: usize| (0..width).map(move |column| first + row * pitch + column);
    let (datatype, places) = match random.u8(..4) {
        0 => {
            let places = (0..rows).flat_map(|row| grid(0, row));
            (inner.vector(rows, width, pitch as isize), places.collect())
        }
        1 => {
            let backwards = inner.vector(rows, width, -(pitch as isize)).unwrap();
            let last = ((rows - 1) * pitch) as isize * inner.extent();
            let places = (0..rows).rev().flat_map(|row| grid(0, row));
            (backwards.hindexed_block(1, &[last]), places.collect())
        }
        2 => {
            let (first, places) =
                (pitch - width, (0..rows).flat_map(|row| grid(pitch - width, row)));
            let datatype = match random.bool() {
                true => inner.subarray(&[rows, pitch], &[rows, width], &[0, first], Order::C),
                false => {
                    inner.subarray(&[pitch, rows], &[width, rows], &[first, 0], Order::Fortran)
                }
            };
            (datatype, places.collect())
        }
        _ => {
            let (mut blocks, mut end, mut left, ragged) = (Vec::new(), 0, copies, random.bool());
            while left > 0 {
                let len = if ragged { random.usize(1..=width).min(left) } else { width };
                blocks.push((len, end as isize));
                (end, left) = (end + len + random.usize(..2), left - len);
            }
            random.shuffle(&mut blocks);
            let places =
                blocks.iter().flat_map(|&(len, at)| at as usize..at as usize + len).collect();
            let (lengths, starts): (Vec<_>, Vec<_>) = blocks.into_iter().unzip();
            (inner.indexed(&lengths, &starts), places)
        }
    };
    (datatype.unwrap(), places)
}
