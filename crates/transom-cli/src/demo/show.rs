//! What rank 0 prints: colour and a moving bar on a terminal, plain lines on a pipe.

use std::io::{self, IsTerminal, Stdout, Write};
use std::time::Duration;

use transom::Path;

use super::grid::Grid;
use crate::status::words::count;

/// From cold to hot: colours of the 256-colour palette, and characters.
const COLOURS: [u8; 18] =
    [16, 17, 18, 54, 55, 91, 127, 162, 161, 197, 203, 202, 208, 214, 220, 227, 229, 231];
const SHADES: &[u8] = b" .:-=+*#%@";
/// The picture's width and height in cells. A character is two cells high.
const PICTURE: [usize; 2] = [64, 28];
const BAR: u64 = 24;

pub struct Screen {
    out: Stdout,
    terminal: bool,
    colour: bool,
    /// The quarters of the run that a pipe has been told of.
    quarters: u64,
}

/// The entry of `scale` for a `heat` from 0 to 1.
fn pick(scale: &[u8], heat: f64) -> u8 {
    scale[((heat * scale.len() as f64) as usize).min(scale.len() - 1)]
}

fn meaning(path: Path) -> &'static str {
    match path {
        Path::Shm => "shared memory, within a node",
        Path::Inbox => "applied by the target, within a node",
        Path::Tcp => "TCP, between nodes",
        Path::Rdma => "RDMA writes from window to window",
        Path::RdmaStaged => "RDMA writes through staging memory",
        Path::RdmaBatch => "batches over RDMA",
    }
}

impl Screen {
    pub fn new() -> Self {
        let out = io::stdout();
        let terminal = out.is_terminal();
        let colour = terminal && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
        Self { out, terminal, colour, quarters: 0 }
    }

    pub fn heading(&mut self, grid: &Grid, nodes: u32) -> io::Result<()> {
        let ([z, y, x], [along, across, _]) = (grid.cells, grid.blocks);
        let (ranks, nodes) = (count((along * across) as u64, "rank"), count(nodes, "node"));
        writeln!(
            self.out,
            "Heat diffusion in {z} x {y} x {x} cells: {ranks} ({along} x {across}) on {nodes}"
        )
    }

    pub fn progress(&mut self, step: u32, of: u32, hottest: f64, took: Duration) -> io::Result<()> {
        let (width, seconds) = (of.ilog10() as usize + 1, took.as_secs_f64());
        let line = format!("step {step:width$}/{of}  hottest {hottest:6.1}  {seconds:.2} s");
        let share = |whole: u64| u64::from(step) * whole / u64::from(of);
        if self.terminal {
            let (done, left) = (share(BAR) as usize, (BAR - share(BAR)) as usize);
            let end = if step == of { "\n" } else { "" };
            write!(self.out, "\r{}{} {line}{end}", "█".repeat(done), "░".repeat(left))?;
        } else if share(4) > self.quarters {
            self.quarters = share(4);
            writeln!(self.out, "{line}")?;
        }
        self.out.flush()
    }

    /// Draws the plane through the middle of x, which passes through every rank's block.
    pub fn slice(&mut self, grid: &Grid, cells: &[f64]) -> io::Result<()> {
        let ([planes, rows, columns], [width, height]) = (grid.cells, PICTURE);
        let hottest = cells.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let heat = |column: usize, line: usize| {
            let (z, y) = (column * planes / width, line * rows / height);
            cells[(z * rows + y) * columns + columns / 2] / hottest
        };
        for line in (0..height).step_by(2) {
            let pairs = (0..width).map(|column| [heat(column, line), heat(column, line + 1)]);
            if self.colour {
                let paint = |[upper, lower]: [u8; 2]| format!("\x1b[38;5;{upper};48;5;{lower}m▀");
                let row: String =
                    pairs.map(|pair| paint(pair.map(|h| pick(&COLOURS, h)))).collect();
                writeln!(self.out, "{row}\x1b[0m")?;
            } else {
                let row: String = pairs.map(|[a, b]| pick(SHADES, a.midpoint(b)) as char).collect();
                writeln!(self.out, "|{row}|")?;
            }
        }
        Ok(())
    }

    /// `carried` is the operations and bytes of each of [`Path::ALL`].
    pub fn paths(&mut self, carried: &[[u64; 2]]) -> io::Result<()> {
        let used: Vec<_> = Path::ALL.iter().zip(carried).filter(|(_, sum)| sum[0] > 0).collect();
        if used.is_empty() {
            return writeln!(self.out, "No halos were exchanged.");
        }
        writeln!(self.out, "{:11} {:>7} {:>12}", "path", "puts", "bytes")?;
        used.into_iter().try_for_each(|(&path, [puts, bytes])| {
            writeln!(self.out, "{:11} {puts:7} {bytes:12}  {}", path.name(), meaning(path))
        })
    }

    pub fn verdict(&mut self, wrong: usize, cells: usize) -> io::Result<()> {
        match wrong {
            0 => writeln!(self.out, "OK: all {cells} cells equal a serial run's, bit for bit"),
            _ => writeln!(self.out, "FAILED: {wrong} of {cells} cells differ from a serial run's"),
        }
    }
}
