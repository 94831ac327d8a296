//! Length-prefixed messages that carry descriptors, on a Unix stream socket.
//!
//! Both halves can be resumed after `WouldBlock`, so the same code serves the blocking
//! client and the asynchronous agent.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use prost::Message;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// The most descriptors on one frame. The kernel allows 253.
pub const MAX_FDS: usize = 128;

const HEADER: usize = size_of::<u32>();
const CONTROL: usize = rustix::cmsg_space!(ScmRights(MAX_FDS));

/// An error for bytes that break the protocol.
pub fn malformed(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

/// A frame on its way out.
pub struct Writer<'a> {
    bytes: Vec<u8>,
    sent: usize,
    fds: &'a [BorrowedFd<'a>],
}

impl<'a> Writer<'a> {
    /// Frames `message`, with at most [`MAX_FDS`] descriptors.
    pub fn new(message: &impl Message, fds: &'a [BorrowedFd<'a>]) -> Self {
        let body = message.encode_to_vec();
        Self { bytes: [&(body.len() as u32).to_le_bytes()[..], &body].concat(), sent: 0, fds }
    }

    /// Sends what is left of the frame.
    pub fn write(&mut self, socket: impl AsFd) -> io::Result<()> {
        while self.sent < self.bytes.len() {
            let mut space = [MaybeUninit::uninit(); CONTROL];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if self.sent == 0 && !self.fds.is_empty() {
                assert!(control.push(SendAncillaryMessage::ScmRights(self.fds)));
            }
            let rest = [IoSlice::new(&self.bytes[self.sent..])];
            self.sent +=
                retry_on_intr(|| sendmsg(&socket, &rest, &mut control, SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }
}

/// Gathers frames as they come in.
#[derive(Debug)]
pub struct Reader {
    max_bytes: usize,
    max_fds: usize,
    bytes: Vec<u8>,
    fds: Vec<OwnedFd>,
}

impl Reader {
    /// A reader that refuses frames with more bytes or descriptors than these.
    pub fn new(max_bytes: usize, max_fds: usize) -> Self {
        Self { max_bytes, max_fds, bytes: Vec::new(), fds: Vec::new() }
    }

    /// Receives the rest of the next frame, and no byte beyond it.
    pub fn read<M: Message + Default>(
        &mut self,
        socket: impl AsFd,
    ) -> io::Result<(M, Vec<OwnedFd>)> {
        self.fill(socket.as_fd(), HEADER)?;
        let len = u32::from_le_bytes(*self.bytes.first_chunk().expect("just filled")) as usize;
        if len > self.max_bytes {
            let limit = self.max_bytes;
            return Err(malformed(format!(
                "a message of {len} bytes is over the limit of {limit}"
            )));
        }
        self.fill(socket.as_fd(), HEADER + len)?;
        let message = M::decode(&mem::take(&mut self.bytes)[HEADER..]).map_err(malformed)?;
        Ok((message, mem::take(&mut self.fds)))
    }

    fn fill(&mut self, socket: BorrowedFd<'_>, total: usize) -> io::Result<()> {
        let mut chunk = [0; 4096];
        while self.bytes.len() < total {
            let wanted = chunk.len().min(total - self.bytes.len());
            let mut space = [MaybeUninit::uninit(); CONTROL];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let into = &mut [IoSliceMut::new(&mut chunk[..wanted])];
            let got =
                retry_on_intr(|| recvmsg(socket, into, &mut control, RecvFlags::CMSG_CLOEXEC))?;
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(fds) = message {
                    self.fds.extend(fds);
                }
            }
            if self.fds.len() > self.max_fds {
                return Err(malformed(format!("over {} descriptors on a message", self.max_fds)));
            }
            if got.flags.contains(ReturnFlags::CTRUNC) {
                return Err(io::Error::other("no room for more descriptors; raise `ulimit -n`"));
            }
            if got.bytes == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection closed"));
            }
            self.bytes.extend(&chunk[..got.bytes]);
        }
        Ok(())
    }
}
