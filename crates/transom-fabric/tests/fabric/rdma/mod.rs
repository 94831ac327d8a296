//! What needs RDMA devices. These tests change the lab's network, so they run one at a time.

use std::process::Command;

/// Runs a command now, and another when dropped.
struct Fault(&'static str);

impl Fault {
    fn new(cause: &str, mend: &'static str) -> Self {
        assert!(std::path::Path::new("/sys/class/net/switch").exists(), "this is not the lab");
        run(cause);
        Self(mend)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        run(self.0);
    }
}

fn run(command: &str) {
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success(), "{command}");
}

mod verbs;
