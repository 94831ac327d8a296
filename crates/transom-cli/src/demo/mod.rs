//! `transom demo`: heat spreads through a bar whose blocks belong to different ranks.

mod grid;
mod halo;
mod show;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Instant;

use transom::{Datatype, Job, Op, Order, Path, Rank, shaped};
use transom_fabric::Kind;
use transom_proto::Ticket;

use self::grid::{Block, Grid};
use self::halo::Face;
use self::show::Screen;
use crate::run;

/// How often rank 0 reports progress.
const REPORTS: u32 = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The number of ranks [default: 4, or those of the launcher that started this]
    #[arg(short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..=run::MAX_RANKS))]
    ranks: Option<u32>,
    /// Stand up K nodes here, each with its own agent and no memory shared between them
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..=run::MAX_RANKS))]
    nodes: Option<u32>,
    /// The network between nodes: tcp, verbs or ofi [default: the best that they have]
    #[arg(long, env = "TRANSOM_FABRIC", value_parser = transom_agent::parse_fabric)]
    fabric: Option<Kind>,
    /// The number of time steps
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// Leave out the halo exchange of this step, to see the check fail
    #[arg(long, value_name = "STEP")]
    skip_exchange: Option<u32>,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    if args.ranks.is_none() && args.nodes.is_none() && Ticket::from_env()?.is_some() {
        return simulate(&transom::join()?, &args);
    }
    let mut command = vec!["transom".into(), "demo".into(), format!("--steps={}", args.steps)];
    command.extend(args.skip_exchange.map(|step| format!("--skip-exchange={step}")));
    let command: Vec<_> = command.into_iter().map(OsString::from).collect();
    let options = run::Options { nodes: args.nodes, fabric: args.fabric, ..Default::default() };
    run::launch(args.ranks.unwrap_or(args.nodes.unwrap_or(0).max(4)), &options, &command)
}

/// One rank's share of the run. Rank 0 also shows it, and checks it.
fn simulate(job: &Job, args: &Args) -> anyhow::Result<ExitCode> {
    let grid = Grid::for_ranks(job.size());
    let (block, faces) = (grid.block(job.rank()), Face::all(&grid, job.rank())?);
    let mut cells = job.fence_window::<f64>(block.padded_len())?.named("temperature");
    let mut scratch = block.initial();
    cells.as_mut_slice()?.copy_from_slice(&scratch);

    let mut screen = (job.rank() == Rank(0)).then(Screen::new);
    if let Some(screen) = &mut screen {
        let nodes = job.ranks().try_fold(0, |n, rank| job.node_of(rank).map(|id| n.max(id.0)))?;
        screen.heading(&grid, nodes + 1)?;
    }
    let started = Instant::now();
    for step in 1..=args.steps {
        if args.skip_exchange != Some(step) {
            cells.epoch(|epoch| faces.iter().try_for_each(|face| face.send(epoch)))?;
        }
        block.diffuse(cells.as_mut_slice()?, &mut scratch);
        if step % args.steps.div_ceil(REPORTS) == 0 || step == args.steps {
            let mut hottest = block.rows(&scratch).flatten().copied().fold(0.0, f64::max);
            job.all_reduce(Op::Max, &mut hottest)?;
            if let Some(screen) = &mut screen {
                screen.progress(step, args.steps, hottest, started.elapsed())?;
            }
        }
    }

    let traffic = job.traffic();
    let mut carried = Path::ALL.map(|path| traffic.on(path)).map(|t| [t.operations, t.bytes]);
    job.all_reduce(Op::Sum, carried.as_flattened_mut())?;
    let result = collect(job, &grid, &block, cells.as_slice()?)?;
    let Some(mut screen) = screen else { return Ok(ExitCode::SUCCESS) };

    screen.slice(&grid, &result)?;
    screen.paths(&carried)?;
    let serial = grid.serial_run(args.steps);
    let wrong = serial.iter().zip(&result).filter(|(a, b)| a.to_bits() != b.to_bits()).count();
    screen.verdict(wrong, serial.len())?;
    Ok(if wrong == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The whole bar on rank 0, and nothing on the others.
fn collect(job: &Job, grid: &Grid, block: &Block, cells: &[f64]) -> transom::Result<Vec<f64>> {
    let len = if job.rank() == Rank(0) { grid.cells.iter().product() } else { 0 };
    let (mut whole, cell) = (job.fence_window(len)?.named("result"), Datatype::of::<f64>());
    let inside = cell.subarray(&block.padded(), &block.size, &[1; 3], Order::C)?;
    let place = cell.subarray(&grid.cells, &block.size, &block.start, Order::C)?;
    whole.epoch(|epoch| epoch.put(Rank(0), shaped(0, &place), shaped(cells, &inside)))?;
    Ok(whole.as_slice()?.to_vec())
}
