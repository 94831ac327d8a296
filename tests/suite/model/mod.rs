//! Random legal programs leave the same memory, and fetch the same values, as a sequential model.
//!
//! Every rank makes up the whole program from the seed, runs the model, and does its own part.

mod program;
mod shape;

use std::fmt::Debug;
use std::ops::DerefMut;

use fastrand::Rng;
use transom::{Epoch, Group, Job, LockMode, Rank, Result, shaped};

use self::program::{Action, Step, Word};
use crate::harness::{Cluster, Fabric, Memory, Win, seeds, setting};

/// A step of this rank's, with its buffers for data and for what it fetches.
struct Own<'s, T> {
    step: &'s Step<T>,
    buffers: [Box<dyn DerefMut<Target = [T]>>; 2],
}

fn issue<'e, 's: 'e, T: Word, M>(
    w: &Win<'_, T>,
    e: Epoch<'e, '_, T, M>,
    steps: impl IntoIterator<Item = &'e mut Own<'s, T>>,
) -> Result<()> {
    for Own { step, buffers: [data, into] } in steps {
        let (target, start, here) =
            (step.target, w.at(step.target, step.start), &step.here.datatype);
        if step.flush {
            w.raw().flush(target)?;
        }
        let (at, from) = (shaped(start, &step.there.datatype), shaped(&data[..], here));
        match step.action {
            Action::Put => e.put(target, at, from)?,
            Action::Relay(first) => e.put(target, at, shaped(e.local(first..), here))?,
            Action::Get => _ = e.get(target, at, shaped(&mut into[..], here))?,
            Action::Accumulate(op) => e.accumulate(target, at, op, from)?,
            Action::GetAccumulate(op) => {
                e.get_accumulate(target, at, op, from, shaped(&mut into[..], here))?;
            }
            Action::FetchAndOp(op) => into[0] = e.fetch_and_op(target, start, op, data[0])?,
            Action::CompareAndSwap(old) => {
                into[0] = e.compare_and_swap(target, start, old, data[0])?
            }
        }
        if matches!(step.action, Action::Put | Action::Accumulate(_)) {
            // The call has finished with it.
            data.fill(T::wrap(0));
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Fence,
    Exchange,
    Locks,
    LockAll,
}

/// Runs this rank's part of one epoch, and checks what it fetched.
fn run<T: Word + Debug>(
    w: &Win<'_, T>,
    style: Style,
    steps: &[Step<T>],
    coin: &mut Rng,
) -> Result<()> {
    let (group, me) = (w.group(), w.group().rank());
    let mut buffer = |values: &[T]| -> Box<dyn DerefMut<Target = [T]>> {
        if coin.bool() {
            return Box::new(values.to_vec());
        }
        let mut registered = group.buffer(values.len()).unwrap();
        registered.copy_from_slice(values);
        Box::new(registered)
    };
    let ours = steps.iter().filter(|step| step.origin == me);
    let mut own: Vec<_> =
        ours.map(|step| Own { step, buffers: [(); 2].map(|()| buffer(&step.data)) }).collect();
    let talks = |origin, target| steps.iter().any(|s| (s.origin, s.target) == (origin, target));
    let origins: Vec<_> = group.ranks().filter(|&rank| talks(rank, me)).collect();
    let targets: Vec<_> = group.ranks().filter(|&rank| talks(me, rank)).collect();
    let all = &mut own;
    match style {
        Style::Fence => w.fence(move |e| issue(w, e, all))?,
        Style::Exchange => w.exchange(&origins, &targets, move |e| issue(w, e, all))?,
        Style::LockAll => w.lock_all(move |e| issue(w, e, all))?,
        Style::Locks => targets.iter().try_for_each(|&target: &Rank| {
            let mode = if coin.bool() { LockMode::Shared } else { LockMode::Exclusive };
            let some: Vec<_> = all.iter_mut().filter(|own| own.step.target == target).collect();
            w.lock(target, mode, move |e| issue(w, e, some))
        })?,
    }
    for Own { step: Step { action, target, start, here, fetched, .. }, buffers } in &own {
        if !matches!(action, Action::Put | Action::Relay(_) | Action::Accumulate(_)) {
            let len = here.cells.len();
            assert!(buffers[1][..] == *fetched, "{action:?} of {len} at {start} of rank {target}");
        }
    }
    Ok(())
}

fn program<T: Word + Debug>(group: &Group, random: &mut Rng) -> Result<()> {
    // Many small operations fill batches, and a few large ones fill rings and staging memory.
    let sizes = [(1 << 6, 400), (1 << 10, 200), (1 << 13, 60), (1 << 16, 20), (1 << 20, 5)];
    let (most, count) =
        sizes[random.usize(..if Fabric::of_this_job() == Fabric::Verbs { 4 } else { 5 })];
    let lens = group.ranks().map(|_| if random.u8(..8) == 0 { 0 } else { random.usize(..most) });
    let mut memory: Vec<_> = lens.map(|len| vec![T::wrap(0); len]).collect();
    memory.iter_mut().for_each(|part| random.fill(bytemuck::cast_slice_mut(part)));
    // Allocated windows have the most paths, so they come up most.
    let (me, kind) =
        (group.rank().index(), *Memory::ALL.get(random.usize(..12)).unwrap_or(&Memory::Allocated));
    kind.window::<T>(group, memory[me].len(), &mut |w| {
        w.fill(|index| memory[me][index])?;
        for _ in 0..4 {
            let styles = [Style::Fence, Style::Exchange, Style::Locks, Style::LockAll];
            let style = random.choice(styles).unwrap();
            let passive = matches!(style, Style::Locks | Style::LockAll);
            let steps =
                program::epoch(random, &mut memory, count, passive, kind != Memory::Dynamic);
            println!("{style:?}");
            passive.then(|| group.barrier()).transpose()?;
            run(w, style, &steps, &mut random.fork())?;
            passive.then(|| group.barrier()).transpose()?;
            // An active epoch's end is all that its target needs before it looks.
            let (found, model) = (w.own.to_vec(), &memory[me]);
            assert!(
                found == *model,
                "element {:?}",
                found.iter().zip(model).position(|(a, b)| a != b)
            );
        }
        Ok(())
    })
}

pub fn random_programs(job: &Job) -> Result<()> {
    let first: u64 = setting("SUITE_SEED").unwrap();
    (first..).take(setting("SUITE_PROGRAMS").unwrap()).try_for_each(|seed| {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        [program::<u8>, program::<u16>, program::<u64>, program::<u64>][random.usize(..4)](
            job, random,
        )
    })
}

/// Runs `programs` on a job of a random size and placement.
pub fn random_job(cluster: &Cluster, seed: u64, programs: usize, check: &str) {
    let mut random = Rng::with_seed(seed);
    let (ranks, nodes) = (random.usize(2..=5), cluster.agents.len());
    let nodes: Vec<_> = (0..ranks).map(|_| random.usize(..nodes)).collect();
    println!("TRANSOM_TEST_SEED={seed}");
    let job = cluster.job(&nodes, random_programs).env("SUITE_SEED", random.u32(..));
    job.env("SUITE_PROGRAMS", programs).env("TRANSOM_CHECK", check).run();
}

#[test]
fn random_programs_agree_with_the_model() {
    let cluster = Cluster::start(3);
    seeds(10).for_each(|seed| random_job(&cluster, seed, 8, ""));
    cluster.settle();
}

#[test]
fn the_race_checker_finds_nothing_in_random_legal_programs() {
    let cluster = Cluster::start(2);
    seeds(2).for_each(|seed| random_job(&cluster, seed, 4, "races"));
}
