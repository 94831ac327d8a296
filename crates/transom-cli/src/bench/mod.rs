//! `transom bench`: the work and the checks of `benches/rma_bench.c`, through the Rust API.

mod cases;
mod checks;
mod shape;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use cases::{Bench, CASES, Case, Step, initial, source};
use clap::builder::PossibleValuesParser;
use shape::{CELLS, Shape};
use transom::{Job, LockMode, Op, Rank, Result, Signal, Window};

const ROUNDS: usize = 5;
/// The least that a timed round lasts.
const ROUND: Duration = Duration::from_millis(30);
/// How long a busy target stays out of the library.
const COMPUTE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Memory {
    /// Windows of transom's own memory
    Allocate,
    /// Windows on the program's heap
    Create,
}

#[derive(clap::Args)]
pub struct Args {
    /// Where the window's memory comes from
    memory: Memory,
    /// Send from and fetch into registered memory, in place of the program's heap
    #[arg(long)]
    registered: bool,
    /// Varies the sizes, strides and indices
    #[arg(default_value_t = 0)]
    shape: u32,
    /// The cases to run [default: all]
    #[arg(value_name = "CASE", value_parser = PossibleValuesParser::new(CASES.map(|case| case.name)))]
    cases: Vec<String>,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let job = transom::join()?;
    ensure!(job.size() >= 2, "bench needs 2 or more ranks: start it with `transom run -n 2`");
    let right = match args.memory {
        Memory::Allocate => run(&job, &job.allocate(CELLS)?, &args)?,
        Memory::Create => run(&job, &*job.create(vec![0.0; CELLS])?, &args)?,
    };
    Ok(if right { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints a line for each case, and returns whether all gave the right result.
fn run(job: &Job, window: &Window<f64>, args: &Args) -> Result<bool> {
    let (shape, mut right) = (Shape::new(args.shape)?, true);
    let mut timer = Timer { job, gate: job.allocate(8)?, releases: 0 };
    for case in
        CASES.iter().filter(|case| args.cases.is_empty() || args.cases.contains(&case.name.into()))
    {
        let mut heap: Vec<_> = (0..shape.bulk).map(source).collect();
        let mut registered = args.registered.then(|| job.buffer(shape.bulk)).transpose()?;
        registered.iter_mut().for_each(|buffer| buffer.copy_from_slice(&heap));
        let local = registered.as_deref_mut().unwrap_or(&mut heap);
        let mut bench = Bench {
            window,
            shape: &shape,
            rank: job.rank(),
            left: job.neighbour(-1),
            right: job.neighbour(1),
            local,
            tick: 0,
            late: 0,
            fetched: 0,
        };
        let (nanoseconds, wrong) = timer.measure(case, &mut bench)?;
        match (job.rank(), wrong) {
            (Rank(0), 0) => println!("{} {nanoseconds:.1}", case.name),
            (Rank(0), _) => println!("{} WRONG {wrong} values", case.name),
            _ => {}
        }
        right &= wrong == 0;
    }
    Ok(right)
}

struct Timer<'j> {
    job: &'j Job,
    /// Where rank 0 tells busy targets that it has finished, and how often it has.
    gate: Window<u8>,
    releases: u64,
}

impl Timer<'_> {
    /// The median time of one operation, and the number of wrong values on all ranks.
    fn measure(&mut self, case: &Case, bench: &mut Bench<'_>) -> Result<(f64, usize)> {
        let (window, rank) = (bench.window, bench.rank);
        window.lock(rank, LockMode::Exclusive, |_| {
            (0..CELLS).try_for_each(|cell| window.local().store(cell, initial(rank, cell)))
        })?;
        self.job.barrier()?;

        let mut steps = 2;
        self.round(case, bench, 1)?;
        while self.round(case, bench, steps)? < ROUND {
            steps *= 2;
        }
        let mut times =
            (0..ROUNDS).map(|_| self.round(case, bench, steps)).collect::<Result<Vec<_>>>()?;
        times.sort();

        self.job.barrier()?;
        let mut wrong =
            bench.late + window.lock(rank, LockMode::Exclusive, |_| Ok((case.check)(bench)))?;
        self.job.all_reduce(Op::Sum, &mut wrong)?;
        Ok((times[ROUNDS / 2].as_nanos() as f64 / steps as f64 / case.operations as f64, wrong))
    }

    /// Runs `steps` steps, and returns rank 0's time on every rank.
    fn round(&mut self, case: &Case, bench: &mut Bench<'_>, steps: i64) -> Result<Duration> {
        let window = bench.window;
        let mut nanoseconds = match case.step {
            Step::Passive(step) | Step::BusyTarget(step) => window
                .lock_all(|epoch| self.time(case, bench, steps, |bench| step(bench, epoch)))?,
            Step::Fenced(step) => {
                window.fence(|epoch| self.time(case, bench, steps, |bench| step(bench, epoch)))?
            }
            Step::SelfLocked(step) | Step::Neighbours(step) => {
                self.time(case, bench, steps, step)?
            }
        };
        self.job.broadcast(Rank(0), &mut nanoseconds)?;
        Ok(Duration::from_nanos(nanoseconds))
    }

    fn time(
        &mut self,
        case: &Case,
        bench: &mut Bench<'_>,
        steps: i64,
        step: impl Fn(&mut Bench<'_>) -> Result<()>,
    ) -> Result<u64> {
        let issues =
            bench.rank == Rank(0) || matches!(case.step, Step::Fenced(_) | Step::Neighbours(_));
        self.job.barrier()?;
        let (start, last) = (Instant::now(), bench.tick + steps);
        while issues && bench.tick < last {
            bench.tick += 1;
            step(bench)?;
        }
        bench.tick = last;
        let elapsed = start.elapsed();
        if matches!(case.step, Step::BusyTarget(_)) {
            self.compute_until_released()?;
        }
        self.job.barrier()?;
        Ok(elapsed.as_nanos() as u64)
    }

    /// Has the other ranks enter the library once in [`COMPUTE`], until rank 0 gets here.
    fn compute_until_released(&mut self) -> Result<()> {
        self.releases += 1;
        if self.job.rank() == Rank(0) {
            let mut others = self.job.ranks().skip(1);
            return self.gate.lock_all(|epoch| {
                others.try_for_each(|rank| epoch.signal(rank, Signal::add(0, 1)))
            });
        }
        while self.gate.signal_value(0)? < self.releases {
            let until = Instant::now() + COMPUTE;
            while Instant::now() < until {}
        }
        Ok(())
    }
}
