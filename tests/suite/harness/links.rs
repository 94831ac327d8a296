//! Measures and breaks the links that carry data between a test's own agents.

use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{Cluster, Fabric};

/// Puts a node back on the lab's switch when dropped.
pub struct Cut(Option<usize>);

fn set_port(node: usize, change: &[&str]) {
    let set =
        Command::new("ip").args(["link", "set", &format!("port{node}")]).args(change).status();
    assert!(set.unwrap().success());
}

impl Drop for Cut {
    fn drop(&mut self) {
        self.0.inspect(|&node| set_port(node, &["master", "switch"]));
    }
}

impl Cluster {
    /// Copies of a node's TCP connections, but for those of control and metrics.
    fn data_connections(&self, node: usize) -> Vec<TcpStream> {
        let agent = &self.agents[node];
        let pidfd = pidfd_open(agent.pid, PidfdFlags::empty()).unwrap();
        let copies = std::fs::read_dir(agent.proc().join("fd")).unwrap().filter_map(|entry| {
            let number = entry.unwrap().file_name().to_str().unwrap().parse().unwrap();
            match pidfd_getfd(&pidfd, number, PidfdGetfdFlags::empty()) {
                Err(Errno::BADF) => None,
                copy => Some(TcpStream::from(copy.expect("a process may borrow from its child"))),
            }
        });
        let listeners = || self.agents.iter().flat_map(|agent| [&agent.address, &agent.metrics]);
        let is_data = |end: std::io::Result<SocketAddr>| {
            end.is_ok_and(|end| listeners().all(|listener| *listener != end.to_string()))
        };
        copies.filter(|copy| is_data(copy.local_addr()) && is_data(copy.peer_addr())).collect()
    }

    /// The bytes that have come in on a node's open TCP links.
    pub fn bytes_received(&self, node: usize) -> u64 {
        let received = |link: &TcpStream| {
            // The kernel's `struct tcp_info`, as far as `tcpi_bytes_received`.
            let mut info = [0u64; 17];
            let (room, mut len) = (info.as_mut_ptr().cast(), size_of_val(&info) as u32);
            // SAFETY: `room` has `len` bytes.
            let got = unsafe {
                libc::getsockopt(link.as_raw_fd(), libc::SOL_TCP, libc::TCP_INFO, room, &mut len)
            };
            assert_eq!(got, 0);
            info[16]
        };
        self.data_connections(node).iter().map(received).sum()
    }

    /// Breaks a node's links: shuts its TCP connections, or takes it off the lab's switch.
    pub fn cut(&self, node: usize) -> Cut {
        if self.fabric == Fabric::Verbs {
            set_port(node, &["nomaster"]);
            return Cut(Some(node));
        }
        // The other end may have hung up already.
        self.data_connections(node).iter().for_each(|link| _ = link.shutdown(Shutdown::Both));
        Cut(None)
    }
}
