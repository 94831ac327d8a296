//! Draws the jobs, and the chosen job's paths, peers, windows and waits.

use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Row, Table, TableState, Wrap};

use crate::status::Survey;
use crate::status::model::Job;
use crate::status::words::{self, bytes, percent, scaled};

#[derive(Default)]
pub struct View {
    jobs: Vec<Job>,
    /// The survey before, from which rates are worked out.
    earlier: Vec<Job>,
    taken: Option<Instant>,
    seconds_between: f64,
    chosen: usize,
    error: Option<String>,
}

impl View {
    pub fn update(&mut self, survey: anyhow::Result<Survey>, at: Instant) {
        let chosen = self.jobs.get(self.chosen).map(|job| job.id);
        self.error = survey.as_ref().err().map(|error| format!("{error:#}"));
        self.earlier = std::mem::replace(&mut self.jobs, survey.unwrap_or_default().jobs);
        self.seconds_between = (at - self.taken.replace(at).unwrap_or(at)).as_secs_f64();
        self.chosen = self.jobs.iter().position(|job| Some(job.id) == chosen).unwrap_or(0);
    }

    pub fn select(&mut self, step: isize) {
        self.chosen =
            self.chosen.saturating_add_signed(step).min(self.jobs.len().saturating_sub(1));
    }

    /// How fast a job's `total` grows. A node that reports only now and then would distort that.
    fn rate(&self, job: &Job, show: fn(f64) -> String, total: impl Fn(&Job) -> f64) -> String {
        let reported = |job: &Job| Vec::from_iter(job.nodes.iter().map(|node| node.reported));
        match self.earlier.iter().find(|old| old.id == job.id && reported(old) == reported(job)) {
            Some(old) => show((total(job) - total(old)).max(0.0) / self.seconds_between),
            None => "-".into(),
        }
    }

    /// Operations and bytes a second, on one path or on all.
    fn throughput(&self, job: &Job, path: Option<&str>) -> [String; 2] {
        let sum = |job: &Job, part: usize| {
            let paths = job.traffic.iter().filter(|(name, _)| path.is_none_or(|p| p == *name));
            paths.map(|(_, traffic)| [traffic.operations, traffic.bytes][part] as f64).sum()
        };
        let operations = |rate| scaled(rate, 1e3, &["", " k", " M", " G"]);
        [self.rate(job, operations, |job| sum(job, 0)), self.rate(job, bytes, |job| sum(job, 1))]
    }

    pub fn draw(&self, frame: &mut Frame<'_>) {
        let Some(job) = self.jobs.get(self.chosen) else {
            let text = Paragraph::new(self.error.as_deref().unwrap_or(words::NO_JOBS));
            return frame
                .render_widget(text.wrap(Wrap::default()).block(self.jobs_block()), frame.area());
        };
        let screen = frame.area().height;
        let height = |rows: usize| Max((rows + 3).min((screen / 4).max(4).into()) as u16);
        let heights = [self.jobs.len(), job.traffic.len().max(job.links.len()), job.windows.len()];
        let [jobs, traffic, windows, waits] =
            Layout::vertical(heights.map(height).into_iter().chain([Fill(1)])).areas(frame.area());
        let [paths, peers] = Layout::horizontal([Fill(2), Fill(3)]).areas(traffic);
        self.draw_jobs(frame, jobs);

        let rows = job.traffic.keys().map(|path| {
            let [operations, bytes] = self.throughput(job, Some(path));
            [text(path), operations, bytes]
        });
        let block = titled("Paths", job.traffic.len());
        frame.render_widget(table(["PATH", "OPS/S", "BYTES/S"], rows).block(block), paths);
        let name = |node: u32| job.nodes.get(node as usize).map_or("?".into(), |n| text(&n.name));
        let rows = job.links.iter().take(screen.into()).map(|link| {
            let moved = |job: &Job| {
                let same = job.links.iter().find(|at| (at.node, at.peer) == (link.node, link.peer));
                same.map_or(0.0, |link| link.pushed as f64 + link.pulled as f64)
            };
            let ends = format!("{} > {}", name(link.node), name(link.peer));
            [ends, text(&link.state), self.rate(job, bytes, moved)]
        });
        let block = titled("Peers", job.links.len());
        frame.render_widget(table(["NODES", "LINK", "BYTES/S"], rows).block(block), peers);
        let rows = job.windows.iter().map(|window| {
            let (ranks, locks) = (window.ranks.len().to_string(), window.locks.len().to_string());
            [text(&window.name), ranks, bytes(window.bytes as f64), locks]
        });
        let (header, block) =
            (["WINDOW", "RANKS", "SIZE", "LOCKS"], titled("Windows", job.windows.len()));
        frame.render_widget(table(header, rows).block(block), windows);
        let findings = Paragraph::new(words::findings(job).join("\n")).wrap(Wrap::default());
        frame.render_widget(findings.block(titled("Waits", job.waits.len())), waits);
    }

    fn draw_jobs(&self, frame: &mut Frame<'_>, area: Rect) {
        let rows = self.jobs.iter().map(|job| {
            let [operations, bytes] = self.throughput(job, None);
            let waiting = self.rate(job, percent, |job| job.waited_seconds / f64::from(job.size));
            let state = match job {
                Job { forming: Some(_), .. } => "forming",
                _ if !job.deadlocks.is_empty() => "deadlock",
                _ if !job.culprits.is_empty() => "held up",
                _ => "running",
            };
            let (ranks, age) = (job.size.to_string(), words::time(job.seconds));
            [text(&job.name), ranks, age, operations, bytes, waiting, state.into()]
        });
        let header = ["JOB", "RANKS", "AGE", "OPS/S", "BYTES/S", "WAITING", "STATE"];
        let table = table(header, rows).block(self.jobs_block());
        let table = table.row_highlight_style(Style::new().reversed()).highlight_symbol("> ");
        let mut state = TableState::new().with_selected(self.chosen);
        frame.render_stateful_widget(table, area, &mut state);
    }

    fn jobs_block(&self) -> Block<'static> {
        let keys = Line::from(" up/down: choose a job   q: quit ").right_aligned();
        titled("transom top: jobs", self.jobs.len()).title(keys)
    }
}

/// The count shows when there are more rows than room.
fn titled(title: &str, count: usize) -> Block<'static> {
    Block::bordered().title(format!(" {title} ({count}) "))
}

fn text(name: &str) -> String {
    name.escape_debug().to_string()
}

/// A column of names, and then columns of figures.
fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Table<'static> {
    let row = |cells: [String; N]| {
        let lines = cells.into_iter().map(Line::from).enumerate();
        Row::new(lines.map(|(at, line)| if at == 0 { line } else { line.right_aligned() }))
    };
    // Those of bytes are the widest.
    let width = |name| if matches!(name, "BYTES/S" | "SIZE" | "LINK") { 10 } else { 8 };
    let widths = [Fill(1)].into_iter().chain(header[1..].iter().map(|&name| Length(width(name))));
    Table::new(rows.map(row), widths).header(row(header.map(Into::into)).bold())
}
