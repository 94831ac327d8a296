//! The transom job that lasts from `MPI_Init` to `MPI_Finalize`, with the ranks of
//! `MPI_COMM_WORLD`.
//!
//! It cannot wait for the first window: joining takes every rank, and a window may not.

use std::env;
use std::ffi::{CStr, c_int};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use transom::{Job, Rank};
use transom_proto::{Session, Ticket};

use crate::abi::{ANY_TAG, Predefined};
use crate::failure::{Class, Culprit, say, say_before_abort};
use crate::host::{self, output};
use crate::{Abi, Handle, Outcome, RawHandle, Window, barrier, datatypes, symbol};

/// Room for a job's name, its secret or its root's address.
const TEXT: usize = 1024;

static LAYER: OnceLock<Layer> = OnceLock::new();

pub(crate) struct Layer {
    pub abi: &'static Abi,
    pub world: Handle,
    pub world_group: Handle,
    /// A communicator of this process alone, which the program never sees.
    pub alone: Handle,
    pub comm_null: Handle,
    pub group_null: Handle,
    pub datatype_null: Handle,
    pub byte: Handle,
    pub fatal_handlers: [Handle; 2],
    pub datatypes: datatypes::Decoder,
    /// All ranks, and never a message. MPICH does not drive its network for a probe of `alone`.
    silent: Handle,
    info_null: Handle,
    int64: Handle,
    max: Handle,
    /// How many nodes to stand up on this machine, if the user asked for any.
    pub nodes: Option<u32>,
    /// What [`barrier::prepare`] gave.
    pub barrier_key: OnceLock<Option<c_int>>,
    job: Mutex<Option<Arc<Job>>>,
    finalized: AtomicBool,
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Layer {
    /// `None` before `MPI_Init`, which a program that uses sessions never calls.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        LAYER.get()
    }

    pub fn job(&self) -> Option<Arc<Job>> {
        self.job.lock().clone()
    }

    fn new(abi: &'static Abi) -> Outcome<Self> {
        let (world, own) = (abi.handle(Predefined::COMM_WORLD), abi.handle(Predefined::COMM_SELF));
        let nodes = setting("TRANSOM_NODES").map(|nodes| {
            let bad = || format!("TRANSOM_NODES is {nodes:?}; it must be a number from 1");
            nodes.parse().ok().filter(|&nodes| nodes > 0).ok_or_else(|| Class::Arg.because(bad()))
        });
        Ok(Self {
            abi,
            world,
            world_group: output(|group| host::comm_group(world, group))?,
            alone: output(|alone| host::comm_dup(own, alone))?,
            comm_null: abi.handle(Predefined::COMM_NULL),
            group_null: abi.handle(Predefined::GROUP_NULL),
            datatype_null: abi.handle(Predefined::DATATYPE_NULL),
            byte: abi.handle(Predefined::BYTE),
            fatal_handlers: [Predefined::ERRORS_ARE_FATAL, Predefined::ERRORS_ABORT]
                .map(|handler| abi.handle(handler)),
            datatypes: datatypes::Decoder::new(abi)?,
            silent: output(|silent| host::comm_dup(world, silent))?,
            info_null: abi.handle(Predefined::INFO_NULL),
            int64: abi.handle(Predefined::INT64),
            max: abi.handle(Predefined::MAX),
            nodes: nodes.transpose()?,
            barrier_key: OnceLock::new(),
            job: Mutex::default(),
            finalized: false.into(),
        })
    }

    /// Collective. Rank 0 names the job and opens its agent, and tells the others.
    fn join(&'static self) -> Outcome {
        let rank = output(|rank| host::comm_rank(self.world, rank))?.cast_unsigned();
        let size = output(|size| host::comm_size(self.world, size))?.cast_unsigned();
        let host = FxBuildHasher.hash_one(rustix::system::uname().nodename()).cast_signed();
        let one_host = matches!(self.greatest(self.world, [host, !host])?, [a, b] if a == !b);
        if let Some(nodes) = self.nodes.filter(|&nodes| nodes > size || !one_host) {
            return Err(Class::Arg.because(format_args!(
                "--nodes {nodes} needs at least {nodes} ranks, all on one machine; \
                 the job has {size}, on {}",
                if one_host { "one" } else { "several" }
            )));
        }
        let mut ticket = Ticket {
            job: self.announce(job_name())?,
            secret: self.announce(Ticket::random_secret())?,
            rank: Rank(rank),
            size,
            root: None,
            fabric: setting("TRANSOM_FABRIC"),
            agent: setting("TRANSOM_AGENT").filter(|_| self.nodes.is_none()),
            node: self
                .nodes
                .map(|nodes| (u64::from(rank) * u64::from(nodes) / u64::from(size)) as u32),
            one_host,
        };
        let open = |ticket: &Ticket| Session::open(ticket).map_err(transom::Error::from);
        let first = (rank == 0).then(|| open(&ticket)).transpose()?;
        ticket.root = Some(self.announce(first.as_ref().map_or("", Session::address).into())?);
        // The host may still owe others that message, and joining does not drive it.
        self.greatest(self.world, [0])?;
        let job = Job::join_with(&ticket, first.map_or_else(|| open(&ticket), Ok)?)?;
        job.set_idle_hook(|| self.progress())?;
        let key = barrier::prepare(self, &job)?;
        self.barrier_key.get_or_init(|| key);
        *self.job.lock() = Some(Arc::new(job));
        Ok(())
    }

    /// Collective. Rank 0's `text`.
    fn announce(&self, text: String) -> Outcome<String> {
        let mut bytes = text.into_bytes();
        bytes.resize(TEXT - 1, 0);
        bytes.push(0);
        // SAFETY: there are `TEXT` bytes.
        unsafe { host::bcast(bytes.as_mut_ptr(), TEXT as c_int, self.byte, 0, self.world)? };
        Ok(host::text(&bytes))
    }

    /// Collective. The greatest that any rank gives for each of `values`.
    pub fn greatest<const N: usize>(&self, comm: Handle, values: [i64; N]) -> Outcome<[i64; N]> {
        let mut all = [0; N];
        let (from, into) = (values.as_ptr(), all.as_mut_ptr());
        // SAFETY: both arrays have `N` entries.
        unsafe { host::allreduce(from, into, N as c_int, self.int64, self.max, comm)? };
        Ok(all)
    }

    /// The job's ranks that make up `comm`, or `None` if it has other processes.
    pub fn members(&self, comm: Handle) -> Outcome<Option<Vec<Rank>>> {
        let mut group = output(|group| host::comm_group(comm, group))?;
        let members = host::translate(group, self.world_group);
        host::group_free(&mut group).and(members)
    }

    /// Lets the host move the program's messages, on which another rank may be waiting.
    pub fn progress(&self) {
        if !self.finalized.load(Relaxed) {
            // The host has raised any error, and the program's own calls will meet it again.
            let _ = host::iprobe(
                self.abi.any_source,
                ANY_TAG,
                self.silent,
                &mut 0,
                &mut Default::default(),
            );
        }
    }

    /// The value that an info object gives `key`.
    pub fn hint(&self, info: Handle, key: &CStr) -> Outcome<Option<String>> {
        let (mut value, mut found) = ([0; 256], 0);
        if info != self.info_null {
            // SAFETY: the key is terminated, and the value has room for 255 bytes and a terminator.
            unsafe { host::info_get(info, key.as_ptr(), 255, value.as_mut_ptr(), &mut found)? };
        }
        Ok((found != 0).then(|| host::text(&value).trim().to_ascii_lowercase()))
    }

    /// The code for the program, after the handler of `comm` has seen any failure.
    pub fn report(&self, call: &str, comm: Handle, outcome: Outcome) -> c_int {
        outcome.err().map_or(0, |failure| failure.raise(self, call, Culprit::Communicator(comm)))
    }
}

/// The user's name for the job, or the launcher's, or else the program's and a number.
fn job_name() -> String {
    let launchers = || Some(Ticket::from_env().ok()??.job);
    let programs = || Ticket::name_after(&env::current_exe().unwrap_or_default());
    setting("TRANSOM_JOB").or_else(launchers).unwrap_or_else(programs)
}

/// `MPI_Init` and `MPI_Init_thread`. A job that cannot be joined is aborted, with the reason.
pub fn init(abi: &'static Abi, host: impl FnOnce() -> c_int) -> c_int {
    if symbol::find(abi.marker).is_none() {
        say(&format!(
            "transom: the layer for {} is loaded, and the program uses another kind of MPI \
             library; name its family with `transom mpi --mpi mpich` or `--mpi openmpi`",
            abi.name
        ));
        std::process::exit(1);
    }
    let code = host();
    if code == 0
        && let Err(failure) = Layer::new(abi).and_then(|layer| LAYER.get_or_init(|| layer).join())
    {
        say_before_abort(&format!("transom: MPI_Init: {failure}"));
        let _ = host::abort(abi.handle(Predefined::COMM_WORLD), 1);
        std::process::exit(1);
    }
    code
}

/// `MPI_Finalize`. The host goes first, since the callbacks that it runs may still use windows.
pub fn finalize(host: impl FnOnce() -> c_int) -> c_int {
    let code = host();
    if let Some(layer) = Layer::get() {
        layer.finalized.store(true, Relaxed);
        Window::free_all();
        drop(layer.job.lock().take());
    }
    code
}

/// Splits a result of `MPI_Comm_split_type` again by the nodes that `--nodes` stands up, so that
/// it holds only ranks with which transom shares memory.
///
/// # Safety
///
/// `comm` must be what the host returned.
pub unsafe fn split_by_node<H: RawHandle>(kind: c_int, comm: &mut H) -> c_int {
    // SAFETY: the caller's promise.
    let mut whole = unsafe { Handle::new(*comm) };
    let splits = |layer: &&Layer| {
        layer.nodes.is_some() && kind == layer.abi.comm_type_shared && whole != layer.comm_null
    };
    let Some(layer) = Layer::get().filter(splits) else { return 0 };
    let Some(job) = layer.job() else { return 0 };
    let outcome = (|| {
        let node = job.node_of(job.rank())?.0.cast_signed();
        *comm = H::narrow(output(|part| host::comm_split(whole, node, 0, part))?);
        host::comm_free(&mut whole)
    })();
    layer.report("MPI_Comm_split_type", whole, outcome)
}
