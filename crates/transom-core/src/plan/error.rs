//! Why a datatype cannot be built, repeated or decoded.

use super::{MAX_DATATYPE_BLOCKS, MAX_DATATYPE_DEPTH};

/// Why a datatype cannot be built, repeated or decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum DatatypeError {
    #[error(
        "the datatype's size, extent or an offset in it exceeds {} bytes; \
         check its counts, strides and displacements",
        isize::MAX
    )]
    Overflow,

    #[error(
        "the datatype nests more than {MAX_DATATYPE_DEPTH} loops and lists; \
         describe the inner levels with one indexed type"
    )]
    TooDeep,

    #[error(
        "the datatype lists {blocks} blocks and the limit is {MAX_DATATYPE_BLOCKS}; \
         split the transfer"
    )]
    TooManyBlocks { blocks: usize },

    #[error(
        "{lengths} block lengths and {displacements} displacements; give one of each per block"
    )]
    BlockLists { lengths: usize, displacements: usize },

    #[error(
        "the subarray has {sizes} sizes, {subsizes} subsizes and {starts} starts; \
         give one of each per dimension"
    )]
    Dimensions { sizes: usize, subsizes: usize, starts: usize },

    #[error(
        "the subarray takes {subsize} elements from index {start} of dimension {dimension}, \
         which has only {size}"
    )]
    OutsideArray { dimension: usize, start: usize, subsize: usize, size: usize },

    #[error("the encoded datatype is malformed at byte {at}: {reason}")]
    Malformed { at: usize, reason: &'static str },
}

impl DatatypeError {
    pub(crate) fn check_blocks(blocks: usize) -> Result<(), Self> {
        if blocks > MAX_DATATYPE_BLOCKS { Err(Self::TooManyBlocks { blocks }) } else { Ok(()) }
    }
}
