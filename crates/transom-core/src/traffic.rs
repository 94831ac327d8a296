//! How operations are classed for counting.

use std::ops::AddAssign;

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A put, with or without a signal.
    Put,
    /// A get.
    Get,
    /// An accumulate.
    Accumulate,
    /// A get-accumulate.
    GetAccumulate,
    /// A fetch-and-op.
    FetchAndOp,
    /// A compare-and-swap.
    CompareAndSwap,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 6] = [
        Self::Put,
        Self::Get,
        Self::Accumulate,
        Self::GetAccumulate,
        Self::FetchAndOp,
        Self::CompareAndSwap,
    ];

    /// The name in metrics and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::Accumulate => "accumulate",
            Self::GetAccumulate => "get_accumulate",
            Self::FetchAndOp => "fetch_and_op",
            Self::CompareAndSwap => "compare_and_swap",
        }
    }
}

/// How an operation's bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The origin's own loads and stores, on memory that it has mapped.
    Shm,
    /// Through the inbox of a rank on this node, which applies them to its own memory.
    Inbox,
    /// To another node over TCP.
    Tcp,
    /// RDMA writes or reads between registered memory at both ends, with no copy.
    Rdma,
    /// RDMA writes or reads through the origin's staging memory.
    RdmaStaged,
    /// In a batch over an RDMA fabric, which the target's node applies.
    RdmaBatch,
}

impl Path {
    /// Every path.
    pub const ALL: [Self; 6] =
        [Self::Shm, Self::Inbox, Self::Tcp, Self::Rdma, Self::RdmaStaged, Self::RdmaBatch];

    /// The name in metrics and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Inbox => "inbox",
            Self::Tcp => "tcp",
            Self::Rdma => "rdma",
            Self::RdmaStaged => "rdma_staged",
            Self::RdmaBatch => "rdma_batch",
        }
    }
}

/// A number of operations and the bytes that they moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Operations issued.
    pub operations: u64,
    /// Bytes of target memory that they touched.
    pub bytes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        // The counts come from memory that clients write, so any value can appear.
        self.operations = self.operations.wrapping_add(other.operations);
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}

/// Operations and bytes by kind, path and size, counted at their origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic(pub [Tally; Self::CELLS]);

impl Default for Traffic {
    fn default() -> Self {
        Self([Tally::default(); Self::CELLS])
    }
}

impl Traffic {
    /// The largest size in each class but the last, which has no limit.
    pub const SIZE_LIMITS: [u64; 7] = [8, 64, 512, 1 << 12, 1 << 15, 1 << 18, 1 << 21];
    const CLASSES: usize = Self::SIZE_LIMITS.len() + 1;
    /// The number of tallies.
    pub const CELLS: usize = Kind::ALL.len() * Path::ALL.len() * Self::CLASSES;

    /// The tally that an operation of `bytes` belongs to.
    #[inline(always)]
    pub fn cell(kind: Kind, path: Path, bytes: usize) -> usize {
        let class = (bytes.saturating_sub(1) | 1).ilog2() as usize / 3;
        (kind as usize * Path::ALL.len() + path as usize) * Self::CLASSES
            + class.min(Self::CLASSES - 1)
    }

    /// The tallies of one kind on one path, smallest size class first.
    pub fn by_size(&self, kind: Kind, path: Path) -> &[Tally] {
        &self.0[Self::cell(kind, path, 0)..][..Self::CLASSES]
    }

    /// One kind on one path.
    pub fn of(&self, kind: Kind, path: Path) -> Tally {
        sum(self.by_size(kind, path).iter().copied())
    }

    /// Every kind on one path.
    pub fn on(&self, path: Path) -> Tally {
        sum(Kind::ALL.into_iter().map(|kind| self.of(kind, path)))
    }

    /// Everything.
    pub fn total(&self) -> Tally {
        sum(self.0.iter().copied())
    }
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(ours, theirs)| *ours += theirs);
    }
}

fn sum(tallies: impl Iterator<Item = Tally>) -> Tally {
    let mut total = Tally::default();
    tallies.for_each(|tally| total += tally);
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_class_ends_at_its_stated_limit() {
        let class = |bytes: u64| Traffic::cell(Kind::Put, Path::Shm, bytes as usize);
        for (index, limit) in Traffic::SIZE_LIMITS.into_iter().enumerate() {
            assert_eq!((class(limit), class(limit + 1)), (index, index + 1));
        }
        assert_eq!((class(0), class(u64::MAX)), (0, 7));
    }
}
