//! The faces that a block sends to its neighbours' halos.

use std::ops::Range;

use transom::{Datatype, Epoch, Fence, Order, Rank, Result, shaped};

use super::grid::{Block, Grid};

pub enum Face {
    /// Across z the rows follow one another, so the face goes as it lies.
    Contiguous { target: Rank, from: Range<usize>, to: usize },
    /// Across y it is one row of each plane.
    Strided { target: Rank, from: Datatype, to: Datatype },
}

impl Face {
    /// One for each neighbour of `rank`.
    pub fn all(grid: &Grid, rank: Rank) -> Result<Vec<Self>> {
        let (ours, mut faces) = (grid.block(rank), Vec::new());
        for (axis, step) in [(0, -1), (0, 1), (1, -1), (1, 1)] {
            let Some(target) = grid.neighbour(rank, axis, step) else { continue };
            let theirs = grid.block(target);
            let (from, to) =
                if step < 0 { (1, theirs.size[axis] + 1) } else { (ours.size[axis], 0) };
            faces.push(if axis == 0 {
                let from = ours.index([from, 1, 0])..ours.index([from, ours.size[1] + 1, 0]);
                Self::Contiguous { target, from, to: theirs.index([to, 1, 0]) }
            } else {
                Self::Strided { target, from: rows_at(&ours, from)?, to: rows_at(&theirs, to)? }
            });
        }
        Ok(faces)
    }

    /// Puts the face straight from the window, where a device can read it in place.
    pub fn send(&self, epoch: Epoch<'_, '_, f64, Fence>) -> Result<()> {
        match self {
            Self::Contiguous { target, from, to } => {
                epoch.put(*target, *to, epoch.local(from.clone()))
            }
            Self::Strided { target, from, to } => {
                epoch.put(*target, shaped(0, to), shaped(epoch.local(..), from))
            }
        }
    }
}

/// Row `y` of each of a block's own planes.
fn rows_at(block: &Block, y: usize) -> Result<Datatype> {
    let [planes, _, columns] = block.size;
    let (size, start) = ([planes, 1, columns], [1, y, 1]);
    Ok(Datatype::of::<f64>().subarray(&block.padded(), &size, &start, Order::C)?)
}
