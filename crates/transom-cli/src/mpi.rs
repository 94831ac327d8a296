//! `transom mpi`: becomes an MPI program, with the layer for its MPI library preloaded.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, bail, ensure};
use transom_fabric::Kind;

#[derive(clap::Args)]
pub struct Args {
    /// Stand up K nodes on this machine, each with its own agent and no memory shared between them
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// The network between nodes: tcp, verbs or ofi [default: the best that they have]
    #[arg(long, env = "TRANSOM_FABRIC", value_parser = transom_agent::parse_fabric)]
    fabric: Option<Kind>,
    /// The family of the program's MPI library [default: told from its libraries, or its launcher]
    #[arg(long, env = "TRANSOM_MPI", value_name = "FAMILY", ignore_case = true)]
    mpi: Option<Family>,
    /// The job's name in logs and metrics [default: the launcher's, or the program's]
    #[arg(long, env = "TRANSOM_JOB")]
    name: Option<String>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Family {
    /// MPICH, Intel MPI, MVAPICH or Cray MPICH
    Mpich,
    /// Open MPI
    #[value(name = "openmpi")]
    OpenMpi,
}

impl Family {
    /// By the libraries that `program` loads at its start. An interpreter's do not tell.
    fn of_program(program: &Path) -> anyhow::Result<Option<Self>> {
        let listing = Command::new("ldd").arg("--").arg(program).env_remove("LD_PRELOAD").output();
        let listing =
            listing.context("cannot run ldd; name the MPI library's family with --mpi")?;
        let listing = String::from_utf8_lossy(&listing.stdout);
        let family = |line: &str| match line.split_whitespace().next()?.split_once(".so.")? {
            ("libmpi", "40") => Some(Self::OpenMpi),
            (name, "12") if name.starts_with("libmpi") => Some(Self::Mpich),
            _ => None,
        };
        if let Some(family) = listing.lines().find_map(family) {
            return Ok(Some(family));
        }
        // With MPI linked into it, a program would run without the layer and nothing would say so.
        let bytes = std::fs::read(program).unwrap_or_default();
        ensure!(
            !(bytes.starts_with(b"\x7fELF") && bytes.windows(8).any(|name| name == b"MPI_Init")),
            "{} uses MPI but loads neither libmpi.so.40 nor a libmpi*.so.12; link it with a shared \
             MPICH or Open MPI, or give --mpi if it loads one later",
            program.display()
        );
        Ok(None)
    }

    fn of_launcher() -> Option<Self> {
        let signs = [("OMPI_COMM_WORLD_SIZE", Self::OpenMpi), ("MPI_LOCALNRANKS", Self::Mpich)];
        signs.into_iter().find_map(|(variable, family)| env::var_os(variable).and(Some(family)))
    }

    /// The layer: beside this program in a build tree, or under its prefix once installed.
    fn library(self, this: &Path) -> anyhow::Result<PathBuf> {
        let name = match self {
            Self::Mpich => "libtransom_mpi_mpich.so",
            Self::OpenMpi => "libtransom_mpi_openmpi.so",
        };
        let places = ["", "../lib/transom"].map(|folder| this.with_file_name(folder).join(name));
        let Some(library) = places.iter().find(|place| place.is_file()) else {
            let [built, installed] = places.each_ref().map(|place| place.display());
            bail!(
                "neither {built} nor {installed} exists; `cargo build --release --workspace` builds it"
            );
        };
        ensure!(
            !library.to_string_lossy().contains([' ', ':']),
            "{} cannot be preloaded from a path with a space or a colon; move it and `transom`",
            library.display()
        );
        Ok(library.clone())
    }
}

/// The file that a shell would run for `program`.
fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(PathBuf::from(program)).filter(|file| file.exists());
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no program was named")?;
    let Some(file) = locate(program) else {
        eprintln!("transom: cannot run {}: no such program", program.display());
        return Ok(ExitCode::from(127));
    };
    let family = match args.mpi {
        Some(family) => family,
        None => Family::of_program(&file)?.or_else(Family::of_launcher).with_context(|| {
            let program = program.display();
            format!(
                "cannot tell which MPI library {program} uses; give --mpi mpich or --mpi openmpi"
            )
        })?,
    };
    let this = env::current_exe().context("cannot find this program's own file")?;
    // Last, so that a preloaded profiler sees each call first and passes it on to us.
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    preload.extend([OsStr::new(" "), family.library(&this)?.as_os_str()]);
    let mut command = Command::new(program);
    command.args(arguments).env("LD_PRELOAD", preload).env("TRANSOM_BIN", this);
    command.envs(args.nodes.map(|nodes| ("TRANSOM_NODES", nodes.to_string())));
    command.envs(args.fabric.map(|fabric| ("TRANSOM_FABRIC", fabric.name())));
    command.envs(args.name.map(|name| ("TRANSOM_JOB", name)));
    eprintln!("transom: cannot run {}: {}", program.display(), command.exec());
    Ok(ExitCode::from(126))
}
