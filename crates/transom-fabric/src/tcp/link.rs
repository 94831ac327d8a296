//! The frames of one link: what is queued, what arrives, and what has completed.
//!
//! Frames are applied in the order sent, so a reply proves that earlier writes have landed,
//! and writes need no acknowledgement.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use super::outbox::Outbox;
use super::wire::{Frame, Header};
use super::{DEPTH, LIMITS, outcome};
use crate::exposed::{Exposed, Held};
use crate::{Direction, Event, FabricError, Transfer};

/// How far a receive into place looks past its frame. Payload caught there costs one more copy.
const LOOKAHEAD: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Link {
    pub outbox: Outbox,
    /// The transfers not yet reported complete.
    posted: VecDeque<Direction>,
    /// The reads not yet answered in full.
    reads: VecDeque<Transfer>,
    /// Reads answered but not yet reported.
    answered: usize,
    writes_reported: u64,
    /// The first `filled` bytes of the next header.
    header: [u8; Header::SIZE],
    filled: usize,
    /// The frame whose payload is arriving, and how much of it has.
    arriving: Option<(Header, usize)>,
}

impl Link {
    pub fn post(&mut self, transfer: &Transfer) -> Result<bool, FabricError> {
        transfer.checked(LIMITS)?;
        if self.posted.len() == DEPTH {
            return Ok(false);
        }
        self.posted.push_back(transfer.direction);
        match transfer.direction {
            Direction::Write => self.outbox.write(transfer),
            Direction::Read => {
                self.outbox.read(transfer);
                self.reads.push_back(transfer.clone());
            }
        }
        Ok(true)
    }

    /// Whether the oldest transfer has completed.
    pub fn has_completed(&self) -> bool {
        self.posted.front().is_some_and(|direction| match direction {
            Direction::Write => self.writes_reported < self.outbox.writes_sent,
            Direction::Read => self.answered > 0,
        })
    }

    /// Forgets the completed transfers, and returns how many there were.
    pub fn take_completed(&mut self) -> usize {
        let before = self.posted.len();
        while self.has_completed() {
            match self.posted.pop_front() {
                Some(Direction::Write) => self.writes_reported += 1,
                _ => self.answered -= 1,
            }
        }
        before - self.posted.len()
    }

    /// Applies what one receive brings, and returns whether it brought anything. Stopping at one
    /// lets a rank copy a piece out of staging while the next arrives, and starves no other link.
    pub fn receive(
        &mut self,
        socket: &TcpStream,
        exposed: &Exposed,
        buffer: &mut [u8],
        events: &mut dyn FnMut(Event<'_>),
    ) -> Result<bool, FabricError> {
        let left = self.arriving.map_or(0, |(header, done)| header.len - done);
        let (direct, got) = match self.arriving {
            Some((header, done)) if header.frame != Frame::Stream => {
                let held = exposed.hold();
                let to = self.destination(&held, header)?.wrapping_add(done);
                // SAFETY: `destination` checked the whole payload, and `held` keeps it.
                let got = unsafe { scatter(socket, to, left, &mut buffer[..LOOKAHEAD]) };
                (left, got)
            }
            _ => (0, Read::read(&mut &*socket, buffer)),
        };
        let Some(got) = outcome(got)? else { return Ok(false) };
        self.advance(got.min(direct));
        self.parse(&buffer[..got.saturating_sub(direct)], exposed, events)?;
        Ok(true)
    }

    /// Where the whole payload of a write or a reply belongs.
    fn destination(&self, held: &Held<'_>, header: Header) -> Result<*mut u8, FabricError> {
        match (header.frame, self.reads.front()) {
            (Frame::Write, _) => held.find(header.at, header.len),
            (_, Some(read)) if read.len == header.len => read.checked(LIMITS),
            _ => Err(FabricError::Protocol(format!("{} bytes that no read asked for", header.len))),
        }
    }

    fn advance(&mut self, arrived: usize) {
        let Some((header, done)) = &mut self.arriving else { return };
        *done += arrived;
        if *done == header.len {
            if header.frame == Frame::Reply {
                self.reads.pop_front();
                self.answered += 1;
            }
            self.arriving = None;
        }
    }

    fn parse(
        &mut self,
        mut bytes: &[u8],
        exposed: &Exposed,
        events: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), FabricError> {
        while !bytes.is_empty() {
            let wanted = self.arriving.map_or(Header::SIZE - self.filled, |(h, done)| h.len - done);
            let part;
            (part, bytes) = bytes.split_at(wanted.min(bytes.len()));
            match self.arriving {
                None => {
                    self.parse_header(part)?;
                    continue;
                }
                Some((Header { frame: Frame::Stream, .. }, _)) => events(Event::Received(part)),
                Some((header, done)) => {
                    let held = exposed.hold();
                    let to = self.destination(&held, header)?;
                    // SAFETY: `destination` checked the whole payload, of which this is a
                    // part, and `held` keeps it. The source is a private buffer.
                    unsafe { ptr::copy_nonoverlapping(part.as_ptr(), to.add(done), part.len()) };
                }
            }
            self.advance(part.len());
        }
        Ok(())
    }

    fn parse_header(&mut self, part: &[u8]) -> Result<(), FabricError> {
        let start = mem::take(&mut self.filled);
        self.header[start..][..part.len()].copy_from_slice(part);
        if start + part.len() < Header::SIZE {
            self.filled = start + part.len();
            return Ok(());
        }
        match Header::decode(&self.header)? {
            Header { frame: Frame::Read, len, at } => self.outbox.reply(at, len)?,
            header => self.arriving = Some((header, 0)),
        }
        Ok(())
    }
}

/// Receives up to `len` bytes at `to`, and any that follow them into `rest`.
///
/// # Safety
///
/// The `len` bytes at `to` must be writable shared memory.
unsafe fn scatter(
    socket: &TcpStream,
    to: *mut u8,
    len: usize,
    rest: &mut [u8],
) -> io::Result<usize> {
    let parts = [(to, len), (rest.as_mut_ptr(), rest.len())]
        .map(|(base, iov_len)| libc::iovec { iov_base: base.cast(), iov_len });
    // SAFETY: the caller vouches for the first part, and the second is borrowed.
    let got = unsafe { libc::readv(socket.as_raw_fd(), parts.as_ptr(), 2) };
    usize::try_from(got).map_err(|_| io::Error::last_os_error())
}
