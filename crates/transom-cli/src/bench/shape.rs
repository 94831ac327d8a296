//! The sizes, strides and indices of one run, drawn exactly as `benches/rma_bench.c` draws them.

use transom::{Datatype, Order, Result};

/// Elements in each rank's window.
pub const CELLS: usize = 1 << 22;
/// Operations in a burst.
pub const BURST: usize = 256;
/// Elements from one row of a patch to the next.
pub const PITCH: usize = 1024;

pub struct Shape {
    pub bulk: usize,
    pub vector: usize,
    pub patch: usize,
    pub edge: usize,
    pub scatter: Vec<usize>,
    pub sent: Vec<usize>,
    pub received: Vec<usize>,
    pub patch_type: Datatype,
    pub send_type: Datatype,
    pub receive_type: Datatype,
    /// For each axis: the face that is sent, and the halo that it lands in.
    pub faces: Vec<(Datatype, Datatype)>,
}

/// The generator behind POSIX's `lrand48`.
struct Rand48(u64);

impl Rand48 {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = (self.0.wrapping_mul(0x5_DEEC_E66D) + 0xB) & ((1 << 48) - 1);
        (self.0 >> 17) as usize % limit
    }

    /// `count` distinct values below `limit`, times `scale`, plus `offset`, in random order.
    fn distinct(&mut self, count: usize, limit: usize, scale: usize, offset: usize) -> Vec<usize> {
        let mut pool: Vec<_> = (0..limit).collect();
        (0..count).for_each(|drawn| pool.swap(drawn, drawn + self.below(limit - drawn)));
        pool[..count].iter().map(|value| value * scale + offset).collect()
    }
}

impl Shape {
    pub fn new(number: u32) -> Result<Self> {
        let mut random = Rand48(u64::from(number) << 16 | 0x330E);
        let mut size =
            |usual, least, spread| if number == 0 { usual } else { least + random.below(spread) };
        let (bulk, vector) = (size(131_072, 65_536, 400_000), size(8192, 1000, 30_000));
        let (patch, points, edge) =
            (size(48, 8, 120), size(10_000, 2000, 30_000), size(64, 24, 120));
        let scatter = random.distinct(BURST, 1 << 16, 1, 0);
        let sent = random.distinct(points, 100_000, 12, 0);
        let received = random.distinct(points, 100_000, 12, 6);

        let double = Datatype::of::<f64>();
        let columns = |at: &[usize]| {
            double.indexed_block(6, &Vec::from_iter(at.iter().map(|&at| at as isize)))
        };
        let plane = |axis: usize, index| {
            let (mut part, mut start) = ([edge; 3], [1; 3]);
            (part[axis], start[axis]) = (1, index);
            double.subarray(&[edge + 2; 3], &part, &start, Order::C)
        };
        Ok(Self {
            patch_type: double.vector(patch, patch, PITCH as isize)?,
            send_type: columns(&sent)?,
            receive_type: columns(&received)?,
            faces: (0..3)
                .map(|axis| Ok((plane(axis, edge)?, plane(axis, 0)?)))
                .collect::<Result<_>>()?,
            bulk,
            vector,
            patch,
            edge,
            scatter,
            sent,
            received,
        })
    }

    /// The cell of a patch's element number `index`.
    pub fn patch_cell(&self, index: usize) -> usize {
        index / self.patch * PITCH + index % self.patch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_has_the_sizes_that_the_c_library_draws() {
        // SAFETY: no other test uses the C library's generator.
        let drawn = unsafe {
            libc::srand48(7);
            [libc::lrand48(), libc::lrand48()].map(|value| value as usize)
        };
        let shape = Shape::new(7).unwrap();
        assert_eq!(
            [shape.bulk, shape.vector],
            [65_536 + drawn[0] % 400_000, 1000 + drawn[1] % 30_000]
        );
    }
}
