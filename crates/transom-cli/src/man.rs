//! `transom man`

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put transom.1, and a page for each subcommand
    directory: PathBuf,
}

pub fn main(Args { directory }: Args) -> anyhow::Result<ExitCode> {
    fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(crate::Command::command(), &directory))
        .with_context(|| format!("cannot write the pages to {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
