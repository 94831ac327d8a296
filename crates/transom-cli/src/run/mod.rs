//! `transom run`

mod agents;
mod child;
mod placement;
mod watch;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use transom_core::Rank;
use transom_fabric::Kind;
use transom_proto::Ticket;

use self::agents::Agents;
use self::placement::Placement;
use self::watch::Watch;

/// The most ranks that one launcher starts.
pub const MAX_RANKS: i64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The number of ranks
    #[arg(short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS))]
    ranks: u32,
    #[command(flatten)]
    options: Options,
    /// The program and its arguments. `transom` means this very program
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// How a job is laid out on this machine.
#[derive(clap::Args, Default)]
pub struct Options {
    /// Stand up K nodes here, each with its own agent and no memory shared between them
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    pub nodes: Option<u32>,
    /// Give each of the K nodes R of this machine's RDMA devices [default: 1]
    #[arg(long, value_name = "R", requires = "nodes")]
    pub rails: Option<std::num::NonZeroUsize>,
    /// The network between nodes: tcp, verbs or ofi [default: the best that they have]
    #[arg(long, env = "TRANSOM_FABRIC", value_parser = transom_agent::parse_fabric)]
    pub fabric: Option<Kind>,
    /// The job's name in logs and metrics [default: the program's, and a number]
    #[arg(long)]
    pub name: Option<String>,
    /// Let ranks run on any core
    #[arg(long)]
    pub no_bind: bool,
    /// Let the other ranks carry on when one fails
    #[arg(long)]
    pub keep_going: bool,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    launch(args.ranks, &args.options, &args.command)
}

/// Runs `ranks` copies of `command`, and returns the status of the first that fails.
pub fn launch(ranks: u32, options: &Options, command: &[OsString]) -> anyhow::Result<ExitCode> {
    let nodes = options.nodes.unwrap_or(1);
    ensure!(nodes <= ranks, "{nodes} nodes need at least {nodes} ranks, and -n is {ranks}");
    let (program, arguments) = command.split_first().context("no program was named")?;
    let this = std::env::current_exe().context("cannot find this program's own file")?;
    let program = if program == "transom" { this.clone() } else { PathBuf::from(program) };
    let job = Ticket {
        job: options.name.clone().unwrap_or_else(|| Ticket::name_after(&program)),
        secret: Ticket::random_secret(),
        size: ranks,
        fabric: options.fabric.map(|kind| kind.name().into()),
        one_host: true,
        ..Ticket::default()
    };
    let placement = Placement::new(ranks, nodes, !options.no_bind)?;
    let agents = Agents::start(&this, &job, options, &placement)?;

    crate::block_on(async {
        let mut watch = Watch::new()?;
        for rank in 0..ranks {
            let ticket = agents.ticket(Rank(rank), placement.node(rank));
            let mut command = Command::new(&program);
            command.args(arguments);
            for (variable, value) in ticket.to_env() {
                match value {
                    Some(value) => command.env(variable, value),
                    None => command.env_remove(variable),
                };
            }
            if rank != 0 {
                command.stdin(Stdio::null());
            }
            // Only the terminal's own process group may read from it.
            if rank != 0 || !io::stdin().is_terminal() {
                command.process_group(0);
            }
            match child::Child::spawn(command, placement.rank_cpus(rank)) {
                Ok(child) => watch.add(child),
                Err(error) => {
                    eprintln!("transom: cannot run {}: {error}", program.display());
                    // As shells have it.
                    let missing = error.kind() == io::ErrorKind::NotFound;
                    return Ok(ExitCode::from(if missing { 127 } else { 126 }));
                }
            }
        }
        let grace = (!options.keep_going).then_some(Duration::from_secs(2));
        watch.until_done(grace, |rank| agents.report_exit(rank)).await
    })
}
