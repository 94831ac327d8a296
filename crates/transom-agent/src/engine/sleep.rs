//! What an idle engine sleeps on.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use transom_fabric::Fabric;

/// An epoll of eventfds, and then the fabrics' descriptors. Those stay out of the epoll, which
/// would hear of every packet even while the engine is awake.
pub(super) struct Sleep(Vec<OwnedFd>);

impl Sleep {
    pub fn new(eventfds: [BorrowedFd<'_>; 2], fabrics: &[Box<dyn Fabric>]) -> io::Result<Self> {
        let bells = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        // Each write to an eventfd is an edge, so neither is ever read.
        for fd in eventfds {
            epoll::add(&bells, fd, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        }
        let fabrics = fabrics.iter().filter_map(|fabric| fabric.wake_fd());
        let fds = [Ok(bells)].into_iter().chain(fabrics.map(|fd| fd.try_clone_to_owned()));
        fds.collect::<Result<_, _>>().map(Self)
    }

    /// An interruption ends it early, which only means one more look.
    pub fn until_woken(&self, limit: Option<Duration>) {
        let mut fds: Vec<_> = self.0.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let _ = poll(&mut fds, limit.and_then(|limit| limit.try_into().ok()).as_ref());
        if !fds[0].revents().is_empty() {
            let edges = &mut [MaybeUninit::uninit(); 2];
            let _ = epoll::wait(&self.0[0], edges, Some(&Timespec::default()));
        }
    }
}
