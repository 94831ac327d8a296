//! Tests of whole jobs: real ranks, on real agents. `harness` says how they are run.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TRANSOM_BIN` | The `transom` to test. Without it, cargo builds one first |
//! | `TRANSOM_TEST_FULL=1` | Long waits and long loops run in full |
//! | `TRANSOM_TEST_SEED` | The first seed of the random tests |
//! | `TRANSOM_TEST_ROUNDS` | How many seeds each of them tries |
//! | `TRANSOM_TEST_SOAK` | The length of the soak, in seconds |

#[macro_use]
mod harness;

mod atomics;
mod datatypes;
mod early;
mod epochs;
mod failures;
mod faults;
mod groups;
mod isolation;
mod leases;
mod misuse;
mod model;
mod networks;
#[cfg(feature = "ofi")]
mod ofi;
mod paths;
mod progress;
mod races;
mod rdma;
mod reductions;
mod resources;
mod windows;
