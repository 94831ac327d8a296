//! One conformance suite for every fabric, and what is particular to each.

#[macro_use]
mod conformance;
mod net;
#[cfg(feature = "verbs")]
mod rdma;
#[cfg(feature = "sim")]
mod sim;
mod tcp;
