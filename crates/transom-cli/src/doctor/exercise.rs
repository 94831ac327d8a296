//! A real write and read between two rails of this node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use transom_core::NodeId;
use transom_fabric::{Direction, Event, Fabric, Rail, Region, Transfer};
use transom_shm::Segment;

use super::{SIZE, pattern};

const PATIENCE: Duration = Duration::from_secs(30);
const ORIGIN: NodeId = NodeId(0);
const TARGET: NodeId = NodeId(1);

fn region(fabric: &dyn Fabric) -> anyhow::Result<Arc<Region>> {
    Ok(fabric.registrar().register(Arc::new(Segment::create("transom-doctor", SIZE)?.0))?)
}

/// Writes a pattern from `from` to `to`, reads it back into other memory, and compares.
pub fn exercise(from: &Rail, to: &Rail) -> anyhow::Result<()> {
    let (mut origin, mut target) = (from.open(ORIGIN)?, to.open(TARGET)?);
    let (source, copy, remote) = (region(&*origin)?, region(&*origin)?, region(&*target)?);
    source.segment.write(0, &pattern(0)).expect("the sizes agree");
    let offers = (origin.offer(TARGET)?, target.offer(ORIGIN)?);
    origin.connect(TARGET, &offers.1)?;
    target.connect(ORIGIN, &offers.0)?;

    let step = origin.limits().max_transfer.min(SIZE);
    let piece = |direction, local: &Arc<Region>, offset: usize| {
        let (len, remote) = (step.min(SIZE - offset), remote.remote.offset(offset as u64));
        Transfer { direction, local: local.clone(), offset, len, remote }
    };
    let offsets = || (0..SIZE).step_by(step);
    // Only the end of a read shows that the writes before it have landed.
    let proof = Transfer { len: 1, ..piece(Direction::Read, &copy, 0) };
    let writes = offsets().map(|at| piece(Direction::Write, &source, at)).chain([proof]);
    let mut ends = [origin, target];
    carry(&mut ends, &writes.collect::<Vec<_>>())?;
    carry(&mut ends, &offsets().map(|at| piece(Direction::Read, &copy, at)).collect::<Vec<_>>())?;

    let mut found = vec![0; SIZE];
    for region in [remote, copy] {
        region.segment.read(0, &mut found).expect("the sizes agree");
        ensure!(
            found == pattern(0),
            "the bytes changed on the way; check the device and its driver"
        );
    }
    Ok(())
}

/// Posts `transfers` at the first end, and drives both until all have completed.
fn carry(ends: &mut [Box<dyn Fabric>; 2], transfers: &[Transfer]) -> anyhow::Result<()> {
    let (deadline, mut posted, mut completed) = (Instant::now() + PATIENCE, 0, 0);
    while completed < transfers.len() {
        posted += transfers[posted..].iter().take_while(|it| ends[0].post(TARGET, it)).count();
        let (mut worked, mut failure) = (false, None);
        for end in &mut *ends {
            end.flush();
            worked |= end.poll(&mut |_, event| match event {
                Event::Completed(count) => completed += count,
                Event::Failed(error) => _ = failure.get_or_insert(error),
                Event::Received(_) => {}
            });
        }
        failure.map_or(Ok(()), Err)?;
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            bail!("nothing arrived in {PATIENCE:?}; check that no firewall drops its packets");
        };
        if !worked && ends.iter_mut().all(|end| end.arm()) {
            let fds = ends.iter().filter_map(|end| end.wake_fd());
            let mut fds: Vec<_> =
                fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            // An interruption only means one more look.
            let _ = poll(&mut fds, Some(&left.try_into()?));
        }
    }
    Ok(())
}
