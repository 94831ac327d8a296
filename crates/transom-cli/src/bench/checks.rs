//! What each case must leave behind. A check counts the wrong values on this rank.

use transom::Rank;

use super::cases::{Bench, initial, source};

pub type Check = fn(&Bench<'_>) -> usize;

/// In passive-target cases, the rank that issues operations and the one that they go to.
const ORIGIN: Rank = Rank(0);
const TARGET: Rank = Rank(1);

/// How many of the cells do not hold the value paired with them.
fn wrong_cells(b: &Bench<'_>, expected: impl IntoIterator<Item = (usize, f64)>) -> usize {
    let cells = b.window.local();
    expected.into_iter().filter(|&(cell, value)| cells.load(cell).ok() != Some(value)).count()
}

fn at_target(b: &Bench<'_>, expected: impl IntoIterator<Item = (usize, f64)>) -> usize {
    if b.rank == TARGET { wrong_cells(b, expected) } else { 0 }
}

/// What the origin sends as element `index`.
fn sent(b: &Bench<'_>, index: usize) -> f64 {
    if index == 0 { b.stamp() } else { source(index) }
}

/// For gets of these cells, in order.
fn fetched(b: &Bench<'_>, cells: impl Iterator<Item = usize>) -> usize {
    let wrong = cells.zip(&*b.local).filter(|&(cell, &value)| value != initial(b.right, cell));
    if b.rank == ORIGIN { wrong.count() } else { 0 }
}

/// For accumulates into these cells, in order.
fn summed(b: &Bench<'_>, cells: impl Iterator<Item = usize>) -> usize {
    let total = |(index, cell)| (cell, initial(TARGET, cell) + b.tick as f64 * source(index));
    at_target(b, cells.enumerate().map(total))
}

fn patch_cells<'b>(b: &'b Bench<'_>) -> impl Iterator<Item = usize> + 'b {
    (0..b.shape.patch.pow(2)).map(|index| b.shape.patch_cell(index))
}

pub fn put(b: &Bench<'_>, len: usize) -> usize {
    at_target(b, (0..len).map(|cell| (cell, sent(b, cell))).chain([(len, initial(TARGET, len))]))
}

pub fn get(b: &Bench<'_>, len: usize) -> usize {
    fetched(b, 0..len)
}

pub fn put_burst(b: &Bench<'_>) -> usize {
    at_target(b, b.shape.scatter.iter().enumerate().map(|(index, &cell)| (cell, sent(b, index))))
}

pub fn get_patch(b: &Bench<'_>) -> usize {
    fetched(b, patch_cells(b))
}

pub fn fetch_add(b: &Bench<'_>) -> usize {
    at_target(b, [(0, f64::from_bits(initial(TARGET, 0).to_bits() + b.tick as u64))])
}

pub fn acc_burst(b: &Bench<'_>) -> usize {
    summed(b, b.shape.scatter.iter().copied())
}

pub fn acc_vector(b: &Bench<'_>) -> usize {
    summed(b, 0..b.shape.vector)
}

pub fn acc_patch(b: &Bench<'_>) -> usize {
    summed(b, patch_cells(b))
}

pub fn ring_put(b: &Bench<'_>) -> usize {
    wrong_cells(b, [(1, initial(b.rank, 1))])
}

pub fn indexed(b: &Bench<'_>) -> usize {
    // The last column carries the stamp.
    let columns = b.shape.sent.iter().zip(&b.shape.received).rev().skip(1);
    wrong_cells(
        b,
        columns.flat_map(|(from, to)| (0..6).map(move |k| (to + k, initial(b.left, from + k)))),
    )
}

pub fn halo(b: &Bench<'_>) -> usize {
    let (edge, side) = (b.shape.edge, b.shape.edge + 2);
    let stride = [side * side, side, 1];
    let cells =
        (0..3).flat_map(|axis| (1..=edge).flat_map(move |i| (1..=edge).map(move |j| (axis, i, j))));
    let expected = cells.map(|(axis, i, j)| {
        let cell = i * stride[(axis + 1) % 3] + j * stride[(axis + 2) % 3];
        let stamped = (axis, i, j) == (2, 1, 1);
        (cell, if stamped { b.stamp() } else { initial(b.left, cell + edge * stride[axis]) })
    });
    wrong_cells(b, expected)
}
