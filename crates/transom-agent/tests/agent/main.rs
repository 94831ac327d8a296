//! Real agents, each on a thread of its own, and real sessions with them.

mod cluster;
mod forming;
mod links;
mod losses;
mod reports;
mod scale;
mod service;
mod sharing;
mod simulated;
mod strangers;
mod unkind;
