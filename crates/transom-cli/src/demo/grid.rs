//! The bar, its division among ranks, and the physics. Coordinates are `[z, y, x]`, and x is
//! contiguous in memory.

use std::array;

use transom::Rank;

/// The size of the bar, unless it needs more cells to give every rank some.
const CELLS: [usize; 3] = [64, 28, 32];
/// The diffusion number. The scheme is stable up to 1/6.
const RATE: f64 = 0.125;
/// The centre, radius and temperature of each ball that starts hot. The walls stay at 0.
const BALLS: [([f64; 3], f64, f64); 3] = [
    ([12.0, 17.0, 16.0], 6.0, 900.0),
    ([31.0, 10.0, 16.0], 6.0, 1000.0),
    ([51.0, 15.0, 16.0], 8.0, 450.0),
];

/// The bar, cut across z and y into one block for each rank.
pub struct Grid {
    pub cells: [usize; 3],
    pub blocks: [usize; 3],
}

/// A box of cells, stored with a halo one cell deep on every side.
pub struct Block {
    pub start: [usize; 3],
    pub size: [usize; 3],
}

impl Grid {
    /// The most even cut. Consecutive ranks share a slab of z, so nodes meet at whole planes.
    pub fn for_ranks(ranks: usize) -> Self {
        let across = (1..=ranks.isqrt()).rfind(|&n| ranks.is_multiple_of(n)).unwrap_or(1);
        let blocks = [ranks / across, across, 1];
        Self { cells: array::from_fn(|axis| CELLS[axis].max(blocks[axis])), blocks }
    }

    fn position(&self, rank: Rank) -> [usize; 3] {
        [rank.index() / self.blocks[1], rank.index() % self.blocks[1], 0]
    }

    pub fn block(&self, rank: Rank) -> Block {
        let at = self.position(rank);
        let edge = |axis: usize, nth: usize| self.cells[axis] * nth / self.blocks[axis];
        let start = array::from_fn(|axis| edge(axis, at[axis]));
        Block { start, size: array::from_fn(|axis| edge(axis, at[axis] + 1) - start[axis]) }
    }

    /// The rank whose block is `step` along `axis`, unless the wall is there.
    pub fn neighbour(&self, rank: Rank, axis: usize, step: isize) -> Option<Rank> {
        let mut at = self.position(rank);
        at[axis] = at[axis].checked_add_signed(step).filter(|&at| at < self.blocks[axis])?;
        Some(Rank((at[0] * self.blocks[1] + at[1]) as u32))
    }

    /// Every cell after `steps` steps on one block, which needs no exchange.
    pub fn serial_run(&self, steps: u32) -> Vec<f64> {
        let whole = Block { start: [0; 3], size: self.cells };
        let mut cells = whole.initial();
        let mut scratch = cells.clone();
        (0..steps).for_each(|_| whole.diffuse(&mut cells, &mut scratch));
        whole.rows(&cells).flatten().copied().collect()
    }
}

impl Block {
    /// The size with the halo.
    pub fn padded(&self) -> [usize; 3] {
        self.size.map(|cells| cells + 2)
    }

    pub fn padded_len(&self) -> usize {
        self.padded().iter().product()
    }

    /// Where a cell is stored. The block's own cells count from 1.
    pub fn index(&self, [z, y, x]: [usize; 3]) -> usize {
        let [_, rows, columns] = self.padded();
        (z * rows + y) * columns + x
    }

    /// The z and y of each row of the block's own cells.
    fn row_positions(&self) -> impl Iterator<Item = (usize, usize)> {
        (1..=self.size[0]).flat_map(|z| (1..=self.size[1]).map(move |y| (z, y)))
    }

    /// The block's own cells, row by row.
    pub fn rows<'c>(&self, cells: &'c [f64]) -> impl Iterator<Item = &'c [f64]> {
        self.row_positions().map(|(z, y)| &cells[self.index([z, y, 1])..][..self.size[2]])
    }

    /// The temperatures at the start, with a halo of 0.
    pub fn initial(&self) -> Vec<f64> {
        let mut cells = vec![0.0; self.padded_len()];
        for at in self.row_positions().flat_map(|(z, y)| (1..=self.size[2]).map(move |x| [z, y, x]))
        {
            for (centre, radius, temperature) in BALLS {
                let offset = |axis: usize| (self.start[axis] + at[axis]) as f64 - centre[axis];
                if (0..3).map(|axis| offset(axis) * offset(axis)).sum::<f64>() <= radius * radius {
                    cells[self.index(at)] = temperature;
                }
            }
        }
        cells
    }

    /// One explicit time step, whose result is left in both `cells` and `scratch`.
    pub fn diffuse(&self, cells: &mut [f64], scratch: &mut [f64]) {
        let (len, row, plane) = (self.size[2], self.index([0, 1, 0]), self.index([1, 0, 0]));
        let starts = || self.row_positions().map(|(z, y)| self.index([z, y, 1]));
        for at in starts() {
            let [here, left, right, up, down, front, back] =
                [at, at - 1, at + 1, at - row, at + row, at - plane, at + plane]
                    .map(|start| &cells[start..][..len]);
            for (x, next) in scratch[at..][..len].iter_mut().enumerate() {
                let around = left[x] + right[x] + up[x] + down[x] + front[x] + back[x];
                *next = here[x] + RATE * (around - 6.0 * here[x]);
            }
        }
        starts().for_each(|at| cells[at..][..len].copy_from_slice(&scratch[at..][..len]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_ranks_covers_the_bar_with_no_empty_block() {
        for ranks in (1..=130).chain([4093, 4096]) {
            let grid = Grid::for_ranks(ranks);
            let volume = |rank| grid.block(Rank(rank as u32)).size.iter().product::<usize>();
            assert!((0..ranks).all(|rank| volume(rank) > 0), "{ranks} ranks");
            let cells: usize = grid.cells.iter().product();
            assert_eq!((0..ranks).map(volume).sum::<usize>(), cells);
        }
    }

    #[test]
    fn one_step_gives_each_of_six_neighbours_an_eighth_of_the_heat() {
        let block = Block { start: [0; 3], size: [3; 3] };
        let (mut cells, mut scratch) = ([0.0; 125], [0.0; 125]);
        cells[62] = 8.0;
        block.diffuse(&mut cells, &mut scratch);
        let warm: Vec<_> = cells.into_iter().enumerate().filter(|cell| cell.1 != 0.0).collect();
        let expected =
            [37, 57, 61, 62, 63, 67, 87].map(|at| (at, if at == 62 { 2.0 } else { 1.0 }));
        assert_eq!(warm, expected);
    }
}
