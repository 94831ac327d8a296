//! The layouts of data-plane messages, in rings and on links alike.
//!
//! Every message is a multiple of 8 bytes and starts with its [`Tag`]. Integers are
//! little-endian. Nothing here assumes alignment or trusts a length.

mod batch;
mod command;

pub use batch::{
    Code, Fault, FaultCode, Gate, Header, MAILBOX, MAX_PLAN_BYTES, MAX_PLANS, Record, Records,
    Shape, credit,
};
use bytemuck::Pod;
pub use command::{
    Arrive, BindGroup, BindWindow, Done, Place, Step, TransferCommand, Unbind, WORLD,
};

const _: () = assert!(cfg!(target_endian = "little") && usize::BITS == 64);

/// The size of the largest message.
pub const MAX_MESSAGE: usize = (64 << 10) + 512;

/// Bytes that break the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// Declares a one-byte enum, numbered from 0, that can be read from untrusted bytes.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident, $unknown:literal { $($(#[$each:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$each])* $variant,)*
        }

        impl $name {
            /// The variant whose discriminant is `code`.
            #[inline]
            pub fn parse(code: impl Into<u64>) -> Result<Self, $crate::wire::Malformed> {
                let known = [$(Self::$variant),*].get(code.into() as usize).copied();
                known.ok_or($crate::wire::Malformed($unknown))
            }
        }
    };
}
pub(crate) use coded;

coded! {
    /// What a message is.
    Tag, "an unknown kind of message" {
        /// A [`Header`] and records, from an origin to a target.
        Batch,
        /// The answer to a batch.
        Reply,
        /// A [`TransferCommand`] that writes.
        Write,
        /// A [`TransferCommand`] that reads.
        Read,
        /// See [`Done`].
        Done,
        /// A [`Done`] for a transfer that its link's failure ended.
        Failed,
        /// See [`Arrive`].
        Arrive,
        /// See [`Step`].
        Step,
        /// See [`BindWindow`].
        BindWindow,
        /// See [`BindGroup`].
        BindGroup,
        /// An [`Unbind`] of a window.
        UnbindWindow,
        /// An [`Unbind`] of a group.
        UnbindGroup,
        /// The agent's answer to a bind or an unbind: the tag alone.
        Bound,
    }
}

impl Tag {
    /// The tag of `message`.
    #[inline]
    pub fn of(message: &[u8]) -> Result<Self, Malformed> {
        Self::parse(*message.first().ok_or(Malformed("an empty message"))?)
    }
}

/// `len`, rounded up to the 8 bytes by which messages and records advance.
#[inline]
pub const fn padded(len: usize) -> usize {
    (len + 7) & !7
}

/// Splits `len` bytes, and their padding, off the front of `bytes`.
#[inline]
pub fn take_bytes<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8], Malformed> {
    let taken = bytes.split_off(..padded(len)).ok_or(Malformed("a truncated message"))?;
    Ok(&taken[..len])
}

/// Copies a `T` off the front of `bytes`.
#[inline]
pub fn take<T: Pod>(bytes: &mut &[u8]) -> Result<T, Malformed> {
    take_bytes(bytes, size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Writes `value` at the front of `room`, which the caller has sized, and moves past it.
#[inline]
pub fn put<T: Pod>(room: &mut &mut [u8], value: &T) {
    let front = room.split_off_mut(..size_of::<T>()).expect("the caller reserved the room");
    front.copy_from_slice(bytemuck::bytes_of(value));
}
