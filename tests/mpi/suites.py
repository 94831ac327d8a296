"""Installs and builds each suite, and lists its tests. Nothing of another project's is kept here."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "transom-mpi"
BUILT = CACHE / "built"
LIBRARIES = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
FAMILIES = ("mpich", "openmpi")


@dataclass(frozen=True)
class Test:
    name: str
    family: str
    ranks: int
    command: tuple[object, ...]
    # Each must match somewhere in the output.
    expect: tuple[str, ...] = ("No Errors",)
    seconds: int = 120
    # Options of `transom mpi`. Without any, the test runs on one node and on two.
    options: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    # The job must fail, as it does when it is aborted.
    aborts: bool = False


def run(*command: object, folder: Path = CACHE) -> None:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout[-4000:]}\n{shlex.join(words)} failed in {folder}")


def install(*packages: str) -> None:
    run(HERE.parent / "install", *packages)


def debian_source(package: str, version: str) -> Path:
    tree, apt = CACHE / f"{package}-{version}", CACHE / "apt"
    if not tree.exists():
        install("dpkg-dev")
        (apt / "lists/partial").mkdir(parents=True, exist_ok=True)
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (apt / "src.list").write_text(f"deb-src [signed-by={keyring}] http://deb.debian.org/debian bookworm main\n")
        places = {"Etc::SourceList": apt / "src.list", "Etc::SourceParts": "/dev/null", "State::Lists": apt / "lists"}
        options = [f"-oDir::{name}={place}" for name, place in {**places, "Cache": apt}.items()]
        run("apt-get", *options, "update")
        run("apt-get", *options, "source", package)
    return tree


def pip(*arguments: str) -> Path:
    """Runs pip in the suites' own environment, and returns that environment's bin folder."""
    if not (CACHE / "venv").exists():
        run(sys.executable, "-m", "venv", "venv")
    run(CACHE / "venv/bin/pip", *arguments)
    return CACHE / "venv/bin"


def build(name: str, compiler: str, *arguments: object) -> Path:
    """Compiles a program, unless it is newer than every file among the arguments."""
    program, sources = BUILT / name, [word for word in arguments if isinstance(word, Path)]
    if not program.exists() or any(source.stat().st_mtime > program.stat().st_mtime for source in sources):
        run(compiler, *arguments, "-o", program, folder=BUILT)
    return program


def prepare() -> Path:
    """Installs both MPI libraries, and returns the library that keeps MPICH from spinning."""
    BUILT.mkdir(parents=True, exist_ok=True)
    install("gcc", "gfortran", "make", "mpich", "libmpich-dev", "openmpi-bin", "libopenmpi-dev")
    # Programs that were not built on Debian ask for MPICH by its usual name.
    if not (BUILT / "libmpi.so.12").exists():
        (BUILT / "libmpi.so.12").symlink_to(LIBRARIES / "libmpich.so.12")
    return build("yield.so", "gcc", "-shared", "-fPIC", HERE / "yield.c")


def quick() -> Iterator[Test]:
    """Our own programs, on both libraries."""
    driver = build("libcuda.so.0", "gcc", "-shared", "-xc", "/dev/null")
    common = ("-pthread", f'-DEMPTY_GPU_DRIVER="{driver}"', "-include", HERE / "programs/check.h")
    for family in FAMILIES:
        cc, fc, folder = f"mpicc.{family}", f"mpifort.{family}", HERE / "programs"
        datatypes, windows, errors, hosted, barriers = (
            build(f"{name}.{family}", cc, *common, folder / f"{name}.c")
            for name in ("datatypes", "windows", "errors", "hosted", "barriers")
        )
        yield Test("datatypes", family, 2, (datatypes,))
        yield Test("datatypes threads", family, 2, (datatypes, "threads"), options=("--nodes", "1"))
        yield Test("windows", family, 4, (windows,))
        # The layer serves barriers only where ranks leave the agents no core.
        yield Test("barriers", family, max(4, os.cpu_count() or 0), (barriers,))
        yield Test("errors", family, 2, (errors,))
        for binding in ("HEADER", "MODULE", "F08"):
            flags = (f"-D{binding}", "-fallow-argument-mismatch")
            yield Test(binding.lower(), family, 2, (build(f"{binding}.{family}", fc, *flags, folder / "bindings.F90"),))
        yield Test("script", family, 2, ("sh", "-c", 'exec "$0"', errors), options=("--name", "wrapped"))
        reasons = ("No Errors", "hint transom=false", "a device's", "on different nodes")
        yield Test("hosted", family, 2, (hosted,), reasons, options=("--nodes", "2"))
        other = FAMILIES[family == "mpich"]
        for name, words, arguments, options in (
            ("fatal", 'MPI_Put: rank ., window "grid": no epoch is open', ("fatal",), ("--nodes", "1")),
            ("wrong-family", "another kind of MPI library", (), ("--mpi", other)),
            ("too-many-nodes", "--nodes 3 needs at least 3 ranks", (), ("--nodes", "3")),
        ):
            yield Test(name, family, 2, (errors, *arguments), (words,), options=options, aborts=True)


def bench() -> Iterator[Test]:
    """The benchmark checks every value that it moves."""
    for family in FAMILIES:
        program = build(f"rma_bench.{family}", f"mpicc.{family}", "-O2", HERE / "../../benches/rma_bench.c")
        for memory in ("allocate", "create"):
            yield Test(memory, family, 2, (program, memory), (r"halo_3d \d",))


def mpich_tests(folder: str, listing: str = "testlist") -> Iterator[Test]:
    tree = debian_source("mpich", "4.0.2") / "test/mpi"
    if not (tree / "Makefile").exists():
        compilers = [f"{name}=mpicc.mpich" for name in ("CC", "MPICC")]
        compilers += [f"{name}=mpifort.mpich" for name in ("F77", "FC", "MPIF77", "MPIFC")]
        flags = ["CFLAGS=-O0", "FFLAGS=-fallow-argument-mismatch", "FCFLAGS=-fallow-argument-mismatch"]
        run("./configure", *compilers, *flags, "--disable-cxx", "--disable-spawn", "--enable-strictmpi", folder=tree)
    # The helpers of the mpi_f08 tests are left out of their library.
    f08 = folder.startswith("f08")
    helpers = build("mtest_f08.o", "mpifort.mpich", "-c", tree / "util/mtest_f08.f90") if f08 else ""
    lines = [line.split() for line in (tree / folder / listing).read_text().splitlines() if re.match(r"\w", line)]
    for made in ("util", "dtpools"):
        run("make", "-j2", folder=tree / made)
    run("make", "-j2", f"LIBS={helpers} -lm -lpthread", *{line[0] for line in lines}, folder=tree / folder)
    for program, ranks, *settings in lines:
        arguments = [setting.removeprefix("arg=") for setting in settings if setting.startswith("arg=")]
        name = " ".join([program, ranks, *arguments])
        yield Test(name, "mpich", int(ranks), (tree / folder / program, *arguments), seconds=300)


def dtp() -> Iterator[Test]:
    """MPICH's tests with generated datatypes: every program, at the middle one of its sizes."""
    return (test for test in mpich_tests("rma", "testlist.dtp") if "-count=512" in test.command)


def mpi4py() -> Iterator[Test]:
    release = "mpi4py-4.1.2"
    python = pip("install", release.replace("-", "==")) / "python"
    if not (CACHE / release).exists():
        pip("download", "--no-deps", "--no-binary", "mpi4py", release.replace("-", "=="))
        run("tar", "xf", f"{release}.tar.gz")
    for family, library in zip(FAMILIES, ("libmpich.so.12", "libmpi.so.40")):
        environment = (("MPI4PY_LIBMPI", library), ("LD_LIBRARY_PATH", str(BUILT)))
        command = (python, CACHE / release / "test/main.py", "--no-builddir", "test_rma", "test_rma_nb", "test_win")
        # A probe that fails would skip every test and still pass. Then the line is "OK (skipped=N)".
        expect = (r"(?s)(Ran 150 tests.*){2}", r"(?ms)\A(?!.*skipped).*^OK$")
        yield Test("150 tests", family, 2, command, expect, 600, environment=environment)


def coarrays() -> Iterator[Test]:
    install("libcoarrays-mpich-dev")
    # The tests that need more than two images.
    needs = {
        3: "issue-422-send-get|sendget_convert_|static_event_post|strided_sendget|teams_subset",
        4: "allocatable_p2p_event_post|image_fail",
        5: "teams_coarray_",
        8: "issue-488|issue-493|sync_team|team_number",
    }
    for program in sorted((LIBRARIES / "open-coarrays/mpich/bin").glob("OpenCoarrays-*-tests/*")):
        images = next((images for images, names in needs.items() if re.match(names, program.name)), 2)
        yield Test(program.name, "mpich", images, (program,), ("(?i)test passed",), 300)


def global_arrays() -> Iterator[Test]:
    """The C programs among the tests of Global Arrays, on ARMCI-MPI."""
    install("libglobalarrays-dev", "libarmci-mpi-dev", "libscalapack-mpich-dev", "liblapack-dev")
    tree = debian_source("ga", "5.8.2")
    libraries = ("-lga-mpich", "-larmci-mpich", "-lscalapack-mpich", "-llapack", "-lblas", "-lgfortran", "-lm")
    headers = [f"-include{name}.h" for name in ("assert", "math", "stdio", "stdlib", "string", "unistd")]
    flags = ("-DMSG_COMMS_MPI", *headers, f"-I{tree}/global/src", f"-I{tree}/gaf2c")
    listed = re.findall(r"(?m)^GLOBAL_PARALLEL_TESTS \+= global/testing/(\S+)\$", (tree / "Makefile.am").read_text())
    for name in dict.fromkeys(["testc", "ntestc", "gatscat", *listed]):
        source = tree / f"global/testing/{name}.c"
        # Some need headers that only a build of Global Arrays itself makes.
        if source.exists() and not re.search(r"(xgemm|galinalg)\.h", source.read_text()):
            program = build(f"ga-{name}", "mpicc.mpich", *flags, source, *libraries)
            yield Test(name, "mpich", 4, (program,), (), 300)


def imb() -> Iterator[Test]:
    """Intel's one-sided benchmarks, on MPICH, whose ABI they share."""
    program = pip("install", "impi-rt==2021.18.1") / "IMB-RMA"
    environment = (("LD_LIBRARY_PATH", str(BUILT)),)
    command = (program, "-msglog", "0:16", "-iter", "50")
    yield Test("IMB-RMA", "mpich", 2, command, ("All processes entering MPI_Finalize",), 300, environment=environment)


SUITES = {
    "quick": quick,
    "bench": bench,
    "rma": lambda: mpich_tests("rma"),
    "errors": lambda: mpich_tests("errors/rma"),
    "f77": lambda: mpich_tests("f77/rma"),
    "f90": lambda: mpich_tests("f90/rma"),
    "f08": lambda: mpich_tests("f08/rma"),
    "dtp": dtp,
    "mpi4py": mpi4py,
    "coarrays": coarrays,
    "ga": global_arrays,
    "imb": imb,
}
