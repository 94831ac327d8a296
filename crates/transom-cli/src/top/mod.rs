//! `transom top`

mod view;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::signal::unix::{SignalKind, signal};

use self::view::View;
use crate::status::{Scope, Survey};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
}

enum News {
    Survey(anyhow::Result<Survey>, Instant),
    Terminal(io::Result<Event>),
    Quit,
}

pub fn main(Args { scope }: Args) -> anyhow::Result<ExitCode> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal; use `transom status` in a script");
    let mut view = View::default();
    view.update(Ok(scope.survey()?), Instant::now());
    let mut terminal = ratatui::try_init()?;
    // Each source has a thread, so that a slow node does not hold up the keys.
    let (sender, news) = mpsc::channel();
    let [surveys, keys, signals] = [(); 3].map(|()| sender.clone());
    thread::spawn(move || {
        thread::sleep(INTERVAL);
        while surveys.send(News::Survey(scope.survey(), Instant::now())).is_ok() {
            thread::sleep(INTERVAL);
        }
    });
    thread::spawn(move || while keys.send(News::Terminal(event::read())).is_ok() {});
    thread::spawn(move || {
        crate::block_on(async {
            signal(SignalKind::terminate())?.recv().await;
            Ok(signals.send(News::Quit).is_ok())
        })
    });
    let outcome = watch(&mut terminal, view, &news);
    ratatui::try_restore()?;
    outcome.map(|()| ExitCode::SUCCESS)
}

fn watch(
    terminal: &mut DefaultTerminal,
    mut view: View,
    news: &Receiver<News>,
) -> anyhow::Result<()> {
    loop {
        terminal.draw(|frame| view.draw(frame))?;
        let key = match news.recv()? {
            News::Survey(survey, at) => {
                view.update(survey, at);
                None
            }
            News::Terminal(event) => event?.as_key_press_event(),
            News::Quit => return Ok(()),
        };
        match key.map(|key| (key.code, key.modifiers)) {
            Some((KeyCode::Char('q' | 'Q') | KeyCode::Esc, _))
            | Some((KeyCode::Char('c'), KeyModifiers::CONTROL)) => return Ok(()),
            Some((KeyCode::Down | KeyCode::Char('j'), _)) => view.select(1),
            Some((KeyCode::Up | KeyCode::Char('k'), _)) => view.select(-1),
            _ => {}
        }
    }
}
