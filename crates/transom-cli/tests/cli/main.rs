//! The `transom` binary, run as its users run it.

mod agent;
mod launchers;
mod process;
mod rank;
mod run;
