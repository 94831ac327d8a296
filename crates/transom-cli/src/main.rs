//! The `transom` command. Each subcommand has a module with its `Args` and its `main`.

use clap::Parser;

/// One-sided communication for InfiniBand and RoCE clusters
#[derive(Parser)]
#[command(name = "transom", version)]
struct Cli {}

fn main() {
    Cli::parse();
}
