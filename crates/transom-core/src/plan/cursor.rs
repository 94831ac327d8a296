//! Walks a layout from any byte.
//!
//! A cursor stands in a *strip*: equal rows at a stride or at listed places, where a
//! row is a list of blocks. Kernels take whole rows or blocks at a time. A cursor has
//! no stack, so it costs nothing to set up: after a strip it goes on to the next piece
//! of the same sequence, or else seeks again from the root.
//!
//! Offsets wrap, since a partial sum may overflow where the whole, checked when the
//! plan was built, does not.

use super::node::{Body, Kind, Piece};

/// Where each of a series of blocks or rows starts.
#[derive(Clone, Copy, Debug)]
pub enum Places<'a> {
    /// Entry `i` is at `i` times this many bytes.
    Stride(isize),
    /// Entry `i` is at the `i`th offset.
    List(&'a [isize]),
}

impl Places<'_> {
    /// The offset of entry `index`.
    #[inline(always)]
    pub fn at(&self, index: usize) -> isize {
        match *self {
            Self::Stride(stride) => stride.wrapping_mul(index.cast_signed()),
            Self::List(offsets) => offsets[index],
        }
    }
}

/// How long each block of a row is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lengths<'a> {
    /// All are this long.
    Equal(usize),
    /// Packed, block `i` reaches from the `i`th position to the next.
    Ragged(&'a [usize]),
}

impl Lengths<'_> {
    /// The length of block `index`.
    #[inline(always)]
    pub fn at(&self, index: usize) -> usize {
        match *self {
            Self::Equal(len) => len,
            Self::Ragged(starts) => starts[index + 1] - starts[index],
        }
    }
}

/// A series of blocks, none empty.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// The number of blocks.
    pub count: usize,
    /// Where they are, from the row's origin.
    pub places: Places<'a>,
    /// How long they are.
    pub lens: Lengths<'a>,
    /// The sum of their lengths.
    pub size: usize,
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn equal(count: usize, places: Places<'a>, len: usize) -> Self {
        Self { count, places, lens: Lengths::Equal(len), size: count * len }
    }

    #[inline(always)]
    fn run(len: usize) -> Self {
        Self::equal(1, Places::Stride(0), len)
    }
}

/// `count` copies of something, at `places` from `origin`.
#[derive(Clone, Copy, Debug)]
struct Copies<'a> {
    origin: isize,
    count: usize,
    places: Places<'a>,
}

impl<'a> Copies<'a> {
    #[inline(always)]
    fn strided(origin: isize, count: usize, stride: isize) -> Self {
        Self { origin, count, places: Places::Stride(stride) }
    }

    #[inline(always)]
    fn of(piece: &Piece, origin: isize) -> Self {
        Self::strided(origin.wrapping_add(piece.offset), piece.count, piece.stride)
    }

    #[inline(always)]
    fn listed(origin: isize, offsets: &'a [isize]) -> Self {
        Self { origin, count: offsets.len(), places: Places::List(offsets) }
    }

    #[inline(always)]
    fn at(&self, index: usize) -> isize {
        self.origin.wrapping_add(self.places.at(index))
    }
}

/// Which of a series of `size`-byte entries holds packed byte `skip`, and where in it.
#[inline(always)]
fn divide(skip: usize, size: usize) -> (usize, usize) {
    if skip < size { (0, skip) } else { (skip / size, skip % size) }
}

/// The same for entries at `starts`.
#[inline(always)]
fn search(skip: usize, starts: &[usize]) -> (usize, usize) {
    let index = if skip == 0 { 0 } else { starts.partition_point(|&start| start <= skip) - 1 };
    (index, skip - starts[index])
}

/// A position in a layout. As an iterator it yields each run's offset and length.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    rows: Copies<'a>,
    row: Row<'a>,
    row_index: usize,
    /// `rows.at(row_index)`.
    row_origin: isize,
    block_index: usize,
    /// The bytes of the current block that are behind the cursor.
    done: usize,

    /// The packed position at which this strip ends.
    strip_end: usize,
    /// The pieces that follow this strip in its sequence, and their origin.
    siblings: (&'a [Piece], isize),
    /// The piece that the layout repeats, with the count and stride.
    root: Option<(&'a Piece, usize, isize)>,
    size: usize,
}

impl<'a> Cursor<'a> {
    /// At byte `skip` of `size` bytes at offset 0.
    #[inline(always)]
    pub(super) fn bytes(size: usize, skip: usize) -> Self {
        Self {
            rows: Copies::strided(0, 1, 0),
            row: Row::run(size),
            row_index: 0,
            row_origin: 0,
            block_index: 0,
            done: skip.min(size),
            strip_end: size,
            siblings: (&[], 0),
            root: None,
            size,
        }
    }

    /// At byte `skip` of `count` copies of `piece`, which hold `size` bytes in all.
    #[inline(always)]
    pub(super) fn over(
        piece: &'a Piece,
        size: usize,
        count: usize,
        stride: isize,
        skip: usize,
    ) -> Self {
        let root = Some((piece, count, stride));
        let mut cursor = Self { root, size, strip_end: skip, ..Self::bytes(0, 0) };
        cursor.next_strip();
        cursor
    }

    /// The offset and length of what is left of the current block. The length is 0 at the end.
    #[inline(always)]
    pub fn run(&self) -> (isize, usize) {
        let block = self.row_origin.wrapping_add(self.row.places.at(self.block_index));
        (block.wrapping_add_unsigned(self.done), self.row.lens.at(self.block_index) - self.done)
    }

    /// The current row and its origin.
    #[inline(always)]
    pub fn row(&self) -> (&Row<'a>, isize) {
        (&self.row, self.row_origin)
    }

    /// The number of the current block in its row, and how many of its bytes are behind.
    #[inline(always)]
    pub fn block(&self) -> (usize, usize) {
        (self.block_index, self.done)
    }

    /// The strip's origin, its rows' places from there, and the numbers of the rows that
    /// lie wholly ahead: none unless the cursor is at the start of one.
    #[inline(always)]
    pub fn rows(&self) -> (isize, Places<'a>, std::ops::Range<usize>) {
        let end = if self.block() == (0, 0) { self.rows.count } else { self.row_index };
        (self.rows.origin, self.rows.places, self.row_index..end)
    }

    /// Moves on by `len` bytes, at most the length that [`run`](Self::run) gives.
    #[inline(always)]
    pub fn pass_bytes(&mut self, len: usize) {
        self.done += len;
        if self.done == self.row.lens.at(self.block_index) {
            self.pass_blocks(1);
        }
    }

    /// Moves to the start of the `count`th block from here, at most to the end of the row.
    #[inline(always)]
    pub fn pass_blocks(&mut self, count: usize) {
        self.done = 0;
        self.block_index += count;
        if self.block_index == self.row.count {
            self.pass_rows(1);
        }
    }

    /// Moves to the start of the `count`th row from here, at most to the end of the strip.
    #[inline(always)]
    pub fn pass_rows(&mut self, count: usize) {
        (self.block_index, self.done) = (0, 0);
        self.row_index += count;
        if self.row_index == self.rows.count {
            self.next_strip();
        } else {
            self.row_origin = self.rows.at(self.row_index);
        }
    }

    fn next_strip(&mut self) {
        let position = self.strip_end;
        let Some((piece, count, stride)) = self.root.filter(|_| position < self.size) else {
            return self.enter(Copies::strided(0, 1, 0), 0, Row::run(0), (0, 0));
        };
        if let ([next, rest @ ..], origin) = self.siblings {
            self.siblings.0 = rest;
            self.descend(Copies::of(next, origin), &next.body, 0);
        } else if let Some((count, stride)) = piece.fused(count, stride) {
            self.descend(Copies::strided(piece.offset, count, stride), &piece.body, position);
        } else {
            let outer = Copies::strided(0, count, stride);
            let inner = (Copies::of(piece, 0), &piece.body);
            if let Some((copies, skip)) = self.nest(outer, inner, position) {
                self.descend(copies, &piece.body, skip);
            }
        }
    }

    /// Enters the strip that holds byte `skip` of `copies` of `body`.
    fn descend(&mut self, mut copies: Copies<'a>, mut body: &'a Body, mut skip: usize) {
        loop {
            let node = match *body {
                Body::Node(ref node) => node,
                Body::Run(len) => {
                    let row = match copies.places {
                        Places::Stride(stride) if stride.cast_unsigned() == len => {
                            Row::run(copies.count * len)
                        }
                        places => Row::equal(copies.count, places, len),
                    };
                    self.strip_end += row.size - skip;
                    let block = divide(skip, row.lens.at(0));
                    return self.enter(Copies::strided(copies.origin, 1, 0), 0, row, block);
                }
            };
            let inner = match &node.kind {
                Kind::Loop(piece) => (Copies::of(piece, 0), &piece.body),
                Kind::Indexed { offsets, body } => (Copies::listed(0, offsets), body),
                Kind::Ragged { offsets, starts } => {
                    let (places, size) = (Places::List(offsets), node.summary.size);
                    let row =
                        Row { count: offsets.len(), places, lens: Lengths::Ragged(starts), size };
                    self.strip_end += copies.count * size - skip;
                    let (index, skip) = divide(skip, size);
                    return self.enter(copies, index, row, search(skip, starts));
                }
                Kind::Sequence { pieces, starts } => {
                    let (index, within) = divide(skip, node.summary.size);
                    let origin = copies.at(index);
                    let (index, within) = search(within, starts);
                    self.siblings = (&pieces[index + 1..], origin);
                    (copies, body, skip) =
                        (Copies::of(&pieces[index], origin), &pieces[index].body, within);
                    continue;
                }
            };
            let Some(deeper) = self.nest(copies, inner, skip) else { return };
            ((copies, skip), body) = (deeper, inner.1);
        }
    }

    /// Two loops over a run are a strip, which this enters. Over anything else, it returns
    /// the inner loop that holds byte `skip`, and where in it.
    #[inline(always)]
    fn nest(
        &mut self,
        mut outer: Copies<'a>,
        (mut inner, body): (Copies<'a>, &Body),
        skip: usize,
    ) -> Option<(Copies<'a>, usize)> {
        let size = inner.count * body.summary().size;
        let (index, within) = divide(skip, size);
        if let Body::Run(len) = *body {
            self.strip_end += outer.count * size - skip;
            outer.origin = outer.origin.wrapping_add(inner.origin);
            let row = Row::equal(inner.count, inner.places, len);
            self.enter(outer, index, row, divide(within, len));
            return None;
        }
        if index + 1 < outer.count {
            self.siblings.0 = &[];
        }
        inner.origin = inner.origin.wrapping_add(outer.at(index));
        Some((inner, within))
    }

    #[inline(always)]
    fn enter(&mut self, rows: Copies<'a>, index: usize, row: Row<'a>, block: (usize, usize)) {
        (self.rows, self.row_index, self.row_origin) = (rows, index, rows.at(index));
        (self.row, self.block_index, self.done) = (row, block.0, block.1);
    }
}

impl Iterator for Cursor<'_> {
    type Item = (isize, usize);

    #[inline]
    fn next(&mut self) -> Option<(isize, usize)> {
        let run = self.run();
        self.pass_blocks(1);
        (run.1 != 0).then_some(run)
    }
}
