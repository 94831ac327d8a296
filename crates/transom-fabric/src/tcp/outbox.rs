//! Bytes that wait for a socket. Payloads stay in their segments until the kernel takes them.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::{self, MaybeUninit};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use rustix::net::{self, SendFlags};
use transom_core::RemoteAddr;

use super::wire::{Frame, Header};
use super::{DEPTH, outcome};
use crate::exposed::Exposed;
use crate::{FabricError, Region, Transfer};

/// The most stream bytes that one link holds beyond the kernel's buffer.
const STREAM_ROOM: usize = 512 << 10;

/// From this length, copying stream bytes costs more than a system call of their own.
const LONG: usize = 8 << 10;

/// The most pieces that Linux takes in one call.
const GATHER: usize = libc::UIO_MAXIOV as usize;

enum Source {
    /// The next bytes of [`Outbox::copied`].
    Copied,
    /// A write's payload, at an offset that [`Transfer::checked`] has passed.
    Local(Arc<Region>, usize),
    /// A reply's payload. It is looked up as it is sent, since its region may be gone by then.
    Exposed(RemoteAddr),
}

#[derive(Default)]
pub(super) struct Outbox {
    pieces: VecDeque<(Source, usize)>,
    /// Headers and stream bytes, of which the first `taken` have been sent.
    copied: Vec<u8>,
    taken: usize,
    replies: usize,
    /// Whether stream bytes have been refused since a poll last told of room.
    refused: bool,
    /// How many writes have been sent whole, ever.
    pub writes_sent: u64,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    fn copy(&mut self, bytes: &[u8]) {
        self.copied.extend_from_slice(bytes);
        match self.pieces.back_mut() {
            Some((Source::Copied, len)) => *len += bytes.len(),
            _ => self.pieces.push_back((Source::Copied, bytes.len())),
        }
    }

    fn header(&mut self, frame: Frame, len: usize, at: RemoteAddr) {
        self.copy(&Header { frame, len, at }.encode());
    }

    fn room(&self) -> usize {
        STREAM_ROOM.saturating_sub(self.copied.len() - self.taken)
    }

    /// Whether there is room for bytes that were refused. A flush can make it, so it must count as
    /// news, or their owner would sleep on them.
    pub fn has_new_room(&self) -> bool {
        self.refused && self.room() > 0
    }

    /// Notes that a poll has told of any new room.
    pub fn room_told(&mut self) {
        self.refused &= self.room() == 0;
    }

    pub fn stream(&mut self, bytes: &[u8], socket: Option<&TcpStream>) -> usize {
        let len = bytes.len().min(self.room());
        self.refused |= len < bytes.len();
        if len == 0 {
            return 0;
        }
        let header = Header { frame: Frame::Stream, len, at: RemoteAddr::default() }.encode();
        let parts = [&header[..], &bytes[..len]];
        let send = |socket| {
            let (parts, mut none) = (parts.map(IoSlice::new), Default::default());
            // The next drain meets any error again.
            net::sendmsg(socket, &parts, &mut none, SendFlags::NOSIGNAL).unwrap_or(0)
        };
        let mut sent = socket.filter(|_| len >= LONG && self.is_empty()).map_or(0, send);
        for part in parts {
            part.get(sent..).filter(|rest| !rest.is_empty()).inspect(|rest| self.copy(rest));
            sent = sent.saturating_sub(part.len());
        }
        len
    }

    pub fn write(&mut self, write: &Transfer) {
        self.header(Frame::Write, write.len, write.remote);
        self.pieces.push_back((Source::Local(write.local.clone(), write.offset), write.len));
    }

    pub fn read(&mut self, read: &Transfer) {
        self.header(Frame::Read, read.len, read.remote);
    }

    pub fn reply(&mut self, at: RemoteAddr, len: usize) -> Result<(), FabricError> {
        if self.replies == DEPTH {
            return Err(FabricError::Protocol(format!("more than {DEPTH} reads at once")));
        }
        self.replies += 1;
        self.header(Frame::Reply, len, RemoteAddr::default());
        self.pieces.push_back((Source::Exposed(at), len));
        Ok(())
    }

    /// Sends until nothing is left or the socket is full. Returns whether any bytes went.
    pub fn drain(&mut self, socket: &TcpStream, exposed: &Exposed) -> Result<bool, FabricError> {
        let mut moved = false;
        while !self.is_empty() {
            let (sent, offered) = self.send(socket, exposed)?;
            self.advance(sent);
            moved |= sent > 0;
            if sent < offered {
                break;
            }
        }
        Ok(moved)
    }

    /// One system call. Returns how many bytes it took, and how many it was offered.
    fn send(&self, socket: &TcpStream, exposed: &Exposed) -> Result<(usize, usize), FabricError> {
        if let (Some((Source::Copied, len)), 1) = (self.pieces.front(), self.pieces.len()) {
            // The usual small message. The kernel takes it sooner without a gather list.
            let sent = net::send(socket, &self.copied[self.taken..], SendFlags::NOSIGNAL);
            return Ok((outcome(sent.map_err(Into::into))?.unwrap_or(0), *len));
        }
        let held = exposed.hold();
        let mut gather = [const { MaybeUninit::uninit() }; GATHER];
        let (mut copied, mut offered) = (self.taken, 0);
        for (slot, &(ref source, len)) in gather.iter_mut().zip(&self.pieces) {
            let base = match source {
                Source::Copied => {
                    copied += len;
                    self.copied[copied - len..copied].as_ptr().cast_mut()
                }
                Source::Local(region, offset) => region.segment.as_ptr().wrapping_add(*offset),
                Source::Exposed(at) => held.find(*at, len)?,
            };
            slot.write(libc::iovec { iov_base: base.cast(), iov_len: len });
            offered += len;
        }
        // SAFETY: all zeroes is an empty `msghdr`.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        message.msg_iov = gather.as_mut_ptr().cast();
        message.msg_iovlen = self.pieces.len().min(GATHER) as _;
        // SAFETY: that many slots were filled above, with memory that `self` or `held` keeps.
        let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL) };
        let sent = usize::try_from(sent).map_err(|_| io::Error::last_os_error());
        Ok((outcome(sent)?.unwrap_or(0), offered))
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some((source, len)) = self.pieces.front_mut().filter(|_| sent > 0) {
            let step = sent.min(*len);
            (sent, *len) = (sent - step, *len - step);
            let done = *len == 0;
            match source {
                Source::Copied => self.taken += step,
                Source::Local(_, offset) => {
                    *offset += step;
                    self.writes_sent += u64::from(done);
                }
                Source::Exposed(at) => {
                    *at = at.offset(step as u64);
                    self.replies -= usize::from(done);
                }
            }
            if done {
                self.pieces.pop_front();
            }
        }
        // Moving the rest only once it is the smaller part keeps the cost per byte constant.
        if self.taken * 2 >= self.copied.len() {
            self.copied.drain(..mem::take(&mut self.taken));
        }
    }
}
