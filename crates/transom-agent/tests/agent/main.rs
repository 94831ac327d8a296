//! Real agents, each on a thread of its own, and real sessions with them.

mod cluster;
mod forming;
mod links;
mod losses;
mod reports;
mod service;
mod sharing;
mod strangers;
