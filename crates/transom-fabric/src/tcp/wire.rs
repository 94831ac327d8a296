//! The bytes on a connection. Numbers are little-endian.
//!
//! The lower node dials and sends a greeting; the higher one answers with a countersign.
//! Both are secrets from the higher node's offer. Frames follow in each direction.

use std::net::SocketAddr;

use transom_core::{NodeId, RemoteAddr};

use super::LIMITS;
use crate::FabricError;

const MAGIC: &[u8; 8] = b"transom1";

/// What the listening end tells the dialling end over the control plane.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub address: SocketAddr,
    pub token: u128,
    pub countersign: u128,
}

impl Offer {
    pub fn encode(&self) -> Vec<u8> {
        let (token, countersign) = (self.token.to_le_bytes(), self.countersign.to_le_bytes());
        [&MAGIC[..], &token, &countersign, self.address.to_string().as_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (token, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (countersign, address) = rest.split_first_chunk()?;
        Some(Self {
            address: str::from_utf8(address).ok()?.parse().ok()?,
            token: u128::from_le_bytes(*token),
            countersign: u128::from_le_bytes(*countersign),
        })
    }
}

/// The first bytes from the dialling end.
pub(super) struct Greeting {
    pub from: NodeId,
    pub token: u128,
}

impl Greeting {
    pub const SIZE: usize = 28;

    pub fn encode(&self) -> Vec<u8> {
        [&MAGIC[..], &self.from.0.to_le_bytes(), &self.token.to_le_bytes()].concat()
    }

    pub fn decode(bytes: &[u8; Self::SIZE]) -> Option<Self> {
        let (from, token) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let token = u128::from_le_bytes(token.try_into().ok()?);
        Some(Self { from: NodeId(u32::from_le_bytes(*from)), token })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Frame {
    /// `len` bytes of the stream follow.
    Stream = 1,
    /// `len` bytes follow, to be stored at `at`.
    Write = 2,
    /// Asks for the `len` bytes at `at`.
    Read = 3,
    /// `len` bytes follow, answering the oldest unanswered read.
    Reply = 4,
}

/// The start of a frame: kind (4 bytes), length (4), address (8) and key (8).
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub frame: Frame,
    pub len: usize,
    pub at: RemoteAddr,
}

impl Header {
    pub const SIZE: usize = 24;

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let words = [self.frame as u64 | (self.len as u64) << 32, self.at.addr, self.at.key];
        let mut bytes = [0; Self::SIZE];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::SIZE]) -> Result<Self, FabricError> {
        let [first, addr, key] = [0, 1, 2].map(|i| u64::from_le_bytes(bytes.as_chunks().0[i]));
        let (kind, len) = (first as u32, (first >> 32) as usize);
        [Frame::Stream, Frame::Write, Frame::Read, Frame::Reply]
            .into_iter()
            .find(|&frame| frame as u32 == kind && (1..=LIMITS.max_transfer).contains(&len))
            .map(|frame| Self { frame, len, at: RemoteAddr { addr, key } })
            .ok_or_else(|| FabricError::Protocol(format!("a frame of kind {kind} and {len} bytes")))
    }
}
