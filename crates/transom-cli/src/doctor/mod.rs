//! `transom doctor`: what this node has, whether it works, and how to mend what does not.

mod exercise;
mod fabrics;
mod jobs;
mod service;

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use clap::Parser;
use transom_fabric::Kind;

use crate::agent;

/// The bytes that each test writes and reads back.
const SIZE: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Also run a job with the node at this HOST or HOST:PORT, whose doctor must name this node
    #[arg(long, value_name = "ADDRESS")]
    peer: Option<String>,
    /// Fail unless this network works: tcp, verbs or ofi [default: any]
    #[arg(long, env = "TRANSOM_FABRIC", value_parser = transom_agent::parse_fabric)]
    fabric: Option<Kind>,
}

/// Prints findings as they are made, and counts the bad ones.
#[derive(Default)]
struct Findings {
    warnings: usize,
    failures: usize,
}

impl Findings {
    fn print(verdict: &str, subject: &str, text: impl Display) {
        println!("{verdict:<8}{subject:<14}{text}");
    }

    fn ok(&self, subject: &str, text: impl Display) {
        Self::print("ok", subject, text);
    }

    /// Something that is absent, and need not be there.
    fn note(&self, subject: &str, text: impl Display) {
        Self::print("-", subject, text);
    }

    /// Jobs can run, but not as well as they might.
    fn warn(&mut self, subject: &str, text: impl Display) {
        self.warnings += 1;
        Self::print("WARNING", subject, text);
    }

    /// Jobs cannot run.
    fn fail(&mut self, subject: &str, text: impl Display) {
        self.failures += 1;
        Self::print("FAILED", subject, text);
    }
}

/// Bytes that differ for each `seed`, and from one page to the next.
fn pattern(seed: usize) -> Vec<u8> {
    (0..SIZE).map(|at| ((at + seed) % 251) as u8 + 1).collect()
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    // What an agent started here with no flags would go by.
    let settings = agent::Args::try_parse_from(["agent"])?.settings()?;
    agent::raise_limits()?;
    let address = settings.address.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let choices = transom_fabric::Settings { address, ..settings.devices(None).settings };

    let mut findings = Findings::default();
    let agent = service::check(&mut findings, settings.socket.as_deref());
    let working = fabrics::check(&mut findings, &choices);
    if working.is_empty() || args.fabric.is_some_and(|kind| !working.contains(&kind)) {
        let wanted =
            args.fabric.map_or("no fabric works".into(), |it| format!("{it} does not work"));
        findings.fail("fabrics", format_args!("{wanted}; see above"));
    }
    if let Some(peer) = &args.peer {
        let offloads = working.iter().any(|&kind| kind != Kind::Tcp && kind.has_devices());
        match jobs::with_peer(peer, settings.address, agent, args.fabric) {
            Ok(done) if offloads && done.path == jobs::TCP && args.fabric.is_none() => findings
                .warn(
                    "peer",
                    format_args!(
                        "{done}, though this node has RDMA; `--fabric verbs` will say why"
                    ),
                ),
            Ok(done) => findings.ok("peer", done),
            Err(error) => findings.fail("peer", format_args!("{error}")),
        }
    }

    let Findings { warnings, failures } = findings;
    if failures > 0 {
        println!("\nJobs cannot run. Failures: {failures}. Warnings: {warnings}.");
        return Ok(ExitCode::FAILURE);
    }
    let working: Vec<_> = working.iter().map(|kind| kind.name()).collect();
    println!("\nJobs can run over {}. Warnings: {warnings}.", working.join(", "));
    Ok(ExitCode::SUCCESS)
}
