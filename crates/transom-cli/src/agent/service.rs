//! What a system agent does for its service manager: it reports its state, feeds the watchdog,
//! and starts its own successor.

use std::env;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::process::Command;
use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::time::interval;
use tracing::warn;
use transom_agent::Stage;

/// Never returns. It shares the control plane's thread, so if that sticks the watchdog starves.
pub async fn attend(mut stage: watch::Receiver<Stage>, mut reload: Signal) {
    let watchdog = sd_notify::watchdog_enabled().filter(|limit| !limit.is_zero());
    let mut meals = interval(watchdog.map_or(Duration::from_secs(3600), |limit| limit / 3));
    let serving = NotifyState::Status("Serving");
    notify(&[NotifyState::MainPid(std::process::id()), serving, NotifyState::Ready]);
    // Once replaced, this agent must not speak for the service.
    while *stage.borrow() != Stage::Replaced {
        tokio::select! {
            biased;
            Ok(()) = stage.changed() => if *stage.borrow() == Stage::Draining {
                notify(&[NotifyState::Status("Waiting for the last job"), NotifyState::Stopping]);
            },
            _ = meals.tick(), if watchdog.is_some() => notify(&[NotifyState::Watchdog]),
            _ = reload.recv(), if *stage.borrow() == Stage::Serving => {
                tokio::spawn(run_successor());
            }
        }
    }
    std::future::pending().await
}

fn notify(state: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(state) {
        warn!("cannot notify the service manager: {error}");
    }
}

/// Runs this command again, by name, so that a newly installed binary is the one that starts.
async fn run_successor() {
    let mut command = Command::new(env::args_os().next().unwrap_or_default());
    command.args(env::args_os().skip(1).filter(|word| word != "--upgrade")).arg("--upgrade");
    match command.env_remove("WATCHDOG_PID").status().await {
        Ok(status) if status.success() => {}
        Ok(status) => warn!("the new agent ended with {status}"),
        Err(error) => warn!("cannot start the new agent: {error}"),
    }
}
