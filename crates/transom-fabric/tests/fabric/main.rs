//! One conformance suite for every fabric, and what is particular to each.

#[macro_use]
mod conformance;
mod net;
#[cfg(feature = "ofi")]
mod ofi;
mod rdma;
#[cfg(feature = "sim")]
mod sim;
mod tcp;
mod threaded;
