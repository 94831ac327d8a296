//! The two threads that a rank may have besides the program's own. Both sleep until needed.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::{Duration, Instant};

use transom_core::{Loss, Rank};
use transom_proto::Session;
use transom_shm::Board;

use super::Runtime;
use crate::{Error, Result};

/// How long the service thread stays awake for another batch, at the program's expense.
const LINGER: Duration = Duration::from_micros(10);

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name(name.into()).spawn(body);
    thread.map(drop).map_err(|error| Error::invalid(format!("cannot start thread {name}: {error}")))
}

/// Starts the thread that ends every wait if the agent goes.
pub(super) fn watch(session: Arc<Session>, board: Board, rank: Rank) -> Result<()> {
    spawn("transom-watch", move || {
        if session.wait_for_hangup() {
            board.mark_lost(rank, Loss::NodeLost);
        }
    })
}

impl Runtime {
    /// Starts the thread that serves the inbox, and completes futures, while no other does.
    pub fn start_service(self: &Arc<Self>) -> Result<()> {
        let mut started = Ok(());
        self.service.call_once(|| {
            let runtime = self.clone();
            started = spawn("transom-service", move || runtime.serve());
        });
        started
    }

    pub(super) fn stop_service(&self) {
        self.stopped.store(true, Release);
        self.board.service_bell(self.party).ring();
        self.board.wake(self.party);
    }

    fn serve(&self) {
        transom_shm::prefer_prompt_wakeups();
        let mut busy = Instant::now();
        loop {
            let mut endpoint = self.endpoint.lock();
            let attended = endpoint.attended;
            if endpoint.poll() && !attended {
                busy = Instant::now();
                continue;
            }
            drop(endpoint);
            // It does not yield: the program, if it is computing, would keep the core for a slice.
            if !attended && busy.elapsed() < LINGER {
                continue;
            }
            let mut endpoint = self.endpoint.lock();
            // Senders ring the service bell only when they are kept waiting. A task needs
            // every reply at once, and those ring the other bell.
            let bell = match endpoint.wakers.is_empty() {
                true => self.board.service_bell(self.party),
                false => self.board.bell(self.party),
            };
            let (armed, losses) = (bell.arm(), self.board.losses());
            if self.stopped.load(Acquire) {
                return;
            }
            if losses > endpoint.losses_told {
                endpoint.losses_told = losses;
                endpoint.wake_tasks();
            } else if !endpoint.poll() {
                endpoint.outbound.nudge(true);
                drop(endpoint);
                bell.sleep(armed, None);
            }
            busy = Instant::now();
        }
    }
}
