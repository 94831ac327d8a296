//! A program for launchers to start: this test binary, told to run [`main`].

use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Command, Stdio, exit};
use std::{env, thread};

use rustix::io::{FdFlags, fcntl_setfd};
use transom_core::Rank;
use transom_proto::{Session, Ticket};
use transom_shm::Board;

use crate::process::eventually;

/// Appends the rank program to a launcher's command. Once the job is whole, in the `plot`
///
/// - `leave`: every rank leaves;
/// - `stay`: every rank waits for a loss, and exits with 1;
/// - `crash`: likewise, but the last rank hangs up and, a little later, exits with 3;
/// - `bequeath`: likewise, but the last rank exits with 3 while its child holds its socket.
pub fn program<'a>(command: &'a mut Command, plot: &str) -> &'a mut Command {
    this_binary(command, "rank::main", plot)
}

/// Appends this test binary, told to run the ignored test `entry`.
pub fn this_binary<'a>(command: &'a mut Command, entry: &str, plot: &str) -> &'a mut Command {
    let arguments = ["--exact", entry, "--ignored", "--nocapture", "--format=terse"];
    command.arg(env::current_exe().unwrap()).args(arguments).env("PLOT", plot)
}

#[test]
#[ignore = "not a test, but the program that other tests start"]
fn main() {
    let Ok(plot) = env::var("PLOT") else { return };
    let ticket = Ticket::from_env().unwrap().unwrap();
    let joined = Session::open(&ticket).and_then(|session| Ok((session.join(&ticket)?, session)));
    let (joined, session) = joined.unwrap_or_else(|error| {
        complain(error.to_string());
        exit(1)
    });
    let (me, ranks) = (ticket.rank, || (0..ticket.size).map(Rank));
    let node = |rank: Rank| joined.nodes[rank.index()];
    println!("rank {me} of {} on node {}", ticket.size, node(me));
    match (&*plot, me.0 + 1 == ticket.size) {
        ("leave", _) => exit(session.leave().is_err().into()),
        ("crash", true) => {
            session.close();
            thread::sleep(std::time::Duration::from_millis(300));
            exit(3)
        }
        ("bequeath", true) => bequeath(),
        _ => {}
    }
    let locals: Vec<_> = ranks().filter(|&rank| node(rank) == node(me)).collect();
    let board = Board::open(joined.board.as_fd(), joined.wake, ticket.size, &locals).unwrap();
    eventually(|| board.losses() != 0);
    let (lost, loss) = ranks().find_map(|rank| Some((rank, board.loss(rank)?))).unwrap();
    complain(format!("{me} saw {lost} go: {loss}"));
    session.leave().unwrap();
    exit(1)
}

/// Writes a line in one piece, since all ranks share standard error.
fn complain(line: String) {
    eprint!("{}", line + "\n");
}

/// Exits, leaving every descriptor to a child that lasts as long as the launcher.
fn bequeath() -> ! {
    for fd in 3..16 {
        // SAFETY: at worst the descriptor is closed, and the call fails.
        let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::empty());
    }
    let launcher = format!("--pid={}", std::os::unix::process::parent_id());
    let mut tail = Command::new("tail");
    let spawned = tail.args([&launcher, "-f", "/dev/null"]).stdout(Stdio::null()).spawn();
    exit(if spawned.is_ok() { 3 } else { 99 })
}
