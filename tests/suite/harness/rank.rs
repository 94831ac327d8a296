//! This binary as a rank. It takes over before `main`, so no test's own code runs twice.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{process, thread};

use transom::{Job, Result};

/// What every rank of a test's job does.
pub type Body = fn(&Job) -> Result<()>;

/// Lists the bodies to run, each by its distance from [`enter`].
pub const BODIES: &str = "SUITE_BODIES";

pub fn name(bodies: &[Body]) -> String {
    let distance = |&body: &Body| (body as usize).wrapping_sub(ENTER as usize).to_string();
    bodies.iter().map(distance).collect::<Vec<_>>().join(",")
}

#[used]
#[unsafe(link_section = ".init_array")]
static ENTER: extern "C" fn() = enter;

extern "C" fn enter() {
    let Ok(bodies) = std::env::var(BODIES) else { return };
    let run = move || -> Result<()> {
        let job = transom::join()?;
        bodies.split(',').try_for_each(|distance| {
            let address = (ENTER as usize).wrapping_add(distance.parse().unwrap());
            // SAFETY: `name` measured the distance to a `Body` in this same file.
            unsafe { std::mem::transmute::<usize, Body>(address)(&job) }
        })
    };
    // Windows of several MiB go on this stack.
    let outcome = thread::Builder::new().stack_size(64 << 20).spawn(run).unwrap().join();
    let succeeded = outcome.is_ok_and(|end| end.inspect_err(|e| eprintln!("error: {e}")).is_ok());
    process::exit(if succeeded { 0 } else { 1 });
}

fn line() -> UnixStream {
    io::stdin().as_fd().try_clone_to_owned().unwrap().into()
}

/// Reads no further than the line's end.
pub fn read_line(mut stream: &UnixStream) -> io::Result<String> {
    let (mut line, mut byte) = (String::new(), [0]);
    while stream.read_exact(&mut byte).map(|()| byte != *b"\n")? {
        line.push(byte[0].into());
    }
    Ok(line)
}

/// In a rank: says something to the test, outside transom.
pub fn tell(word: impl ToString) {
    line().write_all(format!("{}\n", word.to_string()).as_bytes()).unwrap();
}

/// In a rank: waits for the test to say something, and makes no call to transom meanwhile.
pub fn hear() -> String {
    read_line(&line()).unwrap()
}
