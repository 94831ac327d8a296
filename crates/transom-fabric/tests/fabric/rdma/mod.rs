//! What needs RDMA devices. These tests change the lab's network, so they run one at a time.

#[cfg(feature = "ofi")]
mod ofi;
#[cfg(feature = "verbs")]
mod verbs;
