//! The sixteen workloads. Each step stamps what it sends and checks what it receives, so skipped
//! or late work shows.

use transom::{Epoch, Fence, LockMode, Op, Passive, Rank, Result, Window, shaped};

use super::checks::{self, Check};
use super::shape::{BURST, CELLS, Shape};

/// One rank's state during a case.
pub struct Bench<'w> {
    pub window: &'w Window<f64>,
    pub shape: &'w Shape,
    pub rank: Rank,
    pub left: Rank,
    pub right: Rank,
    pub local: &'w mut [f64],
    /// The number of the step, from 1.
    pub tick: i64,
    /// How many wrong values steps have seen.
    pub late: usize,
    /// What the last fetch-and-add returned.
    pub fetched: i64,
}

/// What a rank's cell holds when a case begins.
pub fn initial(owner: Rank, cell: usize) -> f64 {
    (owner.index() * CELLS + cell) as i64 as f64
}

/// What the local buffer holds when a case begins.
pub fn source(index: usize) -> f64 {
    (index % 1000 + 1) as f64
}

type Locked<'e, 'env> = Epoch<'e, 'env, f64, Passive>;
type Fenced<'e, 'env> = Epoch<'e, 'env, f64, Fence>;

/// One step, and who takes it in what kind of epoch.
#[derive(Clone, Copy)]
pub enum Step {
    /// Rank 0, in a lock-all epoch.
    Passive(fn(&mut Bench<'_>, Locked<'_, '_>) -> Result<()>),
    /// The same, while the other ranks compute.
    BusyTarget(fn(&mut Bench<'_>, Locked<'_, '_>) -> Result<()>),
    /// Rank 0, in epochs of its own.
    SelfLocked(fn(&mut Bench<'_>) -> Result<()>),
    /// Every rank, between fences.
    Fenced(fn(&mut Bench<'_>, Fenced<'_, '_>) -> Result<()>),
    /// Every rank, in epochs with its neighbours.
    Neighbours(fn(&mut Bench<'_>) -> Result<()>),
}

pub struct Case {
    pub name: &'static str,
    /// How many operations a step's time is divided among.
    pub operations: usize,
    pub step: Step,
    pub check: Check,
}

const fn case(name: &'static str, operations: usize, step: Step, check: Check) -> Case {
    Case { name, operations, step, check }
}

pub const CASES: [Case; 16] = [
    case("put_8", 1, Step::Passive(|b, e| put(b, e, 1)), |b| checks::put(b, 1)),
    case("get_8", 1, Step::Passive(|b, e| get(b, e, 1)), |b| checks::get(b, 1)),
    case("put_burst", BURST, Step::Passive(put_burst), checks::put_burst),
    case("put_bulk", 1, Step::Passive(|b, e| put(b, e, b.shape.bulk)), |b| {
        checks::put(b, b.shape.bulk)
    }),
    case("get_bulk", 1, Step::Passive(|b, e| get(b, e, b.shape.bulk)), |b| {
        checks::get(b, b.shape.bulk)
    }),
    case("get_patch", 1, Step::Passive(get_patch), checks::get_patch),
    case("fetch_add", 1, Step::Passive(fetch_add), checks::fetch_add),
    case("acc_burst", BURST, Step::Passive(acc_burst), checks::acc_burst),
    case("acc_vector", 1, Step::Passive(acc_vector), checks::acc_vector),
    case("acc_patch", 1, Step::Passive(acc_patch), checks::acc_patch),
    case("busy_acc_patch", 1, Step::BusyTarget(acc_patch), checks::acc_patch),
    case("lock_put", 1, Step::SelfLocked(lock_put), |b| checks::put(b, 1)),
    case("fence_put", 1, Step::Fenced(fence_put), checks::ring_put),
    case("pscw_put", 1, Step::Neighbours(pscw_put), checks::ring_put),
    case("indexed_exchange", 1, Step::Neighbours(indexed_exchange), checks::indexed),
    case("halo_3d", 1, Step::Fenced(halo_3d), checks::halo),
];

impl Bench<'_> {
    pub fn stamp(&self) -> f64 {
        -(self.tick as f64)
    }

    /// Counts it against the run unless this step's stamp is in `cell`.
    fn expect_stamp(&mut self, cell: usize) -> Result<()> {
        self.late += usize::from(self.window.local().load(cell)? != self.stamp());
        Ok(())
    }
}

#[inline(always)]
fn put(b: &mut Bench<'_>, epoch: Locked<'_, '_>, len: usize) -> Result<()> {
    b.local[0] = b.stamp();
    epoch.put(b.right, 0, &b.local[..len])?;
    epoch.flush(b.right)
}

#[inline(always)]
fn get(b: &mut Bench<'_>, epoch: Locked<'_, '_>, len: usize) -> Result<()> {
    b.local[len - 1] = b.stamp();
    epoch.read(b.right, 0, &mut b.local[..len])?;
    epoch.flush(b.right)?;
    b.late += usize::from(b.local[len - 1] != initial(b.right, len - 1));
    Ok(())
}

fn put_burst(b: &mut Bench<'_>, epoch: Locked<'_, '_>) -> Result<()> {
    b.local[0] = b.stamp();
    for (value, &cell) in b.local.iter().zip(&b.shape.scatter) {
        epoch.put(b.right, cell, value)?;
    }
    epoch.flush(b.right)
}

fn acc_burst(b: &mut Bench<'_>, epoch: Locked<'_, '_>) -> Result<()> {
    for (value, &cell) in b.local.iter().zip(&b.shape.scatter) {
        epoch.accumulate(b.right, cell, Op::Sum, value)?;
    }
    epoch.flush(b.right)
}

fn fetch_add(b: &mut Bench<'_>, epoch: Locked<'_, '_>) -> Result<()> {
    let before = epoch.cast::<i64>().fetch_and_op(b.right, 0, Op::Sum, 1)?;
    epoch.flush(b.right)?;
    b.late += usize::from(b.tick > 1 && before != b.fetched + 1);
    b.fetched = before;
    Ok(())
}

fn acc_vector(b: &mut Bench<'_>, epoch: Locked<'_, '_>) -> Result<()> {
    epoch.accumulate(b.right, 0, Op::Sum, &b.local[..b.shape.vector])?;
    epoch.flush(b.right)
}

fn acc_patch(b: &mut Bench<'_>, epoch: Locked<'_, '_>) -> Result<()> {
    let Shape { patch, patch_type, .. } = b.shape;
    epoch.accumulate(b.right, shaped(0, patch_type), Op::Sum, &b.local[..patch * patch])?;
    epoch.flush(b.right)
}

fn get_patch(b: &mut Bench<'_>, epoch: Locked<'_, '_>) -> Result<()> {
    let Shape { patch, patch_type, .. } = b.shape;
    let last = patch * patch - 1;
    b.local[last] = b.stamp();
    epoch.read(b.right, shaped(0, patch_type), &mut b.local[..=last])?;
    epoch.flush(b.right)?;
    b.late += usize::from(b.local[last] != initial(b.right, b.shape.patch_cell(last)));
    Ok(())
}

fn lock_put(b: &mut Bench<'_>) -> Result<()> {
    b.local[0] = b.stamp();
    b.window.lock(b.right, LockMode::Exclusive, |epoch| epoch.put(b.right, 0, &b.local[0]))
}

fn fence_put(b: &mut Bench<'_>, epoch: Fenced<'_, '_>) -> Result<()> {
    // The next epoch writes the other slot while this one is read.
    let slot = b.tick as usize % 2 * 16;
    b.local[0] = b.stamp();
    epoch.put(b.right, slot, &b.local[0])?;
    epoch.fence()?;
    b.expect_stamp(slot)
}

fn pscw_put(b: &mut Bench<'_>) -> Result<()> {
    b.local[0] = b.stamp();
    b.window.exchange(&[b.left], &[b.right], |epoch| epoch.put(b.right, 0, &b.local[0]))?;
    b.expect_stamp(0)
}

/// Blocks of six from scattered columns in the window to others next door.
fn indexed_exchange(b: &mut Bench<'_>) -> Result<()> {
    let Shape { sent, received, send_type, receive_type, .. } = b.shape;
    b.window.local().store(sent[sent.len() - 1], b.stamp())?;
    b.window.exchange(&[b.left], &[b.right], |epoch| {
        epoch.put(b.right, shaped(0, receive_type), shaped(epoch.local(..), send_type))
    })?;
    b.expect_stamp(received[received.len() - 1])
}

/// One face for each axis of a cube with a one-cell halo.
fn halo_3d(b: &mut Bench<'_>, epoch: Fenced<'_, '_>) -> Result<()> {
    let side = b.shape.edge + 2;
    let corner = (side + 1) * side;
    b.window.local().store(corner + b.shape.edge, b.stamp())?;
    epoch.fence()?;
    for (face, halo) in &b.shape.faces {
        epoch.put(b.right, shaped(0, halo), shaped(epoch.local(..), face))?;
    }
    epoch.fence()?;
    b.expect_stamp(corner)
}
