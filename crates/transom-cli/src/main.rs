//! The `transom` command. Each subcommand has a module with its `Args` and its `main`.

mod agent;
mod bench;
mod completions;
mod demo;
mod doctor;
mod keygen;
mod man;
mod mpi;
mod run;
mod status;
mod top;

use std::process::ExitCode;

use clap::Parser;

/// One-sided communication for InfiniBand and RoCE clusters
#[derive(Parser)]
#[command(name = "transom", version)]
enum Command {
    /// Start a job's ranks on this machine
    Run(run::Args),
    /// Simulate heat diffusion across ranks, and check the result
    Demo(demo::Args),
    /// Time sixteen one-sided workloads; start it under `transom run`
    Bench(bench::Args),
    /// Run an MPI program with its one-sided calls on transom; start it under mpirun or srun
    Mpi(mpi::Args),
    /// Tell what your jobs are waiting for, and who holds them up
    Status(status::Args),
    /// Watch your jobs' traffic and waits
    Top(top::Args),
    /// Serve this node's jobs
    Agent(Box<agent::Args>),
    /// Check that this node can run jobs, and say how to mend what it cannot do
    Doctor(doctor::Args),
    /// Make the key by which a cluster's agents know each other
    Keygen(keygen::Args),
    /// Print a shell's completions for this command
    Completions(completions::Args),
    /// Write the manual pages
    Man(man::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(args) => run::main(args),
        Command::Demo(args) => demo::main(args),
        Command::Bench(args) => bench::main(args),
        Command::Mpi(args) => mpi::main(args),
        Command::Status(args) => status::main(args),
        Command::Top(args) => top::main(args),
        Command::Agent(args) => agent::main(*args),
        Command::Doctor(args) => doctor::main(args),
        Command::Keygen(args) => keygen::main(args),
        Command::Completions(args) => completions::main(args),
        Command::Man(args) => man::main(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("transom: {error:#}");
        ExitCode::FAILURE
    })
}

/// Runs `work` on a tokio runtime on this thread.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
