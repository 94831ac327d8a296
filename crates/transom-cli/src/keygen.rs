//! `transom keygen`

use std::path::PathBuf;
use std::process::ExitCode;

use transom_agent::Key;

#[derive(clap::Args)]
pub struct Args {
    /// The file to make. An existing one is never overwritten
    #[arg(default_value = "transom.key")]
    file: PathBuf,
}

pub fn main(Args { file }: Args) -> anyhow::Result<ExitCode> {
    Key::generate(&file)?;
    println!("wrote {}; copy it to every node, and name it as key-file", file.display());
    Ok(ExitCode::SUCCESS)
}
