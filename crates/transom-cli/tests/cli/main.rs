//! The `transom` binary, run as its users run it.

mod agent;
mod demo;
mod doctor;
mod examples;
mod launchers;
mod manuals;
mod process;
mod rank;
mod run;
mod status;
mod stuck;
