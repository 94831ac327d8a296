//! `transom agent`

mod service;
mod settings;
mod values;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use transom_agent::Agent;

pub use self::settings::Settings;
use self::values::{LogFormat, Text};

const SYSTEM_CONFIG: &str = "/etc/transom/agent.toml";

#[derive(clap::Parser)]
pub struct Args {
    /// The settings, in TOML [default: /etc/transom/agent.toml, if it exists]
    #[arg(long, env = "TRANSOM_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings and the key, and exit
    #[arg(long)]
    check: bool,
    /// Take the sockets of the running agent, which finishes its jobs and exits
    #[arg(long)]
    upgrade: bool,
    /// Serve one job, on the listening socket that is standard input
    #[arg(long, hide = true, conflicts_with_all = ["check", "upgrade"])]
    private: bool,
    /// This node's position among several that share the machine's devices
    #[arg(long, hide = true)]
    device_index: Option<usize>,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    /// The flags, over the environment, over the file.
    pub fn settings(self) -> anyhow::Result<Settings> {
        let system = Some(Path::new(SYSTEM_CONFIG)).filter(|path| !self.private && path.exists());
        let file = self.config.as_deref().or(system).map(Settings::load).transpose()?;
        Ok(self.settings.over(file.unwrap_or_default()))
    }
}

/// Takes all the descriptors and locked memory that this process may have.
pub fn raise_limits() -> io::Result<()> {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        setrlimit(resource, Rlimit { current: maximum, maximum })?;
    }
    Ok(())
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    if args.private {
        // SAFETY: nothing in this process has opened a descriptor yet. These are the rank's,
        // and its launcher may be waiting for them to close.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    }
    let Args { private, device_index, check, upgrade, .. } = args;
    let settings = args.settings()?;
    start_logging(&settings, if private { LevelFilter::WARN } else { LevelFilter::INFO });
    raise_limits()?;
    // Left to itself the allocator raises this, and then each thread's arena keeps megabytes.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a number, before any other thread has started.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10)
    };

    if private {
        let secret = std::env::var("TRANSOM_SECRET").context("TRANSOM_SECRET")?;
        let socket = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        let agent = Agent::private(settings.private(device_index, &secret), socket)?;
        return crate::block_on(serve(|| Ok(agent), false));
    }
    let config = settings.system(device_index)?;
    if check {
        let (socket, peers) = (&config.socket, config.peer_address()?);
        transom_proto::socket_address(socket).with_context(|| format!("the socket {socket}"))?;
        let metrics = config.metrics.map_or("none".into(), |address| address.to_string());
        println!("the settings are valid\nsocket: {socket}\npeers: {peers}\nmetrics: {metrics}");
        println!(
            "join-timeout: {:?}\nnode-timeout: {:?}",
            config.join_timeout, config.node_timeout
        );
        println!("per user: {:?}", config.quotas);
        return Ok(ExitCode::SUCCESS);
    }
    let open = if upgrade { Agent::take_over } else { Agent::bind };
    crate::block_on(serve(|| Ok(open(config)?), true))
}

/// The first SIGTERM drains. A second, or SIGINT, ends the agent and its jobs at once.
async fn serve(
    open: impl FnOnce() -> anyhow::Result<Agent>,
    system: bool,
) -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let reload = signal(SignalKind::user_defined2())?;
    let agent = open()?;
    let (drain, draining) = tokio::sync::oneshot::channel();
    let terminated_twice = async {
        terminate.recv().await;
        let _ = drain.send(());
        terminate.recv().await
    };
    tokio::select! {
        () = service::attend(agent.stage(), reload), if system => {}
        outcome = agent.serve(async { draining.await.unwrap_or(()) }) => outcome?,
        _ = terminated_twice => {}
        _ = interrupt.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn start_logging(settings: &Settings, default: LevelFilter) {
    let level = settings.log.map_or(default, |Text(level)| level);
    // By default a failed write is reported on standard error, which then panics.
    let logs = tracing_subscriber::fmt().log_internal_errors(false);
    let logs = logs.with_writer(io::stderr).with_max_level(level);
    match settings.log_format {
        Some(Text(LogFormat::Json)) => logs.json().init(),
        Some(Text(LogFormat::Text)) | None => logs.init(),
    }
}
