//! `MPI_Type_create_darray`: one process's share of a block-cyclic array.

use transom::{Datatype, DatatypeError, Order};

use crate::Abi;

/// The lists give each dimension's size, distribution, block size and number of processes.
pub(super) fn build(
    abi: &Abi,
    element: &Datatype,
    rank: usize,
    [sizes, distributions, blocks, grid]: [&[isize]; 4],
    order: Order,
) -> Result<Datatype, DatatypeError> {
    let mut share = element.clone();
    for nth in 0..sizes.len() {
        let axis = if order == Order::C { sizes.len() - 1 - nth } else { nth };
        let (size, processes) = (sizes[axis] as usize, grid[axis] as usize);
        // The grid of processes is in row-major order, whatever the array's is.
        let place = rank / grid[axis + 1..].iter().product::<isize>() as usize % processes;
        let asked = (blocks[axis] != abi.default_darg).then_some(blocks[axis] as usize);
        let block = match distributions[axis] {
            kind if kind == abi.distribute_block => asked.unwrap_or(size.div_ceil(processes)),
            kind if kind == abi.distribute_cyclic => asked.unwrap_or(1),
            _ => size,
        };
        share = cyclic(&share, size, block.max(1), place, processes)?;
    }
    Ok(share)
}

/// Of `size` items dealt out `block` at a time to `processes`, those that the one at `place` gets.
fn cyclic(
    item: &Datatype,
    size: usize,
    block: usize,
    place: usize,
    processes: usize,
) -> Result<Datatype, DatatypeError> {
    let (first, round) = ((place * block).min(size), processes * block);
    let (rounds, rest) = ((size - first) / round, (size - first) % round);
    let bytes =
        |items: usize| item.extent().checked_mul(items as isize).ok_or(DatatypeError::Overflow);
    let whole = item.vector(rounds, block, round as isize)?;
    let fields = [(1, bytes(first)?, &whole), (rest.min(block), bytes(size - rest)?, item)];
    Datatype::structure(&fields)?.resized(0, bytes(size)?)
}
