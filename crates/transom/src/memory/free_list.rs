//! Hands out pieces of a range of bytes.

use std::collections::BTreeMap;

/// Every piece starts and ends on a pair of cache lines, so that no two share one.
const GRAIN: usize = 128;

/// The free parts of a range: the length of each, by its offset. Neighbours are merged.
#[derive(Debug)]
pub(crate) struct FreeList(BTreeMap<usize, usize>);

fn rounded(len: usize) -> usize {
    len.max(1).next_multiple_of(GRAIN)
}

impl FreeList {
    /// A range of `len` bytes, all free.
    pub fn new(len: usize) -> Self {
        Self([(0, rounded(len))].into())
    }

    fn first_fit(&self, len: usize) -> Option<(usize, usize)> {
        self.0.iter().map(|(&offset, &free)| (offset, free)).find(|&(_, free)| free >= len)
    }

    pub fn has(&self, len: usize) -> bool {
        self.first_fit(rounded(len)).is_some()
    }

    /// The offset of `len` bytes, now in use.
    pub fn take(&mut self, len: usize) -> Option<usize> {
        let len = rounded(len);
        let (offset, free) = self.first_fit(len)?;
        self.0.remove(&offset);
        self.0.extend((free > len).then_some((offset + len, free - len)));
        Some(offset)
    }

    /// Undoes one [`FreeList::take`].
    pub fn give(&mut self, offset: usize, len: usize) {
        let len = rounded(len) + self.0.remove(&(offset + rounded(len))).unwrap_or(0);
        match self.0.range_mut(..offset).next_back() {
            Some((before, free)) if before + *free == offset => *free += len,
            _ => _ = self.0.insert(offset, len),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_given_back_in_any_order_merge_into_the_whole() {
        for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 0, 2]] {
            let (mut list, lens) = (FreeList::new(1024), [0, 300, 512]);
            let offsets = lens.map(|len| list.take(len).unwrap());
            assert_eq!((offsets, list.take(1)), ([0, 128, 512], None));
            order.into_iter().for_each(|piece| list.give(offsets[piece], lens[piece]));
            assert_eq!(list.take(1024), Some(0));
        }
    }
}
