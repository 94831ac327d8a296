//! An installation in a temporary directory, and programs that are built and run on it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Weak};

use escargot::CargoBuild;
use parking_lot::Mutex;
use tempfile::TempDir;

pub const CRATE: &str = env!("CARGO_MANIFEST_DIR");
/// The options of `transom run` for one node, and for two.
pub const LAYOUTS: [&str; 2] = ["--nodes=1", "--nodes=2"];

/// The program, beside which lie the libraries. Cargo builds neither for a test.
static TRANSOM: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("TRANSOM_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let cargo = CargoBuild::new().package("transom-cli").package("transom-c");
        cargo.bin("transom").arg("--lib").run().unwrap().path().into()
    })
});

/// The output of a command that succeeds.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    out.into()
}

pub struct Prefix(TempDir);

impl Prefix {
    /// Tests that run at the same time share one, which the last of them removes.
    pub fn install() -> Arc<Self> {
        static SHARED: Mutex<Weak<Prefix>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        shared.upgrade().unwrap_or_else(|| {
            let prefix = Arc::new(Self(TempDir::new().unwrap()));
            let mut install = Command::new(format!("{CRATE}/install"));
            install
                .env("CFLAGS", "-Wall -Wextra -Werror")
                .env("FFLAGS", "-std=f2018 -Wall -Werror");
            run(install.arg("--from").arg(TRANSOM.parent().unwrap()).arg(prefix.0.path()));
            *shared = Arc::downgrade(&prefix);
            prefix
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("PKG_CONFIG_PATH", self.path("lib/pkgconfig")).env("LC_ALL", "C");
        command.env("LD_LIBRARY_PATH", self.path("lib")).current_dir(self.0.path());
        command
    }

    /// The strict compiler for `source`, with the flags from pkg-config.
    pub fn compiler(&self, source: &Path) -> Command {
        let (compiler, standard, package) = match source.extension().unwrap() == "c" {
            true => ("cc", "-std=c11", "transom"),
            false => ("gfortran", "-std=f2018", "transom-fortran"),
        };
        let flags = run(self.command("pkg-config").args(["--cflags", "--libs", package]));
        let mut command = self.command(compiler);
        command.args([standard, "-O2", "-Wall", "-pedantic", "-Werror"]);
        command.arg(source).args(flags.split_whitespace());
        command
    }

    /// Builds a file of this crate's into a program of the calling test's own.
    pub fn compile(&self, source: &str) -> PathBuf {
        let program = TempDir::new_in(self.0.path()).unwrap().keep().join("program");
        run(self.compiler(&Path::new(CRATE).join(source)).arg("-o").arg(&program));
        program
    }

    /// The output of 4 ranks of a program that passes its own checks.
    #[track_caller]
    pub fn job(&self, layout: &str, check: &str, program: &Path) -> String {
        let mut command = self.command("timeout");
        command.arg("120").arg(&*TRANSOM).args(["run", "-n4", "--fabric=tcp", layout]).arg(program);
        let output = run(command.env("TRANSOM_CONFIG", "/dev/null").env("TRANSOM_CHECK", check));
        assert!(output.lines().any(|line| line.starts_with("ok: ")), "{output}");
        output
    }
}
