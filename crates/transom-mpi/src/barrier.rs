//! `MPI_Barrier` for a job whose agents have no core of their own.
//!
//! Idle ranks of one-sided programs wait there while others use their memory. The host's barrier
//! spins, and so keeps the agent that must answer off the core for whole time slices. This one is
//! the host's nonblocking barrier, tested between yields. The two do not match each other, so every
//! rank of a communicator must choose alike.

use std::ffi::c_int;

use transom::Job;

use crate::host::{self, output};
use crate::layer::Layer;
use crate::{Handle, Outcome};

/// Collective. If any node's ranks leave its agent no core, the key under which a communicator
/// notes whether it has only ranks of this job.
pub(crate) fn prepare(layer: &Layer, job: &Job) -> Outcome<Option<c_int>> {
    extern "C" fn delete(_: usize, _: c_int, _: Handle, _: usize) -> c_int {
        0
    }
    let own = job.node_of(job.rank())?;
    let near = job.ranks().filter(|&rank| job.node_of(rank).ok() == Some(own)).count();
    let threads = layer.nodes.map_or(near + 1, |nodes| job.size() + nodes as usize);
    let crowded = near < job.size() && threads > transom_shm::cores();
    let [crowded] = layer.greatest(layer.world, [crowded.into()])?;
    let make_key = || output(|key| host::comm_create_keyval(host::never_copy, delete, key, 0));
    (crowded != 0).then(make_key).transpose()
}

/// Whether all of `comm` is in this job. Other processes may not have this layer.
fn is_ours(layer: &Layer, key: c_int, comm: Handle) -> Outcome<bool> {
    let mut ours = 0;
    if output(|found| host::comm_get_attr(comm, key, &mut ours, found))? == 0 {
        let inter = output(|inter| host::comm_test_inter(comm, inter))? != 0;
        ours = usize::from(!inter && layer.members(comm)?.is_some());
        host::comm_set_attr(comm, key, ours)?;
    }
    Ok(ours != 0)
}

/// `MPI_Barrier`, or `None` if it is for the host.
pub fn barrier(comm: Handle) -> Option<c_int> {
    let layer = Layer::get().filter(|layer| comm != layer.comm_null)?;
    let (key, job) = ((*layer.barrier_key.get()?)?, layer.job()?);
    let outcome = is_ours(layer, key, comm).and_then(|ours| {
        if ours {
            let mut request = output(|request| host::ibarrier(comm, request))?;
            while output(|over| host::test(&mut request, over, &mut Default::default()))? == 0 {
                job.progress();
                std::thread::yield_now();
            }
        }
        Ok(ours)
    });
    (!matches!(outcome, Ok(false))).then(|| layer.report("MPI_Barrier", comm, outcome.map(drop)))
}
