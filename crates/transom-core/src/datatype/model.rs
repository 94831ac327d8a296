//! Random datatypes, each with its type map written out as MPI defines it.
//!
//! The tests of the kernels include this file too.

use fastrand::Rng;

use super::{Datatype, Order, Scalar};

#[derive(Clone)]
pub struct Model {
    pub datatype: Datatype,
    pub map: Vec<(isize, Scalar)>,
    /// The lower and upper bound markers.
    marks: Option<(isize, isize)>,
}

impl Model {
    /// The lower bound and the extent.
    pub fn bounds(&self) -> (isize, isize) {
        if let Some((lower, upper)) = self.marks {
            return (lower, upper - lower);
        }
        let lower = self.map.iter().map(|entry| entry.0).min().unwrap_or(0);
        let upper = self.map.iter().map(|(at, of)| at + of.size() as isize).max().unwrap_or(0);
        let alignment = self.map.iter().map(|entry| entry.1.alignment()).max().unwrap_or(1);
        (lower, ((upper - lower) as usize).next_multiple_of(alignment) as isize)
    }

    /// The offset of each byte of `count` copies, in packed order.
    pub fn bytes(&self, count: usize) -> Vec<isize> {
        let extent = self.bounds().1;
        let copy = |nth| self.map.iter().map(move |&(at, of)| (at + nth * extent, of.size()));
        (0..count as isize).flat_map(copy).flat_map(|(at, size)| at..at + size as isize).collect()
    }

    /// `datatype`, which claims to be blocks of `(count, byte displacement, type)`.
    fn of<'a>(datatype: Datatype, blocks: impl Iterator<Item = (usize, isize, &'a Self)>) -> Self {
        let (mut map, mut marks) = (Vec::new(), Vec::new());
        for (count, displacement, inner) in blocks {
            let extent = inner.bounds().1;
            for origin in (0..count as isize).map(|nth| displacement + nth * extent) {
                map.extend(inner.map.iter().map(|&(at, of)| (origin + at, of)));
                marks.extend(inner.marks.map(|(lower, upper)| (origin + lower, origin + upper)));
            }
        }
        let marks = marks.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        Self { datatype, map, marks }
    }
}

/// Draws datatypes. Two with the same `shape` seed list the same scalars in the same blocks,
/// at places that `spacing` decides.
pub struct Generator {
    shape: Rng,
    spacing: Rng,
    only: Option<Scalar>,
}

impl Generator {
    pub fn new(shape: u64, spacing: u64, only: Option<Scalar>) -> Self {
        Self { shape: Rng::with_seed(shape), spacing: Rng::with_seed(spacing), only }
    }

    /// A datatype, and a count for it.
    pub fn draw(&mut self) -> (Model, usize) {
        let depth = self.shape.usize(1..=4);
        let model = self.model(depth, 600);
        let count = if self.shape.bool() { 1 } else { self.count(2000 / model.map.len().max(1)) };
        (model, count)
    }

    /// Mostly small, seldom 0.
    fn count(&mut self, most: usize) -> usize {
        let top = [1, 3, 3, 8, 50, 300][self.shape.usize(..6)];
        if self.shape.usize(..40) == 0 { 0 } else { self.shape.usize(1..=top.min(most).max(1)) }
    }

    /// A step past something `width` wide: adjoining, apart, backwards or seldom overlapping.
    fn step(&mut self, width: isize) -> isize {
        match self.spacing.usize(..20) {
            0 => self.spacing.isize(-1..=1),
            1..6 => width,
            6..9 => -width - self.spacing.isize(0..3),
            _ => width + self.spacing.isize(1..6),
        }
    }

    /// Places for blocks of `widths`: in a row with some gaps, and perhaps shuffled.
    fn places(&mut self, widths: &[isize]) -> Vec<isize> {
        let mut order: Vec<usize> = (0..widths.len()).collect();
        if self.spacing.usize(..3) == 0 {
            self.spacing.shuffle(&mut order);
        }
        let (mut places, mut next) = (vec![0; widths.len()], self.spacing.isize(-9..9));
        let gaps_in_ten = self.spacing.usize(..=10);
        for block in order {
            places[block] = next;
            let gap = self.spacing.usize(..10) < gaps_in_ten;
            next += widths[block].abs() + isize::from(gap) * self.spacing.isize(1..5);
        }
        places
    }

    /// A datatype of `depth` constructors and at most about `budget` scalars.
    fn model(&mut self, depth: usize, budget: usize) -> Model {
        if depth == 0 {
            let scalar = self.only.unwrap_or(Scalar::ALL[self.shape.usize(..Scalar::ALL.len())]);
            return Model {
                datatype: Datatype::scalar(scalar),
                map: vec![(0, scalar)],
                marks: None,
            };
        }
        let kind = self.shape.usize(..12);
        if kind >= 10 {
            return self.structure(depth, budget);
        }
        let inner = self.model(depth - 1, budget / 2);
        let (of, (lower, extent)) = (&inner.datatype, inner.bounds());
        let room = budget / inner.map.len().max(1);
        let count = self.count(room);
        let len = self.count(room / count.max(1));
        // Odd kinds count in extents, and even ones in bytes.
        let (unit, width) = if kind % 2 == 1 { (extent, 1) } else { (1, extent) };
        let mut marks = None;
        let (datatype, blocks): (_, Vec<(usize, isize)>) = match kind {
            0 | 1 => {
                let stride = self.step(len as isize * width);
                let build = [Datatype::hvector, Datatype::vector][kind % 2];
                let blocks = (0..count as isize).map(|nth| (len, nth * stride * unit));
                (build(of, count, len, stride), blocks.collect())
            }
            2 | 3 => {
                let least = if len > 16 { len - 2 } else { 0 };
                let lens = Vec::from_iter((0..count).map(|_| least + self.count(len + 2 - least)));
                let at = self.places(&Vec::from_iter(lens.iter().map(|&n| n as isize * width)));
                let build = [Datatype::hindexed, Datatype::indexed][kind % 2];
                (
                    build(of, &lens, &at),
                    lens.iter().zip(&at).map(|(&n, at)| (n, at * unit)).collect(),
                )
            }
            4 | 5 => {
                let at = self.places(&vec![len as isize * width; count]);
                let build = [Datatype::hindexed_block, Datatype::indexed_block][kind % 2];
                (build(of, len, &at), at.iter().map(|at| (len, at * unit)).collect())
            }
            6 => (of.contiguous(count), vec![(count, 0)]),
            7 => {
                let (lower, extent) = (lower - self.spacing.isize(0..4), self.step(extent));
                marks = Some((lower, lower + extent));
                (of.resized(lower, extent), vec![(1, 0)])
            }
            8 => {
                let fast = self.step(extent);
                let slow = self.step(fast * len as isize);
                let row = |i| (0..len as isize).map(move |j| (1, i * slow + j * fast));
                (
                    of.strided(&[(count, slow), (len, fast)]),
                    (0..count as isize).flat_map(row).collect(),
                )
            }
            _ => {
                let mut part = [self.count(room / (count * len).max(1)), count, len];
                let mut starts = part.map(|_| self.spacing.usize(..2));
                let mut whole = [0, 1, 2].map(|d| starts[d] + part[d] + self.spacing.usize(..2));
                let mut cells = vec![0];
                for d in 0..3 {
                    let row = |cell| (0..part[d]).map(move |i| cell * whole[d] + starts[d] + i);
                    cells = cells.into_iter().flat_map(row).collect();
                }
                marks = Some((0, whole.iter().product::<usize>() as isize * extent));
                let order = if self.spacing.bool() { Order::C } else { Order::Fortran };
                if order == Order::Fortran {
                    [&mut whole, &mut part, &mut starts]
                        .into_iter()
                        .for_each(|list| list.reverse());
                }
                let blocks = cells.into_iter().map(|cell| (1, cell as isize * extent));
                (of.subarray(&whole, &part, &starts, order), blocks.collect())
            }
        };
        let model = Model::of(datatype.unwrap(), blocks.into_iter().map(|(n, at)| (n, at, &inner)));
        Model { marks: marks.or(model.marks), ..model }
    }

    fn structure(&mut self, depth: usize, budget: usize) -> Model {
        let kinds = [depth - 1, depth / 2, 0].map(|depth| self.model(depth, budget / 4));
        let count = self.count(12) + 1;
        let mut fields = Vec::new();
        for _ in 0..count {
            let of = &kinds[self.shape.usize(..3)];
            fields.push((self.count(budget / count / of.map.len().max(1)), of));
        }
        let widths = Vec::from_iter(fields.iter().map(|(n, of)| *n as isize * of.bounds().1));
        let places = self.places(&widths);
        let blocks = fields.iter().zip(places).map(|(&(n, of), at)| (n, at - of.bounds().0, of));
        let listed = Vec::from_iter(blocks.clone().map(|(n, at, of)| (n, at, &of.datatype)));
        Model::of(Datatype::structure(&listed).unwrap(), blocks)
    }
}
